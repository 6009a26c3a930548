"""Cells as text, labels and ids."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.config.schema import Schema
from unfed.data import limits
from unfed.data.parsing.distinct import DistinctCells, distinct
from unfed.data.parsing.labels import NO_NUMBER, SHEET_ERROR, natural_order, resolve
from unfed.errors import InputError

_PEOPLES_NAMES = {"Na", "Nan", "Nat", "nat", "NAT", "Nil"}
_SPELLINGS = {form for word in NO_NUMBER for form in (word, word.upper(), word.title()) if word[-1:] != "!"}
_NO_ID = sorted((_SPELLINGS | {"NaN", "NaT"}) - _PEOPLES_NAMES)


def is_readable(column: pl.Series) -> bool:
    return not (column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration))


def as_text(column: pl.Series) -> pl.Series:
    """Trimmed text, and null where there is none."""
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
    return _without(text, text.eq_missing(""))


def as_ids(column: pl.Series) -> pl.Series:
    """The form in which ids are compared, and null where a cell names nobody."""
    text = as_text(column)
    # 17.0 is how a program saves 17 from a column that had a gap. In text, 17.000 may be seventeen thousand.
    zeros = r"\.0+$" if column.dtype.is_decimal() else r"[.,]00?$"
    if text.str.contains(zeros).any():
        text = text.str.replace(rf"^(-?[0-9]+){zeros}", "$1")
    return _without(text, text.is_in(_NO_ID))


def present(column: pl.Series, absent: frozenset[str], schema: Schema) -> pl.Series:
    """The column as text, with null for the words in `absent` and those that the schema adds."""
    words = [*absent, *(word.strip().lower() for word in schema.missing)]
    text = as_text(column)
    return _without(text, text.str.to_lowercase().is_in(words))


def _without(text: pl.Series, unwanted: pl.Series) -> pl.Series:
    return text.set(unwanted.fill_null(False), None) if unwanted.any() else text


def spellings(column: pl.Series) -> DistinctCells:
    """The different texts in a column of any type."""
    return distinct(column if column.dtype == pl.String else as_text(column))


def code_labels(
    column: pl.Series, schema: Schema, file: str, *, positions: bool = False
) -> tuple[NDArray[np.int32], tuple[str, ...]]:
    """Each row's position among the resolved labels (-1 for none), and those labels."""
    labels = spellings(column)
    resolved, names = resolve_labels(
        labels.cells, schema, f"{file}: the label {column.name!r}", positions=positions
    )
    code_of: dict[str | None, int] = {name: code for code, name in enumerate(names)}
    return labels.codes_by_row([code_of.get(resolved[cell], -1) for cell in labels.cells]), names


def resolve_labels(
    written: Collection[str] | pl.Series, schema: Schema, subject: str, *, positions: bool = False
) -> tuple[dict[str, str | None], tuple[str, ...]]:
    """The label that each spelling stands for, and those labels in order. `subject` begins an error's sentence."""
    advice = "unfed predicts classes. Is --label right?"
    limits.at_most(len(written), 50 * limits.CLASSES, subject, "different values", advice)
    ordered = sorted(written)  # a new label is named by its first spelling, whatever the rows' order
    resolved = dict(zip(ordered, resolve(ordered, schema, positions=positions), strict=True))
    names = natural_order({name for name in resolved.values() if name is not None})
    if any(re.match(SHEET_ERROR, name) for name in names):
        raise InputError(
            f"{subject} holds a spreadsheet's error, such as #REF!. Correct it, or list it under data.missing."
        )
    limits.at_most(len(names), limits.CLASSES, subject, "different values", advice)
    return resolved, names
