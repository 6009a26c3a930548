"""Parts for a site whose file chooses its own holdout rows."""

import numpy as np

from unfed.runtime.tensors import Array
from unfed.site.hashing import PARTS, mix

_TRAIN, _HOLDOUT = PARTS.index("train"), PARTS.index("holdout")


def with_own_holdout(hashes: Array, parts: Array, held_out: Array) -> tuple[Array, Array]:
    """The rows' hashes and parts. Rows that only their hash would have held out now train.

    A row that is moved gets another hash, so that setting or clearing a mark counts as a change of the data.
    """
    own = np.where(held_out, _HOLDOUT, np.where(parts == _HOLDOUT, _TRAIN, parts)).astype(parts.dtype)
    return np.where(own == parts, hashes, mix(hashes + own.astype(np.uint64) + np.uint64(1))), own
