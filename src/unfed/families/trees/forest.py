"""A finished model: its bins and its trees, and how they lie in a `Model`'s weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from unfed.config.schema import Schema
from unfed.data.packing import category_spans
from unfed.errors import InputError
from unfed.families.explanations import as_curves
from unfed.families.trees.bins import Bins
from unfed.families.trees.units import DEEPEST, SET_BYTES, UNIT
from unfed.models.model import Model
from unfed.runtime.tensors import Array

_FORMAT, _PARTS = 1, 9
_LARGEST = np.finfo(np.float32).max


def outputs_for(classes: Sequence[str]) -> int:
    """Two classes share one score: the log-odds of the second."""
    return 1 if len(classes) == 2 else len(classes)


class Tree(NamedTuple):
    """Its nodes level by level, each split's two children side by side. A leaf has the column −1."""

    columns: Array
    sets: Array
    values: Array
    rows: Array

    @classmethod
    def constant(cls, value: int, rows: int) -> Self:
        return cls(np.array([-1]), np.zeros((1, SET_BYTES), np.uint8), np.array([value]), np.array([rows]))

    def scaled(self, factor: float) -> Self:
        return self._replace(values=np.rint(self.values * factor))


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees end to end, which take turns over the outputs. A score is the sum of a leaf from each of its trees."""

    bins: Bins
    shares: Array
    """Roughly the share of the training rows in each bin, column after column."""
    outputs: int
    sizes: Array
    """How many nodes each tree has."""
    columns: Array
    sets: Array
    """[node, byte]: the bins that go to its second child."""
    leaf_values: Array
    """In units."""
    leaf_rows: Array

    @classmethod
    def of(
        cls, bins: Bins, shares: Array, base: Array, rows: int, iterations: Sequence[Sequence[Tree]]
    ) -> Self:
        """The first trees are single leaves: `base`, plus each iteration in which nothing split."""
        grown = [trees for trees in iterations if any(len(tree.columns) > 1 for tree in trees)]
        for trees in iterations:
            if all(len(tree.columns) == 1 for tree in trees):
                base = base + [tree.values[0] for tree in trees]
        every = [
            *(Tree.constant(value, rows) for value in base),
            *(tree for trees in grown for tree in trees),
        ]
        columns, sets, values, counts = map(np.concatenate, zip(*every, strict=True))
        sizes, leaves = np.array([len(tree.columns) for tree in every]), columns < 0
        return cls(
            bins, shares, len(base), sizes, columns, sets, values[leaves].astype(np.int64), counts[leaves]
        )

    def to_weights(self) -> Array:
        """The format's number, each part's length, and the parts. Single precision holds them all exactly."""
        sets = np.ascontiguousarray(self.sets[self.columns >= 0]).view(f"V{SET_BYTES}").ravel()
        distinct, places = np.unique(sets, return_inverse=True)
        edges = np.minimum(self.bins.edges, _LARGEST)  # weights are finite
        parts = [edges, self.bins.groups, self.shares, self.sizes, self.columns, distinct.view("<u2"), places]
        parts += [self.leaf_values / UNIT, self.leaf_rows]
        # A length may be past what single precision counts exactly.
        lengths = np.divmod([part.size for part in parts], UNIT)
        return np.concatenate([[_FORMAT], *lengths, *(part.ravel() for part in parts)], dtype=np.float32)

    @classmethod
    def from_model(cls, model: Model, schema: Schema) -> Self:
        try:
            (version,), high, low, rest = np.split(model.weights, [1, 1 + _PARTS, 1 + 2 * _PARTS])
            ends = np.cumsum(high.astype(np.int64) * UNIT + low.astype(np.int64))
            edges, groups, shares, sizes, columns, distinct, places, values, rows, _ = np.split(rest, ends)
            edges = np.where(edges == _LARGEST, np.float32(np.inf), edges)
            edges = edges.reshape(len(schema.numbers), len(edges) // max(1, len(schema.numbers)))
            sets = np.zeros((len(columns), SET_BYTES), np.uint8)
            sets[columns >= 0] = (
                distinct.astype("<u2").view(np.uint8).reshape(-1, SET_BYTES)[places.astype(int)]
            )
            bins = Bins(edges, groups.astype(np.uint8), category_spans(schema))
            whole = [part.astype(np.int64) for part in (sizes, np.floor(columns), values * UNIT, rows)]
            forest = cls(bins, shares, outputs_for(model.classes), whole[0], whole[1], sets, *whole[2:])
            if version == _FORMAT and bins.suit(schema) and forest._is_sound():
                return forest
        except ValueError, IndexError:
            pass
        raise InputError("The model's weights are no trees for these columns.")

    def _is_sound(self) -> bool:
        """Whether compiled code can walk it and stay within its arrays."""
        splits = self.columns >= 0
        return bool(
            len(self.sizes) % self.outputs == 0
            and self.sizes.min() > 0
            and self.sizes.sum() == len(self.columns)
            and self.columns.max() < len(self.bins.sizes)
            and np.array_equal(2 * np.add.reduceat(splits, self.roots) + 1, self.sizes)
            and (self.children[splits] > np.flatnonzero(splits)).all()
            and len(self.leaf_values) == len(self.leaf_rows) == len(self.leaves)
            and len(self.levels) <= DEEPEST + 1
        )

    @cached_property
    def roots(self) -> Array:
        return np.asarray(np.cumsum(self.sizes) - self.sizes)

    @cached_property
    def trees(self) -> Array:
        """The tree of each node."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def leaves(self) -> Array:
        return np.flatnonzero(self.columns < 0)

    @cached_property
    def children(self) -> Array:
        """Each node's first child. A leaf is its own, and its set is empty, so a row that reaches it stays."""
        splits = self.columns >= 0
        return np.where(splits, 2 * np.cumsum(splits) - 1 + self.trees, np.arange(len(splits)))

    @cached_property
    def parents(self) -> Array:
        """−1 for a root."""
        parents, splits = np.full(len(self.columns), -1), np.flatnonzero(self.columns >= 0)
        parents[self.children[splits]] = parents[self.children[splits] + 1] = splits
        return parents

    @cached_property
    def levels(self) -> list[Array]:
        """The nodes at each depth."""
        levels = [self.roots]
        while len(first := self.children[levels[-1][self.columns[levels[-1]] >= 0]]):
            levels.append(np.concatenate([first, first + 1]))
        return levels

    @cached_property
    def rows(self) -> Array:
        """How many training rows reached each node."""
        return self._summed(self.leaf_rows)

    @cached_property
    def means(self) -> Array:
        """Each node's mean leaf value over those rows, in log-odds."""
        means = self._summed(self.leaf_rows * (self.leaf_values / UNIT)) / self.rows
        means[self.leaves] = self.leaf_values / UNIT
        return np.asarray(means)

    @cached_property
    def gains(self) -> Array:
        """How much of the variance of its tree's values each node's split accounts for, times the rows."""
        below = self.parents >= 0
        spread = self.rows[below] * (self.means[below] - self.means[self.parents[below]]) ** 2
        return np.bincount(self.parents[below], spread, len(below))

    @cached_property
    def high_sides(self) -> Array:
        """For each split of a number, which child takes the highest values: 0 for the first, 1 for the second."""
        highest = self.bins.sizes[self.columns] - 1
        return np.asarray(self.sets[np.arange(len(highest)), highest >> 3] >> (highest & 7) & 1)

    @cached_property
    def thresholds(self) -> Array:
        """For each split of a number, the value from which rows go to that child."""
        thresholds, edges = np.zeros(len(self.columns)), self.bins.edges
        nodes = np.flatnonzero((self.columns >= 0) & (self.columns < len(edges)))
        sides = np.unpackbits(self.sets[nodes], axis=1, bitorder="little")[:, 1:]
        # The lowest bin starts where no number is below it, for a split that only sets missing values apart.
        starts = np.pad(edges, ((0, 0), (1, 0)), constant_values=-_LARGEST)
        thresholds[nodes] = starts[self.columns[nodes], (sides == self.high_sides[nodes, None]).argmax(1)]
        return thresholds

    def _summed(self, of_leaves: Array) -> Array:
        totals = np.zeros(len(self.columns))
        totals[self.leaves] = of_leaves
        for level in reversed(self.levels[1:]):
            np.add.at(totals, self.parents[level], totals[level])
        return totals

    def by_class(self, by_output: Array) -> Array:
        """Anything that is linear in the scores, with a line for each class on its first axis."""
        return np.concatenate([np.zeros_like(by_output), by_output]) if self.outputs == 1 else by_output

    def as_curves(self, by_output: Array, model: Model) -> Array:
        return as_curves(self.by_class(by_output), model)

    def scores(self, codes: Array) -> Array:
        """[output, row], in units."""
        from unfed.families.trees.kernels.scoring import score

        scores = np.zeros((self.outputs, codes.shape[1]), np.int64)
        score(codes, *self._walk, scores)
        return scores

    @cached_property
    def _walk(self) -> tuple[Array, Array, Array, Array, Array]:
        depths, values = np.zeros(len(self.sizes), np.int64), np.zeros(len(self.columns), np.int64)
        for depth, level in enumerate(self.levels):
            depths[self.trees[level]] = depth
        values[self.leaves] = self.leaf_values
        trees = np.column_stack([self.roots, np.arange(len(depths)) % self.outputs, depths])
        return trees, self.children, np.maximum(self.columns, 0), self.sets, values

    def contributions(self, codes: Array) -> Array:
        """[output, 1 + column, row], in log-odds: the mean score, and then each column's Shapley value."""
        from unfed.families.trees.kernels.scoring import shapley

        points, weights = np.polynomial.legendre.leggauss(max(1, len(self.levels) // 2))
        leaves = np.column_stack([self.leaves, self.trees[self.leaves] % self.outputs])
        shares = np.zeros((self.outputs, 1 + len(codes), codes.shape[1]))
        shares[:, 0] = self.means[self.roots].reshape(-1, self.outputs).sum(0)[:, None]
        nodes = self.parents, self.children, self.columns, self.sets, self.means, self.rows
        shapley(codes, leaves, *nodes, np.stack([points + 1, weights]) / 2, shares)
        return shares
