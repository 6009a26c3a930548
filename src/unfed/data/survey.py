"""What kind of values each of a table's columns holds."""

from typing import Literal

import polars as pl

from unfed.data import limits
from unfed.data.cells import as_text, is_readable, present
from unfed.data.dates import looks_like_dates, parse_dates
from unfed.data.labels import NO_VALUE, label_key, merge_spellings
from unfed.data.names import named_like_id, named_like_personal_text
from unfed.data.numbers import parse_numbers
from unfed.data.profile import COMMON, ColumnProfile
from unfed.data.table import Table
from unfed.schema import Schema

_MOST_CODES = 20
_LONGEST_CATEGORY = 60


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
    numbers = values.filter(values.is_finite())
    words = (~values.is_finite()).arg_true()
    distinct = numbers.n_unique()
    numeric = len(numbers) >= len(words)
    varied = numeric and distinct > _MOST_CODES
    categories: dict[str, int] = {}
    looks_like: Literal["id", "text"] | None = None
    if named_like_id(column.name) or (not len(words) and distinct == len(numbers) and _is_running(numbers)):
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
    """Whether whole numbers that are all different lie too close together for that to be chance."""
    count = len(numbers)
    if count < 10 or not (numbers == numbers.round()).all():
        return False
    values = numbers.to_numpy()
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
