"""Membership attacks, run where the records are."""

import numpy as np

from unfed.protocol.measures import Attack
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array
from unfed.site.dataset import VisibleRows
from unfed.site.handlers import answers
from unfed.site.scoring import outputs
from unfed.site.site import Site
from unfed.targets.calibration import log_odds
from unfed.targets.metrics import auc, histogram

_MOST_ROWS = 20_000
# Ratios lie close to 1. This spreads their logarithms over the histogram's bins.
_RATIO_SCALE = 10.0


@answers(Attack)
def _attack(site: Site, task: Attack) -> Contribution:
    visible, groups = (
        site.see(task.view),
        (Rows("holdout", "both", _MOST_ROWS), Rows("train", "forgotten", _MOST_ROWS)),
    )
    outside, inside = (len(visible.sample(rows, task.models[0].classes)) for rows in groups)
    if min(outside, inside) < task.view.min_group:
        return Contribution()
    truths = [_true_class(task, visible, rows) for rows in groups]
    attacks = [[log_odds(truth) for truth in truths]]
    if task.references > 1:
        attacks.append([_RATIO_SCALE * _calibrated(truth, task.references) for truth in truths])
    counts = [[(histogram(a), histogram(b)) for a, b in zip(*attack, strict=True)] for attack in attacks]
    arrays = {
        name: inside * np.array([[figure(*model) for model in attack] for attack in counts])
        for name, figure in (("auc", auc), ("caught", _caught))
    }
    chance_variance = (inside + outside + 1) / (12 * inside * outside)
    return Contribution.of(inside, arrays | {"variance": np.array(inside**2 * chance_variance)})


def _true_class(task: Attack, visible: VisibleRows, rows: Rows) -> Array:
    """[model, row]: the log-probability of each row's own class."""
    return np.stack(
        [
            model.target.log_likelihood(logits, sample.targets)
            for model, sample, logits in outputs(visible, task.models, rows)
        ]
    )


def _calibrated(truth: Array, references: int) -> Array:
    """RMIA (Zarifzadeh et al. 2024): the log of that probability over its mean under the other retrains."""
    probabilities = np.exp(truth[-references:])
    baseline = np.tile(probabilities.mean(0), (len(truth), 1))
    baseline[-references:] = [np.delete(probabilities, own, 0).mean(0) for own in range(references)]
    return np.asarray(truth - np.log(np.maximum(baseline, 1e-300)))


def _caught(outside: Array, inside: Array) -> float:
    """The share of members above the score that only 1% of non-members pass."""
    allowed = np.cumsum(outside[::-1]) <= 0.01 * outside.sum()
    return float(inside[::-1][allowed].sum() / inside.sum())
