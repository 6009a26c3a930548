"""A site's part in growing trees: sorting its rows into nodes, their gradients, and their histograms.

A slot holds one growing tree. `order[slot]` lists the rows so that each node's lie together, between
its `bounds`. The root is node 1, and the children of node n are 2n and 2n + 1.
"""

import math

import numpy as np

from unfed.families.trees.kernels import kernel
from unfed.families.trees.units import MOST_BINS, UNIT
from unfed.runtime.tensors import Array

# A row's gradient, Hessian and count share one word, so that one addition sums all three. These
# widths hold the sums of `_BLOCK` rows.
_COUNT_BITS, _HESSIAN_BITS = 11, 25
_BLOCK = 2**_COUNT_BITS - 1
# exp(−x) by table, in steps of 1/512 up to 16: faster than the function, and the same on every processor.
_STEP_BITS = 7
DECAY = np.exp(-np.arange(16 * UNIT >> _STEP_BITS) / (UNIT >> _STEP_BITS)).astype(np.float32)


@kernel
def advance(
    codes: Array, order: Array, bounds: Array, scores: Array, splits: Array, sets: Array, leaves: Array
) -> None:
    """Split each (slot, node, column) by its set of bins. Then add each (slot, node, value) to its rows' scores."""
    spare, member = np.empty(order.shape[1], order.dtype), np.empty(MOST_BINS, np.uint8)
    for at in range(len(splits)):
        slot, node, column = splits[at, 0], splits[at, 1], codes[splits[at, 2]]
        for code in range(MOST_BINS):
            member[code] = sets[at, code >> 3] >> (code & 7) & 1
        start, end = bounds[slot, node, 0], bounds[slot, node, 1]
        rows, kept, moved = order[slot, start:end], 0, 0
        for place in range(len(rows)):
            row = rows[place]
            rows[np.uint32(kept)] = spare[np.uint32(moved)] = row
            moved += member[column[row]]
            kept = place + 1 - moved
        tail = rows[kept:]
        for place in range(moved):
            tail[place] = spare[place]
        bounds[slot, 2 * node, 0], bounds[slot, 2 * node, 1] = start, start + kept
        bounds[slot, 2 * node + 1, 0], bounds[slot, 2 * node + 1, 1] = start + kept, end
    for at in range(len(leaves)):
        slot, node, value = leaves[at, 0], leaves[at, 1], leaves[at, 2]
        rows, own = order[slot, bounds[slot, node, 0] : bounds[slot, node, 1]], scores[slot]
        for place in range(len(rows)):
            own[rows[place]] += value


@kernel
def derive(scores: Array, labels: Array, softmax: bool, decay: Array, packed: Array, measure: bool) -> int:
    """Fill `packed`, [output, row], with the loss's derivatives. With `measure`, return the summed loss."""
    outputs, last, half, loss = len(scores), len(decay) - 1, 1 << _STEP_BITS - 1, 0
    if softmax:
        for row in range(scores.shape[1]):
            top, total = scores[0, row], 0.0
            for output in range(outputs):
                top = max(top, scores[output, row])
            for output in range(outputs):
                total += decay[min(np.int64(top) - scores[output, row] + half >> _STEP_BITS, last)]
            for output in range(outputs):
                below = np.int64(top) - scores[output, row]
                chance = decay[min(below + half >> _STEP_BITS, last)] / total
                packed[output, row] = _pack(int(chance * UNIT + 0.5), labels[output, row])
                if measure and labels[output, row]:
                    loss += below + int(math.log(total) * UNIT + 0.5)
        return loss
    for output in range(outputs):
        for row in range(scores.shape[1]):
            score, label = int(scores[output, row]), labels[output, row]
            total = 1.0 + decay[np.uint32(min(abs(score) + half >> _STEP_BITS, last))]
            likelier = int(UNIT / total + 0.5)
            packed[output, row] = _pack(likelier if score >= 0 else UNIT - likelier, label)
            if measure:
                loss += max(-score if label else score, 0) + int(math.log(total) * UNIT + 0.5)
    return loss


@kernel
def _pack(chance: int, label: int) -> int:
    gradient, hessian = chance - UNIT * label, (chance * (UNIT - chance) + UNIT // 2) // UNIT
    return (gradient << _COUNT_BITS + _HESSIAN_BITS) + (hessian << _COUNT_BITS) + 1


def unpacked(packed: Array) -> tuple[Array, Array]:
    """The gradients and the Hessians."""
    return packed >> _COUNT_BITS + _HESSIAN_BITS, packed >> _COUNT_BITS & 2**_HESSIAN_BITS - 1


@kernel
def count(
    codes: Array,
    order: Array,
    bounds: Array,
    packed: Array,
    asked: Array,
    columns: Array,
    sizes: Array,
    sums: Array,
) -> None:
    """Add to `sums` the bins of each (slot, node) in `asked`, for each of that slot's columns, end to end."""
    words, bins = np.empty(_BLOCK, np.int64), np.zeros((4, MOST_BINS + 8), np.int64)
    first, second, third, fourth = bins[0], bins[1], bins[2], bins[3]
    chosen, offset = np.empty(len(sizes), np.int64), 0
    for at in range(len(asked)):
        slot, node, used, width = asked[at, 0], asked[at, 1], 0, 0
        for column in range(len(sizes)):
            if columns[slot, column]:
                chosen[used] = column
                used, width = used + 1, width + sizes[column]
        end, own = bounds[slot, node, 1], packed[slot]
        for start in range(bounds[slot, node, 0], end, _BLOCK):
            rows, line = order[slot, start : min(start + _BLOCK, end)], offset
            for place in range(len(rows)):
                words[place] = own[rows[place]]
            # Four columns at a time, or rows in the same bin would each wait for the one before.
            for group in range(0, used, 4):
                a, b = codes[chosen[group]], codes[chosen[min(group + 1, used - 1)]]
                c, d = codes[chosen[min(group + 2, used - 1)]], codes[chosen[min(group + 3, used - 1)]]
                for place in range(len(rows)):
                    row, word = rows[place], words[place]
                    first[a[row]] += word
                    second[b[row]] += word
                    third[c[row]] += word
                    fourth[d[row]] += word
                for lane in range(4):
                    size, full = sizes[chosen[min(group + lane, used - 1)]], bins[lane]
                    if group + lane < used:
                        part = sums[line : line + size]
                        for code in range(size):
                            part[code, 0] += full[code] >> _COUNT_BITS + _HESSIAN_BITS
                            part[code, 1] += full[code] >> _COUNT_BITS & 2**_HESSIAN_BITS - 1
                            part[code, 2] += full[code] & _BLOCK
                        line += size
                    for code in range(size):
                        full[code] = 0
        offset += width


@kernel
def within(lines: Array, limits: Array) -> bool:
    for line in range(len(lines)):
        for at in range(len(limits)):
            if limits[at] and not 0 <= lines[line, at] < limits[at]:
                return False
    return True
