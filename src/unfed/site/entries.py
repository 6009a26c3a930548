"""The lists that a deployed site's operator enters, from the entry until a request takes each over."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from unfed.data.readers.ids import read_ids
from unfed.errors import InputError, RefusedError
from unfed.protocol.entries import LONGEST_REFERENCE, WaitingEntry
from unfed.site.id_hashes import id_hashes
from unfed.site.people import known_people
from unfed.site.state.lists import NOBODY, Entry, IdHashes, PeopleList
from unfed.site.state.site_state import SiteState


def enter_people(
    state: SiteState,
    file: Path,
    id_column: str | None = None,
    *,
    reference: str | None = None,
    received: date | None = None,
    in_advance: bool = False,
) -> tuple[int, str]:
    """Have those people wait for the coordinator. Returns how many were trained on, and the entry's reference.

    `id_column` serves a site that has not agreed to one yet.
    """
    if reference is not None and not 0 < len(reference.strip()) <= len(reference) <= LONGEST_REFERENCE:
        raise InputError(f"--reference takes 1 to {LONGEST_REFERENCE} characters.")
    if received is not None and received > date.today():
        raise InputError(f"--received {received} lies in the future.")
    if (manifest := state.manifest()) is None and not in_advance:
        raise RefusedError(
            "This site has not trained. Deleting those people's rows from its file is enough. "
            "To bar them for good and get a receipt, pass --in-advance."
        )
    schema = state.terms()["data"] if state.has_terms() else {"id": id_column}
    if state.has_terms() and schema["id"] is None:
        raise RefusedError("This project has no id column, so it can't tell whose rows are whose.")
    people = id_hashes(pl.Series(read_ids(file, schema["id"]), dtype=pl.String), state.folder.key)
    known = manifest.everyone if manifest else NOBODY
    trained = np.isin(people.exact, known.exact)
    if not (trained.any() or schema.get("exact_ids")) and np.isin(people.loose, known.loose).any():
        raise RefusedError(
            f"None of the ids in {file} is of a person whom this site has trained on. "
            "Some differ from such an id only in letter case, punctuation or leading zeros."
        )
    token = state.lists.add_waiting(people, reference, received, held_back=~trained if in_advance else None)
    return int(trained.sum()), state.lists.entries()[token].reference


@dataclass(frozen=True, eq=False)
class Lookup:
    """What the site knows of the people on all its entries."""

    entries: Mapping[str, Entry]
    known: IdHashes
    unlisted: IdHashes
    """Known people whom no entry lists. One entry may settle another's doubt, by adding a spelling."""
    erased: IdHashes
    in_file: IdHashes
    """One for each row."""

    @classmethod
    def of(cls, state: SiteState, in_file: IdHashes, *, shared_ids: bool) -> Lookup:
        entries = state.lists.entries()
        entered = IdHashes.join(entry.people for entry in entries.values())
        # Narrowed once, so that an entry's cost does not grow with the site's rows.
        known, erased, in_file = (
            people[np.isin(people.loose, entered.loose) | np.isin(people.exact, entered.exact)]
            for people in (*known_people(state, in_file, shared_ids=shared_ids), in_file)
        )
        return cls(entries, known, known.without(entered.exact), erased, in_file.without(erased.exact))

    def tally(self, token: str) -> WaitingEntry:
        entry = self.entries[token]
        people = entry.people
        return WaitingEntry(
            token,
            entry.reference,
            entry.received,
            entry.in_advance,
            listed=len(people),
            matched=int(np.isin(people.exact, self.known.exact).sum()),
            already_erased=int(np.isin(people.exact, self.erased.exact).sum()),
            near=int(np.isin(people.loose, self.unlisted.loose).sum()),
            rows_in_file=int(np.isin(self.in_file.exact, people.exact).sum()),
        )

    def people_list(self, site: str, token: str) -> PeopleList:
        if (entry := self.entries.get(token)) is None:
            return PeopleList(NOBODY, {}, only_there=False)
        met = IdHashes.join([self.known, self.erased])
        return PeopleList(
            entry.people, {site: np.isin(entry.people.exact, met.exact) | entry.in_advance}, False
        )
