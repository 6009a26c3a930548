"""Learning the bins from the sites' summed counts."""

from collections.abc import Callable

import numpy as np

from unfed.families.trees.bins import Bins
from unfed.families.trees.tasks import PART_BITS
from unfed.families.trees.units import MOST_BINS, RARE
from unfed.models import grid
from unfed.runtime.tensors import Array

type CountParts = Callable[[Array, Array, int], Array]
"""From columns, starts and a shift to the pooled counts, as `CountFiner` has them."""

# Fewer bins make smaller messages, and cost no accuracy until the rows are many.
_FEWEST_NUMBER_BINS, _ROWS_A_BIN = 64, 500
# In a model's weights, the largest number of all stands for no edge.
_HIGHEST_EDGE = np.nextafter(np.finfo(np.float32).max, np.float32(0))


def learn(
    numbers: Array, categories: Array, spans: Array, finer: CountParts, rows: int, least: int
) -> tuple[Bins, Array]:
    """The bins, and the share of the rows in each, end to end.

    `numbers` and `categories` are the totals of `CountValues`. No edge has fewer than `least` rows on a side.
    """
    wanted = int(np.clip(rows // _ROWS_A_BIN, _FEWEST_NUMBER_BINS, MOST_BINS)) - 1
    columns, starts, counts = _cells(numbers, finer, np.maximum(numbers.sum(1) / (2 * wanted), least))
    ends = np.searchsorted(columns, np.arange(1, len(numbers) + 1))
    cells = [*zip(np.split(starts, ends)[:-1], np.split(counts, ends)[:-1], strict=True)]
    cuts = [_edges(*column, wanted, least) for column in cells]
    edges = np.full((len(cuts), 2 ** max(map(len, cuts), default=0).bit_length() - 1), np.inf, np.float32)
    for line, own in zip(edges, cuts, strict=True):
        line[: len(own)] = own
    by_column = np.split(categories, spans[1:] - spans[0])[:-1]
    groups = [_groups(own, least) for own in by_column]
    bins = Bins(edges, np.concatenate([np.empty(0, np.uint8), *groups]), spans)

    codes = [
        1 + np.searchsorted(own, grid.numbers_at(places), "right")
        for own, (places, _) in zip(cuts, cells, strict=True)
    ]
    held = zip(codes + groups, [own for _, own in cells] + by_column, bins.sizes, strict=True)
    return bins, np.concatenate([_shares(np.bincount(*column), rows, least) for column in held])


def _shares(counts: Array, rows: int, least: int) -> Array:
    """Coarse, since they are only drawn, and exact ones from before and after an erasure would show its row."""
    counts = np.concatenate([[rows - counts.sum()], counts[1:]])
    fractions, exponents = np.frexp(counts * (counts >= least) / rows)
    return np.asarray(np.ldexp(np.rint(16 * fractions) / 16, exponents), np.float32)


def _cells(numbers: Array, finer: CountParts, crowds: Array) -> tuple[Array, Array, Array]:
    """The column, start and count of the grid's occupied bins. Those with a crowd of rows are cut until none is."""
    columns, starts = np.nonzero(numbers)
    counts, starts, settled = numbers[columns, starts], starts << grid.COARSEST, []
    for shift in range(grid.COARSEST - PART_BITS, -1, -PART_BITS):
        if not (crowded := counts > crowds[columns]).any():
            break
        settled.append(np.stack([columns, starts, counts])[:, ~crowded])
        columns, starts = columns[crowded], starts[crowded]
        cells, parts = np.nonzero(counts := finer(columns, starts, shift))
        columns, starts, counts = columns[cells], starts[cells] + (parts << shift), counts[cells, parts]
    columns, starts, counts = np.concatenate([*settled, np.stack([columns, starts, counts])], axis=1)
    order = np.lexsort((starts, columns))
    return columns[order], starts[order], counts[order]


def _edges(starts: Array, counts: Array, wanted: int, least: int) -> Array:
    below, rows = np.cumsum(counts)[:-1], counts.sum()
    usable = np.flatnonzero((below >= least) & (rows - below >= least))
    if len(usable) >= wanted:
        # Closer together in the tails, where a rare class often lies. A common value counts as one bin.
        shares = below[usable] / rows
        widths = np.diff(shares + 0.5 * (np.sqrt(shares) - np.sqrt(1 - shares)))
        ranks = np.cumsum([0, *np.minimum(widths, 2 / wanted)])
        usable = usable[np.unique(np.searchsorted(ranks, np.linspace(0, ranks[-1], wanted - 1)))]
    return np.minimum(grid.numbers_at(starts[usable + 1]), _HIGHEST_EDGE)


def _groups(counts: Array, least: int) -> Array:
    """A bin for each of the commonest categories."""
    groups = np.full(len(counts), RARE, np.uint8)
    commonest = np.argsort(-counts, kind="stable")[: MOST_BINS - RARE - 1]
    own = np.sort(commonest[counts[commonest] >= least])
    groups[own] = RARE + 1 + np.arange(len(own))
    return groups
