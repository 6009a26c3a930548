"""Ids as a site stores and compares them: hashed under its key."""

import hashlib

import numpy as np
import polars as pl

from unfed.runtime.tensors import Array
from unfed.site.state.lists import IdHashes


def exact_hashes(ids: pl.Series, key: bytes) -> Array:
    """Zero where there is no id."""
    nobody, keyed = bytes(8), hashlib.blake2b(key=key, digest_size=8)

    def digest(id: str) -> bytes:
        (one := keyed.copy()).update(id.encode())
        return one.digest()

    return np.frombuffer(b"".join([digest(id) if id else nobody for id in ids.to_list()]), "<u8")


def id_hashes(ids: pl.Series, key: bytes, exact: Array | None = None) -> IdHashes:
    """`exact` saves working those out again."""
    exact = exact_hashes(ids, key) if exact is None else exact
    forms, loose = loose_form(ids), exact.copy()
    differs = (forms != ids).fill_null(False)
    if differs.any():
        loose[differs.to_numpy()] = exact_hashes(forms.filter(differs), key)
    return IdHashes(exact, loose)


def loose_form(ids: pl.Series) -> pl.Series:
    """The form under which `AB-012` and `ab12` are equal. Two ids that share it may be one person."""
    # The pattern for all letters takes longer to compile than a small site takes to read.
    if ids.str.len_bytes().equals(ids.str.len_chars()):
        plain = ids.str.to_lowercase().str.replace_all(r"[^a-z0-9]", "")
    else:
        plain = ids.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[^\p{L}\p{N}]", "")
    return plain.str.replace_all(r"(^|[^0-9])0+([0-9])", "${1}${2}").zip_with(plain != "", ids)
