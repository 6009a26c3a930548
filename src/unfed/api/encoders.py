"""Settling a new project's encoders, and checking that the settings still agree with them."""

from unfed.config.settings import Settings
from unfed.data.parsing.names import column_key
from unfed.encoders import pins
from unfed.errors import InputError

NAMED = ("inputs", "images", "texts")
"""The settings of `[data]` that `init` completes, and spells as the files do."""

_MEDIA = {"image": "an image", "text": "a text"}


def with_named_inputs(draft: Settings) -> Settings:
    """The draft as the sites are to get it. With an image encoder, not even a lone image is taken as pixels."""
    data, sources = draft.data, draft.model.encoder_sources
    for name in data.encoded:
        if column_key(name) not in map(column_key, data.inputs):
            raise InputError(f"{name!r} is under data.images or data.texts, so name it with --input too.")
    data = data.model_copy(update={"kind": "table"}) if data.encoded or "image" in sources else data
    changes = {f"{medium}_encoder": pins.as_source(name) for medium, name in sources.items()}
    return draft.model_copy(update={"data": data, "model": draft.model.model_copy(update=changes)})


def with_pins(settings: Settings) -> Settings:
    """Each named encoder is fetched and pinned, unless `[data]` was given a pin for it."""
    sources = {medium: pins.as_source(name) for medium, name in settings.model.encoder_sources.items()}
    for medium in sources:
        if medium not in settings.data.encoded.values():
            raise InputError(
                f"model.{medium}_encoder is set, but no input is {_MEDIA[medium]}. Name one with --input, "
                f"and under data.{medium}s if it is taken for something else."
            )
    pinned = {
        medium: settings.data.encoders.get(medium)
        or pins.pin(medium, source, settings.model.image_side if medium == "image" else None)
        for medium, source in sources.items()
    }
    model = settings.model.model_copy(
        update={f"{medium}_encoder": source for medium, source in sources.items()}
    )
    data = settings.data.model_copy(update={"encoders": pinned})
    return settings.model_copy(update={"model": model, "data": data})


def check_encoders(settings: Settings) -> None:
    """Of settings whose inputs are known."""
    data, model = settings.data, settings.model
    for medium in _MEDIA:
        if (medium in data.encoders) != (medium in model.encoder_sources):
            raise InputError(
                f"model.{medium}_encoder and its pin, [data.encoders.{medium}], go together. "
                "To add or drop an encoder, run `unfed init` again in a new folder."
            )
    if model.image_side and model.image_side != getattr(data.encoders.get("image"), "size", None):
        raise InputError(
            "model.image_side goes with model.image_encoder, and `unfed init` fixes it for good."
        )
    if data.encoded and data.kind != "table":
        raise InputError("data.images and data.texts go with data.kind = 'table'.")
    if data.encoded and (model.encoder or model.kind not in ("closed-form", "mlp", model.own_code)):
        setting = "model.encoder" if model.encoder else f"model.kind = {model.kind!r}"
        raise InputError(
            f"{setting} does not work on encoded images or texts. "
            "Use model.kind = 'closed-form' or 'mlp', or a network of your own."
        )
