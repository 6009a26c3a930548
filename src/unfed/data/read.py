"""A source's rows under the agreed schema."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.config.schema import COLUMNS, IMAGE, Schema
from unfed.data.dataset import open_dataset, open_ids
from unfed.data.images.arrays import ImageArrays
from unfed.data.images.files import ImageFiles
from unfed.data.parsing.cells import code_labels
from unfed.data.parsing.features import encode, input_type
from unfed.data.parsing.label_sets import read_answers
from unfed.data.readers.sources import file_errors
from unfed.data.readers.table import Table
from unfed.data.records import Purpose, Records, Skip, Source
from unfed.errors import InputError


@file_errors()
def read(source: Source, schema: Schema, purpose: Purpose, skip: Skip | None = None) -> Records:
    dataset = open_dataset(source, schema, purpose, number_type=input_type(schema), skip=skip)
    examples = dataset.examples
    if isinstance(examples, Table) != (schema.kind == "table"):
        holds, takes = ("images", "a table") if schema.kind == "table" else ("a table", "images")
        raise InputError(f"{examples.file} holds {holds}, but this project's model takes {takes}.")
    features: NDArray[Any]
    if isinstance(examples, Table):
        features, notes = encode(examples, schema)
    else:
        from unfed.data.images.decoding import pixels_of

        features, notes = pixels_of(examples, schema)
    labels: NDArray[np.signedinteger]
    labels, names = np.full(len(features), -1, np.int32), tuple[str, ...]()
    if schema.multi_label and dataset.table and purpose != "predict":
        labels, names = read_answers(dataset.table, schema)
    elif dataset.labels is not None and purpose != "predict":
        positions = isinstance(examples, ImageArrays)
        labels, names = code_labels(dataset.labels, schema, examples.file, positions=positions)
    files = examples.paths if isinstance(examples, ImageFiles) else None
    notes = (*dataset.table.notes, *notes) if dataset.table else notes
    inputs = {IMAGE if schema.kind == "images" else COLUMNS: features}
    return Records(inputs, labels, names, dataset.ids, files, notes)


@file_errors()
def read_ids_of(source: Source, schema: Schema) -> pl.Series | None:
    """A site's id column alone, or None if it has none. No image is opened, and no input can make it fail."""
    return open_ids(source, schema, input_type(schema))  # the inputs take less time and memory as floats
