"""Scored rows, and the counts and sums of them that add up across sites."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from unfed.runtime.tensors import Array
from unfed.targets.calibration import sigmoid


@dataclass(frozen=True, eq=False)
class Scored:
    """Rows as a model sees them. All arrays but `people` are [row, class]."""

    odds: Array
    """The log-odds."""
    truth: Array
    decided: Array
    people: Array
    """For each row, a number that the same person's rows share."""

    def __len__(self) -> int:
        return len(self.people)

    def take(self, rows: Array) -> Self:
        return type(self)(self.odds[rows], self.truth[rows], self.decided[rows], self.people[rows])

    @property
    def headcount(self) -> int:
        return len(np.unique(self.people))

    @property
    def right(self) -> Array:
        return np.asarray((self.truth == self.decided).all(1))

    def bins(self, edges: Array) -> Array:
        """[row, class], given the edges between each class's bins."""
        return np.stack([np.searchsorted(*pair, "right") for pair in zip(edges, self.odds.T, strict=True)], 1)

    def ranks(self) -> Array:
        """[row, class]: a bin for each different score, which makes the figures exact."""
        return np.stack([np.unique(odds, return_inverse=True)[1] for odds in self.odds.T], 1)


class Tally(NamedTuple):
    people: Array
    right: Array
    """The rows whose every decision was right."""
    confusion: Array
    """[true class, predicted class]"""
    decisions: Array
    """[class, is the true class, was predicted]"""
    scores: Array
    """[class, is the true class, bin of the score]"""
    probability: Array
    """[class, bin of the score], summed."""
    squared_error: Array
    """[class], summed."""

    @property
    def rows(self) -> int:
        return int(self.decisions[0].sum())


def empty_tally(classes: int, size: int) -> Tally:
    counts = (), (), (classes, classes), (classes, 2, 2), (classes, 2, size)
    return Tally(*(np.zeros(shape, int) for shape in counts), np.zeros((classes, size)), np.zeros(classes))


def count_by_truth(truth: Array, bins: Array, size: int) -> Array:
    """[class, is the true class, bin]"""
    classes = truth.shape[1]
    cells = (2 * np.arange(classes) + truth) * size + bins
    return np.bincount(cells.ravel(), minlength=2 * classes * size).reshape(classes, 2, size)


def tally(scored: Scored, bins: Array, size: int) -> Tally:
    probabilities, truth = sigmoid(scored.odds), scored.truth
    by_bin = [np.bincount(*pair, size) for pair in zip(bins.T, probabilities.T, strict=True)]
    return Tally(
        people=np.array(scored.headcount),
        right=np.array(scored.right.sum()),
        confusion=(truth.T.astype(float) @ scored.decided).astype(int),
        decisions=count_by_truth(truth, scored.decided, 2),
        scores=count_by_truth(truth, bins, size),
        probability=np.stack(by_bin).astype(float),
        squared_error=((probabilities - truth) ** 2).sum(0),
    )
