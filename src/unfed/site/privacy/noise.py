"""Secret randomness. The coordinator knows the project's seeds, so noise and sampling can't come from those."""

import math

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from unfed.runtime.tensors import Array


class Noise:
    def __init__(self, key: bytes) -> None:
        self._stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def uniform(self, count: int) -> Array:
        """Strictly between 0 and 1, to 52 bits."""
        return np.asarray(((self._words(count, "<u8") >> np.uint64(12)) + 0.5) / 2**52)

    def normal(self, *shape: int) -> Array:
        """By the inverse of the distribution function, which PyTorch works out several times as fast as SciPy."""
        even = torch.from_numpy(self.uniform(math.prod(shape)))
        return even.mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2)).numpy().reshape(shape)

    def chosen(self, count: int, rate: float) -> Array:
        """Those of 0 to `count` that come up, each by itself with a chance of at most `rate`."""
        return np.flatnonzero(self._words(count, "<u4") < int(rate * 2**32))

    def _words(self, count: int, kind: str) -> Array:
        return np.frombuffer(self._stream.update(bytes(count * np.dtype(kind).itemsize)), kind)


class People:
    """Some rows, grouped by their person. One row stands for each, so nobody weighs more for having many."""

    def __init__(self, ids: Array) -> None:
        """`ids` has a number for each row's person, or 0 for a row that is a person of its own."""
        self._rows = np.argsort(ids, kind="stable")
        ordered = ids[self._rows]
        firsts = np.concatenate([[True], (ordered[1:] != ordered[:-1]) | (ordered[1:] == 0)])
        self._starts = np.flatnonzero(firsts[: len(ids)])
        self._counts = np.diff(self._starts, append=len(ids))

    def __len__(self) -> int:
        return len(self._starts)

    def one_row_each(self, noise: Noise, people: Array | slice = slice(None)) -> Array:
        """The position of a random row, for each of those people."""
        starts = self._starts[people]
        if len(self) < len(self._rows):
            starts = starts + (noise.uniform(len(starts)) * self._counts[people]).astype(np.int64)
        return np.asarray(self._rows[starts])
