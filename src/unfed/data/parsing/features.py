"""A table's cells as a model's inputs."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.config.schema import Schema
from unfed.data import limits
from unfed.data.packing import category_spans
from unfed.data.parsing.cells import spellings
from unfed.data.parsing.conventions import DATE_ORDER, DECIMAL, parse
from unfed.data.parsing.dates import read_dates
from unfed.data.parsing.labels import NO, SHEET_ERROR, UNKNOWN, YES, category_coder, label_key
from unfed.data.parsing.names import column_key
from unfed.data.parsing.numbers import missing_codes, quick_to_parse, read_numbers
from unfed.data.readers.delimited import NumberType
from unfed.data.readers.table import Table
from unfed.errors import InputError
from unfed.runtime.threads import cores, in_threads

_CORRECT_IT = "Correct or empty it, or list it under data.missing if it stands for a missing value."
_CELLS_AT_ONCE = 2**19


def input_type(schema: Schema) -> NumberType:
    """Float32 halves the memory, but would round 100000000 and a missing-value code of 99999999 alike."""
    keys = {column_key(name) for name in schema.numbers if name not in schema.dates}
    dtype = pl.Float64() if missing_codes(schema) else pl.Float32()
    return lambda name, cells: dtype if column_key(name) in keys and quick_to_parse(cells, schema) else None


def encode(
    table: Table, schema: Schema, *, packed: bool = False
) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    """Numbers, then gap flags, then one-hot or `packed` categories; and notes on categories that the schema lacks."""
    _check_schema(schema)
    _check_unnamed_width(table, schema)
    width = int(category_spans(schema)[0]) + len(schema.categories) if packed else schema.column_inputs
    if not width:
        return np.zeros((len(table), 0), np.float32), ()
    size = 4 * width * len(table)
    limits.at_most(size, limits.FEATURE_BYTES, table.file, "bytes of inputs", "Use fewer rows or categories.")
    numbers = _numbers(table, schema)
    step = max(256, _CELLS_AT_ONCE // width)
    threads = cores() if len(table) > step else 1
    coded = in_threads(lambda name: _category_codes(table, name, schema), schema.categories, threads)
    codes = dict(zip(schema.categories, coded, strict=True))
    gaps = [schema.numbers.index(name) for name in schema.gaps]
    features = np.zeros((len(table), width), np.float32)

    def fill(start: int) -> None:
        block = features[start : start + step]
        at = numbers.width + len(gaps)
        if numbers.width:
            values = numbers.slice(start, step).to_numpy(order="c")
            # Adding zero turns -0.0 into 0.0, so that equal values have equal bits.
            np.add(values, 0, out=block[:, : numbers.width])
            block[:, numbers.width : at] = np.isnan(values[:, gaps])
        for place, (name, column) in enumerate(codes.items(), at):
            own = column[start : start + step]
            if packed:
                block[:, place] = np.maximum(own + 1.0, 0)
                continue
            rows = np.flatnonzero(own >= 0)
            block.reshape(-1)[rows * width + at + own[rows]] = 1
            at += len(schema.categories[name])

    list(in_threads(fill, range(0, len(table), step), threads))
    notes = tuple(
        f"{table.file}: in {unknown:,} row(s), {name!r} is no known category and counts as missing."
        for name, column in codes.items()
        if (unknown := np.count_nonzero(column == UNKNOWN))
    )
    return features, notes


def _check_schema(schema: Schema) -> None:
    """Catch the mistakes of editing `unfed.toml` by hand."""
    inputs = [*schema.numbers, *schema.categories, *schema.images, *schema.texts]
    if not inputs:
        raise InputError("The model has no inputs. List columns under data.numbers or data.categories.")
    for key, names in (("gaps", schema.gaps), ("dates", schema.dates)):
        for name in names:
            if name not in schema.numbers:
                raise InputError(f"data.{key} lists {name!r}, but data.numbers does not. Add or delete it.")
    seen = {schema.label, schema.id}
    for name in inputs:
        if name in seen:
            raise InputError(f"[data] lists {name!r} twice among the label, the id and the inputs. Keep one.")
        seen.add(name)


def _check_unnamed_width(table: Table, schema: Schema) -> None:
    """An array with a column too many would otherwise be read with its columns shifted."""
    width = len(table.names) - sum(map(table.has, schema.label_sources))
    if schema.unnamed_columns and not table.has_header and width != schema.unnamed_columns:
        raise InputError(
            f"{table.file} has {width} unnamed columns beside any label, but the training data had "
            f"{schema.unnamed_columns}. Give it the same columns."
        )


def _numbers(table: Table, schema: Schema) -> pl.DataFrame:
    """Float32, finite, and null where missing."""
    plain = [name for name in schema.numbers if name not in schema.dates]
    numbers = [read_numbers(table, _answers_as_digits(table, name, schema), schema) for name in plain]
    values = dict(zip(plain, parse(DECIMAL, numbers, schema.decimal), strict=True))
    dates = [read_dates(table, table.column(name), schema) for name in schema.dates]
    values |= dict(zip(schema.dates, parse(DATE_ORDER, dates, schema.date_order), strict=True))
    frame = pl.DataFrame({str(at): values[name].cast(pl.Float32) for at, name in enumerate(schema.numbers)})
    for name, column in zip(schema.numbers, frame, strict=True):
        if not math.isfinite(column.sum()) and not column.is_finite().all():
            raise _unreadable(table, column.alias(values[name].name), name in schema.dates)
    return frame


def _answers_as_digits(table: Table, name: str, schema: Schema) -> pl.Series:
    column = table.column(name)
    if name not in (schema.yes_no or ()) or column.dtype.is_numeric():
        return column
    digits = dict.fromkeys(YES, "1") | dict.fromkeys(NO, "0")
    answers = spellings(column)
    return answers.by_row(pl.Series([digits.get(label_key(c), c) for c in answers.cells], dtype=pl.String))


def _unreadable(table: Table, values: pl.Series, is_date: bool) -> InputError:
    bad = (~values.is_finite()).arg_true()
    others = f" Nor are {len(bad) - 1:,} more in that column." if len(bad) > 1 else ""
    kind = "a date" if is_date else "a number" if np.isnan(values[bad[0]]) else "a number below 3e38"
    return InputError(f"{table.place(values, bad[0])}: the cell is not {kind}.{others} {_CORRECT_IT}")


def _category_codes(table: Table, name: str, schema: Schema) -> NDArray[np.int32]:
    values = spellings(column := table.column(name))
    codes = list(map(category_coder(name, schema), values.cells))
    errors = values.cells.str.strip_chars().str.contains(SHEET_ERROR)
    if errors.any() and (errors := errors & (pl.Series(codes) == UNKNOWN)).any():
        place = table.place(column, values.first_row(errors))
        raise InputError(f"{place}: the cell holds a spreadsheet's error, such as #REF!. {_CORRECT_IT}")
    return values.codes_by_row(codes)
