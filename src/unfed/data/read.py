"""A source's rows under the agreed schema."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.config.schema import COLUMNS, IMAGE, Schema
from unfed.data import contents
from unfed.data.contents import Contents
from unfed.data.dataset import Dataset, open_dataset, open_ids
from unfed.data.holdout import held_out
from unfed.data.images.arrays import ImageArrays
from unfed.data.images.files import ImageFiles
from unfed.data.packing import category_spans
from unfed.data.parsing.cells import code_labels
from unfed.data.parsing.features import encode, input_type
from unfed.data.parsing.label_sets import read_answers
from unfed.data.readers.sources import file_errors
from unfed.data.readers.table import Table
from unfed.data.records import Purpose, Records, Skip, Source
from unfed.errors import InputError


@file_errors()
def read(
    source: Source, schema: Schema, purpose: Purpose, skip: Skip | None = None, *, packed: bool = False
) -> Records:
    """`packed` is for a table of numbers and categories alone."""
    dataset = open_dataset(source, schema, purpose, number_type=input_type(schema), skip=skip)
    examples = dataset.examples
    inputs, encoded, notes = _inputs(dataset, schema, packed=packed)
    labels: NDArray[np.signedinteger]
    labels, names = np.full(len(examples), -1, np.int32), tuple[str, ...]()
    if schema.multi_label and dataset.table and purpose != "predict":
        labels, names = read_answers(dataset.table, schema)
    elif dataset.labels is not None and purpose != "predict":
        positions = isinstance(examples, ImageArrays)
        labels, names = code_labels(dataset.labels, schema, examples.file, positions=positions)
    files = examples.paths if isinstance(examples, ImageFiles) else None
    notes = (*dataset.table.notes, *notes) if dataset.table else notes
    holdout = held_out(dataset.table, schema) if purpose == "site" else None
    spans = category_spans(schema) if packed else None
    return Records(inputs, labels, names, dataset.ids, files, notes, encoded, held_out=holdout, spans=spans)


def _inputs(
    dataset: Dataset, schema: Schema, *, packed: bool
) -> tuple[dict[str, NDArray[Any]], dict[str, Contents], tuple[str, ...]]:
    """The fields `inputs`, `contents` and `notes` of the records."""
    examples, notes = dataset.examples, tuple[str, ...]()
    if isinstance(examples, Table):
        if schema.image_alone and not (schema.images and schema.inputs):
            raise InputError(f"{examples.file} holds a table, but this project's model takes images.")
        columns, notes = encode(examples, schema, packed=packed)
        encoded = contents.of_table(examples, dataset.root, schema)
    elif not schema.image_alone:
        raise InputError(f"{examples.file} holds images, but this project's model takes a table.")
    elif schema.images:
        columns = np.zeros((len(examples), 0), np.float32)
        encoded = {schema.images[0]: contents.of_images(examples)}
    else:
        from unfed.data.images.decoding import pixels_of

        pixels, notes = pixels_of(examples, schema)
        return {IMAGE: pixels}, {}, notes
    digests = {f"digests of {name}": one.by_row(len(examples)) for name, one in encoded.items()}
    return {COLUMNS: columns, **digests}, encoded, notes


@file_errors()
def read_ids_of(source: Source, schema: Schema) -> pl.Series | None:
    """A site's id column alone, or None if it has none. No image is opened, and no input can make it fail."""
    return open_ids(source, schema, input_type(schema))  # the inputs take less time and memory as floats
