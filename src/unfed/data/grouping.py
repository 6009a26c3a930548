"""Any of a table's columns, an excluded one too, read as something to group its rows by."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.config.schema import Schema
from unfed.data.parsing.cells import spellings
from unfed.data.parsing.conventions import DATE_ORDER, DECIMAL, parse
from unfed.data.parsing.dates import read_dates
from unfed.data.parsing.labels import NO_VALUE, category_coder, code_key, label_key
from unfed.data.parsing.names import column_key
from unfed.data.parsing.numbers import read_numbers
from unfed.data.readers.table import Table
from unfed.data.schema.columns import judge
from unfed.data.schema.profile import LONGEST_VALUE
from unfed.data.schema.profiling import people_of, profile_columns

_MOST_SINGLE_NUMBERS = 20
BLANK = -1


@dataclass(frozen=True)
class GroupColumn:
    kind: Literal["absent", "personal", "category", "number", "date"]
    """Nothing more is read of an absent column, nor of a personal one: ids, names or free text."""
    names: tuple[str, ...] = ()
    codes: NDArray[Any] | None = None
    """Each row's place in `names`, or `BLANK`. Dates and varied numbers have none."""
    numbers: NDArray[Any] | None = None
    """Each row's number, or its date's month counted from 1970. NaN where there is none."""
    people: NDArray[Any] | None = None
    """Whose each row is, by the id or by a column that looks like one. None if each row counts alone."""


def read_column(table: Table | None, ids: pl.Series | None, name: str, schema: Schema) -> GroupColumn:
    if table is None or not table.has(name):
        return GroupColumn("absent")
    if column_key(name) in map(column_key, (schema.id or "", *schema.encoded)):
        return GroupColumn("personal")
    column, owners = table.column(name), people_of(table, ids, schema.label or "")
    # Rows without an id each count as a person.
    people = None if owners is None else np.where(owners.is_null(), -1 - np.arange(len(table)), owners)
    agreed = next(
        (one for one in (*schema.numbers, *schema.categories) if column_key(one) == column_key(name)), ""
    )
    if agreed:
        kind = "date" if agreed in schema.dates else "number" if agreed in schema.numbers else "category"
    else:
        [profile] = profile_columns(table, [name], owners, schema, agreed=schema)["columns"]
        if profile.looks_like:
            return GroupColumn("personal")
        kind = judge({"": profile}).kind

    if kind == "date":
        [days] = parse(DATE_ORDER, [read_dates(table, column, schema)], schema.date_order)
        month = days.floor().cast(pl.Int32, strict=False).cast(pl.Date).dt
        months = 12 * (month.year() - 1970) + month.month() - 1
        return GroupColumn("date", numbers=months.cast(pl.Float64).to_numpy(), people=people)
    if kind != "number":
        return GroupColumn("category", *_categories(column, agreed, schema), people=people)
    [values] = parse(DECIMAL, [read_numbers(table, column, schema)], schema.decimal)
    # An input may have been parsed in single precision, and any other column may hold long codes.
    numbers = values.cast(pl.Float32 if agreed else pl.Float64).to_numpy()
    if len(distinct := np.unique(numbers[np.isfinite(numbers)])) > _MOST_SINGLE_NUMBERS:
        return GroupColumn("number", numbers=numbers, people=people)
    names = tuple(np.format_float_positional(number + 0, trim="-") for number in distinct)
    # A yes-or-no input may be written in words at one site, and in digits at another.
    if agreed in (schema.yes_no or ()):
        answers = schema.model_copy(update={"categories": {agreed: ("0", "1")}})
        return GroupColumn("category", *_categories(column, agreed, answers), people=people)
    codes = np.where(np.isfinite(numbers), np.searchsorted(distinct, numbers), BLANK)
    return GroupColumn("number", names, codes, numbers, people)


def _categories(column: pl.Series, agreed: str, schema: Schema) -> tuple[tuple[str, ...], NDArray[Any]]:
    """An input's values are named as the schema has them, and any other by its first spelling in order."""
    cells, known = spellings(column), schema.categories.get(agreed, ())
    code_of = category_coder(agreed, schema) if known else lambda cell: BLANK
    blanks = NO_VALUE | set(map(label_key, schema.missing))
    named = {
        cell: known[code] if (code := code_of(cell)) >= 0 else cell.strip()[:LONGEST_VALUE]
        for cell in cells.cells
        if code_of(cell) >= 0 or label_key(cell) not in blanks
    }
    by_key = {code_key(name): name for name in sorted(named.values(), reverse=True)}
    places = {key: at for at, key in enumerate(by_key)}
    codes = [places[code_key(named[cell])] if cell in named else BLANK for cell in cells.cells]
    return tuple(by_key.values()), cells.codes_by_row(codes)
