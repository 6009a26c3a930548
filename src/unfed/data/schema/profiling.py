"""What kind of values each of a table's columns holds, and how the table writes them."""

import math
import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from unfed.config.schema import ERASED_CATEGORY, Conventions, Schema
from unfed.data import limits
from unfed.data.parsing.cells import as_text, is_readable, present
from unfed.data.parsing.conventions import DATE_ORDER, DECIMAL, Reading, settle
from unfed.data.parsing.dates import looks_like_dates, read_dates
from unfed.data.parsing.labels import NO, NO_VALUE, SHEET_ERROR, YES, code_key, label_key, merge_spellings
from unfed.data.parsing.names import (
    LABEL_NAMES,
    column_key,
    named_like_id,
    named_like_personal_text,
    named_like_persons_id,
    named_like_remarks,
)
from unfed.data.parsing.numbers import quick_to_parse, read_numbers
from unfed.data.readers.delimited import NumberType
from unfed.data.readers.table import Table
from unfed.data.schema.profile import COMMON, LONGEST_VALUE, ColumnProfile

_SAMPLE = 2000
_MOST_CODES = 20
_PADDED_SHARE = 0.05
_NUMBER = re.compile(r"-?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")
CODE = r"^\s*[A-Z]{1,3}[0-9][0-9A-Z]*([.,][0-9A-Z]+)?\s*$"
_LEADING_ZERO = r"^0[0-9]+([.,][0-9]+)?$"
_NEEDS_TEXT = re.compile(r"(?m)^(0[0-9]|-?[1-9][0-9]{0,2}[.,][0-9]{3}$)")  # 0414 and 1.234
_SHOWS_MARK = re.compile(r"(?m)[.,]([0-9]{1,2}|[0-9]{4,})$")


def varied_type(schema: Schema) -> NumberType:
    """Parse a column as floats if it starts with many different numbers. Labels, ids and codes keep their text."""
    keys = {
        *LABEL_NAMES,
        *(column_key(name) for name in (*schema.label_sources, schema.id, *schema.exclude) if name),
    }

    def number_type(name: str, cells: Sequence[str]) -> pl.DataType | None:
        if column_key(name) in keys or named_like_id(name) or not quick_to_parse(cells, schema):
            return None
        if _NEEDS_TEXT.search(text := "\n".join(cells)) and not _SHOWS_MARK.search(text):
            return None
        numbers = {float(cell.replace(",", ".")) for cell in filter(_NUMBER.fullmatch, cells)}
        return pl.Float64() if len(numbers) > _MOST_CODES + len(schema.missing) else None

    return number_type


def people_of(table: Table, ids: pl.Series | None, label: str) -> pl.Series | None:
    """A number for each row's person, by the id or else a column that looks like one. None if each row counts alone."""
    if ids is None:
        names = [name for name in table.names if named_like_id(name) and name != label]
        names.sort(key=lambda name: not named_like_persons_id(name))
        columns = (column for column in map(table.column, names) if is_readable(column))
        ids = next((as_text(column) for column in columns if _named_as(column) == "id"), None)
    return None if ids is None or ids.n_unique() == len(ids) else ids.rank("dense")


def count_people(groups: pl.Series, people: pl.Series) -> dict[Any, int]:
    """Each group with its number of people. A row without an id is a person of its own."""
    count = pl.col("id").drop_nulls().n_unique() + pl.col("id").null_count()
    return dict(pl.DataFrame({"group": groups, "id": people}).group_by("group").agg(count).iter_rows())


def profile_columns(
    table: Table, names: list[str], people: pl.Series | None, schema: Schema, *, agreed: Schema
) -> dict[str, Any]:
    """The fields of a `Profile` that describe a table: its columns, and the conventions that they settle."""
    numbers, categories = (set(map(column_key, names)) for names in (agreed.numbers, agreed.categories))
    profiles, marks, orders = [], list[Reading](), list[Reading]()
    for name in names:
        profile, reading = _profile_column(table, table.column(name), people, schema)
        profiles.append(profile)
        is_input = column_key(name) in numbers if numbers else column_key(name) not in categories
        if is_input and profile.dates:
            orders.append(reading)
        elif is_input and not (profile.words or profile.looks_like or profile.numbers_are_names):
            marks.append(reading)
    decimal, order = settle(DECIMAL, marks, schema.decimal), settle(DATE_ORDER, orders, schema.date_order)
    conventions = Conventions.model_validate({"decimal": decimal, "date_order": order})
    return {"columns": tuple(profiles), "conventions": conventions}


def _profile_column(
    table: Table, column: pl.Series, people: pl.Series | None, schema: Schema
) -> tuple[ColumnProfile, Reading]:
    if not is_readable(column):
        nested = ColumnProfile(name=column.name, words=column.count(), looks_like="nested")
        return nested, Reading(lambda _: column)
    is_date = looks_like_dates(column, schema)
    reading = (read_dates if is_date else read_numbers)(table, column, schema)
    values, words, row = reading.values(None), 0, None
    if not math.isfinite(values.sum()) and (unread := ~values.is_finite()).any():
        values, words, row = values.filter(~unread), int(unread.sum()), table.rows[unread.arg_true()[0]]
    values = values.drop_nulls() if values.has_nulls() else values
    if is_date:
        return ColumnProfile(name=column.name, dates=len(values), words=words, first_word_row=row), reading
    details = _details(column, values, words, people, schema)
    if details.get("sheet_errors"):  # they say nothing of what the column is meant to hold
        text = as_text(column)
        sound = text.set(text.str.contains(SHEET_ERROR).fill_null(False), None)
        profile, reading = _profile_column(table, sound, people, schema)
        return profile.model_copy(update=details), reading
    row = row if len(values) >= words else None
    profile = ColumnProfile(name=column.name, numbers=len(values), words=words, first_word_row=row, **details)
    return profile, reading


def _details(
    column: pl.Series, numbers: pl.Series, words: int, people: pl.Series | None, schema: Schema
) -> dict[str, Any]:
    """The further fields of a `ColumnProfile`, given the column's numbers and its count of other cells."""
    numeric = len(numbers) >= words
    varied = numeric and any(part.n_unique() > _MOST_CODES for part in (numbers.head(_SAMPLE), numbers))
    whole = not (numbers.head(_SAMPLE) % 1).gt(0).any()
    name, named_as = column.name, _named_as(column)
    if named_as == "id" and not whole and not named_like_persons_id(name):
        named_as = None  # a measured index, such as the body mass index
    if named_as == "text" and numeric and "phone" not in name.lower():
        named_as = None
    if named_as or (not words and _is_running(numbers)):
        return {"varied": varied, "looks_like": named_as or "id"}

    are_names = whole and len(numbers) > 0 and named_like_id(name) and not name.startswith("unnamed")
    if varied and not are_names and column.dtype.is_numeric():
        return {"varied": True}
    cells = column if column.dtype == pl.String else as_text(column)
    counts = cells.alias("cell").value_counts()
    if words and counts["cell"].str.strip_chars().str.contains(SHEET_ERROR).any():
        return {"sheet_errors": True}
    by_code = counts["count"].filter(counts["cell"].str.contains(CODE) & (len(numbers) > 0))
    codes = int(by_code.sum())
    padded = _unpadded_zeros(counts) if len(numbers) else 0
    are_names |= padded >= max(COMMON, _PADDED_SHARE * len(numbers))
    exact = padded > 0 or (codes > 0 and _trailing_zeros_count(counts))
    categories: dict[str, int] = {}
    if not varied or are_names or codes:
        categories = _common_categories(cells, counts, people, exact, schema)
    na = categories.pop("NA", 0)
    mostly_rare = 2 * sum(categories.values()) < len(numbers) + words
    if not numeric and mostly_rare and counts["cell"].count() > 2 * COMMON:  # a few rare values are no text
        text = present(column, NO_VALUE, schema)
        unique = text.drop_nulls().is_unique().all() and not text.str.contains(" ").any()
        return {"looks_like": "id" if unique and text.count() >= 10 else "text"}
    details = {"varied": varied, "codes": codes, "numbers_are_names": are_names, "zeros_count": exact}
    return details | {"varied_codes": len(by_code) > 2, "na": na, "categories": categories}


def _named_as(column: pl.Series) -> Literal["id", "text"] | None:
    """What the column's name says it is, unless its values are too few for that."""
    name = column.name
    personal = named_like_persons_id(name) or named_like_personal_text(name)
    if not (personal or named_like_id(name) or named_like_remarks(name)):
        return None
    text = as_text(column).drop_nulls()
    values = text.unique()
    if personal:
        # A few patients with many visits each look just like a set of codes, so it takes more to rule them out.
        keys = set(map(label_key, values.head(20))) - NO_VALUE
        few = len(text) >= 2 * COMMON and (len(keys) == 2 or keys <= {*YES, *NO})
    else:
        few = len(values) <= min(2 * math.sqrt(len(text)), len(text) / COMMON)
    return None if few else "id" if named_like_id(name) else "text"


def _unpadded_zeros(counts: pl.DataFrame) -> int:
    """How many numbers start with a zero, if that cannot be padding since others have fewer digits."""
    cells = counts["cell"]
    if not (zeros := cells.str.contains(_LEADING_ZERO)).any():
        return 0
    digits = cells.str.extract(r"^([0-9]+)([.,][0-9]+)?$").str.len_bytes()
    return int(counts["count"].filter(zeros).sum()) if (zeros & (digits > digits.min())).any() else 0


def _trailing_zeros_count(counts: pl.DataFrame) -> bool:
    """Whether two cells differ only in them, as 250.1 and 250.10 do."""
    cells = counts["cell"].filter(counts["cell"].str.contains(r"\.[0-9]"))
    return len(set(map(code_key, cells))) > len(set(map(label_key, cells)))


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


def _common_categories(
    cells: pl.Series, counts: pl.DataFrame, people: pl.Series | None, exact: bool, schema: Schema
) -> dict[str, int]:
    """The rows of each value that enough people share. NA is among them, since it may be North America."""
    is_na = counts["cell"].str.strip_chars().eq_missing("NA") & ("na" not in map(label_key, schema.missing))
    counts = counts.filter(present(counts["cell"], NO_VALUE, schema).is_not_null() | is_na)
    if len(counts) > 50 * limits.CATEGORIES:
        return {}
    key_of = code_key if exact else label_key
    rows = merge_spellings([dict(counts.iter_rows())], key_of)
    sharing = {key_of(name): count for name, count in rows.items()}
    rows.pop(ERASED_CATEGORY, None)
    # One person's many visits must not make their name or street look common.
    if people is not None:
        beyond_doubt = COMMON * np.bincount(people.drop_nulls()).max(initial=1)
        keys = {cell: key for cell in counts["cell"] if COMMON <= sharing[key := key_of(cell)] < beyond_doubt}
        if keys:
            doubtful = cells.is_in([*keys])
            sharing |= count_people(cells.filter(doubtful).replace_strict(keys), people.filter(doubtful))
    common = [name for name in rows if sharing[key_of(name)] >= COMMON and len(name) <= LONGEST_VALUE]
    kept = set(sorted(common, key=lambda name: -rows[name])[: limits.CATEGORIES])
    return {name: count for name, count in rows.items() if name in kept}
