"""Dates as days since 1970."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date

import polars as pl

from unfed.data.cells import NO_NUMBER, present
from unfed.data.table import Table
from unfed.data.tally import tally, tally_if_repetitive
from unfed.errors import InputError
from unfed.schema import Schema

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th)?"
_YEAR = r"(?:[0-9]{4}|[0-9]{2})"
_CELL = (
    rf"^{_WEEKDAY}(?<day>[0-9]{{4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}}|[0-9]{{8}}"
    rf"|[0-9]{{1,2}}[-/.] ?[0-9]{{1,2}}[-/.] ?{_YEAR}"
    rf"|{_DAY}\.?[-/ ]?{_MONTH}[-/, ]*{_YEAR}|{_MONTH}[- ]{_DAY}[-, ]+{_YEAR})"
    r"(?:(?:t|,?\s+)(?<hour>[0-9]{1,2}):(?<minute>[0-5][0-9])(?::(?<second>[0-5][0-9](?:\.[0-9]+)?))?"
    r"\s*(?<half>[ap]m)?\s*(?:z|utc|gmt|(?<sign>[+-])(?<zone_hour>[0-9]{2}):?(?<zone_minute>[0-9]{2})?)?)?$"
)
_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-5][0-9]:[0-5][0-9](\.[0-9]+)?Z?$"
_DIGIT_AMONG_OTHERS = r"[^0-9][0-9]|[0-9][^0-9]"
_EPOCH = date(1970, 1, 1)


def looks_like_dates(column: pl.Series, schema: Schema) -> bool:
    if column.dtype in (pl.Date, pl.Datetime):
        return True
    if column.dtype != pl.String:
        return False
    head = column.drop_nulls().head(2000)
    if not head.str.contains(_DIGIT_AMONG_OTHERS).any():
        return False
    sample = present(head, NO_NUMBER, schema).drop_nulls().str.to_lowercase()
    return 2 * (sample.str.contains(_CELL) & ~sample.str.contains("^[0-9]+$")).sum() > len(sample)


def parse_dates(table: Table, column: pl.Series, schema: Schema) -> pl.Series:
    """Float64 days in UTC: null where a cell is missing, and NaN where it is not a date."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("ms").cast(pl.Float64) / 1000 / 86400
    found = tally_if_repetitive(column)
    text = present(found.cells, NO_NUMBER, schema)
    parts = _parts(text)
    days = tally(parts["day"])

    def first_row(chosen: pl.Series) -> int:
        return found.first(days.spread(chosen))

    short_years = days.cells.str.contains(r"^[0-9]{1,2}[^0-9].*[^0-9][0-9]{2}$|^[a-z].*[^0-9][0-9]{2}$")
    if short_years.any():
        raise InputError(
            f"{table.place(column, first_row(short_years))}: the date's year has two digits, which leaves "
            "its century open. Save the dates with four, as in 2024-01-31."
        )
    day_first = _day_first(table, days.cells.alias(column.name), first_row, schema)
    day = days.spread(pl.Series([_days(cell, day_first) for cell in days.cells], dtype=pl.Float64))

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    half = pl.col("half")
    hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + 12 * (half == "pm"))
    zone = (60 * number("zone_hour") + number("zone_minute")) * pl.when(pl.col("sign") == "-").then(
        -1
    ).otherwise(1)
    seconds = 86400 * pl.lit(day) + 3600 * hour + 60 * (number("minute") - zone) + number("second")
    result = pl.when(text.is_not_null()).then((seconds / 86400).fill_null(float("nan")))
    return found.spread(parts.select(result).to_series())


def _parts(text: pl.Series) -> pl.DataFrame:
    """The groups of `_CELL`. ISO times rarely repeat, and cutting them up takes far less time than matching."""
    if not text.str.contains(_ISO).all():
        return text.str.to_lowercase().str.extract_groups(_CELL).struct.unnest()
    cell = pl.first().str
    return text.to_frame().select(
        day=cell.slice(0, 10),
        hour=cell.slice(11, 2),
        minute=cell.slice(14, 2),
        second=cell.slice(17).str.strip_suffix("Z"),
        **dict.fromkeys(("half", "sign", "zone_hour", "zone_minute"), pl.lit(None, pl.String)),
    )


def _day_first(table: Table, days: pl.Series, first_row: Callable[[pl.Series], int], schema: Schema) -> bool:
    pair = days.str.extract_groups(r"^([0-9]{1,2})[-/.] ?([0-9]{1,2})[-/.]").struct.unnest().cast(pl.Int32)
    first, second = pair.get_columns()
    day_first, month_first = first > 12, second > 12
    if day_first.any() and month_first.any():
        raise InputError(
            f"{table.place(days, first_row(day_first))}: this date starts with the day, but that in row "
            f"{table.rows[first_row(month_first)]} with the month. Write them one way, best as in 2024-01-31."
        )
    if day_first.any() or month_first.any():
        return day_first.any()
    open_cells = (first != second) & ~days.str.contains(r"\.")  # with dots, the day comes first
    if open_cells.any() and not schema.date_order:
        raise InputError(
            f"{table.place(days, first_row(open_cells))}: a date like 01/02/2024 could start with the day or the "
            "month, and no other date in the column shows which. Set data.date_order to dmy or mdy."
        )
    return schema.date_order != "mdy"


def _days(spelling: str, day_first: bool) -> int | None:
    numbers = re.findall(r"[0-9]+", spelling)
    word = re.search(_MONTH, spelling)
    if word:
        name = word[0].rstrip(".")
        month = next((at + 1 for at, full in enumerate(_MONTHS) if full.startswith(name)), 0)
        fields = [numbers[1], str(month), numbers[0]]
    elif len(numbers) == 1:
        fields = [spelling[:4], spelling[4:6], spelling[6:]]
    elif len(numbers[0]) == 4:
        fields = numbers
    else:
        fields = numbers[::-1] if day_first else [numbers[2], numbers[0], numbers[1]]
    with suppress(ValueError):
        return (date(*map(int, fields)) - _EPOCH).days
    return None
