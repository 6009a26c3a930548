"""A column without its repeats, so that a cell is interpreted once and not in every row that has it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tally:
    column: pl.Series
    cells: pl.Series
    """The column's different texts in order of first appearance, or the column itself."""

    @cached_property
    def _places(self) -> NDArray[np.integer]:
        """Each row's position in `cells`, and one past the last for null."""
        if self.cells is self.column:
            return np.arange(len(self.column))
        places = self.column.cast(pl.Enum(self.cells)).to_physical()
        if places.has_nulls():
            places = places.cast(pl.UInt32).fill_null(len(self.cells))
        return places.to_numpy()

    @cached_property
    def _counts(self) -> NDArray[np.intp]:
        return np.bincount(self._places, minlength=len(self.cells) + 1)[:-1]

    def count(self, chosen: pl.Series) -> int:
        """How many rows hold one of the chosen cells."""
        return int(self._counts[chosen.arg_true().to_numpy()].sum()) if chosen.any() else 0

    def first(self, chosen: pl.Series) -> int:
        """The first row that holds one of the chosen cells."""
        return int(np.argmax(self._places == chosen.arg_true()[0]))

    def spread(self, values: pl.Series) -> pl.Series:
        """Each row's value, given each cell's."""
        if self.cells is not self.column:
            values = values.extend_constant(None, 1).rechunk().gather(self._places)
        return values.alias(self.column.name)

    def lookup(self, codes: Sequence[int]) -> NDArray[np.int32]:
        """Each row's code, given each cell's, and -1 for null."""
        return np.array([*codes, -1], np.int32).take(self._places)


def tally(text: pl.Series) -> Tally:
    return Tally(text, text.unique(maintain_order=True).drop_nulls())


def tally_if_repetitive(column: pl.Series) -> Tally:
    """Setting repeats aside only pays where there are many."""
    repetitive = column.dtype == pl.String and 2 * (column.approx_n_unique() or 0) < len(column)  # type: ignore[operator]
    return tally(column) if repetitive else Tally(column, column)
