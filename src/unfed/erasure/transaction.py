"""One erasure: record the request, compute, check, commit, purge."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from unfed.audit import full
from unfed.audit.evidence import Evidence, Verdict
from unfed.audit.utility import Utility, assess, forget_accuracies, over_budget
from unfed.erasure import purge
from unfed.erasure.attempt import Attempt, attempt, descends, open_case, untouched_by
from unfed.erasure.case import Case, Method
from unfed.erasure.choice import choose
from unfed.erasure.scope import People, list_at_sites
from unfed.errors import RefusedError, StoppedError
from unfed.models.model import Model
from unfed.store import receipts
from unfed.store.ledger import Draft, now
from unfed.store.state import Scope
from unfed.training import personal
from unfed.training.workspace import Accept, Workspace

Depth = Literal["quick", "full"]


@dataclass(frozen=True)
class Order:
    """How the user wants a request carried out."""

    method: str = "auto"
    audit: Depth = "quick"
    accept: Accept = field(default_factory=Accept)
    override: str | None = None
    """The reason for going ahead whatever the check says."""
    fallback: bool = False
    """If the check stops the result, erase exactly instead."""
    reference: str | None = None
    received: str | None = None
    dry_run: bool = False


@dataclass(frozen=True)
class Erasure:
    status: Literal["planned", "stopped", "done"]
    scope: str
    method: str
    exact: bool
    reason: str
    purged: list[str]
    """What goes, or has gone, in words."""
    people: People | None = None
    request: int | None = None
    seconds: float | None = None
    rounds: int | None = None
    details: dict[str, Any] = field(default_factory=dict)
    verdict: Verdict | None = None
    evidence: Evidence | None = None
    before: Utility | None = None
    after: Utility | None = None
    forget_accuracy_before: float | None = None
    forget_accuracy: float | None = None
    objections: list[str] = field(default_factory=list)
    """Why the check stopped the result, or would have but for the override."""
    receipt: str | None = None
    notes: list[str] = field(default_factory=list)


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
    if trains and not case.consortium.sites and not any(found.problem for found in census.values()):
        raise RefusedError(f"Without {scope} no site has rows to train on, so there would be no model.")
    accepted = workspace.require_data(case.consortium.view, census, order.accept) if trains else {}
    plan = Erasure(
        "planned", str(scope), method.name, method.exact, reason, _doomed(workspace, scope, method), people
    )
    if order.dry_run:
        return plan
    if not confirm(plan):
        raise RefusedError("Nothing was erased.")

    number = _record_request(workspace, scope, order)
    workspace.record_accepted(case.consortium.view, accepted)
    result = attempt(case, method)
    erasure, references = _check(case, method, result, replace(plan, request=number), order.audit)
    if erasure.objections and order.override is None:
        workspace.commit(("stop", _record(erasure)))
        if not order.fallback:
            raise StoppedError(_way_forward(erasure), replace(erasure, status="stopped"))
        case.consortium.journal.clear()
        method, _ = choose("retrain", case, 0.0)
        reason = f"The check stopped {erasure.method}: {'; '.join(erasure.objections)}."
        result, plan = attempt(case, method), replace(plan, method=method.name, exact=True, reason=reason)
        erasure, _ = _check(case, method, result, replace(plan, request=number), order.audit, references)

    _commit(workspace, case, result, erasure, order)
    purge.finish(workspace)
    personal.refresh(workspace)
    unheard = [site for site, found in census.items() if found.problem and site not in scope.sites]
    notes = [f"The figures leave out {', '.join(unheard)}, whose data could not be read."] if unheard else []
    if people is not None and people.still_in_files:
        files = [
            f"{workspace.settings.sites.get(site) or site} ({rows:,})"
            for site, rows in people.still_in_files.items()
        ]
        notes.append(
            f"These files still hold rows of those people. They will never train again, but deleting them is up to you: {', '.join(files)}."
        )
    return replace(erasure, status="done", receipt=str(receipts.path(workspace.store, number)), notes=notes)


def withdraw(workspace: Workspace, number: int) -> Scope:
    pending = {request.number: request for request in workspace.state.with_status("pending")}
    if number not in pending:
        waiting = ", ".join(f"{r.number} ({r.scope})" for r in pending.values()) or "none"
        raise RefusedError(f"Request {number} is not pending, so it can't be withdrawn. Pending: {waiting}.")
    workspace.commit(("withdrawal", {"request": number}))
    purge.purge_sites(workspace)
    return pending[number].scope


def _doomed(workspace: Workspace, scope: Scope, method: Method) -> list[str]:
    version, doomed = workspace.version, []
    promoted = untouched_by(scope, workspace) if method.name == "standby" else None
    if promoted != version.model:
        doomed.append(f"model version {version.number}, with its scaler and threshold")
        if version.trace:
            doomed.append(f"the logged {version.trace['level']} of every site, since their sum is that model")
        doomed.append("any personal models at the sites")
    if standbys := [
        s for s, stored in version.standbys.items() if descends(stored, scope) and stored != promoted
    ]:
        doomed.append(f"the standbys for {', '.join(standbys)}")
    return [*doomed, f"what the sites' own state holds on {scope}"]


def _record_request(workspace: Workspace, scope: Scope, order: Order) -> int:
    """Put the request in the ledger, or take up the pending one, with the policy that will judge it."""
    pending = [request.number for request in workspace.state.with_status("pending") if request.scope == scope]
    number = pending[0] if pending else len(workspace.state.requests) + 1
    if scope.token:
        list_at_sites(workspace, scope.token, remember=True)
    request = {
        "request": number,
        "scope": asdict(scope),
        "reference": order.reference,
        "received": order.received or now(),
    }
    policy = workspace.settings.audit
    digest = hashlib.sha256(policy.model_dump_json().encode()).hexdigest()
    drafts: list[Draft] = [] if pending else [("request", request)]
    workspace.commit(
        *drafts, ("policy", {"request": number, "sha256": digest, "policy": policy.model_dump()})
    )
    return number


def _check(
    case: Case,
    method: Method,
    result: Attempt,
    plan: Erasure,
    depth: Depth,
    references: list[Model] | None = None,
) -> tuple[Erasure, list[Model] | None]:
    consortium, policy = case.consortium, case.settings.audit
    before, after = assess(consortium, [case.untouched, result.model])
    forget_before, forget_after = forget_accuracies(consortium, [case.untouched, result.with_outputs])
    evidence = full.quick(method.exact)
    if depth == "full":
        references = references or full.train_references(consortium, case.plans, policy)
        [evidence] = full.examine(consortium, case.untouched, [result.model], references, policy)
    objections = []
    if not method.exact:
        if broken := over_budget(
            before.pooled, after.pooled, len(case.untouched.classes), policy.utility_budget
        ):
            objections.append(broken)
        if evidence.verdict == "residue":
            objections.append("the audit found residue of the erased data")
    return replace(
        plan,
        seconds=result.seconds,
        rounds=result.outcome.rounds,
        details=result.outcome.details,
        verdict=evidence.verdict,
        evidence=evidence,
        before=before,
        after=after,
        forget_accuracy_before=forget_before,
        forget_accuracy=forget_after,
        objections=objections,
    ), references


def _commit(workspace: Workspace, case: Case, result: Attempt, erasure: Erasure, order: Order) -> None:
    old, learner = workspace.version, result.outcome.learner
    assert erasure.request is not None
    if learner is None:
        model = workspace.put(
            result.model, {*old.model.sites, *case.consortium.sites}, [*old.model.residue, erasure.request]
        )
    else:
        model = workspace.put(result.model, learner.sites)
    trace = learner.trace.save() if learner and learner.trace else None
    if model.file == old.model.file and not descends(old.model, case.scope):
        model, trace = old.model, old.trace
    standbys = {
        site: stored
        for site, stored in old.standbys.items()
        if site not in case.scope.sites and not descends(stored, case.scope)
    }
    version = workspace.next_version(f"request {erasure.request}", old.rounds, model, standbys, trace)
    kept = {model.file, *(stored.file for stored in standbys.values()), *(trace["files"] if trace else ())}
    record = _record(erasure) | {
        "override": order.override if erasure.objections else None,
        "model_before": old.model.file,
        "model_after": model.file,
        "purged_files": sorted({*old.files} - kept),
    }
    workspace.commit(*case.consortium.journal, ("erasure", record), version)


def _record(erasure: Erasure) -> dict[str, Any]:
    return {
        name: value for name, value in asdict(erasure).items() if name not in ("status", "receipt", "notes")
    }


def _way_forward(erasure: Erasure) -> str:
    return (
        f"The check stopped {erasure.method}: {'; '.join(erasure.objections)}.\n"
        f"Request {erasure.request} stays pending, and its data sits out of training. Run it again with "
        "--method retrain to erase exactly, or with --override REASON to accept this result. "
        f"`unfed withdraw DIR {erasure.request}` withdraws it."
    )
