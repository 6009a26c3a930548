"""What an evaluation gives. A figure is None where no row bears on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unfed.performance.estimates import FIGURES
from unfed.performance.summary import Summary
from unfed.runtime.notebook import Shown


@dataclass(frozen=True)
class Measures:
    """For one class against the rest."""

    auc: float | None
    pr_auc: float | None
    """The average precision."""
    ks: float | None
    brier: float | None
    accuracy: float | None
    sensitivity: float | None
    specificity: float | None
    ppv: float | None
    npv: float | None
    f1: float | None
    positive_rate: float | None
    """The share of rows that have the class."""
    mean_probability: float | None
    decision_rate: float | None
    """The share of rows for which it is predicted."""
    intervals: dict[str, tuple[float, float] | None]
    """For each figure, the ends of its 95% interval."""


@dataclass(frozen=True)
class CalibrationBin:
    rows: int
    mean_probability: float
    positive_rate: float


@dataclass(frozen=True)
class ClassPerformance(Measures):
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    calibration: list[CalibrationBin]
    """About a tenth of the rows each, from the lowest scores to the highest."""


@dataclass(frozen=True)
class Performance(Measures, Shown):
    """On some rows. The figures are the positive class's where there are two, and else means over the classes."""

    rows: int
    people: int
    confusion: dict[str, dict[str, int]]
    """By the true class, and then the predicted one. It is empty with several labels."""
    classes: dict[str, ClassPerformance]


@dataclass(frozen=True)
class Curve:
    """One class's ROC and precision-recall curves, from the highest cut to the lowest."""

    sensitivity: list[float]
    specificity: list[float]
    ppv: list[float]


@dataclass(frozen=True)
class Shift:
    psi: float
    chance: float
    """The index that two samples of these sizes from one population pass one time in a hundred."""
    verdict: str
    """stable, shifted or far shifted."""


@dataclass(frozen=True)
class Stability:
    """The evaluated rows against the training rows. The largest shifts come first."""

    training_rows: int
    scores: dict[str, Shift]
    """By class; of two, only the positive one."""
    inputs: dict[str, Shift]


@dataclass(frozen=True)
class Evaluated(Shown):
    version: int
    model: str
    """Its SHA-256."""
    source: str | None
    """The file's name, or None for the sites' holdout rows."""
    positive: str | None
    threshold: float | None
    thresholds: dict[str, float]
    """With several labels, each one's."""
    pooled: Performance
    sites: dict[str, Performance | None]
    test: Performance | None
    groups: dict[str, dict[str, Performance]]
    """By column, and then by value or band."""
    curves: dict[str, Curve]
    stability: Stability | None
    notes: list[str]


def performance(summary: Summary, classes: Sequence[str]) -> Performance:
    def measures(line: int) -> dict[str, Any]:
        values = {
            name: None if math.isnan(v) else v
            for name, v in zip(FIGURES, summary.values[line].tolist(), strict=True)
        }
        ends = zip(FIGURES, map(tuple, summary.intervals[line].tolist()), strict=True)
        return values | {"intervals": {name: None if values[name] is None else pair for name, pair in ends}}

    by_class = {}
    for at, name in enumerate(classes):
        (rightly_not, wrongly), (missed, caught) = summary.decisions[at].astype(int).tolist()
        table = [
            CalibrationBin(int(rows), probability / rows, positives / rows)
            for rows, probability, positives in summary.calibration[at].tolist()
            if rows
        ]
        by_class[name] = ClassPerformance(
            **measures(at),
            true_positives=caught,
            false_positives=wrongly,
            false_negatives=missed,
            true_negatives=rightly_not,
            calibration=table,
        )
    lines = zip(classes, summary.confusion.astype(int).tolist(), strict=True)
    return Performance(
        **measures(-1),
        rows=int(summary.extent[0]),
        people=int(summary.extent[1]),
        confusion={true: dict(zip(classes, line, strict=True)) for true, line in lines}
        if summary.confusion.any()
        else {},
        classes=by_class,
    )
