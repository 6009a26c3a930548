"""One image file as a viewer would show it."""

import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from unfed.data import limits
from unfed.data.images.pixel_range import levels_of
from unfed.errors import InputError

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, TypeError, struct.error)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns of large images before `limits` can refuse them, and of odd tags that leave the pixels whole.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")
# Pillow lists 16-bit WhiteIsZero for one byte order only.
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))


@contextmanager
def opened(path: Path, place: str) -> Iterator[Image.Image]:
    """`place` is how errors refer to the file, whose name may be a patient's."""
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles it if it is rotated.
        with path.open("rb") as stream, Image.open(stream, formats=_FORMATS) as image:
            limits.at_most(image.width * image.height, limits.IMAGE_PIXELS, place, "pixels", "Scale it down.")
            if image.format == "TIFF" and getattr(image, "is_animated", False):
                raise InputError(f"{place} is a stack of several images. Save each as a file of its own.")
            yield image
    except FileNotFoundError as error:
        raise InputError(f"{place} does not exist. Paths count from the folder of the list.") from error
    except IsADirectoryError as error:
        raise InputError(f"{place} is a folder. Give each of its images a row of its own.") from error
    except PermissionError as error:
        raise InputError(f"{place} may not be read by this user. Change its permissions.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{place} has more than {limits.IMAGE_PIXELS:,} pixels. Scale it down.") from error
    except _DAMAGE as error:
        if isinstance(error, UnidentifiedImageError) and (layout := _tiff_layout(path)):
            raise InputError(
                f"{place} is a TIFF with {layout}, in a form that unfed cannot decode. "
                "Save it as 8-bit colour, or as 8-bit or 16-bit grey."
            ) from error
        raise InputError(f"{place} is damaged or not an image. Replace or remove it.") from error


def _tiff_layout(path: Path) -> str | None:
    """Pillow gives no reason for declining a sound TIFF, but it can still read the tags."""
    with suppress(*_DAMAGE, KeyError), path.open("rb") as stream:
        tags = Image.Exif()
        tags.load_from_fp(stream)
        return f"{tags.get(Tag.SamplesPerPixel, 1)} channel(s) of {np.max(tags[Tag.BitsPerSample])} bits"
    return None


def _orientation(image: Image.Image) -> int:
    """1 where there is nothing to do: Pillow turns a TIFF itself, and viewers ignore tags that are damaged."""
    with suppress(*_DAMAGE):
        # PNG's own `getexif` decodes the whole image, in case the tag comes after the pixels.
        if image.format != "TIFF" and (tag := Image.Image.getexif(image).get(Tag.Orientation)) in _TURNS:
            return int(tag)
    return 1


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Height and width once the image is turned as its EXIF tag says."""
    return (image.width, image.height) if _orientation(image) > 4 else (image.height, image.width)


def is_deep(image: Image.Image) -> bool:
    """Whether it is grey with values other than 0 to 255, and so needs a pixel range."""
    return image.mode.startswith(("I", "F")) or _tag(image, Tag.SampleFormat) == (2,)


def _tag(image: Image.Image, tag: int) -> Any:
    return getattr(image, "tag_v2", {}).get(tag)


def _raw_mode(image: Image.Image) -> str:
    """How Pillow will unpack the file. It forgets that on decoding."""
    return "".join(f"{tile.codec_name} {tile.args}" for tile in getattr(image, "tile", ())[:1])


def has_colour(image: Image.Image) -> bool:
    """By content, since grey scans are often saved as RGB."""
    if Image.getmodebase(image.mode) == "L" and image.mode not in ("P", "PA"):
        return False
    pixels = np.asarray(image.convert("RGBA"))
    return bool((pixels[..., 1:3] != pixels[..., :1]).any())


def _upright(image: Image.Image) -> Image.Image:
    # `ImageOps.exif_transpose` also writes the other tags back, and fails on any odd one.
    image.load()
    return image.transpose(_TURNS[turn]) if (turn := _orientation(image)) > 1 else image


def deep_values(image: Image.Image) -> tuple[NDArray[Any], bool]:
    """A deep image's values, as a batch of one, and whether low ones are white."""
    raw_mode = _raw_mode(image)
    values = np.asarray(_upright(image))[None, ..., None]
    if image.mode == "L":
        values = values.view(np.int8)
    if raw_mode.startswith("libtiff") and any(mode in raw_mode for mode in ("16BS", "32BS", "32BF")):
        # libtiff has put these in the machine's byte order already, and Pillow swaps them once more.
        values = (values.astype(np.int16) if "16BS" in raw_mode else values).byteswap()
    negative = _tag(image, Tag.PhotometricInterpretation) == 0
    if negative and image.mode.startswith("I;16") and np.median(values) >= 65536 - 2**14:
        return 65535 - values, False  # fewer than 16 bits, counted down from the top
    return values, negative


def shown(image: Image.Image, place: Callable[[], str]) -> Image.Image:
    """An image that is not deep. Of 16-bit colour or alpha, Pillow keeps the upper 8 bits."""
    raw_mode = _raw_mode(image)
    in_planes = raw_mode.startswith("raw") and _tag(image, Tag.PlanarConfiguration) == 2
    if in_planes and 16 in (_tag(image, Tag.BitsPerSample) or ()):  # Pillow would take each byte for a pixel
        raise InputError(f"{place()} holds 16-bit colour plane by plane. Save it with 8 bits.")
    image = _upright(image)
    if ";16" in raw_mode and image.format != "BMP":  # a BMP's 16 bits are for all three colours
        upper = np.asarray(image)[None, ..., :3]
        if levels_of(upper, lambda _: place())[0, 1] < 16:
            raise InputError(
                f"{place()} has colour or transparency with 12 bits or fewer in a 16-bit file, "
                "which loads as black. Save it with 8 bits, or as plain grey."
            )
    return image


def _opaque(image: Image.Image, mode: str) -> Image.Image:
    if image.mode in ("La", "LAB"):  # Pillow converts these to little else
        image = image.convert("LA" if image.mode == "La" else "RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    return image if image.size == size else image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)


def fit(image: Image.Image, shape: tuple[int, int, int]) -> NDArray[np.uint8]:
    """Stretched to that height and width."""
    height, width, channels = shape
    image = _resized(_opaque(image, "L" if channels == 1 else "RGB"), (width, height))
    return np.frombuffer(image.tobytes(), np.uint8).reshape(shape)


def fit_within(image: Image.Image, side: int) -> NDArray[np.uint8]:
    """In RGB, whole and in its own proportions, in the middle of a black square."""
    width, height = (max(1, round(length * side / max(image.size))) for length in image.size)
    image = _resized(_opaque(image, "L" if image.mode == "L" else "RGB"), (width, height))
    square, top, left = np.zeros((side, side, 3), np.uint8), (side - height) // 2, (side - width) // 2
    square[top : top + height, left : left + width] = np.atleast_3d(np.asarray(image))
    return square
