"""Pinning a pretrained encoder, and getting exactly that one again, from the Hugging Face Hub or a folder."""

import hashlib
import re
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from unfed.config.schema import ENCODER_FILE, Medium, Pin
from unfed.errors import InputError, RefusedError
from unfed.runtime.numerics import pinned
from unfed.runtime.tensors import Array

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_loading = threading.Lock()


def as_source(given: str) -> str:
    """A folder's absolute path if there is such a folder, and otherwise a name on the Hub."""
    if given and (folder := Path(given).expanduser()).is_dir():
        return str(folder.absolute())
    if not _HUB_NAME.fullmatch(given):
        raise InputError(
            f"The encoder {given!r} is neither a folder nor a Hugging Face name like owner/model."
        )
    return given


def approved_source(pin: Pin, asked: str | None, approved: Collection[str]) -> str:
    """Where a site may get that encoder: as it is `asked` for, or in any approved folder that has its files."""
    for source in approved:
        if source == asked or (_is_folder(source) and _hashes(Path(source)) == pin.files):
            return source
    raise RefusedError(
        f"It has not agreed to run the encoder {asked}. Its operator can, with `unfed deploy site --encoder`, "
        "given that name or a folder with the same files."
    )


@pinned()
def pin(medium: Medium, source: str, size: int | None = None) -> Pin:
    """Fetch the encoder as it is today, and try it out."""
    with _explained(medium, source):
        commit, names = (None, []) if _is_folder(source) else _on_the_hub(source)
        folder = Path(source) if commit is None else _download(source, commit, names)
        if not any(name.endswith(".safetensors") for name in _hashes(folder)):
            raise InputError("it has no model.safetensors, and weights in other formats can hold code")
        encoder = _encoder(medium, folder, size, None)
        features, again = encoder(_trial(medium)), encoder(_trial(medium))
        if not (np.isfinite(features).all() and np.array_equal(features, again)):
            raise InputError("it does not give an input the same finite features every time")
        return Pin(
            commit=commit,
            size=encoder.size,
            pooling=encoder.pooling,
            width=len(features),
            files=_hashes(folder),
        )


def load(medium: Medium, source: str, pin: Pin) -> Callable[[Any], Array]:
    """The function from an image or a text to its features. Only what is not yet on this machine is fetched."""
    with _loading:
        return _loaded(medium, source, pin.model_dump_json())


@lru_cache(maxsize=2)
@pinned()
def _loaded(medium: Medium, source: str, pin_json: str) -> Callable[[Any], Array]:
    pin = Pin.model_validate_json(pin_json)
    with _explained(medium, source):
        if _is_folder(source):
            folder = Path(source)
        elif pin.commit is None:
            raise InputError("it was pinned from a folder, so give the absolute path of a copy of that")
        else:
            folder = _download(source, pin.commit, pin.files)
        if differing := {*_hashes(folder).items()} ^ {*pin.files.items()}:
            raise InputError(f"its files are not those that were pinned, as {min(differing)[0]} shows")
        encoder: Callable[[Any], Array] = _encoder(medium, folder, pin.size, pin.pooling)
        if len(encoder(_trial(medium))) != pin.width:
            raise InputError(f"it does not give the {pin.width} features that were pinned")
        return encoder


@contextmanager
def _explained(medium: Medium, source: str) -> Iterator[None]:
    """No record is involved here, so a library's message may be quoted."""
    if not find_spec("transformers"):
        raise InputError(
            "A pretrained encoder needs unfed's `encoders` extra: pip install '.[encoders]' in a clone."
        )
    try:
        yield
    except Exception as error:  # the network, the files and the model can each fail in many ways
        reason = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        raise InputError(f"The {medium} encoder {source} cannot be used: {reason}.") from error


def _encoder(medium: Medium, folder: Path, size: int | None, pooling: str | None) -> Any:
    from unfed.encoders.pretrained import ImageEncoder, TextEncoder  # `transformers` takes seconds to import

    return (ImageEncoder if medium == "image" else TextEncoder)(folder, size, pooling)


def _trial(medium: Medium) -> Any:
    from PIL import Image

    return Image.radial_gradient("L") if medium == "image" else "A short text."


def _is_folder(source: str) -> bool:
    return Path(source).is_absolute()


def _on_the_hub(name: str) -> tuple[str, list[str]]:
    """Its latest commit, and the files that are needed of that."""
    from huggingface_hub import model_info

    try:
        about = model_info(name)
    except Exception as error:  # each kind of failure has a class of its own, in several libraries
        raise InputError(
            f"Hugging Face did not give it ({error}). Check the name, or give a folder"
        ) from error
    names = (file.rfilename for file in about.siblings or ())
    return str(about.sha), [name for name in names if re.fullmatch(ENCODER_FILE, name)]


def _download(name: str, commit: str, files: Collection[str]) -> Path:
    from huggingface_hub import hf_hub_download

    paths = {file: hf_hub_download(name, file, revision=commit) for file in {"config.json", *files}}
    return Path(paths["config.json"]).parent


def _hashes(folder: Path) -> dict[str, str]:
    """Of every file that loading could read, so that none can be added unnoticed."""
    paths = {path.relative_to(folder).as_posix(): path for path in (*folder.glob("*"), *folder.glob("1_*/*"))}
    return {
        name: _sha256(path, path.stat().st_ctime_ns)
        for name, path in sorted(paths.items())
        if re.fullmatch(ENCODER_FILE, name) and path.is_file()
    }


@cache
def _sha256(path: Path, changed: int) -> str:
    """`changed` only keeps the hash of an older content from being used."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
