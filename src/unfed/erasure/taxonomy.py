"""A change of classes as the user states it, checked and turned into the new list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from unfed.data.parsing.labels import class_named, label_key
from unfed.errors import InputError, RefusedError
from unfed.store.classes import ClassBook
from unfed.targets.choice import target_for

type Sources = dict[str, list[str]]
"""Each new class, in order, with the present classes that it comes from."""


@dataclass(frozen=True)
class Change:
    merge: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each new class, with the classes that become it."""
    split: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each present class, with the classes that it becomes."""
    rename: Mapping[str, str] = field(default_factory=dict)
    add: Sequence[str] = ()


def new_classes(book: ClassBook, change: Change, *, multi_label: bool = False) -> Sources:
    if change.split and multi_label:
        raise RefusedError(
            "A split deals one class's rows out to new classes, and here a row can have several labels. "
            "Add the new labels with --add, and erase the old one with `unfed forget --class`."
        )
    heirs: dict[str, list[str]] = {}
    steps = [
        *((old, [new]) for new, olds in change.merge.items() for old in olds),
        *((old, list(news)) for old, news in change.split.items()),
        *((old, [new]) for old, new in change.rename.items()),
    ]
    for old, news in steps:
        if (known := class_named(old, book.classes)) in heirs:
            raise InputError(f"Class {known} is named twice. Make one change to a class at a time.")
        heirs[known] = news
    if not steps and not change.add:
        raise InputError("Say what changes, with --merge, --split, --rename or --add.")
    if any(len(names) < 2 for names in (*change.merge.values(), *change.split.values())):
        raise InputError("A merge takes two or more classes, and a split gives two or more.")

    names = [
        *change.merge,
        *(n for news in change.split.values() for n in news),
        *change.rename.values(),
        *change.add,
    ]
    if len({label_key(name) for name in names}) < len(names) or not all(name.strip() for name in names):
        raise InputError("Each new class needs a name of its own.")
    for name in names:
        for label, meaning in book.classes_of.items():
            if label_key(label) == label_key(name) and (meaning is None or heirs.get(meaning) != [name]):
                raise RefusedError(
                    f"The label {label!r} {'was erased' if label in book.erased else 'already has a meaning'} in the "
                    "sites' files, so rows with the old meaning could not be told from new ones. Choose another name."
                )
    sources: Sources = {}
    for old in book.classes:
        for new in heirs.get(old, [old]):
            sources.setdefault(new, []).append(old)
    sources |= {name: [] for name in change.add}
    if len(sources) < target_for(multi_label).fewest_classes:
        raise RefusedError("That would leave one class, and a model with one class has nothing to decide.")
    return sources
