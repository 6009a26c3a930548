"""The messages of masked sums: agreeing on keys, and a masked reply."""

from dataclasses import dataclass, field

import numpy as np

from unfed.protocol.sums import Contribution, SumTask
from unfed.protocol.tasks import DataTask, Disclosure, Message, Task
from unfed.protocol.view import Part
from unfed.runtime.tensors import Array


@dataclass(frozen=True)
class Roster:
    """Who belongs to the consortium, as the coordinator states it."""

    members: tuple[str, ...] = ()
    left: tuple[str, ...] = ()
    """The sites that are erased, or being erased."""
    cohorts: tuple[tuple[str, ...], ...] = ()
    """The groups of sites that the ledger's rounds were played by."""
    keys: dict[str, str] = field(default_factory=dict)
    """The members' signing keys, as far as the ledger has them."""


@dataclass(frozen=True)
class Offer(Message):
    """A site's fresh key for masks, and its own word on which sums it belongs in. The other sites check both."""

    trains: bool = False
    forgets: tuple[Part, ...] = ()
    """The parts in which it has a minimum group of rows that the request under way covers."""
    data: str = ""
    """A keyed hash of its rows, which shows whether they changed while it was away."""
    key: str = ""
    signing_key: str = ""
    signature: str = ""

    def statement(self, site: str, asked: str) -> str:
        """What is signed. `asked` is the hash of the `OfferKey`, so all sites know that they got the same."""
        return f"unfed offer\n{site}\n{asked}\n{self.key}\n{self.trains}\n{','.join(self.forgets)}"


@dataclass(frozen=True)
class OfferKey(DataTask[Offer]):
    roster: Roster
    discloses = Disclosure.STATUS


@dataclass(frozen=True)
class Agreed(Message):
    fingerprint: str


@dataclass(frozen=True)
class AgreeKeys(Task[Agreed]):
    offers: dict[str, Offer]
    discloses = Disclosure.STATUS


@dataclass(frozen=True, eq=False)
class Masked(Message):
    """One site's part of a masked sum."""

    words: dict[str, Array]
    """By the task's part: its quantities' words, end to end, and then a zero."""
    shown: Contribution
    """Its figures, its signatures, and the arrays of the parts that the task discloses."""
    hashes: dict[str, str]
    """Of the recorded arrays, before they were masked."""
    withheld: bool
    """Whether it had too few rows, and so masked nothing but zeros."""

    def fits(self, task: SumTask) -> bool:
        lengths = {name: (part.masked_length,) for name, part in task.parts.items() if not part.disclosed}
        if {name: words.shape for name, words in self.words.items() if words.dtype == np.int64} != lengths:
            return False
        if self.withheld:
            return not (self.shown.arrays or self.shown.figures)
        shapes = {
            name: quantity.shape
            for part in task.parts.values()
            if part.disclosed
            for name, quantity in part.quantities.items()
        }
        return (
            {name: array.shape for name, array in self.shown.arrays.items()} == shapes
            and task.possible_figures(self.shown.figures)
            and self.hashes.keys() == {*task.recorded}
        )


@dataclass(frozen=True)
class TooWide(Message):
    """In place of a masked reply, where a number needs the spare words."""
