"""A run of a site's rows while trees are grown: their bins, their scores, and the node that each has reached."""

import numpy as np

from unfed.families.trees.kernels import growing
from unfed.families.trees.tasks import Setup, Step
from unfed.runtime.tensors import Array

MOST_ROWS = 2**15
"""So few that a shard stays in a core's cache, and a row's number fits in two bytes."""


class Shard:
    def __init__(self, setup: Setup, codes: Array, labels: Array, softmax: bool, trains: bool) -> None:
        """`labels` is [output, row]. Rows that do not train only measure the loss."""
        self._codes, self._labels, self._softmax, self.trains = codes, labels, softmax, trains
        self._sizes, rows = setup.bins.sizes, codes.shape[1]
        self._scores = np.tile(setup.base.astype(np.int32)[:, None], (setup.boosters, rows))
        self._packed = np.zeros(self._scores.shape, np.int64)
        self._first_order = np.arange(rows, dtype=np.uint16)
        self._order = np.tile(self._first_order, (len(self._scores), 1))
        self._bounds = np.zeros((len(self._scores), 2 << setup.depth, 2), np.int32)
        self._bounds[:, 1, 1] = rows
        self.losses: list[int] = []
        """Of the boosters that began anew in the last step."""

    def take(self, step: Step) -> None:
        growing.advance(
            self._codes, self._order, self._bounds, self._scores, step.splits, step.sets, step.leaves
        )
        self.losses, outputs = [], len(self._labels)
        for booster in step.beginning:
            slots = slice(booster * outputs, (booster + 1) * outputs)
            self._order[slots] = self._first_order
            self.losses.append(
                growing.derive(
                    self._scores[slots],
                    self._labels,
                    self._softmax,
                    growing.DECAY,
                    self._packed[slots],
                    not self.trains,
                )
            )

    def count(self, asked: Array, columns: Array, sums: Array) -> None:
        growing.count(self._codes, self._order, self._bounds, self._packed, asked, columns, self._sizes, sums)
