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
    assessed: Array | None = None
    """Only where a row can have several labels: those that it was assessed for. It counts for no other."""

    def __len__(self) -> int:
        return len(self.people)

    def take(self, rows: Array) -> Self:
        assessed = None if self.assessed is None else self.assessed[rows]
        return type(self)(self.odds[rows], self.truth[rows], self.decided[rows], self.people[rows], assessed)

    @property
    def headcount(self) -> int:
        return len(np.unique(self.people))

    @property
    def counted(self) -> Array:
        return np.ones_like(self.truth) if self.assessed is None else self.assessed

    @property
    def answers(self) -> Array:
        """[right or all, row]. A row has one answer, or with several labels one for each."""
        right = self.truth == self.decided
        if self.assessed is None:
            return np.stack([right.all(1), np.ones(len(self), int)])
        return np.stack([(right & self.assessed).sum(1), self.assessed.sum(1)])

    def count(self, bins: Array, size: int) -> Array:
        """[class, is the true class, bin]"""
        classes = self.truth.shape[1]
        cells = ((2 * np.arange(classes) + self.truth) * size + bins)[self.counted]
        return np.bincount(cells, minlength=2 * classes * size).reshape(classes, 2, size)

    def bins(self, edges: Array) -> Array:
        """[row, class], given the edges between each class's bins."""
        return np.stack([np.searchsorted(*pair, "right") for pair in zip(edges, self.odds.T, strict=True)], 1)

    def ranks(self) -> Array:
        """[row, class]: a bin for each different score, which makes the figures exact."""
        return np.stack([np.unique(odds, return_inverse=True)[1] for odds in self.odds.T], 1)


class Tally(NamedTuple):
    extent: Array
    """[rows or people]"""
    answers: Array
    """[right or all]"""
    confusion: Array
    """[true class, predicted class]. It stays empty with several labels."""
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
        return int(self.extent[0])


def empty_tally(classes: int, size: int) -> Tally:
    shapes = (2,), (2,), (classes, classes), (classes, 2, 2), (classes, 2, size)
    counts = [np.zeros(shape, int) for shape in shapes]
    return Tally._make([*counts, np.zeros((classes, size)), np.zeros(classes)])


def tally(scored: Scored, bins: Array, size: int) -> Tally:
    probabilities, truth = sigmoid(scored.odds) * scored.counted, scored.truth
    by_bin = [np.bincount(*pair, size) for pair in zip(bins.T, probabilities.T, strict=True)]
    return Tally(
        extent=np.array([len(scored), scored.headcount]),
        answers=scored.answers.sum(1),
        confusion=(truth.T.astype(float) @ scored.decided).astype(int) * (scored.assessed is None),
        decisions=scored.count(scored.decided, 2),
        scores=scored.count(bins, size),
        probability=np.stack(by_bin).astype(float),
        squared_error=((probabilities - truth) ** 2).sum(0),
    )
