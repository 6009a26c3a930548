"""Dates as days since 1970."""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import polars as pl

from unfed.config.schema import Schema
from unfed.data.parsing.cells import present
from unfed.data.parsing.conventions import Reading
from unfed.data.parsing.distinct import distinct, distinct_if_repetitive
from unfed.data.parsing.labels import NO_NUMBER
from unfed.data.readers.table import Table
from unfed.runtime.tensors import Array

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
_SHORT_YEAR = r"^[0-9]{1,2}[^0-9].*[^0-9][0-9]{2}$|^[a-z].*[^0-9][0-9]{2}$"
_DIGIT_AMONG_OTHERS = r"[^0-9][0-9]|[0-9][^0-9]"
_DAY_AND_MONTH = r"^([0-9]{1,2})[-/.] ?([0-9]{1,2})[-/.]"
EPOCH = date(1970, 1, 1)


def looks_like_dates(column: pl.Series, schema: Schema) -> bool:
    if column.dtype != pl.String:
        return column.dtype in (pl.Date, pl.Datetime)
    head = column.drop_nulls().head(2000)
    if not head.str.contains(_DIGIT_AMONG_OTHERS).any():
        return False
    sample = present(head, NO_NUMBER, schema).drop_nulls().str.to_lowercase()
    return 2 * (sample.str.contains(_CELL) & ~sample.str.contains("^[0-9]+$")).sum() > len(sample)


def are_dates(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().str.contains(_CELL).fill_null(False)


def day_before_month(text: pl.Series) -> Array:
    """For each cell, 1 if it is a date that shows that, −1 if it shows the opposite, and otherwise 0."""
    pair = text.str.extract_groups(_DAY_AND_MONTH).struct.unnest()
    left, right = pair.cast(pl.Int32).fill_null(0).to_numpy().T
    return np.asarray((left > 12) * 1 - (right > 12))


def read_dates(table: Table, column: pl.Series, schema: Schema) -> Reading:
    """The values are days in UTC."""
    if column.dtype in (pl.Date, pl.Datetime):
        return Reading(lambda _: column.dt.epoch("ms").cast(pl.Float64) / 1000 / 86400)
    cells = distinct_if_repetitive(column)
    text = present(cells.cells, NO_NUMBER, schema)
    parts = _parts(text)
    days = distinct(parts["day"])

    def first(chosen: pl.Series) -> str | None:
        return table.place(column, cells.first_row(days.by_row(chosen))) if chosen.any() else None

    def values(order: str | None) -> pl.Series:
        day = days.by_row(pl.Series([_days(cell, order) for cell in days.cells], dtype=pl.Float64))
        with_time = (_seconds(pl.lit(day)) / 86400).fill_null(float("nan"))
        return cells.by_row(parts.select(pl.when(text.is_not_null()).then(with_time)).to_series())

    pair = days.cells.str.extract_groups(_DAY_AND_MONTH).struct.unnest()
    left, right = pair.cast(pl.Int32).get_columns()
    shown = {"dmy": first((left > 12) & (right <= 12)), "mdy": first((right > 12) & (left <= 12))}
    both_ways = (left != right) & (left <= 12) & (right <= 12)
    if ambiguous := first(both_ways):
        dotted = days.cells.filter(both_ways).str.contains(r"\.").all()
        if dotted and not any(shown.values()) and not schema.date_order:
            shown["dmy"] = ambiguous  # with dots, the day comes first
    error = (place := first(days.cells.str.contains(_SHORT_YEAR))) and (
        f"{place}: the date's year has two digits, which leaves its century open. "
        "Save the dates with four, as in 2024-01-31."
    )
    return Reading(values, shown, ambiguous, error=error)


def _seconds(days: pl.Expr) -> pl.Expr:
    """Since 1970, given the whole days and the columns of `_parts`."""
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(name).cast(pl.Float64).fill_null(0)
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
    zone = (60 * zone_hour + zone_minute) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return 86400 * days + 3600 * hour + 60 * (minute - zone) + second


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


def _days(spelling: str, order: str | None) -> int | None:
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
        day_first = order == "dmy" if order else int(numbers[0]) > 12
        fields = numbers[::-1] if day_first else [numbers[2], numbers[0], numbers[1]]
    with suppress(ValueError):
        return (date(*map(int, fields)) - EPOCH).days
    return None
