"""Keeping every group at the minimum size, and also whatever is left once groups are taken from their total."""

from dataclasses import replace

import numpy as np

from unfed.performance.tally import Scored
from unfed.runtime.tensors import Array


def headcounts(groups: Array, people: Array, size: int) -> Array:
    """How many different people each of `size` groups has."""
    _, person = np.unique(people, return_inverse=True)
    return np.bincount(np.unique(person * size + groups) % size, minlength=size)


def large_enough(groups: Array, people: Array, size: int, least: int) -> Array:
    """Each row's group, once those of fewer than `least` people have gone into the last group, the rest.

    The rest is the total less the others, so it can't be kept secret. If it is too small, it takes people
    from the largest group: dropping a whole group for one odd row would often leave nothing to compare.
    """
    rest, groups = size - 1, groups.copy()
    while True:
        counts = headcounts(groups, people, size)
        if (small := (counts[:rest] > 0) & (counts[:rest] < least)).any():
            groups[np.append(small, False)[groups]] = rest
        elif 0 < counts[rest] < least and counts[:rest].any():
            largest = groups == counts[:rest].argmax()
            others = people[largest & ~np.isin(people, people[groups == rest])]
            _, first = np.unique(others, return_index=True)
            groups[largest & np.isin(people, others[np.sort(first)[: least - counts[rest]]])] = rest
        else:
            return groups


def assessed_enough(scored: Scored, groups: Array, size: int, least: int) -> Scored:
    """With several labels, a group's rows that were assessed for one are a group too. Too few do not count."""
    if scored.assessed is None:
        return scored
    assessed = scored.assessed.copy()
    for rows in assessed.T:
        rows[rows.copy()] = large_enough(groups[rows], scored.people[rows], size + 1, least) < size
    return replace(scored, truth=scored.truth & assessed, assessed=assessed)
