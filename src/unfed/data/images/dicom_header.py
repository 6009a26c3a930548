"""Parsing a DICOM file within bounds, and without letting any of its values into a warning or a log."""

import io
import logging
import re
import threading
import warnings
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.tag import BaseTag, Tag

IMAGE_GROUP, PIXEL_GROUP = 0x0028, 0x7FE0
"""Elements come in order of group. The first describes the pixels, and the second holds them."""
LARGEST_FILE = 512 * 2**20
"""Above what the most pixels that unfed reads take as 16-bit colour."""

_MOST_READS = 200_000  # one image takes a few thousand
_IDENTIFIERS = ("PatientName", "PatientID", "AccessionNumber", "StudyInstanceUID", "SeriesInstanceUID")
_SHORTEST_IDENTIFIER = 4  # a patient 1 may well lie in a class 1
_IMAGE_CLASS = re.compile(r"(Image|Volume|Map) Storage")
_PARSERS = r"pydicom|unfed\.data\.images\.dicom"
_silencing = threading.Lock()


class TooLargeError(Exception):
    """The file holds, or unpacks to, more than `LARGEST_FILE` bytes."""


class _Bounded:
    """A stream that ends a runaway parse: pydicom would take a run of zeros for millions of empty elements."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._reads = stream, 0
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int = -1) -> bytes:
        self._reads += 1
        if self._reads > _MOST_READS or size > LARGEST_FILE:
            raise ValueError("not the structure of one image")
        return self._stream.read(size)


def _silence_pydicom() -> None:
    """It quotes any value that it finds odd, both in a warning and in its log."""
    if (logger := logging.getLogger("pydicom")).level != logging.CRITICAL:
        logger.setLevel(logging.CRITICAL)
    # `catch_warnings` is not safe in threads, and a filter that is set once may be dropped or overridden.
    with _silencing:
        first_module = warnings.filters[0][3] if warnings.filters else None
        if getattr(first_module, "pattern", None) != _PARSERS:
            warnings.filterwarnings("ignore", module=_PARSERS)


def _file_meta(stream: BinaryIO) -> FileMetaDataset:
    _silence_pydicom()
    read_preamble(stream, force=True)
    return FileMetaDataset(read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2))


def parse(path: Path, keywords: Sequence[str], last_group: int) -> Dataset:
    """Only the named elements are kept. What this raises may quote the file, and must not be passed on."""
    tags: list[BaseTag | int] = [Tag(keyword) for keyword in keywords]

    def is_past(tag: BaseTag, vr: str | None, length: int) -> bool:
        return tag.group > last_group

    if last_group >= PIXEL_GROUP and path.stat().st_size > LARGEST_FILE:
        raise TooLargeError
    with path.open("rb") as file:
        stream = cast(BinaryIO, _Bounded(file))
        meta = _file_meta(stream)
        dataset: Dataset
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:  # pydicom would set no limit
            content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(LARGEST_FILE), LARGEST_FILE)
            if len(content) == LARGEST_FILE:
                raise TooLargeError
            stream = cast(BinaryIO, _Bounded(io.BytesIO(content)))
            dataset = read_dataset(stream, False, True, stop_when=is_past, specific_tags=tags)
        else:
            stream.seek(0)
            dataset = read_partial(stream, is_past, force=True, specific_tags=tags)
    if not meta.get("TransferSyntaxUID"):
        implicit, little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    dataset.file_meta = meta
    return dataset


def is_other_object(path: Path) -> bool:
    """Whether it is a DICOMDIR, a report, a segmentation or the like.

    The declared class decides, and not a lack of pixels: an image that is cut short must be refused, not left out.
    """
    with suppress(Exception):  # reading it as an image will give the reason
        with path.open("rb") as file:
            kind = _file_meta(cast(BinaryIO, _Bounded(file))).get("MediaStorageSOPClassUID")
        kind = kind or parse(path, ["SOPClassUID"], IMAGE_GROUP).SOPClassUID
        if kind.type == "SOP Class":
            return not _IMAGE_CLASS.search(kind.name)
        # A maker's own class says nothing by its name. A file that breaks off within the class states it only once.
        header = parse(path, ["SOPClassUID", "BitsAllocated"], IMAGE_GROUP)
        return header.SOPClassUID == kind and kind.is_private and "BitsAllocated" not in header
    return False


def is_named_after_patient(folder: str, path: Path) -> bool:
    """Whether a folder's name holds the name, or an id, of the patient or study in the file."""

    def plain(text: object) -> str:
        return re.sub(r"[\W_]", "", str(text or "")).casefold()

    with suppress(Exception):
        header = parse(path, _IDENTIFIERS, IMAGE_GROUP)
        identifiers = (plain(header.get(keyword)) for keyword in _IDENTIFIERS)
        return any(len(text) >= _SHORTEST_IDENTIFIER and text in plain(folder) for text in identifiers)
    return False
