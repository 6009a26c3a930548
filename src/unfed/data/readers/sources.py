"""Opening a source of any kind as a table."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from unfed.config.schema import Schema
from unfed.data import limits
from unfed.data.parsing.names import column_key
from unfed.data.readers.delimited import NumberType, read_delimited
from unfed.data.readers.files import open_file, parquet_parts
from unfed.data.readers.frames import flat_labels, from_array, from_columns, read_frame
from unfed.data.readers.header import Wanted
from unfed.data.readers.table import Table
from unfed.data.readers.workbook import read_workbook
from unfed.data.records import Source
from unfed.errors import InputError

_PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)*")


@contextmanager
def file_errors() -> Iterator[None]:
    """Turn what the system says about a file into an error that the user can act on."""
    try:
        yield
    except OSError as error:
        file, reason = error.filename or "The file", error.strerror or error
        raise InputError(f"{file} cannot be used: {reason}.") from error


def open_table(source: Source, schema: Schema, number_type: NumberType | None = None) -> Table:
    """The schema's column names help to find the header. `number_type` only makes it quicker."""
    expected = [
        name for name in (*schema.label_sources, schema.id, *schema.numbers, *schema.categories) if name
    ]
    expected += [name for name in schema.inputs if name not in expected]
    if isinstance(source, Path):
        table = read_file(source, Wanted(expected), number_type)
    elif isinstance(source, tuple):
        table = read_frame(source[0] if hasattr(source[0], "columns") else np.asarray(source[0]), expected)
        labels = from_array(schema.label or "label", flat_labels(source[1], len(table), table.file))
        table = replace(table, names=(*table.names, labels.name), columns=(*table.columns, labels))
    else:
        table = read_frame(source, expected)
    if not len(table):
        raise InputError(f"{table.file} has no rows of data.")
    return _without_index(table, expected)


def _without_index(table: Table, expected: Collection[str]) -> Table:
    """Drop the row numbers that pandas saves. In a file that was once sorted by its label, they leak the label."""
    keys = set(map(column_key, expected))

    def is_index(at: int) -> bool:
        name, cells = table.names[at], table.columns[at]
        if column_key(name) in keys or not (_PANDAS_INDEX.fullmatch(name) or (at, name) == (0, "unnamed_1")):
            return False
        if name.startswith("__") or not (cells.dtype == pl.String or cells.dtype.is_numeric()):
            return name.startswith("__")
        return bool((cells.cast(pl.Float64, strict=False) % 1).eq_missing(0).all())

    kept = [at for at in range(len(table.names)) if not is_index(at)]
    if len(kept) in (0, len(table.names)):
        return table
    names = tuple(table.names[at] for at in kept)
    index = tuple(name for name in table.names if name not in names)
    return replace(table, names=names, columns=tuple(table.columns[at] for at in kept), index_columns=index)


def read_file(path: Path, wanted: Wanted, number_type: NumberType | None = None) -> Table:
    if path.is_dir():
        return _from_parquet(path.resolve().name, parquet_parts(path))
    with open_file(path) as (kind, stream):
        if kind == "workbook":
            return read_workbook(stream.read(), path.name, wanted)
        if kind == "parquet":
            return _from_parquet(path.name, {stream: {}})
        return read_delimited(stream, path.name, wanted, number_type)


def _from_parquet(file: str, parts: Mapping[Any, Mapping[str, str | None]]) -> Table:
    """Each part, a path or a stream, comes with the values that all its rows share."""
    try:
        scans = []
        for part, shared in parts.items():
            constants = (pl.lit(value, pl.String).alias(name) for name, value in shared.items())
            scans.append(pl.scan_parquet(part, glob=False, hive_partitioning=False).with_columns(constants))
        scan = pl.concat(scans, how="diagonal")
        cells = scan.select(pl.len()).collect().item() * len(scan.collect_schema())
        limits.at_most(cells, limits.FEATURE_BYTES // 4, file, "cells", "Use fewer rows or columns.")
        return from_columns(file, scan.collect().get_columns())
    except pl.exceptions.PolarsError as error:
        fault = "is a damaged Parquet file" if len(parts) == 1 else "has damaged or mismatched parts"
        raise InputError(f"{file} {fault}. Copy or export it again.") from error
