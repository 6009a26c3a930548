"""Where to cut scores into bins, and how to join bins until none is too small to show."""

import numpy as np

from unfed.runtime.tensors import Array

# The first bins are even in asinh(log-odds): finest near a toss-up, and reaching log-odds of ±548.
_REACH = 7.0
_MOST_BINS, _FEWEST_BINS, _MOST_CELLS = 4096, 256, 2**18


def affordable(histograms: int) -> int:
    """How many bins each of so many histograms gets, so that a site's reply stays small."""
    return int(np.clip(_MOST_CELLS // histograms, _FEWEST_BINS, _MOST_BINS))


def _bounds(size: int) -> Array:
    return np.asarray(np.sinh(np.linspace(-_REACH, _REACH, size + 1)))


def first_edges(classes: int) -> Array:
    """[class, edge], for scores of which nothing is known yet."""
    return np.tile(_bounds(affordable(classes))[1:-1], (classes, 1))


def fitted_edges(counts: Array, size: int) -> Array:
    """From counts in the first bins: the edges of `size` bins that share the rows about evenly.

    Two rows in one bin count as a tie, so this is what keeps the AUC accurate however the scores crowd.
    """
    bounds, shares = _bounds(counts.shape[-1]), np.arange(1, size) / size
    below = np.pad(balanced(counts).cumsum(-1), ((0, 0), (1, 0)))
    return np.stack([np.interp(shares * one[-1], one, bounds) for one in below])


def balanced(counts: Array) -> Array:
    """From [..., is the true class, bin], each bin's weight if a rare class counts as much as all the rest."""
    return np.asarray((counts / np.maximum(1, counts.sum(-1, keepdims=True))).sum(-2))


def runs(rows: Array, most: int, least: int, weights: Array | None = None) -> Array:
    """The starts of at most `most` runs of neighbouring bins, of about equal weight and `least` rows or more."""
    total, below = np.cumsum(rows if weights is None else weights), np.pad(np.cumsum(rows), (1, 0))
    cuts = np.searchsorted(total, total[-1] * np.arange(1, most) / most)
    starts = [0]
    # A heavy bin, such as that of zeros, is cut off on both sides.
    heavy = np.flatnonzero(np.diff(total, prepend=0) > total[-1] / most)
    for cut in np.union1d(cuts + 1, heavy).tolist():
        if (
            min(below[cut] - below[starts[-1]], below[-1] - below[cut]) >= max(1, least)
            and len(starts) < most
        ):
            starts.append(cut)
    return np.array(starts)
