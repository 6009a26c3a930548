"""Any source opened as examples with their labels and ids, for reading, describing or splitting."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from unfed.config.schema import Schema
from unfed.data.images.arrays import ImageArrays, as_batch, is_npz, read_npz
from unfed.data.images.files import ImageFiles, from_folder, from_list, is_image
from unfed.data.images.listed import holds_paths
from unfed.data.parsing.names import guess_label
from unfed.data.readers.delimited import NumberType
from unfed.data.readers.files import holds_tables
from unfed.data.readers.frames import flat_labels, from_array
from unfed.data.readers.ids import ids_of
from unfed.data.readers.sources import open_table
from unfed.data.readers.table import Table
from unfed.data.records import Purpose, Skip, Source
from unfed.errors import InputError
from unfed.runtime.durable import exists


@dataclass(frozen=True)
class Dataset:
    examples: Table | ImageFiles | ImageArrays
    labels: pl.Series | None
    """Of several label columns, the first that the table has."""
    ids: pl.Series | None = None
    table: Table | None = None
    """The table that holds or lists the examples."""
    root: Path = Path()
    """The folder from which the paths in that table count."""


def open_dataset(
    source: Source,
    schema: Schema,
    purpose: Purpose,
    *,
    need_labels: bool = True,
    number_type: NumberType | None = None,
    skip: Skip | None = None,
    follow_paths: bool = True,
) -> Dataset:
    """`schema` may be a draft with no inputs yet, which names at most the label and the id.

    Without `follow_paths`, a table that lists images is opened as any other.
    """
    source = Path(source) if isinstance(source, str) else source
    if isinstance(source, np.ndarray) and purpose != "predict":
        raise InputError("The array comes without labels. Give a pair: (features, labels).")
    if _holds_images(source, schema):
        if schema.multi_label and purpose != "predict":
            raise InputError("Images with several labels need a CSV that lists each one's path and labels.")
        return _open_images(source, schema, purpose)
    table, labels, ids = open_table(source, schema, number_type), None, None
    need_labels &= purpose != "predict"
    held = [name for name in schema.label_sources if table.has(name)]
    if need_labels or held:
        labels = table.column((held or schema.label_sources or [guess_label(table.names, table.file)])[0])
    if schema.id and (purpose == "site" or table.has(schema.id)):
        ids = ids_of(table, schema.id, purpose)
    if skip is not None and labels is not None and not (kept := pl.Series(~skip(ids, labels))).all():
        if not kept.any():
            raise InputError(f"{table.file} has no rows left but erased ones.")
        table, labels, ids = table.filter(kept), labels.filter(kept), ids if ids is None else ids.filter(kept)
    root = source.parent if isinstance(source, Path) else Path()
    has_columns = schema.numbers or schema.categories
    if not follow_paths or has_columns or (schema.inputs and not _names_one_image(table, root, schema)):
        return Dataset(table, labels, ids, table, root)
    used = [column.name for column in (labels, ids) if column is not None]
    used += [table.column(name).name for name in (*schema.exclude, *held) if table.has(name)]
    if schema.inputs:
        used = [name for name in table.names if name != table.column(schema.inputs[0]).name]
    files = from_list(table, root, used, expected=schema.image_alone)
    return Dataset(files or table, labels, ids, table, root)


def _names_one_image(table: Table, root: Path, schema: Schema) -> bool:
    """Whether the only named input is an image whose pixels the model takes."""
    return (
        schema.kind == "images"
        and len(schema.inputs) == 1
        and holds_paths(table, schema.inputs[0], root, schema)
    )


def open_ids(source: Source, schema: Schema, number_type: NumberType | None = None) -> pl.Series | None:
    """A site's ids, row by row as `open_dataset` gives them. Folders of images and arrays have none."""
    source = Path(source) if isinstance(source, str) else source
    if _holds_images(source, schema) or not schema.id:
        return None
    return ids_of(open_table(source, schema, number_type), schema.id, "site")


def _holds_images(source: Source, schema: Schema) -> bool:
    """A table that lists images does not count."""
    if isinstance(source, Path):
        if not exists(source):
            raise InputError(f"{source} does not exist. Check the path.")
        return not holds_tables(source) if source.is_dir() else is_image(source) or is_npz(source)
    if isinstance(source, tuple):
        if len(source) != 2:
            raise InputError("Arrays come as a pair: (features, labels).")
        return np.ndim(source[0]) > 2
    return isinstance(source, np.ndarray) and source.ndim >= (2 if schema.image_alone else 3)


def _open_images(source: Source, schema: Schema, purpose: Purpose) -> Dataset:
    if isinstance(source, Path) and not is_npz(source):
        files = from_folder(source, labelled=purpose != "predict")
        return Dataset(files, files.folders)
    if isinstance(source, Path):
        arrays = read_npz(source, purpose)
    elif isinstance(source, tuple):
        labels = flat_labels(source[1], len(source[0]), "The array")
        arrays = ImageArrays("The array", np.asarray(source[0]), labels)
    else:
        arrays = ImageArrays("The array", as_batch(np.asarray(source), schema), None)
    return Dataset(arrays, None if arrays.labels is None else from_array("labels", arrays.labels))
