"""Each figure from a tally, with each row's influence on it.

A figure's error is, to first order, the sum of its rows' influences. People are independent and their
rows are not, so its variance is the sum over people of their rows' total influence, squared.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unfed.performance.tally import Scored, Tally
from unfed.runtime.tensors import Array
from unfed.targets.calibration import sigmoid

FIGURES = (
    *("auc", "pr_auc", "ks", "brier", "accuracy", "sensitivity", "specificity", "ppv", "npv", "f1"),
    *("positive_rate", "mean_probability", "decision_rate"),
)
ACCURACY = FIGURES.index("accuracy")
# Their mean over the classes says nothing about the model.
_RATES = [FIGURES.index(name) for name in ("positive_rate", "mean_probability", "decision_rate")]

# A share's numerator and denominator for each kind of row, [is the true class][was predicted].
_SHARES = {
    "accuracy": ([[1, 0], [0, 1]], [[1, 1], [1, 1]]),
    "sensitivity": ([[0, 0], [0, 1]], [[0, 0], [1, 1]]),
    "specificity": ([[1, 0], [0, 0]], [[1, 1], [0, 0]]),
    "ppv": ([[0, 0], [0, 1]], [[0, 1], [0, 1]]),
    "npv": ([[1, 0], [0, 0]], [[1, 0], [1, 0]]),
    "f1": ([[0, 0], [0, 2]], [[0, 1], [1, 2]]),
    "positive_rate": ([[0, 0], [1, 1]], [[1, 1], [1, 1]]),
    "decision_rate": ([[0, 1], [0, 1]], [[1, 1], [1, 1]]),
}


class _Column(NamedTuple):
    """One class's part of some scored rows."""

    truth: Array
    decided: Array
    probability: Array
    bins: Array


class _Estimate(NamedTuple):
    value: float
    influence: Callable[[_Column], Array]
    weight: Callable[[_Column], Array]
    """Each row's share of the rows that the figure rests on."""


def _share(decisions: Array, above: Array, below: Array) -> _Estimate | None:
    if not (total := (below * decisions).sum()):
        return None
    value = float((above * decisions).sum() / total)
    return _Estimate(
        value,
        lambda rows: (above - value * below)[rows.truth, rows.decided] / total,
        lambda rows: below[rows.truth, rows.decided] / total,
    )


def _mean(total: float, count: int, of: Callable[[_Column], Array]) -> _Estimate | None:
    if not count:
        return None
    value = total / count
    return _Estimate(
        value, lambda rows: (of(rows) - value) / count, lambda rows: np.full(len(rows.truth), 1 / count)
    )


def _ranked(value: float, influences: tuple[Array, Array], weights: Array) -> _Estimate:
    """`influences` are by bin, and both they and `weights` are of a negative row and of a positive one."""
    table = np.stack(influences)
    return _Estimate(
        float(value), lambda rows: table[rows.truth, rows.bins], lambda rows: weights[rows.truth]
    )


def _rankings(scores: Array) -> dict[str, _Estimate]:
    """The figures that follow from the order of the scores. Rows in one bin are tied."""
    totals = scores.sum(1)
    if not totals.all():
        return {}
    (negative, positive), each = scores / totals[:, None], 1 / totals
    above = scores[:, ::-1].cumsum(1)[:, ::-1]  # in that bin or a higher one
    false_rate, true_rate = above / totals[:, None]

    beaten, beating = 1 - false_rate + negative / 2, true_rate - positive / 2
    auc = positive @ beaten

    gaps = true_rate - false_rate
    cut = int(np.abs(gaps).argmax())
    passes, sign = np.arange(len(gaps)) >= cut, np.sign(gaps[cut])
    on_gap = sign * (false_rate[cut] - passes) * each[0], sign * (passes - true_rate[cut]) * each[1]

    flagged = np.maximum(1, above.sum(0))
    precision = above[1] / flagged
    average = positive @ precision
    # A row also moves the precision at every positive that scores no higher than it does.
    lowers, raises = (np.cumsum(positive * part / flagged) for part in (precision, 1 - precision))
    return {
        "auc": _ranked(auc, ((beating - auc) * each[0], (beaten - auc) * each[1]), each),
        "ks": _ranked(abs(gaps[cut]), on_gap, each),
        "pr_auc": _ranked(average, (-lowers, (precision - average) * each[1] + raises), each * [0, 1]),
    }


@dataclass(frozen=True, eq=False)
class Estimates:
    """Its arrays are [class, figure], with a last line for the model as a whole.

    That line is the positive class's where there is one, and else the mean over the classes that have rows.
    """

    tally: Tally
    positive: int | None

    @cached_property
    def _by_class(self) -> list[list[_Estimate | None]]:
        tally, lines = self.tally, []
        for at, decisions in enumerate(tally.decisions):
            rows = decisions.sum()
            own = {name: _share(decisions, *np.array(parts)) for name, parts in _SHARES.items()} | {
                **_rankings(tally.scores[at]),
                "brier": _mean(tally.squared_error[at], rows, lambda r: (r.probability - r.truth) ** 2),
                "mean_probability": _mean(tally.probability[at].sum(), rows, lambda r: r.probability),
            }
            lines.append([own.get(name) for name in FIGURES])
        return lines

    @cached_property
    def mixture(self) -> Array:
        """[class, figure]: how much each class counts in the last line."""
        counted = np.array([[one is not None for one in line] for line in self._by_class])
        if self.positive is None:
            counted &= self.tally.decisions[:, 1].sum(1)[:, None] > 0
            counted[:, _RATES] = False
        else:
            counted &= (np.arange(len(counted)) == self.positive)[:, None]
        return np.asarray(counted / np.maximum(1, counted.sum(0)))

    @cached_property
    def values(self) -> Array:
        """NaN where a figure has no rows to rest on."""
        values = np.array([[one.value if one else np.nan for one in line] for line in self._by_class])
        whole = np.where(self.mixture.any(0), np.nansum(values * self.mixture, 0), np.nan)
        right, answers = self.tally.answers
        whole[ACCURACY] = right / answers if answers else np.nan
        return np.asarray(np.vstack([values, whole]).clip(0, 1))

    def spread(self, scored: Scored, bins: Array) -> Array:
        """[influence or weight, class, figure]: the squares of each person's total, summed over `scored`."""
        people, person = np.unique(scored.people, return_inverse=True)
        spread, whole = np.zeros((2, *self.values.shape)), np.zeros((2, len(FIGURES), len(people)))
        counted = scored.counted
        for at, line in enumerate(self._by_class):
            own = counted[:, at], at
            truth, decided = scored.truth[own].astype(int), scored.decided[own].astype(int)
            rows, whose = _Column(truth, decided, sigmoid(scored.odds[own]), bins[own]), person[own[0]]
            for figure, one in enumerate(line):
                if one is not None:
                    totals = np.stack(
                        [np.bincount(whose, of(rows), len(people)) for of in (one.influence, one.weight)]
                    )
                    spread[:, at, figure] = (totals**2).sum(1)
                    whole[:, figure] += self.mixture[at, figure] * totals
        right, answers = (np.bincount(person, one) / max(1, self.tally.answers[1]) for one in scored.answers)
        whole[:, ACCURACY] = right - np.nan_to_num(self.values[-1, ACCURACY]) * answers, answers
        spread[:, -1] = (whole**2).sum(2)
        return spread
