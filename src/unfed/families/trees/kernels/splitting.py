"""Choosing the splits of one level of a tree, from the pooled histograms of its nodes."""

import numpy as np

from unfed.families.trees.kernels import kernel
from unfed.families.trees.units import COUNT, GRADIENT, HESSIAN, MISSING, MOST_BINS, UNIT
from unfed.runtime.tensors import Array

VALUE, LOW, HIGH = range(3)
"""What a node has: its value, and the bounds that monotone columns above it have set."""
SIZE, IS_CATEGORY, TREND, COLUMN = range(4)
"""What a line of `layout` says of one of the tree's columns."""
# The best of many groupings of categories gains about this much for each of them by chance alone.
_GAIN_BY_CHANCE = 0.5 * UNIT
_SMOOTHING = 5.0 * UNIT


@kernel
def split_level(
    histograms: Array,
    nodes: Array,
    layout: Array,
    draws: Array,
    ridge: float,
    least_gain: float,
    least: int,
    columns: Array,
    sets: Array,
    values: Array,
    rows: Array,
) -> None:
    """Fill in `columns` and `sets` for those of `nodes` that split, and `values` and `rows` for their children.

    The set holds the bins of the child with fewer rows, which is child 2n + 1. Where one of `draws`,
    [node, column], is not negative, it says at what share of the column's bins the only cut is tried.
    """
    ridge, least_gain = ridge * UNIT, least_gain * UNIT
    line, keys = np.empty(MOST_BINS, np.int64), np.empty(MOST_BINS)
    for at in range(len(nodes)):
        node, gradient, hessian, count = nodes[at], 0, 0, 0
        for code in range(layout[0, SIZE]):
            gradient += histograms[at, code, GRADIENT]
            hessian += histograms[at, code, HESSIAN]
            count += histograms[at, code, COUNT]
        low, high = values[node, LOW], values[node, HIGH]
        if node == 1:
            values[1, VALUE], rows[1] = -gradient / (hessian + ridge), count
        unsplit, best, start = _best_value(gradient, hessian + ridge, low, high)[1], least_gain, 0
        for place in range(len(layout) * (count >= 2 * least)):
            size, trend, is_category = layout[place, SIZE], layout[place, TREND], layout[place, IS_CATEGORY]
            bins, held = histograms[at, start : start + size], 0
            start += size
            for code in range(0 if is_category else 1, size):
                if bins[code, COUNT]:
                    spot, key = held, 0.0
                    if is_category:  # sorted by their pull away from the node, which few rows make weak
                        excess = bins[code, GRADIENT] - bins[code, HESSIAN] * (gradient / (hessian + 1.0))
                        key = excess / (bins[code, HESSIAN] + _SMOOTHING)
                        while spot and keys[spot - 1] > key:
                            line[spot], keys[spot] = line[spot - 1], keys[spot - 1]
                            spot -= 1
                    line[spot], keys[spot], held = code, key, held + 1
            gaps = 0 if is_category else bins[MISSING, COUNT]
            handicap = unsplit + (_GAIN_BY_CHANCE * (held - 2) if is_category else 0.0)
            only = int(draws[at, place] * (held - (gaps == 0))) if draws[at, place] >= 0 else -1
            cut, with_missing, lower, upper, below = -1, 0, 0.0, 0.0, 0
            for side in range(2 if gaps else 1):
                g, h, n = side * bins[MISSING, GRADIENT], side * bins[MISSING, HESSIAN], side * gaps
                for spot in range(held):
                    code = line[spot]
                    g, h, n = g + bins[code, GRADIENT], h + bins[code, HESSIAN], n + bins[code, COUNT]
                    if n < least or count - n < least or (only >= 0 and spot != only):
                        continue
                    one, first = _best_value(g, h + ridge, low, high)
                    other, second = _best_value(gradient - g, hessian - h + ridge, low, high)
                    # The last cut only sets the missing values apart, and those have no place in the order.
                    rising = 0 if spot + 1 == held else trend
                    if first + second - handicap > best and rising * (other - one) >= 0:
                        best, cut, with_missing = first + second - handicap, spot, side
                        lower, upper, below = one, other, n
            if cut < 0:
                continue

            flipped, trend = 2 * below > count, 0 if cut + 1 == held else trend
            for byte in range(sets.shape[1]):
                sets[node, byte] = 0
            if is_category:  # one that no row here has goes with the larger child
                for spot in range(cut + 1 if flipped else 0, held if flipped else cut + 1):
                    sets[node, line[spot] >> 3] |= 1 << (line[spot] & 7)
            else:
                end = size if cut + 1 == held else (line[cut] + line[cut + 1]) // 2 + 1
                for code in range(end if flipped else 1, size if flipped else end):
                    sets[node, code >> 3] |= 1 << (code & 7)
                if gaps and with_missing != flipped:
                    sets[node, 0] |= 1
            columns[node], middle = layout[place, COLUMN], (lower + upper) / 2
            child, sibling = 2 * node + 1 - flipped, 2 * node + flipped
            rows[child], rows[sibling] = below, count - below
            values[child, VALUE], values[sibling, VALUE] = lower, upper
            values[child, LOW], values[sibling, LOW] = (
                middle if trend < 0 else low,
                middle if trend > 0 else low,
            )
            values[child, HIGH] = middle if trend > 0 else high
            values[sibling, HIGH] = middle if trend < 0 else high


@kernel
def _best_value(gradient: float, hessian: float, low: float, high: float) -> tuple[float, float]:
    """The best value within the bounds, and twice the loss that it saves."""
    value = min(max(-gradient / hessian, low), high)
    return value, -value * (2 * gradient + hessian * value)
