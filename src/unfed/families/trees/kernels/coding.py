"""From a table's inputs to their bins."""

import numpy as np

from unfed.families.trees.kernels import kernel
from unfed.runtime.tensors import Array

_BLOCK = 256


@kernel
def code(features: Array, rows: Array, edges: Array, spans: Array, groups: Array, codes: Array) -> None:
    """Fill `codes`, [column, row]. Each line of `edges` is padded with infinity to one less than a power of two."""
    numbers = len(edges)
    values, places = np.empty((numbers, _BLOCK), np.float32), np.empty(_BLOCK, np.uint32)
    for start in range(0, len(rows), _BLOCK):
        size = min(_BLOCK, len(rows) - start)
        for at in range(size):
            line = features[rows[start + at]]
            for column in range(numbers):
                values[column, at] = line[column]
            for column in range(len(spans) - 1):
                place = int(line[spans[0] + column])
                codes[numbers + column, start + at] = (
                    groups[spans[column] - spans[0] + place - 1] if place else 0
                )
        for column in range(numbers):
            # A binary search of the whole block at once, so that no row waits for the one before.
            cuts, cells, step = edges[column], values[column], (edges.shape[1] + 1) // 2
            for at in range(size):
                places[at] = 0
            while step:
                for at in range(size):
                    places[at] += step * (cuts[np.uint32(places[at] + step - 1)] <= cells[at])
                step //= 2
            for at in range(size):
                codes[column, start + at] = (places[at] + 1) * (cells[at] == cells[at])
