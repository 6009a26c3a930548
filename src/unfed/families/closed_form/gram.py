"""Gram matrices of features: how they are packed, and how they add up."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from unfed.families.closed_form.features.base import check_width
from unfed.runtime.tensors import Array


@dataclass(frozen=True, eq=False)
class GramMatrix:
    """Σ [1, φ][1, φ]ᵀ over some rows' features φ."""

    used: Array
    """The features that it covers, in ascending order. The others are zero on all those rows."""
    sums: Array
    """The upper triangle, line by line, in double precision. The first is the number of rows."""

    @classmethod
    def of(cls, used: Array, square: Array) -> Self:
        return cls(used, square[_upper(len(square))])

    def square(self) -> Array:
        square = np.empty((size := len(self.used) + 1, size))
        square[_upper(size)] = square.T[_upper(size)] = self.sums
        return square

    def first_line(self, width: int) -> Array:
        """The number of rows, and then Σφ for all `width` features."""
        line = np.zeros(1 + width)
        line[0], line[1 + self.used] = self.sums[0], self.sums[1 : 1 + len(self.used)]
        return line

    def __add__(self, other: "GramMatrix") -> "GramMatrix":
        used = self.used if np.array_equal(self.used, other.used) else np.union1d(self.used, other.used)
        check_width(len(used))
        return GramMatrix(used, self.widened(used) + other.widened(used))

    def widened(self, used: Array) -> Array:
        """Its sums, with zeros for the features of `used` that it lacks."""
        if len(self.used) == len(used):
            return self.sums
        sums = np.zeros(len(places := _places(np.isin(used, self.used))))
        sums[places] = self.sums
        return sums

    def narrowed(self) -> "GramMatrix":
        """Without the features that are zero on all its rows, as their sums of squares show."""
        kept = self.sums[np.cumsum(np.arange(len(self.used) + 1, 1, -1))] != 0
        return self.restricted(kept)

    def restricted(self, kept: Array) -> "GramMatrix":
        """`kept` says for each used feature whether it stays."""
        return self if kept.all() else GramMatrix(self.used[kept], self.sums[_places(kept)])


def _places(features: Array) -> Array:
    """Which entries of the triangle are products of the chosen features, or of the constant."""
    kept = np.concatenate([[True], features])
    return np.asarray(np.outer(kept, kept)[_upper(len(kept))])


@lru_cache(maxsize=4)
def _upper(size: int) -> Array:
    return ~np.tri(size, k=-1, dtype=bool)
