"""Pairwise masks (Bonawitz et al. 2017): of two sites, one adds a stream of AES-256-CTR that the other subtracts."""

import hmac
from collections.abc import Mapping

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from unfed.protocol.fixed_point import CHUNK
from unfed.protocol.sums import SumTask
from unfed.runtime.tensors import Array

_ZEROS = memoryview(bytes(8 * CHUNK))
_FROM_ZERO = modes.CTR(bytes(16))  # no key is used twice


def quantised(part: SumTask, arrays: Mapping[str, Array]) -> Array | None:
    """The words of a part, with zeros for the arrays that are not given. None if a number needs more words."""
    flat = np.zeros(part.masked_length, np.int64)
    for name, words in part.words_in(flat).items():
        if name in arrays:
            precision = part.quantities[name].precision
            if (needed := precision.words_for(arrays[name])) is None or needed > len(words):
                return None
            for word, chunk, integers in precision.cut(arrays[name], needed):
                words[word, chunk] = integers
    return flat


def add_masks(words: Array, site: str, secrets: Mapping[str, bytes], context: bytes) -> None:
    """`secrets` are those that `site` shares with each other site of the sum. `context` must never recur."""
    streams = [
        (np.add if site < peer else np.subtract, Cipher(_aes(secret, context), _FROM_ZERO).encryptor())
        for peer, secret in secrets.items()
    ]
    mask = np.empty(CHUNK + 2, "<i8")  # the cipher asks for a block to spare
    into = mask.data.cast("B")
    for start in range(0, len(words), CHUNK):
        chunk = words[start : start + CHUNK]
        for combine, stream in streams:
            stream.update_into(_ZEROS[: chunk.nbytes], into)
            combine(chunk, mask[: len(chunk)], out=chunk)


def pair_secret(shared: bytes) -> bytes:
    """HKDF-Extract, of what X25519 gave."""
    return hmac.digest(b"unfed masks", shared, "sha256")


def _aes(secret: bytes, context: bytes) -> algorithms.AES:
    """HKDF-Expand, to one block."""
    return algorithms.AES(hmac.digest(secret, context + b"\x01", "sha256"))
