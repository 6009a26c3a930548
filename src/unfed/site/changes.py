"""Which of a site's rows are not as it trained on them."""

from dataclasses import dataclass

import numpy as np

from unfed.protocol.messages import Changes
from unfed.runtime.tensors import Array


@dataclass(frozen=True, eq=False)
class RowHashes:
    """Three keyed hashes of each row, from the strictest to the loosest."""

    labelled: Array
    """Of its inputs, its id and its class."""
    unlabelled: Array
    people: Array
    """Of its id, or zero."""


def compare(today: RowHashes, trained: RowHashes) -> tuple[Array, Changes]:
    """Which of today's rows were not trained on as they now are, and how many rows changed in each way.

    A row counts as corrected if it has another label, or takes the place of another row of the same person.
    So without an id, a row with an edited input counts as one removed and one added.
    """
    untrained = _unpaired(today.labelled, trained.labelled)
    new, gone = np.flatnonzero(untrained), np.flatnonzero(_unpaired(trained.labelled, today.labelled))
    now, then = today.unlabelled[new], trained.unlabelled[gone]
    now, then = today.people[new][_unpaired(now, then)], trained.people[gone][_unpaired(then, now)]
    added = int((_unpaired(now, then) | (now == 0)).sum())
    corrected = len(new) - added
    return untrained, Changes(added, len(gone) - corrected, corrected)


def _unpaired(hashes: Array, others: Array) -> Array:
    """Which of `hashes` are left over when each of `others` pairs with one that equals it."""
    order, others = np.argsort(hashes, kind="stable"), np.sort(others)
    ascending, unpaired = hashes[order], np.empty(len(hashes), bool)
    equals_before = np.arange(len(hashes)) - np.searchsorted(ascending, ascending)
    partners = np.searchsorted(others, ascending, "right") - np.searchsorted(others, ascending)
    unpaired[order] = equals_before >= partners
    return unpaired
