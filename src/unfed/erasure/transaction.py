"""One erasure: record the request, compute, check, commit, purge."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from unfed.erasure import purge
from unfed.erasure.attempt import Attempt, descends, open_case, require_rows, successor, untouched_by
from unfed.erasure.case import Case, Method
from unfed.erasure.check import Checker
from unfed.erasure.choice import choose
from unfed.erasure.methods import METHODS
from unfed.erasure.request import Erasure, Order
from unfed.erasure.scope import People, list_at_sites, matched
from unfed.errors import RefusedError, StoppedError
from unfed.store import receipts
from unfed.store.ledger import Draft, now
from unfed.store.state import Request, Scope
from unfed.tasks import Census
from unfed.training import personal
from unfed.training.returns import aliases
from unfed.training.workspace import Workspace


def forget(
    workspace: Workspace,
    scope: Scope,
    people: People | None,
    order: Order,
    confirm: Callable[[Erasure], bool],
) -> Erasure:
    case, census = open_case(workspace, scope)
    method, reason = choose(order.method, case, workspace.state.training_seconds)
    trains = method.uses_data or order.audit == "full"
    accepted = workspace.require_data(case.consortium.view, census, order.accept) if trains else {}
    if trains:
        require_rows(case)
    plan = Erasure(
        "planned", str(scope), method.name, method.exact, reason, _doomed(workspace, scope, method), people
    )
    plan = replace(plan, missing_sites=accepted.get("missing", []) if method.uses_data else [])
    if order.dry_run:
        return plan
    if not confirm(plan):
        raise RefusedError("Nothing was erased.")

    number = _record_request(workspace, scope, order)
    workspace.record_accepted(case.consortium.view, accepted)
    checker, plan = Checker(case, order.audit), replace(plan, request=number)
    result, erasure = checker.run(method, plan)
    if result is None or (erasure.objections and order.override is None):
        workspace.commit(("stop", _record(erasure)))
        if not order.fallback:
            raise StoppedError(_way_forward(erasure, result is not None), replace(erasure, status="stopped"))
        case.consortium.journal.clear()
        reason = f"The check stopped {erasure.method}: {'; '.join(erasure.objections)}."
        result, erasure = checker.run(
            METHODS["retrain"], replace(plan, method="retrain", exact=True, reason=reason)
        )
        assert result is not None

    _commit(workspace, case, result, erasure, order)
    purge.finish(workspace)
    personal.refresh(workspace)
    receipt, notes = receipts.path(workspace.store, number), _notes(workspace, scope, erasure, census)
    return replace(erasure, status="done", receipt=str(receipt), notes=notes)


def withdraw(workspace: Workspace, number: int) -> Scope:
    pending = {request.number: request for request in workspace.state.with_status("pending")}
    if number not in pending:
        waiting = ", ".join(f"{r.number} ({r.scope})" for r in pending.values()) or "none"
        raise RefusedError(f"Request {number} is not pending, so it can't be withdrawn. Pending: {waiting}.")
    scope, state = pending[number].scope, workspace.state
    if not (
        scope.token
        or scope.again
        or {*scope.sites} & {*state.members}
        or {*scope.classes} & {*state.book.classes}
    ):
        raise RefusedError(
            f"Another request has erased {scope} for good, so request {number} can't be withdrawn. "
            "Run it again to close it with a receipt."
        )
    workspace.commit(("withdrawal", {"request": number}))
    purge.purge_sites(workspace)
    personal.refresh(workspace)
    return scope


def _doomed(workspace: Workspace, scope: Scope, method: Method) -> list[str]:
    version, doomed = workspace.version, []
    promoted = untouched_by(scope, workspace) if method.name == "standby" else None
    if promoted != version.model:
        doomed.append(f"model version {version.number}, with its scaler and threshold")
        if version.trace:
            doomed.append(f"the logged {version.trace['level']} of every site, since their sum is that model")
    if version.statistics:
        doomed.append("all kept statistics that sum any of the erased rows")
    if standbys := [
        s for s, stored in version.standbys.items() if descends(stored, scope) and stored != promoted
    ]:
        doomed.append(f"the standbys for {', '.join(standbys)}")
    return [*doomed, "the sites' personal models, and their own record of the erased rows"]


def _record_request(workspace: Workspace, scope: Scope, order: Order) -> int:
    """Put the request in the ledger, or take up the pending one, with the policy that will judge it."""
    state = workspace.state
    pending = next((request for request in state.with_status("pending") if request.scope == scope), None)
    request = pending or Request(len(state.requests) + 1, scope, None, now())
    request = replace(
        request, reference=order.reference or request.reference, received=order.received or request.received
    )
    number = request.number
    if scope.token:
        found = matched(list_at_sites(workspace, scope.token, remember=True))
        if not pending and not scope.again and found.sum() < scope.people:
            raise RefusedError("A site lost its list of people just now. Nothing was erased: run this again.")
    policy = workspace.settings.audit
    digest = hashlib.sha256(policy.model_dump_json().encode()).hexdigest()
    drafts: list[Draft] = [] if request == pending else [request.draft]
    workspace.commit(
        *drafts, ("policy", {"request": number, "sha256": digest, "policy": policy.model_dump()})
    )
    return number


def _commit(workspace: Workspace, case: Case, result: Attempt, erasure: Erasure, order: Order) -> None:
    assert erasure.request is not None
    old, outcome = workspace.version, replace(result.outcome, model=result.model)
    new = successor(workspace, case, outcome, f"request {erasure.request}", [erasure.request])
    if new.model.file == old.model.file and not descends(old.model, case.scope):
        new = replace(new, model=old.model, trace=old.trace)
    standbys = {
        site: stored
        for site, stored in old.standbys.items()
        if site not in case.scope.sites and not descends(stored, case.scope)
    }
    new = replace(new, standbys=standbys)
    record = _record(erasure) | {
        **aliases(workspace.settings, workspace.state, case.scope),
        "override": order.override if erasure.objections else None,
        "model_before": old.model.file,
        "model_after": new.model.file,
        "purged_files": sorted({*old.files} - {*new.files}),
    }
    workspace.commit(*case.consortium.journal, ("erasure", record), new.draft)


def _record(erasure: Erasure) -> dict[str, Any]:
    record = {
        name: value for name, value in asdict(erasure).items() if name not in ("status", "receipt", "notes")
    }
    if record["people"]:  # beside the operator's reference, this would say where a person was a client
        del record["people"]["still_in_files"]
    return record


def _way_forward(erasure: Erasure, has_result: bool) -> str:
    override = ", or with --override REASON to accept this result" if has_result else ""
    return (
        f"The check stopped {erasure.method}: {'; '.join(erasure.objections)}.\n"
        f"Request {erasure.request} stays pending, and its data sits out of training. Run it again with "
        f"--method retrain to erase exactly{override}. `unfed withdraw DIR {erasure.request}` withdraws it."
    )


def _notes(workspace: Workspace, scope: Scope, erasure: Erasure, census: dict[str, Census]) -> list[str]:
    notes, people = [], erasure.people
    if erasure.missing_sites:
        notes.append(f"{erasure.method} ran without {', '.join(erasure.missing_sites)}, as you accepted.")
    if not erasure.exact and erasure.after is not None and erasure.after.pooled is None:
        notes.append("The utility budget could not be checked: no site has audit.min_group holdout rows.")
    if exports := [entry.body["to"] for entry in workspace.state.exports_to_recall(erasure.request or 0)]:
        notes.append(
            f"No erasure reaches an earlier export. Recall those that went to: {', '.join(exports)}."
        )
    for request in workspace.state.with_status("pending"):
        notes.append(f"Request {request.number} ({request.scope}) is still pending, so its data sat out.")
    if unheard := [site for site, found in census.items() if found.problem and site not in scope.sites]:
        notes.append(f"The figures leave out {', '.join(unheard)}, whose data could not be read.")
    if unconfirmed := sorted(workspace.state.unconfirmed):
        notes.append(
            f"The purge is unconfirmed at {', '.join(unconfirmed)}. "
            "Each purges before it does anything else, and the receipt is then renewed."
        )
    if people is not None and people.still_in_files:
        paths = workspace.settings.sites
        files = ", ".join(
            f"{paths.get(site) or site} ({rows:,})" for site, rows in people.still_in_files.items()
        )
        notes.append(f"Rows of those people will never train again, but are still in these files: {files}.")
    return notes
