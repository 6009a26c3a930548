"""Histograms with one bin for each octave, which stand in for the data's own scale under differential privacy."""

import math
from collections.abc import Mapping

import numpy as np

from unfed.config.schema import Schema
from unfed.data.parsing.names import column_key
from unfed.data.schema.profile import Profile
from unfed.runtime.tensors import Array

_SIZES = 2.0 ** np.arange(-32, 48)
EDGES: Array = np.concatenate([-_SIZES[::-1], [0], _SIZES])
"""Each bin holds the numbers from its edge to twice that."""
BINS = len(EDGES)
# In standard deviations of the noise. Nearly all bins are empty, and one of them would else pass by chance.
_CLEAR = 4.5
# Days since 1970, from 1992 to 2059.
_DATES = ((8192.0, 0.3), (16384.0, 0.7))


def bins(numbers: Array) -> Array:
    octave = np.searchsorted(_SIZES, np.abs(numbers), "right")
    return np.asarray(len(_SIZES) + np.sign(numbers).astype(np.int64) * octave)


def pooled(profiles: Mapping[str, Profile], schema: Schema) -> dict[str, tuple[tuple[float, float], ...]]:
    """For each number column, the edge and the share of each bin that stands clear of the noise."""
    sigma, histograms = math.hypot(*(profile.noise for profile in profiles.values())), {}
    for name in schema.numbers:
        columns = [
            c for one in profiles.values() for c in one.columns if column_key(c.name) == column_key(name)
        ]
        counts = np.reshape([column.octaves for column in columns], (-1, BINS)).sum(0)
        held = np.flatnonzero(counts >= _CLEAR * sigma)
        shares = (counts[held] / counts[held].sum()).round(3)
        histograms[name] = (
            _DATES if name in schema.dates else (*zip(EDGES[held].tolist(), shares.tolist(), strict=True),)
        )
    return histograms
