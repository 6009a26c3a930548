"""Cutting a number or date column into bands with round ends. A date counts as its month, from 1970 on."""

from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from itertools import pairwise

import numpy as np

from unfed.runtime.tensors import Array

_BANDS, _LEEWAY = 5, 0.05
_DIGITS, _EXPONENTS = range(100, 1000), range(-8, 12)
PLACES = 2 * len(_DIGITS) * len(_EXPONENTS) + 1


@cache
def _grid() -> list[Decimal]:
    """Zero, and the numbers of three significant digits, in order."""
    positive = [Decimal(digits).scaleb(exponent) for exponent in _EXPONENTS for digits in _DIGITS]
    return [*(-number for number in reversed(positive)), Decimal(0), *positive]


def places(numbers: Array) -> Array:
    """Each number's place on the grid, rounded down. Inputs are read in single precision, so 0.7 must be too."""
    grid = np.array(_grid(), np.float32)
    return np.asarray(np.searchsorted(grid, numbers.astype(np.float32), "right") - 1).clip(0)


def cuts(counts: Array, *, months: bool) -> tuple[int, ...]:
    """From counts by place: the places at which bands of about equal size begin, but for the first."""
    held, chosen = np.flatnonzero(counts), set()
    shares = np.cumsum(counts[held]) / max(1, counts.sum())
    for share in np.arange(1, _BANDS) / _BANDS if len(held) else ():
        low, exact, high = np.searchsorted(shares, [share - _LEEWAY, share, share + _LEEWAY])
        # Where one value fills the leeway, the band ends after it, or before it if it is the last.
        low = min(low, len(held) - 2)
        if low >= 0:
            options = range(held[low] + 1, held[max(high, low + 1)] + 1)
            chosen.add(max(options, key=lambda at: (_roundness(_grid()[at], months), -abs(at - held[exact]))))
    return tuple(sorted(chosen))


def _roundness(number: Decimal, months: bool) -> float:
    if months:
        return sum(number % step == 0 for step in (1, 3, 6, 12))
    _, digits, exponent = number.normalize().as_tuple()
    return int(exponent) + (digits[-1] == 5) / 2 if number else np.inf


def names(starts: Sequence[int], *, months: bool) -> list[str]:
    if not starts:
        return ["any"]
    ends = [_grid()[at] for at in starts]
    if months:
        firsts, month = [np.datetime64(int(end), "M") for end in ends], np.timedelta64(1, "M")
        between = [str(a) if a == b - month else f"{a} to {b - month}" for a, b in pairwise(firsts)]
        return [f"before {firsts[0]}", *between, f"{firsts[-1]} or later"]
    texts = [f"{end.normalize():,f}" for end in ends]
    return [f"under {texts[0]}", *(f"{a} to under {b}" for a, b in pairwise(texts)), f"{texts[-1]} or more"]
