"""Cells as text, labels and ids."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.data import limits
from unfed.data.labels import NO_VALUE, natural_order, resolve
from unfed.errors import InputError
from unfed.schema import Schema

NO_NUMBER = NO_VALUE | {"none", "nil", "missing", "unknown", "-", "--", "–", "—", ".", "#div/0!", "#value!"}
"""These could be categories, but among numbers or dates they mean "missing"."""


def is_readable(column: pl.Series) -> bool:
    return not (column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration))


def as_text(column: pl.Series) -> pl.Series:
    """Trimmed text, and null where there is none. Ids are compared in this form."""
    if not is_readable(column):
        raise InputError(
            f"Column {column.name!r} holds {column.dtype.base_type()} values. Give numbers or text."
        )
    if column.dtype.is_float():
        # A column of whole numbers becomes floats as soon as one of them is missing.
        column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = column.cast(pl.String).str.strip_chars()
    if text.str.len_bytes().sum() != text.str.len_chars().sum():
        text = text.str.normalize("NFC")  # macOS stores an accent apart from its letter
    return text.set(text.eq_missing(""), None) if text.eq_missing("").any() else text


def present(column: pl.Series, absent: frozenset[str], schema: Schema) -> pl.Series:
    """The column as text, with null for the words in `absent` and those that the schema adds."""
    words = [*absent, *(word.strip().lower() for word in schema.missing)]
    text = pl.col("text")
    known = pl.when(text.str.to_lowercase().is_in(words)).then(None).otherwise(text)
    return as_text(column).to_frame("text").select(known).to_series().alias(column.name)


class Spelled(NamedTuple):
    """A column as its different spellings, so that each is interpreted once and not in every row."""

    text: pl.Series
    spellings: pl.Series
    """Sorted, and without null."""

    def lookup(self, codes: Sequence[int]) -> NDArray[np.int32]:
        """The code of each cell's spelling, and -1 for an empty cell."""
        places = self.text.cast(pl.Enum(self.spellings)).to_physical()
        if places.has_nulls():
            places = places.cast(pl.Int32).fill_null(-1)
        return np.array([*codes, -1], np.int32)[places.to_numpy()]


def spelled(column: pl.Series) -> Spelled:
    text = column if column.dtype == pl.String else as_text(column)
    return Spelled(text, text.unique().drop_nulls().sort())


def code_labels(
    column: pl.Series, schema: Schema, file: str, *, positions: bool = False
) -> tuple[NDArray[np.int32], tuple[str, ...]]:
    """Each row's position among the resolved labels (-1 for none), and those labels."""
    cells = spelled(column)
    spellings = cells.spellings
    subject, advice = f"{file}: the label {column.name!r}", "unfed predicts classes. Is --label right?"
    limits.at_most(len(spellings), 50 * limits.CLASSES, subject, "different values", advice)
    resolved = resolve(spellings.to_list(), schema, positions=positions)
    names = natural_order({name for name in resolved if name is not None})
    limits.at_most(len(names), limits.CLASSES, subject, "different values", advice)
    code_of: dict[str | None, int] = {name: code for code, name in enumerate(names)}
    return cells.lookup([code_of.get(name, -1) for name in resolved]), names
