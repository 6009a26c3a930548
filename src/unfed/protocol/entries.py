"""The requests that a deployed site's operator has entered. Each keeps its own reference, and gets its own receipt."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from unfed.protocol.messages import Lists
from unfed.protocol.tasks import DataTask, Disclosure, Message

LONGEST_REFERENCE = 200
_TOKEN = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True)
class WaitingEntry:
    """One list that the operator entered, and how many of its ids the site knows."""

    token: str
    reference: str
    received: date | None
    """None for an entry that release 0.1 took."""
    in_advance: bool
    listed: int
    matched: int
    already_erased: int
    near: int
    """Ids that differ from an unlisted one of the site's only in letter case, punctuation or leading zeros."""
    rows_in_file: int


@dataclass(frozen=True)
class WaitingEntries(Message):
    entries: tuple[WaitingEntry, ...]
    file_unread: bool = False


@dataclass(frozen=True)
class FindEntries(DataTask[WaitingEntries]):
    """Look for the people of every entry that waits. Nothing is stored."""

    discloses = Disclosure.PEOPLE

    def possible(self, reply: WaitingEntries) -> bool:
        return all(
            _TOKEN.fullmatch(entry.token)
            and len(entry.reference) <= LONGEST_REFERENCE
            and min(entry.matched, entry.already_erased, entry.near, entry.rows_in_file) >= 0
            and entry.matched + entry.already_erased <= entry.listed
            for entry in reply.entries
        )


@dataclass(frozen=True)
class ListEntries(DataTask[Lists]):
    """Know each of those entries as the list of a request from now on.

    A site keeps an empty list for another's entry, so that the ledger does not say whose it was.
    """

    tokens: tuple[str, ...]
    own: tuple[str, ...]
    """Those that this site reported. It refuses if its operator has taken one back since."""
    remember: bool
    """False for a rehearsal, which leaves nothing on disk."""
    discloses = Disclosure.PEOPLE

    def file_names(self) -> Iterable[str]:
        return *super().file_names(), *self.tokens
