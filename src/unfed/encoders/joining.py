"""One row of numbers for each record: its columns, and then the features of each image and text."""

import hashlib
import json
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

import numpy as np
import torch

from unfed.config.schema import COLUMNS, Medium, Schema
from unfed.config.settings import ModelSettings, Settings
from unfed.data import limits
from unfed.data.contents import Contents
from unfed.data.images.arrays import ImageArrays
from unfed.data.images.files import ImageFiles
from unfed.data.read import read
from unfed.data.records import Records, Source
from unfed.encoders import pins
from unfed.errors import InputError
from unfed.models.filters import FilterBanks
from unfed.runtime.numerics import pinned
from unfed.runtime.progress import Progress, silent
from unfed.runtime.tensors import Array
from unfed.runtime.threads import cores, in_threads

_log = logging.getLogger(__name__)

_FILTER_SIDE = 32
_SAVED_EVERY = 64  # items on each core


class Cache(Protocol):
    def get(self, keys: Collection[bytes]) -> Iterator[tuple[bytes, Array]]: ...

    def put(self, features: Mapping[bytes, Array]) -> None: ...

    def discard(self, keys: Collection[bytes]) -> None: ...


def cache_keys(contents: Contents, medium: Medium, schema: Schema) -> list[bytes]:
    """For each item, a hash of it and of everything else that its features follow from."""
    pin = schema.encoders.get(medium)
    recipe = [
        schema.parts(medium),
        pin and pin.model_dump(exclude={"commit"}),
        schema.model_dump(include={"pixel_range", "dicom_window"}) if medium == "image" else None,
    ]
    salt = json.dumps(recipe, sort_keys=True).encode()
    return [hashlib.sha256(salt + digest).digest()[:16] for digest in contents.digests]


def with_features(
    records: Records,
    schema: Schema,
    model: ModelSettings,
    approved: Collection[str],
    cache: Cache | None = None,
    progress: Progress = silent,
) -> Records:
    """`records` with their images and texts encoded. A missing one has NaN features, and its flag is 1.

    `approved` names the pretrained encoders that may run. None is loaded unless an item is not in the cache.
    """
    if not schema.encoded:
        return records
    [width], notes = schema.input_shape, [*records.notes]
    limits.at_most(
        4 * width * len(records), limits.FEATURE_BYTES, "The data", "bytes of features", "Use fewer rows."
    )
    joined = np.full((len(records), width), np.nan, np.float32)
    joined[:, : schema.column_inputs] = records.inputs[COLUMNS]
    for name, medium in schema.encoded.items():
        contents, span = records.contents[name], schema.spans[name]
        joined[:, span.stop] = 1
        joined[contents.rows, span.stop] = 0
        encoding = _Encoding(name, contents, schema, joined[:, span], cache)
        if encoding.unknown:
            pin = schema.encoders.get(medium)
            source = pin and pins.approved_source(pin, model.encoder_sources.get(medium), approved)
            notes += encoding.run(pins.load(medium, source, pin) if pin and source else None, progress)
        if missing := len(records) - len(contents.rows):
            notes.append(
                f"{missing:,} of {len(records):,} row(s) have no {name!r}, and go by their other inputs."
            )
    return replace(records, features=joined, notes=tuple(notes))


def features_of(source: Source, settings: Settings) -> Array:
    """The features and flags of a source's images and texts, without its columns."""
    schema, model = settings.data, settings.model
    if not schema.encoded:
        raise InputError("This project encodes no image or text.")
    records = with_features(read(source, schema, "predict"), schema, model, model.encoder_sources.values())
    return np.ascontiguousarray(records.joined()[:, schema.column_inputs :])


class _Encoding:
    """Fills in one input's features: at once those that are cached, and the others when it is run."""

    def __init__(
        self, name: str, contents: Contents, schema: Schema, features: Array, cache: Cache | None
    ) -> None:
        self._name, self._contents, self._schema = name, contents, schema
        self._features, self._cache = features, cache
        self.unknown: dict[bytes, list[int]] = {}
        """By cache key, the items that have it. Equal ones, such as a patient's history, are encoded once."""
        for at, key in enumerate(cache_keys(contents, schema.encoded[name], schema)):
            self.unknown.setdefault(key, []).append(at)
        for key, known in cache.get([*self.unknown]) if cache else ():
            features[contents.rows[self.unknown.pop(key)]] = known

    def run(self, encoder: Callable[[Any], Array] | None, progress: Progress) -> list[str]:
        """Returns notes on the images."""
        if isinstance(items := self._contents.items, ImageFiles | ImageArrays):
            return self._images(items, encoder, progress)
        if encoder is None:
            from unfed.encoders.words import hashed_words  # scikit-learn is slow to import

            encoder = hashed_words
        alone = pinned()(encoder)
        self._in_pieces(lambda chosen: [*in_threads(alone, [items[at] for at in chosen], cores())], progress)
        return []

    def _images(
        self, images: ImageFiles | ImageArrays, encoder: Callable[[Any], Array] | None, progress: Progress
    ) -> list[str]:
        from unfed.data.images.decoding import each_picture, scaler_for
        from unfed.data.images.pixels import fit_within

        schema, resized = self._schema, list[int]()
        side = schema.encoders["image"].size if encoder else _FILTER_SIDE
        scale, filters = scaler_for(images, schema), _filters()

        @pinned()
        def encode(at: int, picture: Any) -> Array:
            if max(picture.size) != side:
                resized.append(at)
            pixels = torch.from_numpy(fit_within(picture, _FILTER_SIDE)).permute(2, 0, 1)[None] / 255
            return np.concatenate([filters(pixels)[0].numpy(), *([encoder(picture)] if encoder else [])])

        self._in_pieces(lambda chosen: each_picture(images, chosen, schema, scale, encode), progress)
        try:
            notes = [*(images.notes if isinstance(images, ImageFiles) else ()), *scale.check(images.file)]
        except InputError:
            if self._cache:  # or the next command would take them without a word
                self._cache.discard(self.unknown)
            raise
        if resized:
            copies = {alike[0]: len(alike) for alike in self.unknown.values()}
            notes.append(
                f"{images.file}: {sum(copies[at] for at in resized):,} image(s) in {self._name!r} are resized to "
                f"{side} pixels on their longer side, keeping their shape."
            )
        return notes

    def _in_pieces(self, encode: Callable[[Sequence[int]], list[Array]], progress: Progress) -> None:
        """Each piece is cached when it is done, so that a command that is cut short loses little."""
        keys, step, what = [*self.unknown], _SAVED_EVERY * cores(), f"encoding {self._name}"
        _log.info("Encoding %d item(s) of %r", len(keys), self._name)
        for start in range(0, len(keys), step):
            progress(what, start, len(keys))
            piece = keys[start : start + step]
            fresh = dict(zip(piece, encode([self.unknown[key][0] for key in piece]), strict=True))
            if not all(np.isfinite(features).all() for features in fresh.values()):
                raise InputError(
                    f"The encoder gave features of {self._name!r} that are not finite. Use another."
                )
            for key, features in fresh.items():
                self._features[self._contents.rows[self.unknown[key]]] = features
            if self._cache:
                self._cache.put(fresh)
        progress(what, len(keys), len(keys))


@cache
def _filters() -> FilterBanks:
    return FilterBanks((3, _FILTER_SIDE, _FILTER_SIDE))
