"""After the commit: deleting whatever descends from erased data, here and at the sites.

The ledger's last version names all that may stay. So the purge needs no list of its own, and any
later command can finish one that a crash cut short.
"""

from collections.abc import Iterable

from unfed.store import receipts
from unfed.tasks import Purge
from unfed.training.workspace import Workspace


def purge_sites(workspace: Workspace, erased: Iterable[str] = ()) -> list[str]:
    """Bring each site's own state into line with the ledger. Returns the sites that confirmed it."""
    state, erased = workspace.state, set(erased)
    sites = {*state.members, *erased, *({*workspace.settings.sites} - state.erased_sites)}
    model = state.version.model.file if state.version else None
    people = state.tokens("committed", "done"), state.tokens("pending")
    orders = {site: Purge(site in erased, state.book.erased, *people, model) for site in sites}
    return [site for site, _ in workspace.federation.run(orders)]


def finish(workspace: Workspace) -> None:
    for request in workspace.state.with_status("committed"):
        workspace.store.sweep(workspace.state)
        confirmed = purge_sites(workspace, request.scope.sites)
        workspace.commit(("purge", {"request": request.number, "confirmed": confirmed}))
    receipts.issue_missing(workspace.store, workspace.state)
