"""A source's rows under the agreed schema."""

import numpy as np
from numpy.typing import NDArray

from unfed.data import limits
from unfed.data.cells import code_labels
from unfed.data.dataset import open_dataset
from unfed.data.features import encode, input_type
from unfed.data.image_files import ImageFiles, decode_all
from unfed.data.npz import ImageArrays, fit_arrays
from unfed.data.records import Records, Role, Source
from unfed.data.sources import file_errors
from unfed.data.table import Table
from unfed.errors import InputError
from unfed.schema import Schema


def read(source: Source, schema: Schema, role: Role) -> Records:
    """Read a site's rows, a test set, or rows to predict, whose labels are ignored."""
    with file_errors():
        dataset = open_dataset(source, schema, role, number_type=input_type(schema))
        examples = dataset.examples
        if isinstance(examples, Table) != (schema.kind == "table"):
            holds, takes = ("images", "a table") if schema.kind == "table" else ("a table", "images")
            raise InputError(f"{examples.file} holds {holds}, but this project's model takes {takes}.")
        features, notes = (
            encode(examples, schema) if isinstance(examples, Table) else (_pixels(examples, schema), ())
        )
    labels = np.full(len(features), -1, np.int32)
    names: tuple[str, ...] = ()
    if dataset.labels is not None and role != "predict":
        positions = isinstance(examples, ImageArrays)
        labels, names = code_labels(dataset.labels, schema, examples.file, positions=positions)
    files = examples.paths if isinstance(examples, ImageFiles) else None
    return Records(features, labels, names, dataset.ids, files, notes)


def _pixels(images: ImageFiles | ImageArrays, schema: Schema) -> NDArray[np.uint8]:
    shape = (schema.height, schema.width, schema.channels)
    if min(shape) < 1 or schema.channels not in (1, 3):
        raise InputError("data.height and data.width must be at least 1, and data.channels 1 or 3.")
    count = len(images.paths) if isinstance(images, ImageFiles) else len(images.images)
    size = count * schema.height * schema.width * schema.channels
    limits.at_most(
        size, limits.FEATURE_BYTES, images.file, "bytes of pixels", "Lower data.height and data.width."
    )
    return decode_all(images, shape) if isinstance(images, ImageFiles) else fit_arrays(images, shape)
