"""One sequence of trees as the coordinator grows it, a level to an exchange."""

import numpy as np

from unfed.families.trees.bins import Bins
from unfed.families.trees.forest import Tree
from unfed.families.trees.kernels.splitting import COLUMN, HIGH, LOW, SIZE, VALUE, split_level
from unfed.families.trees.recipes import Recipe
from unfed.families.trees.units import SET_BYTES, UNIT
from unfed.runtime.seeding import generator
from unfed.runtime.tensors import Array

# In log-odds. Newton's step is far too long where a rare class crowds into one leaf.
_LONGEST_STEP = 4.0


class GrowingTree:
    """A tree in growth. Sites count only a split's smaller child: the other has the rest of its parent's rows."""

    def __init__(self, recipe: Recipe, layout: Array, least: int) -> None:
        self._recipe, self._layout, self._least = recipe, layout, least
        size = 2 << recipe.depth
        self._columns, self._sets = np.full(size, -1, np.int32), np.zeros((size, SET_BYTES), np.uint8)
        self._values, self._rows = np.zeros((size, 3)), np.zeros(size, np.int64)
        self._values[1, LOW], self._values[1, HIGH] = -_LONGEST_STEP, _LONGEST_STEP
        self._parents: Array | None = None
        self.asked = np.ones(1, np.int32)
        """The nodes whose histograms it needs next."""

    def grow(self, histograms: Array, random: np.random.Generator) -> tuple[Array, Array, Array]:
        """Take the histograms that it asked for. Returns the nodes that split, their columns and their sets."""
        nodes = self.asked
        if self._parents is not None:
            nodes = np.concatenate([nodes, nodes - 1])
            histograms = np.concatenate([histograms, self._parents - histograms])
        shape = len(nodes), len(self._layout)
        draws = random.random(shape) if self._recipe.random_cuts else np.full(shape, -1.0)
        tree = self._columns, self._sets, self._values, self._rows
        split_level(
            histograms,
            nodes,
            self._layout,
            draws,
            self._recipe.ridge,
            self._recipe.least_gain,
            self._least,
            *tree,
        )
        splits = self._columns[nodes] >= 0
        deeper = splits & (4 * nodes < len(self._rows)) & (self._rows[2 * nodes] >= 2 * self._least)
        self.asked, self._parents, nodes = 2 * nodes[deeper] + 1, histograms[deeper], nodes[splits]
        return nodes, self._columns[nodes], self._sets[nodes]

    def finished(self) -> tuple[Array, Tree]:
        """The numbers of its nodes, and the tree."""
        nodes = np.flatnonzero(self._rows)
        values = np.rint(self._values[nodes, VALUE] * (self._recipe.rate * UNIT)).astype(np.int32)
        return nodes, Tree(self._columns[nodes], self._sets[nodes], values, self._rows[nodes])


class Booster:
    def __init__(
        self, recipe: Recipe, number: int, bins: Bins, trends: Array, outputs: int, least: int
    ) -> None:
        """`trends` is 1 or −1 for each monotone column, and 0 for the rest. No leaf has fewer than `least` rows."""
        self.recipe, self._outputs, self._first_slot = recipe, outputs, number * outputs
        self._least = least
        columns = np.arange(len(trends))
        self._layout = np.column_stack([bins.sizes, columns >= len(bins.edges), trends, columns])
        self._random = generator("trees", number)
        self._growing: list[GrowingTree] = []
        self._width = 0
        self.trees: list[list[Tree]] = []
        """[iteration, output]"""
        self.losses: list[float] = []
        """On the validation rows, in nats: before the first iteration, and after each."""

    def begin(self, columns: Array) -> None:
        """Start the next iteration's trees, and mark in `columns`, [slot, column], the ones that they may use."""
        count = len(self._layout)
        used = max(min(count, 2), round(self.recipe.column_share * count))
        layout = self._layout[np.sort(np.argsort(self._random.random(count))[:used])]
        own = columns[self._first_slot : self._first_slot + self._outputs]
        own[:] = False
        own[:, layout[:, COLUMN]] = True
        self._width = int(layout[:, SIZE].sum())
        self._growing = [GrowingTree(self.recipe, layout, self._least) for _ in range(self._outputs)]

    @property
    def asked(self) -> list[Array]:
        """[node, (slot, node)] for each of its trees."""
        return [_lines(slot, tree.asked) for slot, tree in enumerate(self._growing, self._first_slot)]

    @property
    def bins(self) -> int:
        """How many bins the nodes have that it asks for."""
        return self._width * sum(len(tree.asked) for tree in self._growing)

    def grow(self, histograms: Array) -> list[tuple[Array, Array]]:
        """Take what it asked for, and return the splits and sets of the next step."""
        by_node, start, splits = histograms.reshape(-1, self._width, 3), 0, []
        for slot, tree in enumerate(self._growing, self._first_slot):
            if count := len(tree.asked):
                nodes, columns, sets = tree.grow(by_node[start : (start := start + count)], self._random)
                splits.append((_lines(slot, nodes, columns), sets))
        return splits

    def finish(self) -> list[Array]:
        """Once its trees ask for nothing more. Returns the leaves of the next step."""
        finished = [tree.finished() for tree in self._growing]
        self.trees.append([tree for _, tree in finished])
        return [
            _lines(slot, nodes, tree.values)[tree.columns < 0]
            for slot, (nodes, tree) in enumerate(finished, self._first_slot)
        ]


def _lines(slot: int, *fields: Array) -> Array:
    lines = np.full((len(fields[0]), 1 + len(fields)), slot, np.int32)
    for at, field in enumerate(fields, 1):
        lines[:, at] = field
    return lines
