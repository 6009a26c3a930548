"""A source's images and texts before they are encoded, each known by a hash of what it holds."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unfed.config.schema import Schema
from unfed.data.images.arrays import ImageArrays, channels_last
from unfed.data.images.files import ImageFiles
from unfed.data.images.listed import listed_in, paths_in
from unfed.data.parsing.cells import present
from unfed.data.parsing.labels import NO_VALUE
from unfed.data.readers.table import Table
from unfed.errors import InputError
from unfed.runtime.durable import exists
from unfed.runtime.threads import in_batches

_FILES_AT_ONCE = 64


@dataclass(frozen=True)
class Contents:
    """One input's images or texts. A missing one is not among them."""

    items: ImageFiles | ImageArrays | Sequence[str]
    rows: NDArray[np.int64]
    """The row of each item."""
    digests: Sequence[bytes]
    """The SHA-256 of each item: of a file's bytes, so that knowing it again takes no decoding."""

    def by_row(self, count: int) -> NDArray[np.uint8]:
        """[row, byte] of the digests, and zero where the input is missing."""
        digests = np.zeros((count, 32), np.uint8)
        digests[self.rows] = np.frombuffer(b"".join(self.digests), np.uint8).reshape(-1, 32)
        return digests


def of_table(table: Table, root: Path, schema: Schema) -> dict[str, Contents]:
    """`root` is the folder from which the paths of images count."""
    contents = {}
    for name in schema.images:
        paths = paths_in(table, name, schema)
        files = listed_in(table, [paths], root)
        contents[name] = Contents(files, np.flatnonzero(paths.is_not_null()), _of_files(files))
    for name in schema.texts:
        # A line break is written one way or another, depending on the program that last saved the table.
        cells = present(table.column(name), NO_VALUE, schema).str.replace_all("\r\n?", "\n")
        texts = cells.drop_nulls().to_list()
        digests = [hashlib.sha256(text.encode()).digest() for text in texts]
        contents[name] = Contents(texts, np.flatnonzero(cells.is_not_null()), digests)
    return contents


def of_images(images: ImageFiles | ImageArrays) -> Contents:
    """Of a source in which every record is one image."""
    if isinstance(images, ImageFiles):
        return Contents(images, np.arange(len(images)), _of_files(images))
    arrays = channels_last(images)
    form = f"{arrays.dtype} {arrays.shape[1:]}".encode()
    digests = [hashlib.sha256(form + pixels.tobytes()).digest() for pixels in arrays]
    return Contents(images, np.arange(len(images)), digests)


def _of_files(files: ImageFiles) -> list[bytes]:
    def one(at: int) -> bytes:
        path = files.root / files.paths[at]
        try:
            if not (exists(path) and path.is_file()):
                raise InputError(
                    f"{files.place(at)} does not exist. Paths count from the folder of the list."
                )
            with path.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").digest()
        except OSError as error:  # its own message has the file's name, which may be a patient's
            raise InputError(f"{files.place(at)} cannot be read: {error.strerror}.") from error

    return in_batches(one, range(len(files)), _FILES_AT_ONCE)
