"""What kind of values each of a table's columns holds."""

import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from unfed.data import limits
from unfed.data.cells import as_text, is_readable, present
from unfed.data.dates import looks_like_dates, parse_dates
from unfed.data.delimited import NumberType
from unfed.data.labels import NO_VALUE, label_key, merge_spellings
from unfed.data.names import LABEL_NAMES, column_key, named_like_id, named_like_personal_text
from unfed.data.numbers import parse_numbers
from unfed.data.profile import COMMON, ColumnProfile
from unfed.data.table import Table
from unfed.schema import Schema

_SAMPLE = 2000
_MOST_CODES = 20
_LONGEST_CATEGORY = 60
_NUMBER = re.compile(r"-?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")


def varied_type(schema: Schema) -> NumberType:
    """Spelling matters in labels, ids and codes, but not in a column that starts with many different numbers."""
    keys = {*LABEL_NAMES, *(column_key(name) for name in (schema.label, schema.id) if name)}

    def number_type(name: str, cells: Sequence[str]) -> pl.DataType | None:
        if column_key(name) in keys or named_like_id(name):
            return None
        numbers = set()
        for cell in filter(_NUMBER.fullmatch, cells):
            numbers.add(float(cell.replace(",", ".")))
            if len(numbers) > _MOST_CODES + len(schema.missing):
                return pl.Float64()
        return None

    return number_type


def survey(
    table: Table, names: list[str], ids: pl.Series | None, schema: Schema
) -> tuple[ColumnProfile, ...]:
    if ids is None:
        ids = next(
            (as_text(c) for n in names if named_like_id(n) and is_readable(c := table.column(n))), None
        )
    if ids is not None and ids.n_unique() == len(ids):
        ids = None
    profiles: dict[str, ColumnProfile] = {}
    others = []
    for name in names:
        column = table.column(name)
        if not is_readable(column):
            profiles[name] = ColumnProfile(name=name, words=column.count(), looks_like="nested")
        elif looks_like_dates(column, schema):
            values = parse_dates(table, column, schema)
            words = values.is_nan().arg_true()
            profiles[name] = ColumnProfile(
                name=name,
                dates=values.count() - len(words),
                words=len(words),
                first_word_row=table.rows[words[0]] if len(words) else None,
            )
        else:
            others.append(column)
    for column, values in zip(others, parse_numbers(table, others, schema), strict=True):
        profiles[column.name] = _profile(table, column, values, ids, schema)
    return tuple(profiles[name] for name in names)


def _profile(
    table: Table, column: pl.Series, values: pl.Series, ids: pl.Series | None, schema: Schema
) -> ColumnProfile:
    numbers, words = values, pl.Series(dtype=pl.UInt32)
    if not math.isfinite(values.sum()):
        numbers, words = values.filter(values.is_finite()), (~values.is_finite()).arg_true()
    numbers = numbers.drop_nulls() if numbers.has_nulls() else numbers
    numeric = len(numbers) >= len(words)
    varied = numeric and any(part.n_unique() > _MOST_CODES for part in (numbers.head(_SAMPLE), numbers))
    categories: dict[str, int] = {}
    looks_like: Literal["id", "text"] | None = None
    if named_like_id(column.name) or (not len(words) and _is_running(numbers)):
        looks_like = "id"
    elif named_like_personal_text(column.name) and (not numeric or "phone" in column.name.lower()):
        looks_like = "text"
    elif not varied:
        categories = _common_categories(column, ids, schema)
        if not numeric and _is_free_text(column, sum(categories.values()), len(numbers) + len(words)):
            text = present(column, NO_VALUE, schema)
            unique = text.drop_nulls().is_unique().all() and not text.str.contains(" ").any()
            looks_like, categories = "id" if unique and text.count() >= 10 else "text", {}
    return ColumnProfile(
        name=column.name,
        numbers=len(numbers),
        words=len(words),
        first_word_row=table.rows[words[0]] if numeric and len(words) else None,
        varied=varied,
        categories=categories,
        looks_like=looks_like,
    )


def _is_running(numbers: pl.Series) -> bool:
    """Whether the numbers are whole, all different, and too close together for that to be chance."""
    count = len(numbers)
    if count < 10:
        return False
    for part in (numbers.head(_SAMPLE), numbers):  # the first rows nearly always settle it
        values = part.to_numpy().astype(np.float64, copy=False)
        if (values != values.round()).any() or part.n_unique() < len(part):
            return False
    span = float(values.max() - values.min()) + 1
    repeats_by_chance = count * count / (2 * span)
    return span == count or repeats_by_chance > 12


def _common_categories(column: pl.Series, ids: pl.Series | None, schema: Schema) -> dict[str, int]:
    cells = column if column.dtype == pl.String else as_text(column)
    tally = cells.alias("cell").value_counts()
    tally = tally.filter(present(tally["cell"], NO_VALUE, schema).is_not_null())
    if len(tally) > 50 * limits.CATEGORIES:
        return {}
    counts = merge_spellings([dict(tally.iter_rows())])
    people = {label_key(name): count for name, count in counts.items()}
    if ids is not None and counts:
        # One person's many visits must not make their name or street look common.
        keys = cells.replace_strict(tally["cell"], list(map(label_key, tally["cell"])), default=None)
        person = pl.col("id").drop_nulls().n_unique() + pl.col("id").null_count()
        people = dict(pl.DataFrame({"key": keys, "id": ids}).group_by("key").agg(person).iter_rows())
    common = [name for name in counts if people[label_key(name)] >= COMMON and len(name) <= _LONGEST_CATEGORY]
    kept = set(sorted(common, key=lambda name: -counts[name])[: limits.CATEGORIES])
    return {name: count for name, count in counts.items() if name in kept}


def _is_free_text(column: pl.Series, in_common: int, filled: int) -> bool:
    """Mostly values that few rows share. A small site's two rare values prove nothing."""
    return 2 * in_common < filled and column.drop_nulls().n_unique() > 2 * COMMON
