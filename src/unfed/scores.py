"""Turning predictions into counts at a site, and pooled counts into figures at the coordinator."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from unfed.models.model import Model
from unfed.tasks import Tally
from unfed.tensors import Array

_BINS, _REACH, _CONFIDENCE_BINS = 512, 4.0, 10
# Bins are even in asinh(log-odds): 0.016 wide near a toss-up, and reaching odds of e²⁷.
_EDGES = np.sinh(np.linspace(-_REACH, _REACH, _BINS + 1))


@dataclass(frozen=True)
class Figures:
    """With two classes, F1 and AUC are those of the second. With more, they are means over the classes."""

    rows: int
    accuracy: float
    f1: float
    auc: float | None
    loss: float
    calibration_error: float


def log_odds(log_probabilities: Array) -> Array:
    """For a class, this is its margin: its logit less the log-sum-exp of the others."""
    return np.asarray(log_probabilities - np.log(np.maximum(-np.expm1(log_probabilities), 1e-30)))


def _bins(values: Array) -> Array:
    return np.clip((np.arcsinh(values) + _REACH) * (_BINS / 2 / _REACH), 0, _BINS - 1).astype(np.int64)


def histogram(values: Array) -> Array:
    return np.bincount(_bins(np.nan_to_num(values)), minlength=_BINS)


def tally(model: Model, log_probabilities: Array, targets: Array) -> Tally:
    classes = len(model.classes)
    log_probabilities = np.nan_to_num(log_probabilities, nan=-np.log(classes))
    probabilities = np.exp(log_probabilities)
    cells = targets % (classes + 1) * classes + model.decide(probabilities)
    confusion = np.bincount(cells, minlength=(classes + 1) * classes).reshape(classes + 1, classes)

    truth = targets[:, None] == np.arange(classes)
    cells = (2 * np.arange(classes) + truth) * _BINS + _bins(log_odds(log_probabilities))
    scores = np.bincount(cells.ravel(), minlength=2 * classes * _BINS)

    if classes == 2:
        confidence, right = probabilities[:, 1], truth[:, 1]
    else:
        confidence, right = probabilities.max(1), probabilities.argmax(1) == targets
    bins = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(np.int64)
    calibration = [np.bincount(bins, weights, _CONFIDENCE_BINS) for weights in (None, confidence, right)]
    loss = -float(log_probabilities[truth].sum())
    return Tally(confusion, loss, scores.reshape(classes, 2, _BINS), np.stack(calibration))


def pool(tallies: Iterable[Tally]) -> Tally:
    first, *others = tallies
    return Tally(
        **{
            name: sum((getattr(other, name) for other in others), start)
            for name, start in vars(first).items()
        }
    )


def figures(counts: Tally) -> Figures:
    confusion = counts.confusion
    rows, right = int(confusion.sum()), np.diag(confusion)
    actual, predicted = confusion[:-1].sum(1), confusion.sum(0)
    judged = [1] if len(right) == 2 else np.flatnonzero(actual).tolist()
    f1 = [2 * right[at] / max(1, actual[at] + predicted[at]) for at in judged]
    aucs = [found for at in judged if (found := auc(*counts.scores[at])) is not None]
    _, confidence, correct = counts.calibration
    return Figures(
        rows,
        accuracy=float(right.sum() / rows),
        f1=float(np.mean(f1)) if f1 else 0.0,
        auc=float(np.mean(aucs)) if aucs else None,
        loss=counts.loss / max(1, int(actual.sum())),
        calibration_error=float(np.abs(confidence - correct).sum() / rows),
    )


def auc(negatives: Array, positives: Array) -> float | None:
    """The chance that a positive falls in a higher bin than a negative, with ties counted half."""
    pairs = float(negatives.sum()) * float(positives.sum())
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs) if pairs else None


def best_threshold(counts: Tally) -> float:
    """The cut with the best mean F1 of both classes, so that it does not matter which is called positive."""
    negatives, positives = (np.concatenate([[0], np.cumsum(side)]) for side in counts.scores[1])
    if not negatives[-1] or not positives[-1]:
        return 0.5
    caught, mistakes = positives[-1] - positives, positives + negatives[-1] - negatives
    quality = 2 * caught / (2 * caught + mistakes) + 2 * negatives / (2 * negatives + mistakes)
    # Of the cuts within two rows of the best, the nearest to one half: on few rows the very best is mostly luck.
    best = _EDGES[quality >= quality.max() - 2 / (negatives[-1] + positives[-1])]
    return float(1 / (1 + np.exp(-best[np.abs(best).argmin()])))
