"""One image, from a file or an array, as bytes of an agreed shape."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from unfed.data import limits
from unfed.errors import InputError

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")

# Pillow warns of large images before `limits` can refuse them.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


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
    except PermissionError as error:
        raise InputError(f"{place} may not be read by this user. Change its permissions.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{place} has more than {limits.IMAGE_PIXELS:,} pixels. Scale it down.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(f"{place} is damaged or not an image. Replace or remove it.") from error


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Height and width once the image is turned as its EXIF tag says."""
    # Pillow reports a TIFF's size as turned already.
    # PNG's own `getexif` decodes the whole image, in case the tag comes after the pixels.
    turned = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (
        5,
        6,
        7,
        8,
    )
    return (image.width, image.height) if turned else (image.height, image.width)


def has_colour(image: Image.Image) -> bool:
    """By content, since grey scans are often saved as RGB."""
    if Image.getmodebase(image.mode) == "L" and image.mode not in ("P", "PA"):
        return False
    pixels = np.asarray(image.convert("RGBA"))
    return bool((pixels[..., 1:3] != pixels[..., :1]).any())


def decode(image: Image.Image, shape: tuple[int, int, int], place: str) -> NDArray[np.uint8]:
    deep_colour = image.mode in ("RGB", "RGBA") and any(
        ";16" in str(tile.args) for tile in getattr(image, "tile", ())
    )
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_bytes(np.asarray(image), place))
    elif deep_colour and np.asarray(image)[..., :3].max() < 16:
        raise InputError(
            f"{place} is 16-bit colour with values below 4096, which loads as black. Save it with 8 bits."
        )
    return fit(image, shape)


def fit(image: Image.Image, shape: tuple[int, int, int]) -> NDArray[np.uint8]:
    height, width, channels = shape
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != (mode := "L" if channels == 1 else "RGB"):
        image = image.convert(mode)
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(shape)


def to_bytes(values: NDArray[Any], place: str) -> NDArray[np.uint8]:
    """Scale from the narrowest usual range that holds the values, as 12-bit scans come in 16-bit files."""
    if values.dtype == np.uint8:
        return values
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise InputError(f"{place} has pixels that are NaN or infinite. Replace them.")
    tops = [1] * (values.dtype.kind in "fb") + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    if low >= 0 and high <= tops[-1]:
        low, high = 0, next(top for top in tops if top >= high)
    scaled = (values.astype(np.float32) - np.float32(low)) * np.float32(255 / ((high - low) or 1))
    return np.rint(scaled).astype(np.uint8)
