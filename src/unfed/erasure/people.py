"""Who is meant by a list of ids. Doubt stops the request before anything is recorded."""

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from unfed.config.schema import Schema
from unfed.coordinator.session import Session
from unfed.coordinator.site_state import up_to_date
from unfed.coordinator.survey import HOW_IDS_ARE_MEANT, IF_THEY_DIFFER
from unfed.errors import InputError, RefusedError, unknown
from unfed.protocol.messages import CountRepeats, FindPeople, ListPeople, Matches
from unfed.runtime.tensors import Array
from unfed.store.events import Scope
from unfed.store.state import Request, State

NOBODY_WAITS = (
    "No site that answered has people waiting to be erased. "
    "A site's operator enters them with `unfed deploy erase`."
)
_MOST_PLACES = 1000


@dataclass(frozen=True)
class People:
    """What became of a list's ids. Each id counts once."""

    listed: int
    unmatched: int
    already_erased: int
    still_in_files: dict[str, int] = field(default_factory=dict)
    """Rows that each site's file still holds. unfed never edits those files."""
    unmatched_places: list[int] = field(default_factory=list)
    """The first thousand of the ids that matched nobody, by their places in the list, counted from 1."""
    kept_elsewhere: int = 0
    """Ids that also occur at a site which `--at` did not name."""
    in_advance: bool = False
    """Whether the ids that matched nobody are barred too."""

    @property
    def matched(self) -> int:
        return self.listed - self.unmatched - self.already_erased

    def __add__(self, other: People) -> People:
        """Of two lists, so without the places."""
        return People(
            self.listed + other.listed,
            self.unmatched + other.unmatched,
            self.already_erased + other.already_erased,
            dict(Counter(self.still_in_files) + Counter(other.still_in_files)),
            kept_elsewhere=self.kept_elsewhere + other.kept_elsewhere,
            in_advance=self.in_advance or other.in_advance,
        )

    def for_the_record(self) -> dict[str, Any]:
        """By site, and beside the reference, the rows would say where a person was a client."""
        record = asdict(self)
        rows = sum(record.pop("still_in_files").values())
        return record | {"rows_in_files": rows}

    @classmethod
    def from_the_record(cls, record: Mapping[str, Any]) -> People:
        return cls(**{name: value for name, value in record.items() if name != "rows_in_files"})


@dataclass(frozen=True)
class Search:
    """The sites' answers to a list, and which of its ids are meant at each."""

    token: str
    replies: dict[str, Matches]
    meant: dict[str, Array]
    only_there: bool

    def list_at_sites(self, session: Session, *, remember: bool) -> tuple[str, ...]:
        """Returns the list's encrypted copies, in an order that does not say whose each is."""
        matched = {site: flags for site, flags in self.meant.items() if flags.any()}
        task = ListPeople(self.token, {} if own_lists(self.replies) else matched, self.only_there, remember)
        replies = session.federation.each(dict.fromkeys(self.replies, task))
        if silent := {*self.replies} - {*replies}:
            raise session.federation.unanswered(silent, "Nothing was erased.")
        return tuple(sorted({copy for reply in replies.values() for copy in reply.copies.values()}))


def find_people(
    session: Session,
    at: Sequence[str],
    *,
    in_advance: bool = False,
    accept_missing: bool = True,
    resumable: Sequence[Request] | None = None,
) -> tuple[Scope, People, Search | None]:
    """There is no search to record where the list is that of a pending request, or bars nobody.

    In that last case the scope has no token. Only the `resumable` requests count as pending, if they are given.
    """
    state, schema = session.state, session.settings.data
    token, at = secrets.token_hex(8), tuple(sorted({*at}))
    everywhere = ask(session, token, searchable_sites(session, at))
    own = own_lists(everywhere)
    if own and at:
        raise InputError("--at goes with --ids. With --waiting, each site's list is its own already.")
    replies = {site: reply for site, reply in everywhere.items() if not at or site in at}
    people = replace(_tally(replies, everywhere), in_advance=in_advance)
    if not people.listed:
        raise RefusedError(NOBODY_WAITS)
    for pending in state.with_status("pending") if resumable is None else resumable:
        same_list = (all if own else any)(pending.scope.token in reply.same_as for reply in replies.values())
        barred_ahead = bool(pending.ids and pending.ids["in_advance"])
        # A recorded list bars those who matched at the time, so one that now means more is a new request.
        covered = barred_ahead or (
            not in_advance and (pending.ids is None or people.unmatched >= pending.ids["unmatched"])
        )
        if same_list and pending.scope.at == at and covered:
            return pending.scope, replace(people, in_advance=barred_ahead), None

    unread = [
        site for site, reply in replies.items() if reply.file_unread and site not in state.pending_sites
    ]
    if unread and people.unmatched and not (in_advance or accept_missing):
        raise RefusedError(f"Nothing was erased: {not_searched(unread)}")
    if not schema.exact_ids:
        _refuse_near_matches(replies)
    if not (own or at or schema.ids == "shared"):
        if in_advance and len(replies) > 1:
            raise RefusedError(
                "Nothing was erased. An id that is barred in advance at every site may come to be a stranger's at "
                "one of them.\nSay whose people are meant with --at SITE."
                + ("" if schema.ids else f" Or settle it for good: {HOW_IDS_ARE_MEANT}")
            )
        refuse_namesakes(replies, decided=schema.ids is not None)
    again = makes_exact(state, people)
    meant = {
        site: np.where(reply.already_erased, again, reply.listed.astype(bool) | in_advance)
        for site, reply in replies.items()
    }
    if not any(flags.any() for flags in meant.values()):
        return Scope(at=at), people, None
    search = Search(token, everywhere, meant, only_there=bool(at))
    search.list_at_sites(session, remember=False)
    count = _count(replies, meant, schema, named=bool(at))
    return Scope(token=token, people=count, again=again, at=at), people, search


def not_searched(sites: Sequence[str]) -> str:
    """An id that matches nobody bars nobody, so a person who is only in an unread file would train later."""
    return (
        f"some ids match nobody, but may be in the file of {', '.join(sites)}, which can't be read now. "
        "Run the command again once it can, or with --accept-missing."
    )


def makes_exact(state: State, people: People) -> bool:
    """Whether a list asks again for people whom the model may have forgotten only approximately."""
    return not people.matched and people.already_erased > 0 and any(scope.token for scope in state.residue)


def ask(session: Session, token: str, sites: Iterable[str]) -> dict[str, Matches]:
    sites = set(sites)
    tasks = dict.fromkeys(up_to_date(session, sites), FindPeople(session.view(), token))
    replies = session.federation.each(tasks)
    # A site's own list can wait for it. A list for all would never reach a site that misses it now.
    if (silent := sites - {*replies}) and not own_lists(replies):
        raise session.federation.unanswered(silent, "It may hold people on the list.")
    return replies


def count_repeats(session: Session, tokens: Sequence[str]) -> int:
    """By how many the lists' own counts overstate their people together. A site that is silent adds none."""
    if len(tokens) < 2:
        return 0
    sites = {*session.state.members} - {*session.state.unconfirmed}
    task = CountRepeats((*tokens,), session.settings.data.ids == "shared")
    return sum(reply.people for reply in session.federation.each(dict.fromkeys(sites, task)).values())


def own_lists(replies: Mapping[str, Matches]) -> bool:
    return any(reply.own_list for reply in replies.values())


def _count(replies: Mapping[str, Matches], meant: Mapping[str, Array], schema: Schema, *, named: bool) -> int:
    """A shared id counts once however many sites have it, and so do its spellings at different sites."""
    if own_lists(replies) or schema.ids == "local" or (named and schema.ids is None):
        return sum(int(flags.sum()) for flags in meant.values())
    if schema.exact_ids:
        return int(np.any([*meant.values()], 0).sum())
    spellings = [
        np.bincount(replies[site].spelling_of[flags], minlength=len(flags)) for site, flags in meant.items()
    ]
    return int(np.max(spellings, 0).sum())


def searchable_sites(session: Session, at: Sequence[str]) -> set[str]:
    """All that may hold people. Those that `at` names must be among them."""
    if session.settings.data.id is None:
        raise RefusedError(
            "This project has no id column, so it can't tell whose rows are whose. "
            "People can be erased from a project that was started with `unfed init --id COLUMN`."
        )
    sites = {*session.state.members, *session.settings.sites} - session.state.erased_sites
    for site in at:
        if site in session.state.erased_sites:
            raise RefusedError(
                f"Site {site} is erased, and all its people with it. `unfed log` has the record."
            )
        if site not in sites:
            raise unknown("site", site, sites)
    return sites


def _tally(replies: Mapping[str, Matches], everywhere: Mapping[str, Matches]) -> People:
    own = own_lists(replies)

    def by_id(flags: list[Array]) -> Array:
        return np.concatenate(flags).astype(bool) if own else np.asarray(np.any(flags, 0))

    known = by_id([reply.listed for reply in replies.values()])
    earlier = by_id([reply.already_erased for reply in replies.values()]) & ~known
    unmatched = np.flatnonzero(~known & ~earlier) + 1
    others = [reply.listed for site, reply in everywhere.items() if site not in replies]
    return People(
        len(known),
        len(unmatched),
        int(earlier.sum()),
        {site: reply.rows_in_file for site, reply in replies.items() if reply.rows_in_file},
        [] if own else unmatched[:_MOST_PLACES].tolist(),
        int(by_id(others).sum()) if others else 0,
    )


def _refuse_near_matches(replies: Mapping[str, Matches]) -> None:
    for site, reply in replies.items():
        if reply.near.any():
            which = f"{reply.near.sum():,} of the ids" + ("" if reply.own_list else _first(reply.near))
            raise RefusedError(
                f"Nothing was erased. For {which}, site {site} has an id that differs only in letter case, punctuation "
                "or leading zeros, as 00125 and 125 do.\nIf that is the same person, add the site's spelling to the "
                f"list. {IF_THEY_DIFFER} To erase another site's people alone, name it with --at SITE."
            )


def refuse_namesakes(replies: Mapping[str, Matches], *, decided: bool) -> None:
    """An id that was erased at one site counts too, or running a request twice would erase a stranger."""
    known = np.array([reply.listed | reply.already_erased for reply in replies.values()], bool)
    doubtful = (known.sum(0) > 1) & np.any([reply.listed for reply in replies.values()], 0)
    if doubtful.any():
        sites = [site for site, flags in zip(replies, known, strict=True) if flags[doubtful.argmax()]]
        raise RefusedError(
            f"Nothing was erased. {doubtful.sum():,} of the ids{_first(doubtful)} occur at several sites "
            f"({', '.join(sites)}), and may be different people there.\nSay whose people are meant with --at SITE."
            + ("" if decided else f" Or settle it for good: {HOW_IDS_ARE_MEANT}")
        )


def _first(flags: Array) -> str:
    return f" (first, no. {flags.argmax() + 1:,} on the list)"
