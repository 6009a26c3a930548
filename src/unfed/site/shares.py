"""Taking a share of a site's rows in such a way that no two shares differ by only a few rows.

A share is a half, a quarter, an eighth and so on, by each row's own hash. So two shares are disjoint, or one
lies within the other and has about half its rows or fewer. Were a task free to ask for the first 10 rows and
then the first 11, the difference would be a row.
"""

import math

import numpy as np

from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array
from unfed.site import hashing

# On average. A share is left to chance, and must all but never fall below the minimum group.
_FEWEST_ROWS, _MINIMUM_GROUPS = 32, 4
_NOT_BY_PART = np.uint64(0x5A17)


def of(row_hashes: Array, rows: Rows, min_group: int) -> Array:
    """The positions of the rows in that share."""
    wanted = math.ceil(math.log2(len(row_hashes) / rows.limit))
    allowed = math.floor(math.log2(len(row_hashes) / max(_FEWEST_ROWS, _MINIMUM_GROUPS * min_group)))
    count = 2 ** max(0, min(wanted, allowed))
    return np.flatnonzero(hashing.mix(row_hashes + _NOT_BY_PART) % np.uint64(count) == rows.page % count)
