"""Opening a source of any kind as a table."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.data import limits
from unfed.data.delimited import NumberType, read_delimited
from unfed.data.names import positional_name
from unfed.data.records import PandasFrame, Source
from unfed.data.table import Table
from unfed.data.workbook import read_workbook
from unfed.errors import InputError

_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "workbook", b"\xd0\xcf\x11\xe0": "workbook"}


@contextmanager
def file_errors() -> Iterator[None]:
    """Turn what the system says about a file into an error that the user can act on."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{error.filename or 'The file'} cannot be used: {error.strerror or error}."
        ) from error


def file_format(path: Path) -> str:
    """By content, since a file named .xls is often text and one named .csv sometimes a workbook."""
    limits.at_most(path.stat().st_size, limits.FILE_BYTES, path.name, "bytes", "Use fewer rows or columns.")
    with path.open("rb") as stream:
        return _SIGNATURES.get(stream.read(4), "text")


def open_table(
    source: Source, label: str | None, expected: Collection[str], number_type: NumberType | None = None
) -> Table:
    """`expected` are column names that help to find the header. `number_type` only makes it quicker."""
    if isinstance(source, Path):
        table = _from_file(source, expected, number_type)
    elif isinstance(source, tuple):
        table = open_table(
            source[0] if hasattr(source[0], "columns") else np.asarray(source[0]), label, expected
        )
        labels = from_array(label or "label", flat_labels(source[1], len(table), table.file))
        table = replace(table, names=(*table.names, labels.name), columns=(*table.columns, labels))
    elif isinstance(source, np.ndarray):
        table = _from_matrix(source)
    elif isinstance(source, pl.DataFrame):
        table = _from_columns("The frame", source.get_columns())
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        table = _from_pandas(source, expected)
    else:
        raise InputError(
            f"unfed cannot read a {type(source).__name__}. Give a path, a frame or NumPy arrays."
        )
    if not len(table):
        raise InputError(f"{table.file} has no rows of data.")
    return table


def flat_labels(labels: NDArray[Any], count: int, file: str) -> NDArray[Any]:
    labels = np.asarray(labels)
    if labels.ndim == 0 or len(labels) != count:
        raise InputError(
            f"{file} has {count:,} examples, but labels of shape {labels.shape}. Give one label each."
        )
    if labels.size != count:
        raise InputError(
            f"{file} has labels of shape {labels.shape}, several for each example. unfed predicts one "
            "class an example, so it cannot use multi-label or one-hot labels. Give shape (N,) or (N, 1)."
        )
    return labels.reshape(count)


def from_array(name: str, values: NDArray[Any]) -> pl.Series:
    if values.dtype.kind in "iufb":
        return pl.Series(name, values.astype(values.dtype.newbyteorder("="), copy=False))
    if values.dtype.kind == "M":
        return pl.Series(name, values.astype("datetime64[us]"))
    cells = (cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in values.tolist())
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)


def _from_file(path: Path, expected: Collection[str], number_type: NumberType | None) -> Table:
    match file_format(path):
        case "workbook":
            return read_workbook(path, expected)
        case "parquet":
            return _from_parquet(path)
        case _:
            return read_delimited(path, expected, number_type)


def _from_parquet(path: Path) -> Table:
    try:
        scan = pl.scan_parquet(path, glob=False)
        cells = scan.select(pl.len()).collect().item() * len(scan.collect_schema())
        limits.at_most(cells, limits.FEATURE_BYTES // 4, path.name, "cells", "Use fewer rows or columns.")
        return _from_columns(path.name, scan.collect().get_columns())
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path.name} is a damaged Parquet file. Copy or export it again.") from error


def _from_pandas(frame: PandasFrame, expected: Collection[str]) -> Table:
    """Column by column, as `pl.from_pandas` needs pyarrow and refuses columns of mixed types."""
    plain: Any = frame
    if any(name in expected and name not in plain.columns for name in plain.index.names):
        plain = plain.reset_index()
    columns = []
    for position, name in enumerate(plain.columns):
        cells: Any = plain.iloc[:, position]
        typed = isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "O"
        values: Any = cells.to_numpy() if typed else np.where(cells.isna(), None, cells.astype(object))
        columns.append(from_array(str(name), values))
    return _from_columns("The frame", columns)


def _from_matrix(features: NDArray[Any]) -> Table:
    if features.ndim != 2:
        raise InputError(
            f"The array has shape {features.shape}. A table's features have shape (rows, columns)."
        )
    columns = [from_array(positional_name(at), features[:, at]) for at in range(features.shape[1])]
    return _from_columns("The array", columns, has_header=False)


def _from_columns(file: str, columns: list[pl.Series], *, has_header: bool = True) -> Table:
    limits.at_most(len(columns), limits.COLUMNS, file, "columns", "Keep the columns that the model needs.")
    names = tuple(" ".join(column.name.split()) or f"unnamed_{at + 1}" for at, column in enumerate(columns))
    rows = pl.int_range(1, 1 + (len(columns[0]) if columns else 0), eager=True)
    return Table(file, names, tuple(columns), rows, has_header=has_header)
