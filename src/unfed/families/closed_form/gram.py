"""Gram matrices of features: how they are packed, and how they add up."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from unfed.families.closed_form.features.base import check_width
from unfed.families.closed_form.features.penalty import Bands
from unfed.runtime.tensors import Array

_LINES = 256


@dataclass(frozen=True, eq=False)
class GramMatrix:
    """Σ [1, φ][1, φ]ᵀ over some rows' features φ."""

    used: Array
    """The features that it covers, in ascending order. The others are zero on all those rows."""
    sums: Array
    """The upper triangle, line by line, in double precision. The first is the number of rows."""

    @classmethod
    def of(cls, used: Array, panels: Iterable[Array]) -> Self:
        """From its lines, some at a time and from the diagonal on. A whole square is one such panel."""
        sums, start = np.empty(_starts(len(used) + 1)[-1]), 0
        for panel in panels:
            own = panel[_upper(*panel.shape)]
            sums[start : (start := start + len(own))] = own
        return cls(used, sums)

    @property
    def rows(self) -> float:
        return float(self.sums[0])

    def lines(self, start: int, stop: int) -> Array:
        """Those lines from the diagonal on, with zeros below it. Line 0 is the constant's."""
        starts = _starts(size := len(self.used) + 1)
        lines = np.zeros((stop - start, size - start))
        lines[_upper(*lines.shape)] = self.sums[starts[start] : starts[stop]]
        return lines

    def square(self) -> Array:
        upper = self.lines(0, len(self.used) + 1)
        return np.asarray(upper + np.triu(upper, 1).T)

    def bands(self) -> Bands:
        sums, diagonal = np.zeros((3, size := len(self.used))), _starts(size + 1)[1:-1]
        sums[0], sums[1], sums[2, :-1] = (
            self.sums[1 : 1 + size],
            self.sums[diagonal],
            self.sums[diagonal[:-1] + 1],
        )
        return Bands(self.used, self.rows, sums)

    def first_line(self, width: int) -> Array:
        """The number of rows, and then Σφ for all `width` features."""
        line = np.zeros(1 + width)
        line[0], line[1 + self.used] = self.sums[0], self.sums[1 : 1 + len(self.used)]
        return line

    def __add__(self, other: GramMatrix) -> GramMatrix:
        used = self.used if np.array_equal(self.used, other.used) else np.union1d(self.used, other.used)
        check_width(len(used))
        sums = self.sums.copy() if len(self.used) == len(used) else self.widened(used)
        sums += other.widened(used)
        return GramMatrix(used, sums)

    def widened(self, used: Array) -> Array:
        """Its sums, with zeros for the features of `used` that it lacks."""
        if len(self.used) == len(used):
            return self.sums
        sums = np.zeros(len(places := _places(np.isin(used, self.used))))
        sums[places] = self.sums
        return sums

    def narrowed(self) -> GramMatrix:
        """Without the features that are zero on all its rows, as their sums of squares show."""
        return self.restricted(self.bands().sums[1] != 0)

    def restricted(self, kept: Array) -> GramMatrix:
        """`kept` says for each used feature whether it stays."""
        return self if kept.all() else GramMatrix(self.used[kept], self.sums[_places(kept)])


def _places(features: Array) -> Array:
    """Which entries of the triangle are products of the chosen features, or of the constant."""
    kept = np.concatenate([[True], features])
    panels = (np.outer(kept[start : start + _LINES], kept[start:]) for start in range(0, len(kept), _LINES))
    return np.concatenate([panel[_upper(*panel.shape)] for panel in panels])


def _starts(size: int) -> Array:
    """Where each line of the triangle starts, and then where the last one ends."""
    return np.cumulative_sum(np.arange(size, 0, -1), include_initial=True)


def _upper(lines: int, columns: int) -> Array:
    return ~np.tri(lines, columns, -1, dtype=bool)
