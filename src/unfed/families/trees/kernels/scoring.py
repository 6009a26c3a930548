"""Running rows through finished trees: their scores, and each column's Shapley value in them."""

import numpy as np

from unfed.families.trees.kernels import kernel
from unfed.families.trees.units import MOST_BINS
from unfed.runtime.tensors import Array

_BLOCK = 2048


@kernel
def score(
    codes: Array, trees: Array, children: Array, columns: Array, sets: Array, values: Array, scores: Array
) -> None:
    """Add each (root, output, depth) of `trees` to `scores`, [output, row]. `sets` is [node, byte]."""
    nodes = np.empty(_BLOCK, np.uint32)
    for start in range(0, codes.shape[1], _BLOCK):
        size = min(_BLOCK, codes.shape[1] - start)
        for tree in range(len(trees)):
            for at in range(size):
                nodes[at] = trees[tree, 0]
            for _ in range(trees[tree, 2]):
                for at in range(size):
                    node = nodes[at]
                    code = codes[np.uint32(columns[node]), np.uint64(start + at)]
                    nodes[at] = children[node] + (sets[node, np.uint8(code >> 3)] >> (code & 7) & 1)
            own = scores[trees[tree, 1], start : start + size]
            for at in range(size):
                own[at] += values[nodes[at]]


@kernel
def shapley(
    codes: Array,
    leaves: Array,
    parents: Array,
    children: Array,
    columns: Array,
    sets: Array,
    values: Array,
    rows: Array,
    quadrature: Array,
    shares: Array,
) -> None:
    """Add each (node, output) of `leaves` to `shares`, [output, 1 + column, row]: TreeSHAP (Lundberg et al., 2020).

    For a leaf, let z_j be the share of the training rows that pass column j's tests on the way to it, and
    o_j be 1 if the row passes them. Column i then gets value · (o_i − z_i) · ∫₀¹ Π_{j≠i} (z_j + t (o_j − z_j)) dt.
    `quadrature` has the points and weights that give that integral exactly, for paths twice its length.
    """
    most, size = 2 * quadrature.shape[1], codes.shape[1]
    path, passing = np.empty(most, np.int64), np.empty(most)
    passes, patterns = np.empty((most, MOST_BINS), np.uint16), np.empty(size, np.uint16)
    table, known = np.empty((most, 1 << most)), np.empty(1 << most, np.bool_)
    for leaf in range(len(leaves)):
        node, length = leaves[leaf, 0], 0
        value = values[node]
        while parents[node] >= 0:
            parent, step = parents[node], 0
            while step < length and path[step] != columns[parent]:
                step += 1
            if step == length:
                path[step], passing[step], length = columns[parent], 1.0, length + 1
                for code in range(MOST_BINS):
                    passes[step, code] = 1 << step
            passing[step] *= rows[node] / rows[parent]
            for code in range(MOST_BINS):
                passes[step, code] *= (sets[parent, code >> 3] >> (code & 7) & 1) == node - children[parent]
            node = parent

        for row in range(size):
            patterns[row] = 0
        for step in range(length):
            column, bits = codes[path[step]], passes[step]
            for row in range(size):
                patterns[row] |= bits[column[row]]
        for pattern in range(1 << length):
            known[pattern] = False
        for row in range(size):
            pattern = int(patterns[row])
            if known[pattern]:
                continue
            known[pattern] = True
            for step in range(length):
                table[step, pattern] = 0.0
            for point in range(quadrature.shape[1]):
                t, product = quadrature[0, point], value * quadrature[1, point]
                for step in range(length):
                    product *= passing[step] + t * ((pattern >> step & 1) - passing[step])
                for step in range(length):
                    change = (pattern >> step & 1) - passing[step]
                    table[step, pattern] += product * change / (passing[step] + t * change)
        for step in range(length):
            own, by_pattern = shares[leaves[leaf, 1], 1 + path[step]], table[step]
            for row in range(size):
                own[row] += by_pattern[patterns[row]]
