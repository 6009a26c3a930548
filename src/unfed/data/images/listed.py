"""Images that a table lists in named columns, where any cell may be empty."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.config.schema import Schema
from unfed.data.images.files import ImageFiles, lists_images
from unfed.data.parsing.cells import present
from unfed.data.parsing.dates import looks_like_dates
from unfed.data.parsing.labels import NO_VALUE
from unfed.data.readers.table import Table
from unfed.errors import InputError

# A word, a slash and later a digit, as in scans/IM0001. Neither 120/80 nor mg/dL is one.
_NUMBERED_PATH = r"^\S*[A-Za-z]{2}\S*/\S*[0-9]\S*$"
_SAMPLE, _FEW = 50, 10


def paths_in(table: Table, name: str, schema: Schema) -> pl.Series:
    """Null where a row has no image."""
    return present(table.column(name), NO_VALUE, schema).str.replace_all("\\", "/", literal=True)


def holds_paths(table: Table, name: str, root: Path, schema: Schema) -> bool:
    """Judged by the cells that are not missing, however few those are.

    Paths that lead to no image are refused, or they would pass for a text.
    """
    if table.column(name).dtype not in (pl.String, pl.Categorical):
        return False
    if lists_images(table, paths := paths_in(table, name, schema), root):
        return True
    first = paths.drop_nulls().unique(maintain_order=True).head(_SAMPLE)
    numbered = first.str.contains(_NUMBERED_PATH).sum()
    if numbered > max(_FEW, len(first) / 2) and not looks_like_dates(paths, schema):
        raise InputError(
            f"{table.file}: {name!r} holds paths, but they lead to no image. Paths count from the folder of the "
            "list, and each names one file. A text goes in the cell itself. To take these cells as they are, "
            "name the column under data.texts."
        )
    return False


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
