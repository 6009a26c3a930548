"""Tables that are held in memory: Polars and pandas frames, and NumPy arrays."""

from collections.abc import Collection
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.data import limits
from unfed.data.parsing.names import positional_name
from unfed.data.readers.table import Table
from unfed.errors import InputError


def read_frame(frame: Any, expected: Collection[str]) -> Table:
    """A pandas index is read only if it is named like one of the `expected` columns."""
    if isinstance(frame, pl.DataFrame):
        return from_columns("The frame", frame.get_columns())
    if isinstance(frame, np.ndarray):
        if frame.ndim != 2:
            raise InputError(
                f"The array has shape {frame.shape}. A table's features have shape (rows, columns)."
            )
        columns = [from_array(positional_name(at), column) for at, column in enumerate(frame.T)]
        return from_columns("The array", columns, has_header=False)
    if not (hasattr(frame, "iloc") and hasattr(frame, "columns")):
        raise InputError(f"unfed cannot read a {type(frame).__name__}. Give a path, a frame or NumPy arrays.")
    if any(name in expected and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    # Column by column, as `pl.from_pandas` needs pyarrow and refuses columns of mixed types.
    columns = [from_array(str(name), _pandas_values(cells.infer_objects())) for name, cells in frame.items()]
    return from_columns("The frame", columns)


def _pandas_values(cells: Any) -> Any:
    """Floats keep their width, which tells whether an id was rounded. Whole numbers never become floats."""
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "O":
        return cells.to_numpy()
    stored = getattr(cells.dtype, "categories", cells).dtype
    if stored.kind == "f":
        return cells.to_numpy(getattr(stored, "numpy_dtype", stored), na_value=np.nan)
    return np.where(cells.isna(), None, cells.astype(object))


def from_columns(file: str, columns: list[pl.Series], *, has_header: bool = True) -> Table:
    limits.at_most(len(columns), limits.COLUMNS, file, "columns", "Keep the columns that the model needs.")
    names = tuple(" ".join(column.name.split()) or f"unnamed_{at + 1}" for at, column in enumerate(columns))
    rows = pl.int_range(1, 1 + (len(columns[0]) if columns else 0), eager=True)
    return Table(file, names, tuple(columns), rows, has_header=has_header)


def flat_labels(labels: NDArray[Any], count: int, file: str) -> NDArray[Any]:
    labels = np.asarray(labels)
    if labels.ndim == 0 or len(labels) != count:
        raise InputError(
            f"{file} has {count:,} examples, but labels of shape {labels.shape}. Give one label each."
        )
    if labels.size != count:
        raise InputError(
            f"{file} has labels of shape {labels.shape}, several for each example. Arrays take one "
            "class an example, so give shape (N,) or (N, 1). For multi-label data, give a table with a column "
            "for each label."
        )
    return labels.reshape(count)


def from_array(name: str, values: NDArray[Any]) -> pl.Series:
    if values.dtype.kind in "iufb":
        return pl.Series(name, values.astype(values.dtype.newbyteorder("="), copy=False))
    if values.dtype.kind == "M":
        return pl.Series(name, values.astype("datetime64[us]"))
    return pl.Series(name, [None if cell is None else text_of(cell) for cell in values.tolist()], pl.String)


def text_of(value: object) -> str:
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return f"{value.to_integral_value():f}"
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
