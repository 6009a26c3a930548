"""Numbers as people and spreadsheets write them."""

import math
from collections.abc import Sequence
from functools import partial

import polars as pl

from unfed.config.schema import Schema
from unfed.data.parsing.cells import present
from unfed.data.parsing.conventions import Reading
from unfed.data.parsing.distinct import DistinctCells, distinct_if_repetitive
from unfed.data.parsing.labels import NO_NUMBER
from unfed.data.readers.table import Table

_EXPONENT = r"([eE][+-]?[0-9]+)?"
_GROUPED = {".": r"[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}", ",": r"[1-9][0-9]{0,2}(\.[0-9]{3})+"}
_WRITTEN_WITH = {
    mark: rf"^[+-]?(([0-9]+|{grouped})([{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}$"
    for mark, grouped in _GROUPED.items()
}
_ONLY_WITH_POINT = r"[0-9]\.([0-9]{1,2}|[0-9]{4,})$|\.[0-9]+[eE]|^[+-]?0?\.[0-9]"
_WITHOUT_LETTERS = r"^[^a-df-zA-DF-Z]*$"  # but for the e of an exponent
_FULL_WIDTH = dict(zip("０１２３４５６７８９．，－＋％", "0123456789.,-+%", strict=True))


def quick_to_parse(cells: Sequence[str], schema: Schema) -> bool:
    """Whether Polars may parse a CSV's column itself, as these first cells agree with any stated decimal mark."""
    text = "\n".join(cells)
    if schema.decimal == ",":
        return "," in text and "." not in text
    return schema.decimal is None or "," not in text


def read_numbers(table: Table, column: pl.Series, schema: Schema) -> Reading:
    distinct = distinct_if_repetitive(column)
    cells, error = distinct.cells, None

    def first(chosen: pl.Series) -> str | None:
        return table.place(column, distinct.first_row(chosen)) if chosen.any() else None

    if (point := _plain(cells, schema)) is not None:
        values = partial(_by_row, distinct, schema, point, None)
        if cells.dtype != pl.String:
            shown = {table.decimal: first(point.head(1000) % 1 != 0)} if table.decimal else {}
            return Reading(values, shown, customary=table.decimal)
        if not _has(cells, r"\."):
            return Reading(values)
        if table.sheet:
            return Reading(values, customary=".")
        if place := first(cells.head(1000).str.contains(_ONLY_WITH_POINT)):
            return Reading(values, {".": place})
    if not _has(text := present(cells, NO_NUMBER, schema), _WITHOUT_LETTERS):
        return Reading(partial(_by_row, distinct, schema, text.str.len_bytes() * math.nan, None))

    text = _bare(text)
    point, comma = _values(text, "."), _values(text, ",")
    if table.sheet and schema.decimal == ",":
        # A workbook's own numbers have no mark. Only beside decimal commas could 1.234 be text.
        stored = cells.cast(pl.Float64, strict=False).is_not_null()
        if not (point.is_nan() & comma.is_finite()).any():
            comma = point.zip_with(stored, comma)
        elif place := first(stored & comma.is_finite() & (point != comma)):
            error = (
                f"{place}: among text with decimal commas, a cell like 1.234 could be text or a number. "
                "Store the whole column as numbers."
            )
    by_point, by_comma = point.is_finite(), comma.is_finite()
    if _has(text, "%$"):
        percent = text.str.ends_with("%").set((~(by_point | by_comma) | (point == 0)).fill_null(True), None)
        if place := first(percent != percent.drop_nulls().first() if percent.count() else percent):
            error = (
                f"{place}: the cell is not a number in the form of those above it. Among percentages, "
                "12 could be 12% or 1200%. Write all with % or none."
            )
    places = {".": first(by_point & ~by_comma), ",": first(by_comma & ~by_point)}
    # A CSV with commas, a workbook and a frame write their own numbers with a point.
    own_point = table.separator == "," and _has(text, r"\.") and not _has(text, r"^[+-]?[0-9]+,[0-9]{3}%?$")
    customary = "." if own_point and not places[","] else None
    values = partial(_by_row, distinct, schema, point, comma)
    return Reading(values, places, first(by_point & by_comma & (point != comma)), customary, error)


def as_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Each cell by itself under that decimal mark, with NaN for one that is no finite number."""
    values = _values(_bare(text), mark).fill_null(math.nan)
    return values.set(values.is_infinite(), math.nan)


def _by_row(
    distinct: DistinctCells, schema: Schema, point: pl.Series, comma: pl.Series | None, mark: str | None
) -> pl.Series:
    """Given the cells' values under each decimal mark. `comma` is None where the mark makes no difference."""
    values = point
    if comma is not None and mark != ".":
        values = comma if mark else comma.zip_with(point.is_nan().fill_null(False), point)
    if codes := missing_codes(schema):
        values = values.set(values.cast(pl.Float64).is_in(codes).fill_null(False), None)
    return distinct.by_row(values)


def _plain(column: pl.Series, schema: Schema) -> pl.Series | None:
    """The column cast to floats, or None if some cell is neither missing nor a number that Polars can read."""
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


def _values(text: pl.Series, mark: str) -> pl.Series:
    cell = pl.col("text")
    digits = cell.str.strip_suffix("%")
    grouping = "," if mark == "." else "."
    plain = digits.str.replace_all(grouping, "", literal=True).str.replace(",", ".", literal=True)
    if _has(text, "%$"):
        # Moving the exponent gives the very float that 0.123 gives, which dividing 12.3 by 100 does not.
        plain = pl.when(cell.str.ends_with("%")).then(plain + "e-2").otherwise(plain)
    value = pl.when(digits.str.contains(_WRITTEN_WITH[mark])).then(plain.cast(pl.Float64, strict=False))
    result = pl.when(cell.is_not_null()).then(value.fill_null(float("nan")))
    return text.to_frame("text").select(result).to_series()
