"""Keeping the sites' own state in line with the ledger: purges, and lists of people that a site has lost."""

from collections.abc import Iterable
from dataclasses import replace

from unfed.coordinator.session import Session
from unfed.protocol.messages import CheckLists, Purge, Purged
from unfed.store import receipts
from unfed.store.events import Confirmation, Copies
from unfed.store.state import State


def order_purge(session: Session, sites: Iterable[str]) -> dict[str, Purged]:
    """Returns the replies of the sites that confirmed it."""
    state = session.state
    people, erased = (state.tokens("committed", "done"), state.tokens("pending")), state.erased_sites
    order = Purge(
        False, state.book.erased, *people, state.ids == "shared", state.erased_categories, state.erasures
    )
    order = replace(order, refreshes=_refreshes(state))
    return session.federation.each({site: replace(order, erased=site in erased) for site in sites})


def catch_up(session: Session) -> None:
    """Record what the sites still owe the ledger, unless the session is only a query."""
    if not session.writes:
        return
    state, store = session.state, session.store
    # The order follows from the ledger, so one covers all that a site has missed.
    if state.unconfirmed and (confirmed := [*order_purge(session, state.unconfirmed)]):
        requests = sorted({number for site in confirmed for number in state.unconfirmed[site]})
        # Receipts that are missing are written again, so a crash here leaves none out of date.
        for number in requests:
            receipts.path(store, number).unlink(missing_ok=True)
        session.commit(Confirmation(confirmed, requests))
        receipts.issue_missing(store, state)
    # Release 0.1 kept no copies of its lists.
    if uncopied := {
        token: request for token, request in state.people_requests().items() if not request.copies
    }:
        check = replace(_check(state), copy={token: request.asked for token, request in uncopied.items()})
        replies = session.federation.each(dict.fromkeys({*state.members} - {*state.unconfirmed}, check))
        for token, request in uncopied.items():
            if copies := sorted({reply.copies[token] for reply in replies.values() if token in reply.copies}):
                session.commit(Copies(request.number, copies, unchecked=False))


def restore_lists(session: Session, sites: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Mend the state of sites that are new or restored from a backup. Returns the lists that each still lacks."""
    requests, check = session.state.people_requests(), _check(session.state)
    if not (requests or session.state.erasures or check.refreshes):
        return {}
    replies = session.federation.each(dict.fromkeys(sites, check))
    lacking = {
        site: replace(
            check, restore={token: requests[token].copies for token in requests.keys() & reply.unknown}
        )
        for site, reply in replies.items()
        if reply.unknown
    }
    replies |= session.federation.each(lacking)
    order_purge(session, [site for site, reply in replies.items() if reply.missed_purge])
    return {site: reply.unknown for site, reply in replies.items() if reply.unknown}


def up_to_date(session: Session, sites: Iterable[str]) -> list[str]:
    """Those that owe no purge, with their lists restored. The others are asked for nothing else."""
    sites = [site for site in sites if site not in session.state.unconfirmed]
    restore_lists(session, sites)
    return sites


def _check(state: State) -> CheckLists:
    people = state.tokens("committed", "done"), state.tokens("pending")
    return CheckLists(*people, state.erasures, refreshes=_refreshes(state))


def _refreshes(state: State) -> tuple[str, ...]:
    return tuple(sorted({*state.refresh_tokens.values()}))
