"""A site's counts of its values on the fixed grid."""

import numpy as np

from unfed.families.trees.tasks import PART_BITS
from unfed.models import grid
from unfed.runtime.tensors import Array

_NUMBERS_AT_ONCE = 2**18


def sorted_numbers(features: Array, rows: Array, numbers: int) -> Array:
    """Those rows' numbers, [column, row], each column sorted with NaN last."""
    values = np.empty((numbers, len(rows)), np.float32)
    step = max(1, _NUMBERS_AT_ONCE // features.shape[1])
    for start in range(0, len(rows), step):
        values[:, start : start + step] = features[rows[start : start + step], :numbers].T
    values.sort()
    return values


def coarse(values: Array) -> Array:
    """[column, bin], from what `sorted_numbers` gave."""
    places = np.arange(grid.BINS + 1) << grid.COARSEST
    return np.array([_between(column, places) for column in values], np.int64).reshape(-1, grid.BINS)


def finer(values: Array, columns: Array, starts: Array, shift: int) -> Array:
    """See `CountFiner`."""
    counts = np.zeros((len(starts), 2**PART_BITS), np.int64)
    places = starts[:, None] + (np.arange(2**PART_BITS + 1) << shift)
    for at, column in enumerate(values):
        counts[columns == at] = _between(column, places[columns == at])
    return counts


def _between(column: Array, places: Array) -> Array:
    # Past the infinities, the grid's places stand for no number.
    edges = grid.numbers_at(places.clip(*grid.places(np.array([-np.inf, np.inf])))).astype(np.float32)
    return np.diff(np.searchsorted(column, edges))
