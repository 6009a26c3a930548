"""Which features a project has."""

import threading
from functools import cache, lru_cache

from unfed.config.schema import Schema
from unfed.config.settings import ModelSettings
from unfed.families.closed_form.features.base import FixedFeatures
from unfed.families.closed_form.features.encoder import Encoder
from unfed.families.closed_form.features.filters import Filters
from unfed.families.closed_form.features.joined import Joined
from unfed.families.closed_form.features.scorecard import Scorecard
from unfed.models.own import Builder, build_own, find_builder
from unfed.protocol.view import View
from unfed.runtime.numerics import pinned, seeded

_building = threading.Lock()
_LAYOUT = {"kind", "classes", "numbers", "gaps", "categories", "images", "texts", "encoders"}


def fixed_features(settings: ModelSettings, schema: Schema) -> FixedFeatures:
    if schema.encoded:
        return _joined(schema.model_dump_json(include=_LAYOUT))
    builder = find_builder(settings.encoder)
    with _building:
        return _features(settings.encoder, schema.input_shape, len(schema.numbers), builder)


# The builder is part of the key, since one import path can mean other code in another project.
@cache
@pinned()
def _features(
    encoder: str | None, shape: tuple[int, ...], numbers: int, builder: Builder | None
) -> FixedFeatures:
    with seeded(0):
        if encoder is None or builder is None:
            return Filters(shape) if len(shape) > 1 else Scorecard(shape[0], numbers)
        return Encoder(encoder, build_own(encoder, builder, input_shape=shape), shape)


@lru_cache(maxsize=4)
@pinned()
def _joined(schema_json: str) -> FixedFeatures:
    return Joined(Schema.model_validate_json(schema_json))


def features_of(view: View) -> FixedFeatures:
    return fixed_features(view.model, view.schema)
