"""The ridge's matrix, and the few sums that it is made from. Neither takes more than some numbers a feature."""

from typing import NamedTuple

import numpy as np

from unfed.runtime.tensors import Array


class Bands(NamedTuple):
    """A Gram matrix's first line, its diagonal and the band beside that, each with a number for each used feature.

    Of a scorecard's column that is all there is, since a value lies on two neighbouring knots.
    """

    used: Array
    rows: float
    sums: Array
    """[3, feature]: Σφ, Σφ², and the sum of its products with the next used feature."""

    @property
    def means(self) -> Array:
        """The same, over the number of rows."""
        return self.sums / self.rows


class Penalty:
    """A symmetric matrix of three bands, plus the square of a level for each run of features."""

    def __init__(self, size: int) -> None:
        self.diagonal, self.beside, self._level = np.zeros((3, size))
        self._ends = np.arange(1, size + 1)

    def add_level(self, start: int, level: Array) -> None:
        """The outer product of `level`, from that feature on."""
        span = slice(start, start + len(level))
        self._level[span], self._ends[span] = level, span.stop

    def lines(self, start: int, stop: int) -> Array:
        """Those lines from the diagonal on, and as far as any is other than zero."""
        columns = np.arange(start, min(len(self._ends), max(self._ends[stop - 1], stop + 1)))
        lines = np.outer(self._level[start:stop], self._level[columns])
        lines *= columns < self._ends[start:stop, None]
        own = np.arange(stop - start)
        lines[own, own] += self.diagonal[start:stop]
        own = own[: len(columns) - 1]
        lines[own, own + 1] += self.beside[start + own]
        return lines
