"""Against label skew: logit adjustment (Menon et al. 2021), and weighting a site by what its labels can teach."""

import numpy as np

from unfed.families.neural.strategies.fedavg import Priors
from unfed.runtime.tensors import Array

# With less overlap than this, sites increasingly train on their plain logits.
_ENOUGH_OVERLAP = 0.1
# A site with one class still counts a little, and a round of nothing but such sites has weight.
_LEAST_ENTROPY = 0.01


def priors(counts: Array, sampled: int) -> Priors:
    if counts.ndim == 3:
        return _of_labels(counts, sampled)
    rows, pooled = counts.sum(1), counts.sum(0) + 1.0
    shares = counts / rows[:, None]
    entropies = -(shares * np.log(np.where(shares > 0, shares, 1))).sum(1) / np.log(counts.shape[1])
    typical = sampled * np.mean([information(*site) for site in zip(rows, entropies, strict=True)])
    resting = (1 - sampled / len(rows)) * float(typical)
    pooled = np.where(counts.any(0), pooled / pooled.sum(), 0)
    return Priors(pooled, min(1.0, overlap(counts) / _ENOUGH_OVERLAP), resting)


def _of_labels(counts: Array, sampled: int) -> Priors:
    """Each of several labels is a two-class problem, among the sites that assess it."""
    pooled, each = np.zeros(counts.shape[1:]), []
    for at in np.flatnonzero(counts.any((0, 1))):
        label = counts[counts[:, :, at].any(1), :, at]
        each.append(priors(label, len(label)))
        pooled[:, at] = each[-1].pooled
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    entropies = -(shares * np.log2(np.where(shares > 0, shares, 1))).sum(1).mean(1)
    typical = sampled * np.mean([*map(information, counts.sum(1).max(1), entropies, strict=True)])
    adjustment = min((one.adjustment for one in each), default=0.0)
    return Priors(pooled, adjustment, (1 - sampled / len(counts)) * float(typical))


def information(rows: float, label_entropy: float) -> float:
    return rows * (label_entropy + _LEAST_ENTROPY)


def overlap(counts: Array) -> float:
    """1 where all sites have the same class shares; 0 where some classes never meet the others at any site.

    Under full logit adjustment a site learns only what tells its own classes apart, so classes that
    never meet would never be told apart. This is one less the squared canonical correlation of site and class.
    """
    counts = counts[:, counts.sum(0) > 0]
    strengths = np.linalg.svd(counts / np.sqrt(np.outer(counts.sum(1), counts.sum(0))), compute_uv=False)
    return max(0.0, 1 - float(strengths[1]) ** 2) if len(strengths) > 1 else 1.0
