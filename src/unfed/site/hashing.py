"""Row hashes that stay the same on every machine and in every release: stored projects rely on them."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
import polars as pl

from unfed.data.packing import unpacked
from unfed.data.records import Records
from unfed.runtime.tensors import Array

PARTS = ("train", "validation", "holdout")
_PART_ENDS = (70, 80)  # of 100
_SHORT, _BYTES_AT_ONCE = 63, 2**21


def mix(words: Array) -> Array:
    """The SplitMix64 finaliser: a bijection of 64-bit words that keeps zero at zero."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> np.uint64(31)))


def hash_rows(rows: Array) -> Array:
    """One 64-bit hash of each row's bytes. Zero bytes at a row's end make no difference."""
    hashes = np.empty(len(rows), np.uint64)
    if not len(rows):
        return hashes
    raw = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
    words = -(-raw.shape[1] // 8)
    multipliers = mix(np.arange(1, words + 1, dtype=np.uint64)) | np.uint64(1)
    block = np.zeros((max(1, 2**14 // words), 8 * words), np.uint8)
    for start in range(0, len(raw), len(block)):
        count = min(len(block), len(raw) - start)
        block[:count, : raw.shape[1]] = raw[start : start + count]
        hashes[start : start + count] = mix(mix(block[:count].view("<u8")) * multipliers).sum(1)
    return mix(hashes + np.uint64(0x9E3779B97F4A7C15))


def hash_inputs(inputs: Mapping[str, Array]) -> Array:
    """Of records with named inputs. Each is hashed as it was read, and a single one gives its own hashes."""
    each = (hash_rows(inputs[name]) for name in sorted(inputs) if all(inputs[name].shape[1:]))
    return reduce(lambda hashes, more: mix(hashes) + more, each)


def hash_records(records: Records) -> Array:
    if records.spans is None or not len(records):
        return hash_inputs(records.inputs)
    rows, step = records.joined(), max(1, _BYTES_AT_ONCE // (4 * int(records.spans[-1])))
    blocks = (unpacked(rows[start : start + step], records.spans) for start in range(0, len(rows), step))
    return np.concatenate([*map(hash_rows, blocks)])


def hash_ids(ids: pl.Series) -> Array:
    """Hashes of ids, with zero where there is none."""
    text = ids.fill_null("") if ids.has_nulls() else ids
    lengths, hashes = text.str.len_bytes().to_numpy(), np.empty(len(ids), np.uint64)
    # Ids are padded to one length, so each goes with those of about its own: one long id must not widen all.
    widths = np.frexp(np.maximum(lengths, _SHORT))[1]
    for width in np.unique(widths):
        alike, step = np.flatnonzero(widths == width), max(1, _BYTES_AT_ONCE >> int(width))
        for rows in (alike[start : start + step] for start in range(0, len(alike), step)):
            filled = np.arange(max(1, lengths[rows].max())) < lengths[rows, None]
            padded = np.zeros(filled.shape, np.uint8)
            some = text if len(rows) == len(text) else text.gather(rows)
            padded[filled] = np.frombuffer(some.str.join().item().encode(), np.uint8)
            hashes[rows] = hash_rows(padded)
    if ids.has_nulls():
        hashes[ids.is_null().to_numpy()] = 0
    return hashes


def parts(hashes: Array) -> Array:
    """Each row's part, as an index into `PARTS`."""
    return np.searchsorted(_PART_ENDS, (hashes % np.uint64(100)).astype(np.int8), "right").astype(np.int8)
