"""Turning predictions into counts at a site, and pooled counts into figures at the coordinator."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from unfed.runtime.tensors import Array
from unfed.targets import calibration
from unfed.targets.calibration import log_odds, sigmoid

if TYPE_CHECKING:
    from unfed.models.model import Model

_BINS, _REACH = 512, 4.0
# Bins are even in asinh(log-odds): 0.016 wide near a toss-up, and reaching odds of e²⁷.
EDGES = np.sinh(np.linspace(-_REACH, _REACH, _BINS + 1))
_CENTRES = (EDGES[:-1] + EDGES[1:]) / 2
# Even in log-odds, or all the rows of a rare class would share a bin, and their errors cancel.
_CONFIDENCE_EDGES = sigmoid(np.arange(-7, 8))
# Guessing passes this many standard errors one time in a hundred.
_BEYOND_CHANCE = 2.33
_PERFECT_AUC = 0.999
# Among many classes, most pairs are easy to tell apart. So there a sound model can reach that AUC too.
_PERFECT_ACCURACY = 0.995


class MetricState(NamedTuple):
    """One model's results on a group of rows, as counts and sums that add up across sites."""

    confusion: Array
    """[true class, predicted class]. The last row is for rows of a class that the model lacks."""
    loss: Array
    scores: Array
    """[class, is the true class, bin]: a histogram of each class's log-odds."""
    calibration: Array
    """[rows, summed confidence, right answers] by bin of confidence."""


@dataclass(frozen=True)
class Figures:
    """With two classes, F1 and AUC are those of the positive one. With more, they are means over the classes.

    So they are with several labels, where accuracy is the share of all yeses and noes that are right.
    """

    rows: int
    accuracy: float
    f1: float
    auc: float | None
    loss: float | None
    calibration_error: float | None
    """The mean gap between probability and outcome. With two classes, over twice the rarer one's share."""
    positive: str | None = None
    mean_probability: float | None = None
    """Of the positive class."""
    positive_rate: float | None = None
    chance_auc: float | None = None
    """The AUC that guessing would pass, on so many rows, one time in a hundred."""
    labels: dict[str, Figures] | None = None
    """With several labels, each one's own figures. A single site tells only the means."""

    def as_array(self) -> Array:
        return np.array([getattr(self, name) for name in NUMERIC_FIGURES], float)

    @classmethod
    def from_array(cls, numbers: Array, model: Model) -> Figures:
        named: Any = {
            name: None if math.isnan(n) else n
            for name, n in zip(NUMERIC_FIGURES, numbers.tolist(), strict=True)
        }
        named |= {"rows": int(named["rows"] or 0), "labels": {} if model.multi_label else None}
        return cls(**named, positive=model.positive_class)


NUMERIC_FIGURES = [one.name for one in fields(Figures) if one.name not in ("positive", "labels")]


def headline(figures: Figures, classes: int) -> tuple[str, float]:
    """The figure that models are compared by. With two classes, accuracy says little when one is rare."""
    yes_or_no = classes == 2 or figures.labels is not None
    return ("AUC", figures.auc) if yes_or_no and figures.auc is not None else ("accuracy", figures.accuracy)


def _bins(values: Array) -> Array:
    return np.clip((np.arcsinh(values) + _REACH) * (_BINS / 2 / _REACH), 0, _BINS - 1).astype(np.int64)


def histogram(values: Array) -> Array:
    return np.bincount(_bins(np.nan_to_num(values)), minlength=_BINS)


def empty_state(classes: int) -> MetricState:
    counts = np.zeros((classes + 1, classes), int), np.zeros((classes, 2, _BINS), int)
    return MetricState(counts[0], np.zeros(()), counts[1], np.zeros((3, len(_CONFIDENCE_EDGES) + 1)))


def count(model: Model, log_probabilities: Array, targets: Array, loss: float) -> MetricState:
    classes = len(model.classes)
    probabilities = np.exp(log_probabilities)
    cells = targets % (classes + 1) * classes + model.decide(probabilities)
    confusion = np.bincount(cells, minlength=(classes + 1) * classes).reshape(classes + 1, classes)

    truth = targets[:, None] == np.arange(classes)
    cells = (2 * np.arange(classes) + truth) * _BINS + _bins(log_odds(log_probabilities))
    scores = np.bincount(cells.ravel(), minlength=2 * classes * _BINS)

    if classes == 2:
        confidence, right = probabilities[:, model.positive], truth[:, model.positive]
    else:
        confidence, right = probabilities.max(1), probabilities.argmax(1) == targets
    bins, size = np.searchsorted(_CONFIDENCE_EDGES, confidence), len(_CONFIDENCE_EDGES) + 1
    by_confidence = [np.bincount(bins, weights, size) for weights in (None, confidence, right)]
    return MetricState(confusion, np.array(loss), scores.reshape(classes, 2, _BINS), np.stack(by_confidence))


def figures(model: Model, counts: MetricState) -> Figures:
    confusion, two = counts.confusion, len(model.classes) == 2
    rows, right = int(confusion.sum()), np.diag(confusion)
    actual, predicted = confusion[:-1].sum(1), confusion.sum(0)
    judged = [model.positive] if two else np.flatnonzero(actual).tolist()
    f1 = [2 * right[at] / max(1, actual[at] + predicted[at]) for at in judged]
    aucs = {at: value for at in judged if (value := auc(*counts.scores[at])) is not None}
    _, confidence, correct = counts.calibration
    # Where a class is rare all its probabilities are small, and so is any gap, however wrong they are.
    weight = 2 * max(1, actual.min()) if two else rows
    return Figures(
        rows,
        accuracy=float(right.sum() / rows),
        f1=float(np.mean(f1)) if f1 else 0.0,
        auc=float(np.mean([*aucs.values()])) if aucs else None,
        loss=float(counts.loss) / max(1, int(actual.sum())),
        calibration_error=float(np.abs(confidence - correct).sum() / weight),
        positive=model.positive_class,
        mean_probability=float(confidence.sum() / rows) if two else None,
        positive_rate=float(correct.sum() / rows) if two else None,
        chance_auc=_chance_auc(actual[[*aucs]], rows) if aucs else None,
    )


def _chance_auc(positives: Array, rows: int) -> float:
    """For the mean AUC of classes with so many rows each. One class's ranks follow from the others'."""
    variances = (rows + 1) / (12.0 * positives * (rows - positives))
    return float(0.5 + _BEYOND_CHANCE * np.sqrt(variances.mean() / max(1, len(positives) - 1)))


def doubts(figures: Figures | None) -> list[str]:
    """Why a model with these figures on held-out rows should not be trusted, if there is a reason."""
    if figures is None or figures.auc is None or figures.chance_auc is None:
        return []
    if figures.auc <= figures.chance_auc:
        return [
            f"The model is no better than chance, as far as {figures.rows:,} held-out rows can show: its AUC is "
            f"{figures.auc:.3f}, and guessing can reach {min(1, figures.chance_auc):.3f}. Do not rely on it. "
            "Check the label, or bring more rows or columns."
        ]
    subjects = {"": figures} | {f" on {name}": label for name, label in (figures.labels or {}).items()}
    # A label that hardly any row has can be ranked perfectly by luck.
    perfect = [
        (where, one.auc)
        for where, one in subjects.items()
        if one.auc is not None and one.auc >= _PERFECT_AUC and one.auc > (one.chance_auc or 0)
        if one.positive is not None or one.labels is not None or one.accuracy >= _PERFECT_ACCURACY
    ]
    if perfect:
        where, value = perfect[0]
        return [
            f"The model is suspiciously perfect{where}: its AUC on held-out rows is {value:.3f}. Check that no input "
            "gives the label away, such as one recorded after the outcome, and that no person has rows under two ids."
        ]
    return []


def auc(negatives: Array, positives: Array) -> float | None:
    """The chance that a positive falls in a higher bin than a negative, with ties counted half."""
    pairs = float(negatives.sum()) * float(positives.sum())
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs) if pairs else None


def calibrated(model: Model, state: MetricState) -> Model:
    """`state` is of the model without a calibration."""
    return replace(model, calibration=calibration.fit(_CENTRES, state.scores))


def best_threshold(model: Model, counts: MetricState) -> float:
    """The cut with the best mean F1 of both classes, so that it does not matter which is called positive.

    `counts` are of the model without its calibration, which keeps the rows' order.
    """
    negatives, positives = (np.concatenate([[0], np.cumsum(side)]) for side in counts.scores[1])
    if not negatives[-1] or not positives[-1]:
        return 0.5
    caught, mistakes = positives[-1] - positives, positives + negatives[-1] - negatives
    quality = 2 * caught / (2 * caught + mistakes) + 2 * negatives / (2 * negatives + mistakes)
    # Of the cuts within two rows of the best, the nearest to one half: on few rows the very best is mostly luck.
    best = EDGES[quality >= quality.max() - 2 / (negatives[-1] + positives[-1])]
    best = best if model.calibration is None else np.interp(best, *model.calibration[1])
    cut = best[np.abs(best).argmin()]
    return float(1 / (1 + np.exp(-cut if model.positive else cut)))
