"""One DICOM file as a viewer would show it. No error quotes the file: headers name the patient."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from pydicom.dataset import Dataset
from pydicom.pixels.utils import pixel_array

from unfed.data import limits
from unfed.data.images.dicom_codecs import PLUGINS
from unfed.data.images.dicom_display import DISPLAY_KEYWORDS, grey, palette
from unfed.data.images.dicom_header import (
    IMAGE_GROUP,
    LARGEST_FILE,
    PIXEL_GROUP,
    TooLargeError,
    is_other_object,
    parse,
)
from unfed.data.images.pixel_range import Range
from unfed.errors import InputError

_GREY, _PALETTE = ("MONOCHROME1", "MONOCHROME2"), "PALETTE COLOR"
_COLOUR = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")
_LAYOUT_KEYWORDS = (
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PhotometricInterpretation"),
    *("PlanarConfiguration", "BitsAllocated", "BitsStored", "PixelRepresentation"),
)
_KEYWORDS = (*_LAYOUT_KEYWORDS, *DISPLAY_KEYWORDS, "PixelData", "FloatPixelData", "DoubleFloatPixelData")


def rendered(path: Path, place: str, window: Range | None = None) -> Image.Image:
    """8-bit grey or RGB. `place` is how errors refer to the file, and `window` replaces a grey image's own."""
    with _plain_errors(place):
        _checked_layout(path, place)
        dataset = parse(path, _KEYWORDS, PIXEL_GROUP)
        plugin = PLUGINS[dataset.file_meta.TransferSyntaxUID]
        stored = pixel_array(dataset, decoding_plugin=plugin)
        if stored.ndim > (3 if dataset.SamplesPerPixel > 1 else 2):  # more frames than the header admits
            raise _several_frames(place)
        if stored.dtype.kind == "f" and not np.isfinite(stored).all():
            raise InputError(f"{place} has NaN or infinite pixels. Replace them.")
        if dataset.PhotometricInterpretation in _GREY:
            return Image.fromarray(grey(stored, dataset, window))
        if dataset.PhotometricInterpretation == _PALETTE:
            return Image.fromarray(palette(stored, dataset))
        return Image.fromarray((stored >> max(dataset.BitsStored - 8, 0)).astype(np.uint8))


def outline(path: Path, place: str) -> Image.Image:
    """Enough to tell an image's size and whether it has colour. A grey one is left blank, to save decoding it."""
    with _plain_errors(place):
        layout = _checked_layout(path, place)
        if layout.PhotometricInterpretation in _GREY:
            return Image.new("L", (layout.Columns, layout.Rows))
    return rendered(path, place)


def _checked_layout(path: Path, place: str) -> Dataset:
    """Refuses what the header shows to be unreadable, before any pixel is loaded."""
    if is_other_object(path):
        raise InputError(
            f"{place} is a DICOM object of another kind than a scan, such as a report, a segmentation or a "
            "DICOMDIR. Remove it from the list."
        )
    layout = parse(path, _LAYOUT_KEYWORDS, IMAGE_GROUP)
    if int(layout.get("NumberOfFrames") or 1) > 1:
        raise _several_frames(place)
    if layout.Rows * layout.Columns > limits.IMAGE_PIXELS:
        raise InputError(f"{place} has more than {limits.IMAGE_PIXELS:,} pixels. Scale it down.")
    if layout.file_meta.TransferSyntaxUID not in PLUGINS:
        raise InputError(
            f"{place} is compressed in a way that unfed cannot decode. "
            "Export it uncompressed, or as JPEG, JPEG-LS, JPEG 2000 or RLE."
        )
    colours = layout.PhotometricInterpretation
    is_deep_ybr = colours in ("YBR_FULL", "YBR_FULL_422") and layout.BitsAllocated > 8
    if colours not in (*_GREY, _PALETTE, *_COLOUR) or is_deep_ybr:
        raise InputError(f"{place} has a colour model that unfed cannot convert. Export it as RGB or grey.")
    if layout.SamplesPerPixel != (3 if colours in _COLOUR else 1) or not layout.Rows * layout.Columns:
        raise ValueError("the header contradicts itself")
    return layout


def _several_frames(place: str) -> InputError:
    return InputError(f"{place} is a volume or a clip of several frames. Save each as a file of its own.")


@contextmanager
def _plain_errors(place: str) -> Iterator[None]:
    """A damaged file makes pydicom raise nearly any kind of error, and its text may quote the header."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except PermissionError:
        raise InputError(f"{place} may not be read by this user. Change its permissions.") from None
    except TooLargeError:
        raise InputError(f"{place} takes more than {LARGEST_FILE >> 20} MB. Scale it down.") from None
    except Exception:
        raise InputError(
            f"{place} is a damaged or incomplete DICOM file. Export it again, or remove it."
        ) from None
