"""Which values stand for black and for white in images of more than 8 bits.

Images come as [N, H, W, C], and a file is a batch of one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfed.config.schema import Schema
from unfed.errors import InputError

type Range = tuple[float, float]
type Levels = NDArray[np.float64]
"""[N, 2]: each image's dark and bright level, or NaN for an 8-bit image."""

UNIT, BYTE, WORD, HOUNSFIELD = (0.0, 1.0), (0.0, 255.0), (0.0, 65535.0), (-1024.0, 3071.0)
_FOR_FLOATS = (UNIT, (-1.0, 1.0), (-4.0, 4.0))
_USUAL = (BYTE, (-128.0, 127.0), (0.0, 1023.0), (0.0, 4095.0), HOUNSFIELD, (0.0, 16383.0), WORD)
_SIGNED_WORD = (-32768.0, 32767.0)
_OVERSHOOT = 1 / 32  # of a range: resampling and noise leave some values just outside it
_CT_PADDING = -4096  # scanners fill the corners with -2000 or -3024
_SAMPLED_SIDE = 64
_DARK, _FLAT = 1 / 16, 1 / 200  # of a range
_MANY_FAINT = 9
_OVERRIDE = (
    "To override the range, give black and white as data.pixel_range, such as 0,4095: with `init --set`, or in "
    "unfed.toml, where a site's own range stands under [data.sites.NAME]."
)


def range_text(bounds: Range) -> str:
    return f"{bounds[0]:g} to {bounds[1]:g}"


def levels_of(images: NDArray[Any], place: Callable[[int], str], start: int = 0) -> Levels:
    """The lowest and highest values, once padding, burnt-in markers and hot pixels are set aside."""
    if images.dtype.kind == "f" and not (finite := np.isfinite(images).all((1, 2, 3))).all():
        raise InputError(f"{place(start + int(finite.argmin()))} has NaN or infinite pixels. Replace them.")
    values = np.sort(_sample(images))
    count = values.shape[1]
    # Padding is one value, the lowest. So is a marker, the highest, and it covers little of the image.
    padding, marker = (values == values[:, :1]).sum(1), (values == values[:, -1:]).sum(1)
    first, last = padding, count - 1 - np.where(8 * marker <= count, marker, 0)
    hot = (last - first + 100) // 200  # 0.5%, rounded
    positions = np.where((first < last)[:, None], np.c_[first + hot, last - hot], [0, count - 1])
    return np.take_along_axis(values, positions, 1).astype(np.float64)


def _sample(images: NDArray[Any]) -> NDArray[np.float32]:
    down, across = (-(-side // _SAMPLED_SIDE) for side in images.shape[1:3])
    return images[:, ::down, ::across, :3].astype(np.float32).reshape(len(images), -1)


def _usual_range(dark: float, bright: float, floats: bool) -> Range | None:
    """The narrowest range in common use that holds both levels."""
    for low, high in (*(_FOR_FLOATS if floats else ()), *_USUAL, _SIGNED_WORD):
        slack = (high - low) * _OVERSHOOT
        lowest = _CT_PADDING if (low, high) == HOUNSFIELD else low - slack
        if dark >= lowest and bright <= high + slack * floats and (low == 0 or dark < 0):
            return low, high
    return None


def strays(images: int) -> int:
    """How many of a site's images do not count for its range: 2%, and at least one unless there are only two."""
    return max(images // 50, int(images > 2))


def settle(levels: Levels, floats: bool, file: str, place: Callable[[int], str]) -> Range | None:
    """A site's range, which holds all but its darkest and brightest few images."""
    deep = levels[~np.isnan(levels[:, 0])]
    if len(deep) <= strays(len(levels)):
        return None  # a few deep files among 8-bit ones are read under the project's range
    aside = strays(len(deep))
    dark, bright = np.sort(deep, axis=0).T
    if (bounds := _usual_range(dark[aside], bright[-1 - aside], floats)) is None:
        raise InputError(f"{file} has pixels that fit no usual range. {_OVERRIDE}")
    faint = _faint((levels - bounds[0]) / (bounds[1] - bounds[0]))
    if faint.sum() > max(aside, _MANY_FAINT):
        raise InputError(
            f"{_faint_images(faint, len(deep), bounds, file, place)} Save all of a site's images with the same "
            f"number of bits, or state the range if they are truly that dark. {_OVERRIDE}"
        )
    return bounds


def _own_range(images: NDArray[Any], levels: Levels) -> Range:
    """One file's or array's range, in a project that has agreed on none, as those of release 0.1 have not."""
    low, high = float(images.min()), float(images.max())
    usual = _usual_range(0, levels[:, 1].max(), images.dtype.kind == "f")
    return usual if usual and low >= 0 else (low, high if high > low else low + 1)


class Scaler:
    """Brings a source's deep images to 8 bits, each by itself, and notices if they contradict the range."""

    def __init__(self, schema: Schema, count: int, place: Callable[[int], str]) -> None:
        self._agreed, self._place = schema.pixel_range, place
        self._sites_differ = any(own.pixel_range not in (None, self._agreed) for own in schema.sites.values())
        self._shares = np.full((count, 2), np.nan)  # levels, with black at 0 and white at 1
        self._guessed: set[Range] = set()

    def __call__(self, images: NDArray[Any], start: int) -> NDArray[np.uint8]:
        """`start` is the first image's position in the source."""
        levels = levels_of(images, self._place, start)
        if self._agreed is None:
            self._guessed.add(own := _own_range(images, levels))
            return _to_bytes(images, np.array([own]))
        ranges = np.tile(self._agreed, (len(images), 1))
        if self._agreed == BYTE:  # an 8-bit image may have been saved as 0 to 1, or with 16 bits
            ranges[(levels[:, 1] <= 1 + _OVERSHOOT) & (images.dtype.kind == "f")] = UNIT
            ranges[levels[:, 1] >= 2**14] = WORD
        values = _sample(images)
        above, lit = (values > ranges[:, 1:]).mean(1), (values > ranges[:, :1]).mean(1)
        if (white := (above > 0.25) & (above > 0.8 * lit)).any():
            at = int(white.argmax())
            raise InputError(
                f"{self._place(start + at)} is nearly all white under the pixel range "
                f"{range_text(tuple(ranges[at]))}. Does it have more bits than that? {_OVERRIDE}"
            )
        self._shares[start : start + len(images)] = (levels - ranges[:, :1]) / np.diff(ranges)
        return _to_bytes(images, ranges)

    def check(self, file: str) -> list[str]:
        """Notes on the images that have been scaled, or an error if too many are nearly black."""
        if self._guessed - {UNIT, BYTE}:
            return [
                f"The project has no pixel range, so that of {file} is guessed, and a dark scan may be read too "
                "bright. Add it under [data] in unfed.toml, such as pixel_range = [0, 4095] for 12 bits."
            ]
        if self._agreed is None:
            return []
        dark, bright = self._shares.T
        faint, deep = _faint(self._shares), int(np.isfinite(dark).sum())
        if count := faint.sum():
            text = _faint_images(faint, deep, self._agreed, file, self._place)
            # One scan can simply be dark. Where sites' ranges differ, it more likely has another site's depth.
            allowed = deep // 50 if self._sites_differ else max(deep // 2, 1)
            if count > allowed or np.nanmax(bright) - np.nanmin(dark) < _FLAT:
                raise InputError(f"{text} {_OVERRIDE}")
            return [text]
        if count := ((dark < -_OVERSHOOT) | (bright > 1 + _OVERSHOOT)).sum():
            under = f"under the pixel range {range_text(self._agreed)}"
            return [f"{file}: {count:,} image(s) have areas that are cut off at black or white {under}."]
        return []


def _to_bytes(images: NDArray[Any], ranges: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Stored row hashes rest on this arithmetic, down to its precision."""
    low, high = ranges.T[..., None, None, None]
    scaled = images.astype(np.float32)
    scaled -= low.astype(np.float32)
    scaled *= (255 / (high - low)).astype(np.float32)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def _faint(shares: Levels) -> NDArray[np.bool_]:
    """Which images are nearly all black or one grey. A blank image is so under any range, and does not count."""
    dark, bright = shares.T
    return np.asarray((dark < bright) & ((bright <= _DARK) | (bright - dark < _FLAT)))


def _faint_images(
    faint: NDArray[np.bool_], deep: int, bounds: Range, file: str, place: Callable[[int], str]
) -> str:
    return (
        f"{file}: {faint.sum():,} of {deep:,} image(s) are nearly all black, or nearly all one grey, under the "
        f"pixel range {range_text(bounds)} (first {place(int(faint.argmax()))}). Do they have fewer bits than that?"
    )
