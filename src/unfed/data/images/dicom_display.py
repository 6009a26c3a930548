"""From a DICOM image's stored values to 8 bits, by the display pipeline of the standard (PS3.3, C.11)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from pydicom.pixels.processing import apply_color_lut

from unfed.data.images.pixel_range import HOUNSFIELD, Range

type _Values = NDArray[np.float64]
type _Step = Callable[[_Values], _Values]

_COLOURS = ("Red", "Green", "Blue")
_FUNCTIONAL_GROUPS = ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence")
_OUTLIERS = 1000  # one pixel in so many, at each end, has no say in an image's own range

DISPLAY_KEYWORDS = (
    *("Modality", "PixelPaddingValue", "PixelPaddingRangeLimit", "PresentationLUTShape"),
    *("RescaleSlope", "RescaleIntercept", "ModalityLUTSequence"),
    *("WindowCenter", "WindowWidth", "VOILUTFunction", "VOILUTSequence"),
    *_FUNCTIONAL_GROUPS,
    *(f"{colour}PaletteColorLookupTable{part}" for colour in _COLOURS for part in ("Descriptor", "Data")),
    *(f"Segmented{colour}PaletteColorLookupTableData" for colour in _COLOURS),
)
"""Every element that this module reads, beside those that describe how pixels are stored."""


@dataclass(frozen=True)
class _Lut:
    entries: NDArray[Any]
    first: int
    """The value that the first entry is for. Values beyond either end take the nearest entry."""

    def __call__(self, values: NDArray[Any]) -> NDArray[Any]:
        positions = np.clip(np.rint(values - float(self.first)), 0, len(self.entries) - 1)
        return np.asarray(self.entries[positions.astype(np.uint16)])


def grey(stored: NDArray[Any], dataset: Dataset, window: Range | None) -> NDArray[np.uint8]:
    """`window` gives black and white in rescaled units, and takes the place of the file's own."""
    rescale = _rescale(dataset)
    voi = _ramp(*window) if window else _files_voi(dataset, rescale) or _default_voi(stored, dataset, rescale)
    # An X-ray that is MONOCHROME1 also says INVERSE, and both mean the same one inversion.
    inverse = (
        dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    )

    def display(values: NDArray[Any]) -> NDArray[np.uint8]:
        levels = np.rint(255 * voi(rescale(values.astype(np.float64))).clip(0, 1)).astype(np.uint8)
        return np.where(_is_padding(values, dataset), np.uint8(0), 255 - levels if inverse else levels)

    return _by_table(display, stored)


def palette(stored: NDArray[Any], dataset: Dataset) -> NDArray[np.uint8]:
    count, first, _ = descriptor = dataset.RedPaletteColorLookupTableDescriptor
    if "RedPaletteColorLookupTableData" in dataset:
        tables = (dataset[f"{colour}PaletteColorLookupTableData"].value for colour in _COLOURS)
        colours = np.stack([_entries(table, descriptor, dataset) for table in tables], axis=1)
    else:
        colours = apply_color_lut(first + np.arange(count or 2**16), dataset)[:, :3]
    # Some writers put 8-bit colours into entries that they declare as 16 bits.
    return _by_table(_Lut((colours >> 8 if colours.max() > 255 else colours).astype(np.uint8), first), stored)


def _by_table(
    display: Callable[[NDArray[Any]], NDArray[np.uint8]], stored: NDArray[Any]
) -> NDArray[np.uint8]:
    """Works out each possible value once, which spares a large image its copies as floats."""
    possible = 256**stored.itemsize
    if possible > stored.size:
        return display(stored)
    table = display(np.arange(possible).astype(stored.dtype))
    return np.asarray(table[stored])  # negative values count from the end


def _rescale(dataset: Dataset) -> _Step:
    """From stored values to the modality's units, such as Hounsfield's."""
    source = _holder(dataset, "PixelValueTransformationSequence")
    if tables := source.get("ModalityLUTSequence"):
        entries = _entries(tables[0].LUTData, tables[0].LUTDescriptor, dataset)
        return _Lut(entries.astype(np.float64), tables[0].LUTDescriptor[1])
    slope, intercept = _number(source, "RescaleSlope") or 1.0, _number(source, "RescaleIntercept") or 0.0
    return lambda values: values * slope + intercept


def _files_voi(dataset: Dataset, rescale: _Step) -> _Step | None:
    """From the modality's units to 0 for black and 1 for white, by the file's first VOI LUT or window."""
    source = _holder(dataset, "FrameVOILUTSequence")
    if (tables := source.get("VOILUTSequence")) and tables[0].get("LUTData"):
        _, first, bits = tables[0].LUTDescriptor
        if first >= 2**15 and rescale(np.zeros(1))[0] < 0:
            first -= 2**16  # it is signed if rescaled values can be, which pydicom does not consider
        entries = _entries(tables[0].LUTData, tables[0].LUTDescriptor, dataset)
        return _Lut(entries / (2 ** max(bits, int(entries.max()).bit_length()) - 1), first)
    centre, width = _number(source, "WindowCenter"), _number(source, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return None
    function = source.get("VOILUTFunction")
    if function == "SIGMOID":
        return lambda values: (1 + np.tanh(2 * (values - centre) / width)) / 2
    # LINEAR counts whole values, so its last is one below the upper edge. It is undefined for narrower windows.
    is_exact = function == "LINEAR_EXACT" or width < 1
    return _ramp(centre - width / 2, centre + width / 2 - (0 if is_exact else 1))


def _default_voi(stored: NDArray[Any], dataset: Dataset, rescale: _Step) -> _Step:
    """For a file with no window. Other deep images than CT have no fixed units, and often fill few of their bits."""
    if stored.dtype == np.uint8:
        possible = rescale(np.arange(2.0 ** min(dataset.BitsStored, 8)))
        return _ramp(possible.min(), possible.max())
    if dataset.get("Modality") == "CT":
        return _ramp(*HOUNSFIELD)
    values = stored[~_is_padding(stored, dataset)]
    if not values.size:
        return _ramp(0, 1)
    aside = values.size // _OUTLIERS
    values.partition([aside, -1 - aside])
    ends = values[[aside, -1 - aside]]
    if ends[0] == ends[1]:
        ends = np.array([values.min(), values.max()])
    return _ramp(*sorted(rescale(ends.astype(np.float64))))


def _ramp(black: float, white: float) -> _Step:
    if black == white:
        return lambda values: (values > black).astype(np.float64)
    return lambda values: (values - black) / (white - black)


def _is_padding(stored: NDArray[Any], dataset: Dataset) -> NDArray[np.bool_]:
    """Padding fills the frame around the scanned area, and is given in stored values."""
    value, limit = dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit")
    if not isinstance(value, int):
        return np.zeros(stored.shape, bool)
    ends = np.array([value, limit if isinstance(limit, int) else value])
    low, high = sorted(
        ends.astype(np.int16) if stored.dtype.kind == "i" else ends
    )  # -2000 may be written 63536
    return np.asarray((stored >= low) & (stored <= high))


def _holder(dataset: Dataset, sequence: str) -> Dataset:
    """Enhanced images keep their rescale and window in a functional group, and the others at the top."""
    for keyword in _FUNCTIONAL_GROUPS:
        if (groups := dataset.get(keyword)) and (items := groups[0].get(sequence)):
            item: Dataset = items[0]
            return item
    return dataset


def _number(dataset: Dataset, keyword: str) -> float | None:
    """An element's first value, or None if it is absent or empty."""
    if keyword not in dataset or (element := dataset[keyword]).is_empty:
        return None
    if not np.isfinite(number := float(element.value[0] if element.VM > 1 else element.value)):
        raise ValueError("not a finite number")
    return number


def _entries(data: Any, descriptor: Any, dataset: Dataset) -> NDArray[np.uint16]:
    """A table comes as numbers, as 16-bit words or as bytes. pydicom's look-ups overflow on long 8-bit ones."""
    count = descriptor[0] % 2**16 or 2**16
    if isinstance(data, bytes):
        word = "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        data = np.frombuffer(data, word if len(data) >= 2 * count or descriptor[2] > 8 else "u1")
    if len(entries := np.array(data, ndmin=1)) < count:
        raise ValueError("the table is cut short")
    return entries[:count].astype(np.uint16)
