"""The solved head: linear discriminant analysis on a network's features, from sums over all sites' rows.

Averaging serves a network's last layers worst, since each site bends them towards its own classes. The solution
is that of the pooled rows however they are split. It needs one pass over them, and no rounds.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from unfed.coordinator.cohort import Cohort
from unfed.coordinator.evaluation import evaluate
from unfed.families.neural.architecture import network_of
from unfed.families.neural.tasks import HeadStatistics
from unfed.models.model import Model
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array
from unfed.targets.metrics import headline

# Keeps the covariance invertible where there are very many rows for each feature.
_LEAST_SHRINKAGE = 1e-3
# Features are not normally distributed, so the discriminant is too sure of itself. Validation rows say how much.
_TEMPERATURES = (1, 2, 4, 8)


def with_solved_head(cohort: Cohort, model: Model, sites: Sequence[str]) -> Model:
    """`model` with the head that those sites' rows give, if they all allow it and it is the better one."""
    trained = replace(model.uncalibrated(), head=None)
    if not network_of(cohort.view, model.classes).solvable or cohort.refusing_statistics(sites):
        return trained
    totals = cohort.sum(HeadStatistics(cohort.view, (trained.bare(),), Rows()), sites)
    if not (totals.rows and totals["counts"].all()):  # no site has enough rows of some class
        return trained
    head = discriminant(totals["counts"], totals["sums"], totals["products"])
    solved = [replace(trained, head=head / temperature) for temperature in _TEMPERATURES]
    validation = evaluate(cohort, [trained, *solved], Rows("validation"), sites)
    if not (figures := [one for at in range(1 + len(solved)) if (one := validation.figures(at))]):
        return solved[0]
    best = int(np.argmin([one.loss or 0.0 for one in figures[1:]]))
    before, after = (headline(figures[at], len(model.classes))[1] for at in (0, 1 + best))
    return solved[best] if after > before else trained


def discriminant(counts: Array, sums: Array, products: Array) -> Array:
    """[class, feature and bias], from the rows by class, Σφ by class, and the upper triangle of Σφφᵀ."""
    rows, width = counts.sum(), sums.shape[1]
    means = sums / counts[:, None]
    covariance = np.empty((width, width))
    upper = ~np.tri(width, k=-1, dtype=bool)
    covariance[upper] = covariance.T[upper] = products
    covariance = (covariance - means.T @ sums) / rows
    # The fewer rows there are for each feature, the less their covariance is to be trusted.
    shrinkage = max(width / rows, _LEAST_SHRINKAGE)
    covariance.flat[:: width + 1] += shrinkage * max(np.trace(covariance) / width, 1e-6)
    # Around the overall mean, so that the logits stay small enough for single precision.
    centre = sums.sum(0) / rows
    offsets = means - centre
    weights = torch.linalg.solve(torch.from_numpy(covariance), torch.from_numpy(offsets.T)).numpy().T
    biases = np.log(counts / rows) - (weights * (offsets / 2 + centre)).sum(1)
    return np.column_stack([weights, biases]).astype(np.float32)
