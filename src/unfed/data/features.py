"""A table's cells as a model's inputs."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.data import limits
from unfed.data.cells import as_text, lookup
from unfed.data.dates import parse_dates
from unfed.data.labels import NO_VALUE, label_key
from unfed.data.numbers import parse_numbers
from unfed.data.table import Table
from unfed.errors import InputError
from unfed.schema import Schema

_UNKNOWN = -2
_SYNONYMS = (("true", "yes", "y", "t", "1"), ("false", "no", "n", "f", "0"))


def encode(table: Table, schema: Schema) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    """Numbers, then gap flags, then one-hot categories; and notes on categories that the schema lacks."""
    _check_schema(schema)
    _check_unnamed_width(table, schema)
    (width,) = schema.input_shape
    size = 4 * width * len(table)
    limits.at_most(size, limits.FEATURE_BYTES, table.file, "bytes of inputs", "Use fewer rows or categories.")
    numbers = _numbers(table, schema)
    dense = [*numbers.values(), *(numbers[name].is_nan().cast(pl.Float32) for name in schema.gaps)]
    block = pl.DataFrame({str(at): column for at, column in enumerate(dense)}).to_numpy(
        order="c", writable=True
    )
    block += 0  # turns -0.0 into 0.0, so that equal values have equal bits
    if not schema.categories:
        return block, ()
    features = np.zeros((len(table), width), np.float32)
    start = len(dense)
    if dense:
        features[:, :start] = block
    notes = []
    for name, categories in schema.categories.items():
        codes = _category_codes(table.column(name), categories, schema)
        rows = np.flatnonzero(codes >= 0)
        features.reshape(-1)[rows * width + (start + codes[rows])] = 1
        start += len(categories)
        if unknown := np.count_nonzero(codes == _UNKNOWN):
            notes.append(
                f"{table.file}: in {unknown:,} row(s), {name!r} is no known category and counts as missing."
            )
    return features, tuple(notes)


def _check_schema(schema: Schema) -> None:
    """`unfed.toml` is edited by hand."""
    inputs = [*schema.numbers, *schema.categories]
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
    width = len(table.names) - bool(schema.label and table.has(schema.label))
    if schema.unnamed_columns and not table.has_header and width != schema.unnamed_columns:
        raise InputError(
            f"{table.file} has {width} unnamed columns beside any label, but the training data had "
            f"{schema.unnamed_columns}. Give it the same columns."
        )


def _numbers(table: Table, schema: Schema) -> dict[str, pl.Series]:
    plain = [name for name in schema.numbers if name not in schema.dates]
    values = dict(
        zip(plain, parse_numbers(table, [table.column(name) for name in plain], schema), strict=True)
    )
    values |= {name: parse_dates(table, table.column(name), schema) for name in schema.dates}
    frame = pl.DataFrame({str(at): values[name] for at, name in enumerate(schema.numbers)}).cast(pl.Float32)
    for name, column in zip(schema.numbers, frame, strict=True):
        if not column.is_finite().all():
            raise _unreadable(table, column.alias(values[name].name), name in schema.dates)
    return dict(zip(schema.numbers, frame.fill_null(float("nan")), strict=True))


def _unreadable(table: Table, values: pl.Series, is_date: bool) -> InputError:
    bad = (~values.is_finite()).arg_true()
    others = f" Nor are {len(bad) - 1:,} more in that column." if len(bad) > 1 else ""
    kind = "a date" if is_date else "a number" if np.isnan(values[bad[0]]) else "a number below 3e38"
    return InputError(
        f"{table.place(values, bad[0])}: the cell is not {kind}.{others} "
        "Correct or empty it, or list it under data.missing if it stands for a missing value."
    )


def _category_codes(column: pl.Series, categories: tuple[str, ...], schema: Schema) -> NDArray[np.int32]:
    cells = column if column.dtype == pl.String else as_text(column)
    spellings = cells.drop_nulls().unique()
    own = {label_key(category): code for code, category in enumerate(categories)}
    code_of = dict.fromkeys([*NO_VALUE, *map(label_key, schema.missing)], -1)
    # Programs save a yes-or-no column as TRUE, yes or 1, as they please.
    if all(key in _SYNONYMS[0] or key in _SYNONYMS[1] for key in own) and not own.keys() <= {"f", "t"}:
        code_of |= {word: own[key] for words in _SYNONYMS for key in words if key in own for word in words}
    code_of |= own
    return lookup(cells, spellings, [code_of.get(label_key(spelling), _UNKNOWN) for spelling in spellings])
