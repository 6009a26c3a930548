"""After the commit: deleting whatever descends from erased data, here and at the sites.

The ledger's last version names all that may stay. So the purge needs no list of its own, and any
later command can finish one that a crash cut short.
"""

from collections.abc import Iterable

from unfed.coordinator.session import Session
from unfed.coordinator.site_state import order_purge
from unfed.store import receipts
from unfed.store.events import PurgeDone, Unreached


def purge_sites(session: Session) -> None:
    """After a change that is no erasure. Sites that miss the order are noted, and get it when they are back."""
    sites = _sites(session, ())
    if unreached := sorted(sites - {*order_purge(session, sites)}):
        session.commit(Unreached(unreached))


def finish(session: Session) -> None:
    """One order to each site covers all the requests that are committed."""
    state = session.state
    if committed := state.with_status("committed"):
        session.store.sweep(state)
        gone = {site for scope in state.scopes("done") for site in scope.sites}
        leavers = {site for request in committed for site in request.scope.sites} - gone
        replies = order_purge(session, sites := _sites(session, leavers))
        personal = [site for site, reply in replies.items() if reply.personal_model]
        hashes, missed = any(reply.row_hashes for reply in replies.values()), sorted(sites - {*replies})
        session.commit(*(PurgeDone(one.number, [*replies], missed, personal, hashes) for one in committed))
    receipts.issue_missing(session.store, state)


def _sites(session: Session, leavers: Iterable[str]) -> set[str]:
    return {*session.state.members, *leavers, *({*session.settings.sites} - session.state.erased_sites)}
