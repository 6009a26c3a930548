"""How far a model stands out among retrains, and how often a retrain would by chance.

A group is one model followed by the retrains. Every member is scored against all the others in the
same way, so if the first is a retrain too, each is as likely as any to score highest.
"""

from collections.abc import Sequence
from functools import cache
from math import sqrt
from typing import Literal

import numpy as np

from unfed.runtime.tensors import Array

type Kind = Literal["one-sided", "two-sided", "distance"]

# Retrains that agree to the last digit must not make a trifle look like a discovery.
LEAST_SPREAD = 1e-6
FEWEST_FOR_DISTANCES = 3
"""Two retrains have a single distance, and so no spread."""
# Even the logarithms of distances have a long upper tail. On real retrains, Student's t holds with this margin.
_SKEW_MARGIN = 1.3
_POWER, _TRIALS = 0.8, 4000


def value_scores(values: Array, noise: float = 0.0) -> Array:
    """Each member's distance from the others' mean, in their standard deviations. The last axis is the group."""
    others = values.shape[-1] - 1
    centred = values - values[..., 1:].mean(-1, keepdims=True)
    mean = (centred.sum(-1, keepdims=True) - centred) / others
    squares = (centred**2).sum(-1, keepdims=True) - centred**2 - others * mean**2
    variance = np.maximum(squares, 0) / (others - 1) * (1 + 1 / others)
    return np.asarray((centred - mean) / np.sqrt(variance + noise**2 + LEAST_SPREAD**2))


def distance_scores(distances: Array) -> Array:
    """The same for each member's mean log distance from the others, given those of all pairs.

    A distance counts for both its ends, so one odd retrain raises the means of all the rest. That
    shrinks the spread of n retrains' means to (n − 2) / (n − 1) of the true one, which is undone here.
    """
    others = len(distances) - 1
    apart = ~np.eye(len(distances), dtype=bool)
    logs = np.log(np.maximum(distances, LEAST_SPREAD)) * apart
    # Line i holds the other members' means, as they would be without member i.
    means = (logs.sum(1) - logs)[apart].reshape(-1, others) / (others - 1)
    spread = means.std(1, ddof=1) * (others - 1) / (others - 2) * sqrt(1 + 1 / others) * _SKEW_MARGIN
    return np.asarray((logs.sum(1) / others - means.mean(1)) / np.hypot(spread, LEAST_SPREAD))


def p_value(scores: Array, kinds: Sequence[Kind], significance: float) -> Array:
    """Of the first member: Student's t with Bonferroni's correction or, if it is larger, the rank.

    The rank assumes nothing about the retrains' distribution, but counts only where the group is large
    enough for it to reach `significance`.
    """
    from scipy.special import stdtr  # slow to import, and a quick audit has no use for it

    members, tails = scores.shape[-1], len(kinds) + kinds.count("two-sided")
    p = np.minimum(1.0, tails * stdtr(members - 2, -scores[..., 0]))
    rank = (scores >= scores[..., :1]).sum(-1) / members
    return np.asarray(np.maximum(p, rank) if 1 / members <= significance else p)


@cache
def detectable(references: int, kinds: tuple[Kind, ...], significance: float) -> float:
    """The residue, in standard deviations, that even the weakest of those tests finds four times in five.

    No formula covers the rank among several tests, so the whole rule is tried on random draws.
    """
    from scipy.optimize import brentq

    random, shape = np.random.default_rng(0), (_TRIALS, references + 1)
    # Exponential draws stand for distances, whose long tail can hide residue.
    draws = [
        random.exponential(size=shape) if kind == "distance" else random.normal(size=shape) for kind in kinds
    ]

    def scores(test: int, residue: float) -> Array:
        plain = value_scores(draws[test] + residue * np.eye(1, references + 1))
        if kinds[test] == "distance":
            # Where pairs differ more than models do, `distance_scores` widens the spread by this root too much.
            return plain / (_SKEW_MARGIN * sqrt((references - 1) / (references - 2)))
        return np.abs(plain) if kinds[test] == "two-sided" else plain

    clean = [scores(test, 0) for test in range(len(kinds))]

    def least_residue(test: int) -> float:
        def surplus_power(residue: float) -> float:
            highest = np.max([*clean[:test], scores(test, residue), *clean[test + 1 :]], 0)
            return float((p_value(highest, kinds, significance) <= significance).mean()) - _POWER

        most = 100 * len(kinds) / significance
        return 0.0 if surplus_power(0) >= 0 else float(brentq(surplus_power, 0, most, xtol=0.01))

    return max(least_residue(kinds.index(kind)) for kind in set(kinds))
