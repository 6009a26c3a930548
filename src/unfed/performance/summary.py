"""What may be shown of a tally. Its shapes follow from the number of classes, so a site can send its own."""

from typing import NamedTuple

import numpy as np

from unfed.performance.bins import runs
from unfed.performance.estimates import FIGURES, Estimates
from unfed.performance.intervals import intervals
from unfed.performance.tally import Scored, tally
from unfed.runtime.tensors import Array

CALIBRATION_BINS = 10


class Summary(NamedTuple):
    extent: Array
    values: Array
    intervals: Array
    confusion: Array
    decisions: Array
    calibration: Array
    """[class, bin, rows or summed probability or positives]. Bins that are not needed have no rows."""


def summary_shapes(classes: int) -> dict[str, tuple[int, ...]]:
    figures, bins = (classes + 1, len(FIGURES)), (classes, CALIBRATION_BINS, 3)
    shapes = (2,), figures, (*figures, 2), (classes, classes), (classes, 2, 2), bins
    return dict(zip(Summary._fields, shapes, strict=True))


def summarise(estimates: Estimates, spread: Array, least: int) -> Summary:
    sums = estimates.tally
    calibration = np.zeros((len(sums.scores), CALIBRATION_BINS, 3))
    for table, scores, probability in zip(calibration, sums.scores, sums.probability, strict=True):
        starts = runs(rows := scores.sum(0), CALIBRATION_BINS, least)
        table[: len(starts)] = np.add.reduceat(np.column_stack([rows, probability, scores[1]]), starts)
    bounds = intervals(estimates, spread)
    return Summary(sums.extent, estimates.values, bounds, sums.confusion, sums.decisions, calibration)


def summarise_rows(scored: Scored, positive: int | None, least: int) -> Summary:
    """For whoever holds all the rows."""
    ranks = scored.ranks()
    estimates = Estimates(tally(scored, ranks, int(ranks.max()) + 1), positive)
    return summarise(estimates, estimates.spread(scored, ranks), least)
