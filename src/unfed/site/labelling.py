"""What the labels of some rows mean under a view. The rows are a file's, or a training manifest's."""

from collections.abc import Collection
from typing import Protocol

import numpy as np

from unfed.config.schema import ALL_ROWS
from unfed.data.parsing.label_sets import NOT_ASSESSED
from unfed.data.parsing.labels import label_key
from unfed.data.records import rows_with
from unfed.protocol.view import Rows, View
from unfed.runtime.seeding import key
from unfed.runtime.tensors import Array
from unfed.site import hashing


class Labelling(Protocol):
    classes: list[str | None]
    """Today's class for each label, and a last None."""
    groups: tuple[str, ...]
    """The names of the groups into which the rows fall, each into one."""
    present: Array
    """The rows that their labels let take part."""
    covered: Array
    """The rows that have a class which the request under way erases."""
    forgotten: Array
    """Those of them that go with it."""
    erased: Array
    """The rows that went with a class that was erased."""

    def targets(self, chosen: Array, classes: tuple[str, ...], rows: Rows) -> Array: ...

    def above_minimum(self, targets: Array) -> Array:
        """`targets` without any label that fewer of those rows were assessed for than the minimum group."""

    def in_order(self, chosen: Array, targets: Array, hashes: Array) -> tuple[Array, Array]:
        """The chosen rows and their targets, with equal rows in an order that is not the file's."""

    def group_of(self, chosen: Array, groups: tuple[str, ...]) -> Array:
        """Each row's place in `groups`, or −1."""

    def salts(self) -> Array:
        """A hash of each row's retained labels."""

    def left_out(self) -> dict[str, int]:
        """The rows that sit out for their label, by that label."""


def labelling(labels: Array, names: tuple[str, ...], view: View) -> Labelling:
    return (_SeveralLabels if view.schema.multi_label else _OneClass)(labels, names, view)


def without_labels(
    labels: Array, names: tuple[str, ...], erased: Collection[str]
) -> tuple[Array, tuple[str, ...]]:
    """Rows that outlive an erased label keep nothing of it. With one class a row, they go with it instead."""
    keys = set(map(label_key, erased))
    kept = [at for at, name in enumerate(names) if label_key(name) not in keys]
    if labels.ndim == 1 or len(kept) == len(names):
        return labels, names
    return np.ascontiguousarray(labels[:, [*kept, -1]]), tuple(names[at] for at in kept)


def _today(names: tuple[str, ...], view: View) -> list[str | None]:
    by_key = {label_key(label): name for label, name in view.classes_of.items()}
    return [*(by_key.get(label_key(label)) for label in names), None]


class _OneClass:
    """A row's label is a place in `names`. The −1 of an empty one picks the last of `classes`."""

    def __init__(self, labels: Array, names: tuple[str, ...], view: View) -> None:
        self._labels, self._names, self.classes = labels, names, _today(names, view)
        self.groups = tuple(dict.fromkeys(name for name in self.classes if name is not None))
        erased = set(map(label_key, view.erased_labels))
        self.present = np.array([name is not None for name in self.classes])[labels]
        self.covered = self.forgotten = np.array([name in view.forgotten_classes for name in self.classes])[
            labels
        ]
        self.erased = np.array([*(label_key(name) in erased for name in names), False])[labels]

    def targets(self, chosen: Array, classes: tuple[str, ...], rows: Rows) -> Array:
        return self.group_of(chosen, classes)

    def above_minimum(self, targets: Array) -> Array:
        return targets

    def in_order(self, chosen: Array, targets: Array, hashes: Array) -> tuple[Array, Array]:
        return chosen, targets  # `SiteDataset.order` has seen to that

    def group_of(self, chosen: Array, groups: tuple[str, ...]) -> Array:
        places = np.array([groups.index(name) if name in groups else -1 for name in self.classes])
        return np.asarray(places[self._labels[chosen]])

    def salts(self) -> Array:
        return np.asarray(np.array([key(name or "") for name in self.classes], np.uint64)[self._labels])

    def left_out(self) -> dict[str, int]:
        counts = np.bincount(self._labels + 1, minlength=len(self.classes))[1:]
        named = zip(self._names, self.classes, counts, strict=False)
        return {label: int(count) for label, name, count in named if name is None and count}


class _SeveralLabels:
    """No row comes or goes with a label. So without one, the rows are those of a project that never had it."""

    groups: tuple[str, ...] = (ALL_ROWS,)

    def __init__(self, labels: Array, names: tuple[str, ...], view: View) -> None:
        self._labels, self._view, self.classes = labels, view, _today(names, view)
        self.present, self.forgotten, self.erased = (
            np.ones(len(labels), bool),
            *np.zeros((2, len(labels)), bool),
        )
        leaving = [at for at, name in enumerate(self.classes) if name in view.forgotten_classes]
        self.covered = rows_with(labels, leaving)

    def targets(self, chosen: Array, classes: tuple[str, ...], rows: Rows) -> Array:
        """Retained rows show nothing of a label that is being erased, so that no method can train on it."""
        hidden = self._view.forgotten_classes if rows.side == "retained" else ()
        targets = np.full((len(chosen), len(classes)), NOT_ASSESSED, np.int8)
        for at, name in enumerate(classes):
            if name in self._view.classes_of.values() and name not in hidden:
                targets[:, at] = self._answers(name)[chosen]
        return self.above_minimum(targets)

    def above_minimum(self, targets: Array) -> Array:
        """The rows that were assessed for a label are a group of their own."""
        enough = (targets != NOT_ASSESSED).sum(0) >= self._view.min_group
        return np.where(enough, targets, np.int8(NOT_ASSESSED))

    def in_order(self, chosen: Array, targets: Array, hashes: Array) -> tuple[Array, Array]:
        order = np.lexsort((*targets.T, hashes[chosen]))
        return chosen[order], targets[order]

    def group_of(self, chosen: Array, groups: tuple[str, ...]) -> Array:
        return np.full(len(chosen), groups.index(ALL_ROWS) if ALL_ROWS in groups else -1)

    def salts(self) -> Array:
        salts = np.zeros(len(self._labels), np.uint64)
        for name in {*self._view.classes_of.values()} - {*self._view.forgotten_classes}:
            if name is not None:
                salts += hashing.mix(np.uint64(key(name)) + (self._answers(name) + 1).astype(np.uint64))
        return salts

    def left_out(self) -> dict[str, int]:
        return {}

    def _answers(self, name: str) -> Array:
        """Of labels that were merged: yes if any is, and no only if all are."""
        parts = self._labels[:, [at for at, today in enumerate(self.classes) if today == name] or [-1]]
        return np.where((parts == 1).any(1), np.int8(1), parts.min(1))
