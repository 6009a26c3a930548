"""A site's own folder: its secret key, and tensor files that each say which key they were made under."""

import hashlib
import json
import secrets
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from unfed.errors import RefusedError
from unfed.runtime.durable import exists, write_durably
from unfed.runtime.tensors import Array

KEY_BYTES = 32
KEY_ID = "key_id"
"""The tensor that names the key. Files of format 1 have none."""

_FORMAT = {"unfed.site": "2"}


class SiteFolder:
    def __init__(self, path: Path, new_key: bytes | None = None) -> None:
        """`new_key` is used if the folder has none yet. Without it, one is drawn."""
        self.path, self._new_key = path, new_key

    @property
    def has_key(self) -> bool:
        return exists(self.path / "key")

    @cached_property
    def key(self) -> bytes:
        if not self.has_key:
            return self._new_key or secrets.token_bytes(KEY_BYTES)
        if len(key := (self.path / "key").read_bytes()) != KEY_BYTES:
            raise self.damaged_key()
        return key

    @cached_property
    def key_id(self) -> bytes:
        """Tells keys apart, and gives none away."""
        return hashlib.blake2b(key=self.key, digest_size=8, person=b"unfed.key").digest()

    def damaged_key(self) -> RefusedError:
        return RefusedError(
            f"The key {self.path / 'key'} is lost or damaged, so the site can't tell whom it erased. Restore "
            "it from a backup; or delete that folder, and run `unfed repair` on the project."
        )

    def file(self, name: str) -> Path:
        return self.path / f"{name}.safetensors"

    def has(self, name: str) -> bool:
        return exists(self.file(name))

    def names(self, prefix: str) -> list[str]:
        """What follows `prefix` in the names of the files that start with it."""
        return sorted(path.stem.removeprefix(prefix) for path in self.path.glob(f"{prefix}*.safetensors"))

    def read(self, name: str) -> dict[str, Array] | None:
        try:
            tensors = safetensors.numpy.load(self.file(name).read_bytes())
        except FileNotFoundError:
            return None
        except safetensors.SafetensorError:
            raise RefusedError(
                f"{self.file(name)} is damaged. Restore it from a backup; or delete it, and run "
                "`unfed repair` on the project."
            ) from None
        if not self.has_key or (KEY_ID in tensors and tensors[KEY_ID].tobytes() != self.key_id):
            raise self.damaged_key()
        return tensors

    def write(self, name: str, tensors: dict[str, Array]) -> None:
        stamped = tensors | {KEY_ID: np.frombuffer(self.key_id, np.uint8)}
        contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in stamped.items()}
        self.write_bytes(name, safetensors.numpy.save(contiguous, metadata=_FORMAT))

    def write_bytes(self, name: str, content: bytes) -> None:
        self.keep_key()
        write_durably(self.file(name), content)

    def keep_key(self) -> None:
        if not self.has_key:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_durably(self.path / "key", self.key)

    def drop(self, prefix: str, keep: Collection[str] = ()) -> bool:
        """Delete the files that start with `prefix`. Returns whether there were any."""
        doomed = [path for path in self.path.glob(f"{prefix}*") if path.stem.removeprefix(prefix) not in keep]
        for path in doomed:
            path.unlink()
        return bool(doomed)


def to_tensor(value: object) -> Array:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def from_tensor(tensor: Array) -> Any:
    return json.loads(tensor.tobytes())
