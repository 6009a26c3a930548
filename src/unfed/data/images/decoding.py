"""A whole source's images: their shape, and their pixels. Only this, `pixels` and `dicom` need Pillow."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unfed.config.schema import Conventions, Schema
from unfed.data import limits
from unfed.data.images.arrays import ImageArrays, channels_last
from unfed.data.images.dicom_files import has_dicom_content, require_extra
from unfed.data.images.files import SUFFIXES, ImageFiles
from unfed.data.images.pixel_range import Range, Scaler, levels_of, settle
from unfed.data.images.pixels import deep_values, fit, has_colour, is_deep, opened, shown, upright_size
from unfed.data.schema.profile import ColumnProfile
from unfed.errors import InputError
from unfed.runtime.threads import cores, in_batches, in_threads

_BATCH = 16
_VALUES_AT_ONCE = 2**18


def profile_images(images: ImageFiles | ImageArrays, draft: Schema) -> dict[str, Any]:
    """The fields of a `Profile` that describe images. A range that `draft` states binds, so none is settled."""
    levels = np.full((len(images), 2), np.nan)
    floats = colour = False

    def measure(values: NDArray[Any], start: int) -> None:
        nonlocal floats
        levels[start : start + len(values)] = levels_of(values, images.place, start)
        if values.dtype.kind == "f":
            floats = True

    def size(at: int, image: Image.Image) -> tuple[int, int]:
        nonlocal colour
        upright = upright_size(image)
        if is_deep(image) and not draft.pixel_range:
            measure(deep_values(image)[0], at)
        elif not colour and has_colour(image):
            colour = True
        return upright

    fields: dict[str, Any] = {}
    if isinstance(images, ImageFiles):
        sizes = Counter(_each_file(images, size, outlines=True))
        height, width = max(sizes, key=lambda size: (sizes[size], size))
        columns = tuple(ColumnProfile(name=name) for name in images.other_columns)
        notes = images.notes
        if draft.pixel_range and any(_is_dicom(images.root / path) for path in images.paths):
            notes += ("data.pixel_range does not apply to DICOM files. Their setting is data.dicom_window.",)
        fields = {"mixed_sizes": len(sizes) > 1, "columns": columns, "image_notes": notes}
    else:
        _, height, width, _ = channels_last(images).shape
        for start, batch in _batches(channels_last(images)):
            if batch.dtype not in (np.uint8, bool) and not draft.pixel_range:
                measure(batch, start)
            colour = colour or bool((batch[..., 1:3] != batch[..., :1]).any())
    conventions = Conventions(pixel_range=settle(levels, floats, images.file, images.place))
    return fields | {
        "height": height,
        "width": width,
        "channels": 3 if colour else 1,
        "conventions": conventions,
    }


def pixels_of(images: ImageFiles | ImageArrays, schema: Schema) -> tuple[NDArray[np.uint8], tuple[str, ...]]:
    """The images at the agreed shape, and notes on them."""
    shape = (schema.height, schema.width, schema.channels)
    if min(shape) < 1 or schema.channels not in (1, 3):
        raise InputError("data.height and data.width must be at least 1, and data.channels 1 or 3.")
    scale = scaler_for(images, schema)
    size = len(images) * prod(shape)
    limits.at_most(size, limits.FEATURE_BYTES, images.file, "bytes of pixels", "Lower data.height and width.")
    if isinstance(images, ImageFiles):
        pixels, notes = np.empty((len(images), *shape), np.uint8), images.notes

        def keep(at: int, image: Image.Image) -> bool:
            pixels[at] = fit(image, shape)
            return image.size != (schema.width, schema.height)

        resized = sum(each_picture(images, range(len(images)), schema, scale, keep))
    else:
        pixels, notes = _fit_arrays(channels_last(images), shape, scale, whole=schema.pixel_range is None), ()
        resized = len(images) * (channels_last(images).shape[1:3] != shape[:2])
    if resized:
        notes += (
            f"{images.file}: {resized:,} image(s) are resized to the model's {schema.width}×{schema.height}.",
        )
    return pixels, (*notes, *scale.check(images.file))


def scaler_for(images: ImageFiles | ImageArrays, schema: Schema) -> Scaler:
    for setting, bounds in {"pixel_range": schema.pixel_range, "dicom_window": schema.dicom_window}.items():
        if bounds and not 0 < bounds[1] - bounds[0] < np.inf:
            raise InputError(f"data.{setting} takes the value of black and then a higher one for white.")
    return Scaler(schema, len(images), images.place)


def each_picture[T](
    images: ImageFiles | ImageArrays,
    positions: Sequence[int],
    schema: Schema,
    scale: Scaler,
    work: Callable[[int, Image.Image], T],
) -> list[T]:
    """`work` gets each of those positions and its image, in 8 bits and at its own size, in several threads."""
    if isinstance(images, ImageArrays):
        arrays = channels_last(images)

        def of_array(at: int) -> T:
            [pixels] = _in_bytes(arrays[at : at + 1], at, scale)
            return work(at, Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))

        return [*in_threads(of_array, positions, cores())]

    def of_file(index: int, image: Image.Image) -> T:
        at = positions[index]
        if not is_deep(image):
            return work(at, shown(image, partial(images.place, at)))
        values, negative = deep_values(image)
        grey = scale(values, at)[0, ..., 0]
        return work(at, Image.fromarray(255 - grey if negative else grey))

    paths = tuple(images.paths[at] for at in positions)
    chosen = replace(images, paths=paths, place=lambda index: images.place(positions[index]))
    return _each_file(chosen, of_file, window=schema.dicom_window)


def _in_bytes(batch: NDArray[Any], start: int, scale: Scaler) -> NDArray[np.uint8]:
    if batch.dtype == np.uint8:
        return batch
    return batch * np.uint8(255) if batch.dtype == bool else scale(batch, start)


def _fit_arrays(
    images: NDArray[Any], shape: tuple[int, int, int], scale: Scaler, *, whole: bool
) -> NDArray[np.uint8]:
    """With `whole`, the images are scaled as one batch."""
    if images.dtype == np.uint8 and images.shape[1:] == shape:
        return np.ascontiguousarray(images)
    pixels = np.empty((len(images), *shape), np.uint8)
    for start, batch in [(0, images)] if whole else _batches(images):
        batch = _in_bytes(batch, start, scale)
        if batch.shape[1:] == shape:
            pixels[start : start + len(batch)] = batch
            continue
        for at, image in enumerate(batch[..., 0] if batch.shape[3] == 1 else batch, start):
            pixels[at] = fit(Image.fromarray(image), shape)
    return pixels


def _batches(images: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Some images at a time, to bound the working copies, each batch with its first position."""
    step = max(1, _VALUES_AT_ONCE // images[0].size)
    return ((start, images[start : start + step]) for start in range(0, len(images), step))


def _is_dicom(path: Path) -> bool:
    """A file can be both TIFF and DICOM, and then its name decides."""
    return path.suffix.lower() not in SUFFIXES and has_dicom_content(path)


def _each_file[T](
    files: ImageFiles,
    work: Callable[[int, Image.Image], T],
    *,
    window: Range | None = None,
    outlines: bool = False,
) -> list[T]:
    """`work` gets each image's position and the opened image, in several threads.

    A DICOM file comes with 8 bits, under `window` if there is one. With `outlines`, only its size and colour are right.
    """

    def one(at: int) -> T:
        path, place = files.root / files.paths[at], files.place(at)
        if _is_dicom(path):
            require_extra(f"{place} is DICOM")
            from unfed.data.images import dicom

            return work(at, dicom.outline(path, place) if outlines else dicom.rendered(path, place, window))
        with opened(path, place) as image:
            return work(at, image)

    return in_batches(one, range(len(files)), _BATCH)
