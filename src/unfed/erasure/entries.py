"""In a deployment: making a request of each entry that waits at the sites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from unfed.coordinator.session import Session
from unfed.coordinator.site_state import up_to_date
from unfed.coordinator.survey import IF_THEY_DIFFER
from unfed.erasure.people import People, not_searched, searchable_sites
from unfed.protocol.entries import FindEntries, ListEntries, WaitingEntry


@dataclass(frozen=True)
class Waiting:
    """The entries of the sites that answered. A site that did not keeps its own until it does."""

    by_site: Mapping[str, Sequence[WaitingEntry]]
    """Those that no request has taken over yet, and that leave no doubt about who is meant."""
    recorded: set[str]
    """The tokens of those that have a request already."""
    doubts: list[str]
    """Why the others stay where they are."""

    def list_at_sites(self, session: Session, *, remember: bool) -> dict[str, tuple[str, ...]]:
        """By token, each list's encrypted copies, in an order that does not say whose each is."""
        own = {site: tuple(entry.token for entry in entries) for site, entries in self.by_site.items()}
        if not (tokens := tuple(sorted({token for of_site in own.values() for token in of_site}))):
            return {}
        view = session.view()
        replies = session.federation.each(
            {site: ListEntries(view, tokens, own[site], remember) for site in own}
        )
        if silent := {*own} - {*replies}:
            raise session.federation.unanswered(silent, "Nothing was erased.")
        return {
            token: tuple(sorted({reply.copies[token] for reply in replies.values() if token in reply.copies}))
            for token in tokens
        }


def find_entries(session: Session, accept_missing: bool) -> Waiting:
    sites = up_to_date(session, searchable_sites(session, ()))
    replies = session.federation.each(dict.fromkeys(sites, FindEntries(session.view())))
    requests, exact_ids = session.state.people_requests(), session.settings.data.exact_ids
    by_site: dict[str, list[WaitingEntry]] = {site: [] for site in replies}
    recorded, doubts = set(), []
    for site, reply in replies.items():
        for entry in reply.entries:
            if entry.token in requests:
                recorded.add(entry.token)
            elif entry.near and not exact_ids:
                doubts.append(
                    f"Entry {entry.reference} stays waiting: for {entry.near:,} of its ids, site {site} has an id "
                    "that differs only in letter case, punctuation or leading zeros, as 00125 and 125 do. If that is "
                    f"the same person, its operator enters that spelling too. {IF_THEY_DIFFER}"
                )
            elif (
                reply.file_unread
                and tally(site, entry).unmatched
                and not (entry.in_advance or accept_missing)
            ):
                doubts.append(f"Entry {entry.reference} stays waiting: {not_searched([site])}")
            else:
                by_site[site].append(entry)
    return Waiting(by_site, recorded, doubts)


def tally(site: str, entry: WaitingEntry) -> People:
    return People(
        entry.listed,
        entry.listed - entry.matched - entry.already_erased,
        entry.already_erased,
        {site: entry.rows_in_file} if entry.rows_in_file else {},
        in_advance=entry.in_advance,
    )
