"""A table's cells as a model's inputs."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.data import limits
from unfed.data.cells import as_text, lookup
from unfed.data.dates import parse_dates
from unfed.data.labels import label_key
from unfed.data.names import positional_name
from unfed.data.numbers import parse_numbers
from unfed.data.table import Table
from unfed.errors import InputError
from unfed.schema import Schema

_LARGEST = float(np.finfo(np.float32).max)


def encode(table: Table, schema: Schema) -> NDArray[np.float32]:
    """Numbers, then gap flags, then one-hot categories."""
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
    if not schema.categories:
        return block
    features = np.zeros((len(table), width), np.float32)
    start = len(dense)
    if dense:
        features[:, :start] = block
    for name, categories in schema.categories.items():
        codes = _category_codes(table.column(name), categories)
        rows = np.flatnonzero(codes >= 0)
        features[rows, start + codes[rows]] = 1
        start += len(categories)
    return features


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
    inputs = [*schema.numbers, *schema.categories]
    extra = positional_name(len(inputs) + 1)
    if (
        not table.has_header
        and set(inputs) == set(map(positional_name, range(len(inputs))))
        and table.has(extra)
    ):
        raise InputError(
            f"{table.file} has {len(table.names)} unnamed columns, but the model takes {len(inputs)}. "
            "Give it the same columns as the training data."
        )


def _numbers(table: Table, schema: Schema) -> dict[str, pl.Series]:
    plain = [name for name in schema.numbers if name not in schema.dates]
    values = dict(
        zip(plain, parse_numbers(table, [table.column(name) for name in plain], schema), strict=True)
    )
    values |= {name: parse_dates(table, table.column(name), schema) for name in schema.dates}
    return {name: _checked(table, values[name], name in schema.dates) for name in schema.numbers}


def _checked(table: Table, values: pl.Series, is_date: bool) -> pl.Series:
    with np.errstate(over="ignore"):
        # Adding zero turns -0.0 into 0.0, so that equal values have equal bits.
        single = values.fill_null(0).to_numpy().astype(np.float32) + np.float32(0)
    if not np.isfinite(single).all():
        bad = np.flatnonzero(~np.isfinite(single))
        others = f" Nor are {len(bad) - 1:,} more in that column." if len(bad) > 1 else ""
        kind = "a date" if is_date else f"a number within ±{_LARGEST:.0e}"
        raise InputError(
            f"{table.place(values, int(bad[0]))}: the cell is not {kind}.{others} Correct or empty it, or list "
            "it under data.missing if it stands for a missing value."
        )
    if values.has_nulls():
        single[values.is_null().to_numpy()] = np.nan
    return pl.Series(single)


def _category_codes(column: pl.Series, categories: tuple[str, ...]) -> NDArray[np.int32]:
    cells = column if column.dtype == pl.String else as_text(column)
    spellings = cells.drop_nulls().unique()
    code_of = {label_key(category): code for code, category in enumerate(categories)}
    return lookup(cells, spellings, [code_of.get(label_key(spelling), -1) for spelling in spellings])
