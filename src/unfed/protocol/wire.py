"""Messages as bytes: one safetensors file, whose arrays a JSON text ties together."""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from unfed.data.schema.profile import Profile
from unfed.errors import InputError, RefusedError
from unfed.protocol.tasks import DataTask, Message, with_models
from unfed.runtime.tensors import Array

_ERRORS: dict[str, type] = {"InputError": InputError, "RefusedError": RefusedError}
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class GarbledError(ValueError):
    """The bytes are no message."""


def encode(message: object) -> bytes:
    kind, arrays = type(message).__name__, list[Array]()
    if _kinds().get(kind) is not type(message):
        raise TypeError(f"A {kind} can't cross a site's boundary.")
    if isinstance(message, DataTask):
        message = with_models(message, message.view.family.pack)
    if kind in _ERRORS:
        text = str(message).encode()
    else:
        text = _adapter(type(message)).dump_json(message, context=arrays, warnings="error")
    tensors = {str(at): np.asarray(array, order="C") for at, array in enumerate(arrays)}
    return safetensors.numpy.save(tensors | {"message": np.frombuffer(f"{kind} ".encode() + text, np.uint8)})


def digest(message: object) -> bytes:
    """A hash of all that the message says."""
    arrays = list[Array]()
    text = _adapter(type(message)).dump_json(message, context=arrays, warnings="error")
    total = hashlib.sha256(f"{type(message).__name__} ".encode() + text)
    for array in arrays:
        total.update(f"{array.dtype}{array.shape}".encode())
        total.update(np.ascontiguousarray(array).data)
    return total.digest()


def decode(content: bytes) -> Any:
    """A message whose every field has its declared type. Nothing in it names code to import or run."""
    try:
        arrays = safetensors.numpy.load(content)
        kind, text = arrays.pop("message").tobytes().decode().split(" ", 1)
        if kind in _ERRORS:
            return _ERRORS[kind](text)
        return _adapter(_kinds()[kind]).validate_json(text, context=arrays)
    except Exception as error:  # bytes from elsewhere can fail in any parser or constructor
        raise GarbledError from error


def _kinds() -> dict[str, type]:
    return Message.kinds | _ERRORS | {"Profile": Profile}
