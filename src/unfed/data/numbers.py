"""Numbers as people and spreadsheets write them."""

import math
from collections.abc import Sequence

import polars as pl

from unfed.data.cells import NO_NUMBER, present
from unfed.data.table import Table
from unfed.data.tally import Tally, tally_if_repetitive
from unfed.errors import InputError
from unfed.schema import Schema

_EXPONENT = r"([eE][+-]?[0-9]+)?"
_GROUPED = {".": r"[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}", ",": r"[1-9][0-9]{0,2}(\.[0-9]{3})+"}
_WRITTEN_WITH = {
    mark: rf"^[+-]?(([0-9]+|{grouped})([{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}$"
    for mark, grouped in _GROUPED.items()
}
_ONLY_WITH_POINT = r"[0-9]\.([0-9]{1,2}|[0-9]{4,})$|\.[0-9]+[eE]|^[+-]?0?\.[0-9]"
_WITHOUT_LETTERS = r"^[^a-df-zA-DF-Z]*$"  # but for the e of an exponent
_FULL_WIDTH = dict(zip("０１２３４５６７８９．，－＋％", "0123456789.,-+%", strict=True))


def parse_numbers(table: Table, columns: Sequence[pl.Series], schema: Schema) -> list[pl.Series]:
    """Each column as floats: null where a cell is missing, and NaN where it is not a number.

    The columns come together because one cell such as 2,5 settles what 1,234 means in all of them.
    """
    parsed: dict[int, pl.Series] = {}
    texts: dict[int, tuple[Tally, pl.Series]] = {}
    file_marks = {table.decimal} if table.decimal else set()
    for at, column in enumerate(columns):
        found = tally_if_repetitive(column)
        cells = found.cells
        plain = _plain(cells, schema)
        if plain is not None and (cells.dtype != pl.String or not _has(cells, r"\.")):
            parsed[at] = found.spread(plain)
        elif plain is not None and (
            _has(cells.head(1000), _ONLY_WITH_POINT) or _has(cells, _ONLY_WITH_POINT)
        ):
            parsed[at] = found.spread(plain)
            file_marks.add(".")
        elif _has(text := present(cells, NO_NUMBER, schema), _WITHOUT_LETTERS):
            texts[at] = found, _bare(text)
        else:
            parsed[at] = found.spread(text.str.len_bytes() * math.nan)
    evidence = {at: _evidence(*texts[at]) for at in texts}
    file_marks |= {mark for mark, _ in evidence.values() if mark}
    for at, (found, text) in texts.items():
        mark, open_cell = evidence[at]
        if mark is None and open_cell is not None:
            mark = _settle(table, text, open_cell, file_marks, schema)
        parsed[at] = found.spread(_values(found, text, mark or "."))
    codes = missing_codes(schema)
    return [_without_codes(parsed[at], codes) for at in range(len(columns))]


def _plain(column: pl.Series, schema: Schema) -> pl.Series | None:
    """The quick way, for a column in which Polars can read every cell that is not missing."""
    dtype = column.dtype
    if not dtype.is_numeric() and dtype != pl.String:
        return None
    values = column if dtype == pl.Float32 else column.cast(pl.Float64, strict=False)
    if values.null_count() > column.null_count():
        unread = column.filter(values.is_null())
        if any(present(cells, NO_NUMBER, schema).count() for cells in (unread.head(100), unread)):
            return None
    return values.fill_nan(None) if math.isnan(values.sum()) else values


def _has(text: pl.Series, pattern: str) -> bool:
    return bool(text.str.contains(pattern).any())


def missing_codes(schema: Schema) -> list[float]:
    """`data.missing` may name numbers, such as -999."""
    if not schema.missing:
        return []
    return pl.Series(schema.missing).cast(pl.Float64, strict=False).drop_nulls().to_list()


def _without_codes(values: pl.Series, codes: list[float]) -> pl.Series:
    return values.set(values.cast(pl.Float64).is_in(codes).fill_null(False), None) if codes else values


def _bare(text: pl.Series) -> pl.Series:
    """Without currency signs and the spaces or apostrophes that group digits, and with a plain minus."""
    if not _has(text, r"[^0-9.,eE+-]|[0-9]-$"):
        return text
    return (
        text.str.replace_many(_FULL_WIDTH)
        .str.replace_all(r"\s*[$€£¥₹]\s*|^'", "")
        .str.replace(r"^[−–]", "-")
        .str.replace(r"^\(([0-9.,'’\s]+)\)$|^([0-9.,'’\s]+)-$", "-${1}${2}")
        .str.replace_all(r"[\s'’]([0-9]{3})\b", "${1}")
        .str.replace(r"\s+%$", "%")
    )


def _evidence(found: Tally, text: pl.Series) -> tuple[str | None, int | None]:
    """The decimal mark that the column's own cells show, and the first cell that could be read both ways."""
    digits = text.str.strip_suffix("%")
    point, comma = (digits.str.contains(_WRITTEN_WITH[mark]) for mark in ".,")
    points, commas = found.count(point & ~comma), found.count(comma & ~point)
    both_ways = point & comma & digits.str.contains("[.,]")
    mostly_numbers = 2 * found.count(point | comma) > found.count(text.is_not_null())
    if not mostly_numbers or not (points or commas):
        return None, found.first(both_ways) if both_ways.any() and mostly_numbers else None
    return "." if points >= commas else ",", None


def _settle(table: Table, text: pl.Series, position: int, file_marks: set[str], schema: Schema) -> str:
    # A CSV with commas, a workbook and a frame write their own numbers with a point.
    own_point = table.separator == "," and not _has(text, r"^[+-]?[0-9]+,[0-9]{3}%?$")
    marks = file_marks | {"."} if own_point else file_marks
    if len(marks) == 1:
        return next(iter(marks))
    if schema.decimal:
        return schema.decimal
    raise InputError(
        f"{table.place(text, position)}: the mark in a number like 1,234 or 1.234 could set off decimals or "
        'thousands, and no other number shows which. Set data.decimal to the decimal mark, "." or ",".'
    )


def _values(found: Tally, text: pl.Series, mark: str) -> pl.Series:
    cell = pl.col("text")
    digits = cell.str.strip_suffix("%")
    plain = digits.str.replace_all("," if mark == "." else ".", "", literal=True).str.replace(
        ",", ".", literal=True
    )
    if _has(text, "%$"):
        # Moving the exponent gives the very float that 0.123 gives, which dividing 12.3 by 100 does not.
        plain = pl.when(cell.str.ends_with("%")).then(plain + "e-2").otherwise(plain)
    value = pl.when(digits.str.contains(_WRITTEN_WITH[mark])).then(plain.cast(pl.Float64, strict=False))
    if _has(text, "%$"):
        # Among percentages a bare 12 could be 12% or 1200%, so the rarer form counts as mistyped.
        mostly = 2 * found.count(text.str.ends_with("%")) >= found.count(text.is_not_null())
        value = pl.when((cell.str.ends_with("%") == mostly) | (value == 0)).then(value)
    result = pl.when(cell.is_not_null()).then(value.fill_null(float("nan")))
    return text.to_frame("text").select(result).to_series()
