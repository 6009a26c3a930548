"""Images that a table lists in named columns, where any cell may be empty."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.config.schema import Schema
from unfed.data.images.files import ImageFiles, lists_images
from unfed.data.parsing.cells import present
from unfed.data.parsing.labels import NO_VALUE
from unfed.data.readers.table import Table


def paths_in(table: Table, name: str, schema: Schema) -> pl.Series:
    """Null where a row has no image."""
    return present(table.column(name), NO_VALUE, schema).str.replace_all("\\", "/", literal=True)


def holds_paths(table: Table, name: str, root: Path, schema: Schema) -> bool:
    """Judged by the cells that are not missing, however few those are."""
    return table.column(name).dtype in (pl.String, pl.Categorical) and lists_images(
        table, paths_in(table, name, schema), root
    )


def listed_in(table: Table, columns: Sequence[pl.Series], root: Path) -> ImageFiles:
    """The images of one column of paths after another, without the empty cells."""
    filled: list[NDArray[np.int64]] = [np.flatnonzero(column.is_not_null()) for column in columns]
    rows = np.concatenate(filled)
    column_of = np.repeat(np.arange(len(columns)), [len(own) for own in filled])
    return ImageFiles(
        table.file,
        root,
        tuple(path for column in columns for path in column.drop_nulls()),
        lambda at: f"{table.place(columns[column_of[at]], int(rows[at]))}: the image",
    )
