"""One erasure: record the request, compute, check, commit, purge."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from unfed.coordinator.enrolment import known_by, record_acceptance, require_data
from unfed.coordinator.reentry import spellings
from unfed.coordinator.session import Session
from unfed.coordinator.terms import fix_ids
from unfed.erasure import categories, purge
from unfed.erasure.candidate import Candidate, descends, open_context, require_rows, successor
from unfed.erasure.check import Checker
from unfed.erasure.choice import choose
from unfed.erasure.context import Context
from unfed.erasure.methods import METHODS
from unfed.erasure.people import People, Search
from unfed.erasure.request import Erasure, ForgetOptions
from unfed.erasure.wording import doomed, emptied_classes, gone, notes_after, notes_before, way_forward
from unfed.errors import RefusedError, StoppedError
from unfed.runtime.account import account
from unfed.store import receipts, statements
from unfed.store.events import Acceptance, Erased, Policy, PurgeDone, Scope, Stop, Withdrawal, as_body
from unfed.store.ledger import now
from unfed.store.state import Request
from unfed.targets.metrics import doubts
from unfed.training import personal
from unfed.training.rounds import playing_alone


def forget(
    session: Session,
    scope: Scope,
    people: People | None,
    search: Search | None,
    options: ForgetOptions,
    confirm: Callable[[Erasure], bool],
) -> Erasure:
    if (fault := receipts.signing_key_fault(session.store)) is not None:
        raise RefusedError(fault)
    context, statuses = open_context(session, scope)
    view = context.cohort.view
    method, reason = choose(options.method, context, session.state.training_seconds)
    trains = method.uses_data or options.audit == "full"
    accepted = require_data(session, view, statuses, options.accept) if trains else Acceptance()
    if trains:
        require_rows(context)
    unheld = categories.unheld(session, view, statuses)
    plan = Erasure(
        "planned",
        str(scope),
        method.name,
        method.exact,
        reason,
        doomed(session, scope, method),
        people,
        missing_sites=[*accepted.missing] if method.uses_data else [],
        notes=notes_before(context, method, unheld),
    )
    if options.dry_run:
        return plan
    if not confirm(plan):
        raise RefusedError("Nothing was erased.")

    number = _record_request(session, scope, search, options)
    record_acceptance(session, view, accepted)
    checker, plan = Checker(context, options.audit), replace(plan, request=number)
    result, erasure = checker.run(method, plan)
    if result is None or (erasure.objections and options.override is None):
        session.commit(Stop(_record(erasure)))
        if not options.fallback:
            raise StoppedError(way_forward(erasure, result is not None), replace(erasure, status="stopped"))
        context.cohort.journal.clear()
        reason = f"The check stopped {erasure.method}: {'; '.join(erasure.objections)}."
        result, erasure = checker.run(
            METHODS["retrain"], replace(plan, method="retrain", exact=True, reason=reason)
        )
        assert result is not None

    record = _commit(session, context, result, erasure, options, unheld)
    categories.strike_out(session)
    purge.finish(session)
    purged = statements.purged(record, as_body(session.state.events(PurgeDone)[-1]))
    personal.refresh(session)
    notes = notes_after(session, scope, erasure, statuses)
    notes += statements.statements(session.state, session.state.requests[number], record)
    notes += doubts(erasure.after.pooled if erasure.after else None)
    return replace(
        erasure,
        status="done",
        purged=purged,
        receipt=str(receipts.path(session.store, number)),
        notes=notes,
    )


def withdraw(session: Session, number: int) -> Scope:
    pending = {request.number: request for request in session.state.with_status("pending")}
    if number not in pending:
        waiting = ", ".join(f"{r.number} ({r.scope})" for r in pending.values()) or "none"
        raise RefusedError(f"Request {number} is not pending, so it can't be withdrawn. Pending: {waiting}.")
    scope, state = pending[number].scope, session.state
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
    session.commit(Withdrawal(number, account()))
    purge.purge_sites(session)
    personal.refresh(session)
    return scope


def _record_request(session: Session, scope: Scope, search: Search | None, options: ForgetOptions) -> int:
    """Put the request in the ledger, or take up the pending one, with the policy that will judge it."""
    state = session.state
    pending = next((request for request in state.with_status("pending") if request.scope == scope), None)
    request = pending or Request(len(state.requests) + 1, scope, None, now())
    request = replace(
        request,
        reference=options.reference or request.reference,
        received=options.received or request.received,
    )
    if search is not None:
        request = replace(
            request, asked=(*search.replies,), copies=search.list_at_sites(session, remember=True)
        )
    policy = session.settings.audit
    digest = hashlib.sha256(policy.model_dump_json().encode()).hexdigest()
    events = fix_ids(session.settings, state) if scope.token or state.people_requests() else []
    events += [] if request == pending else [request.event]
    session.commit(*events, Policy(request.number, digest, policy.model_dump()))
    return request.number


def _commit(
    session: Session,
    context: Context,
    result: Candidate,
    erasure: Erasure,
    options: ForgetOptions,
    unheld: categories.Places | None,
) -> dict[str, Any]:
    """Returns the erasure's entry."""
    assert erasure.request is not None
    old, outcome = session.version, replace(result.outcome, model=result.model)
    new = successor(session, context, outcome, f"request {erasure.request}", [erasure.request])
    if new.model.file == old.model.file and not descends(old.model, context.scope):
        new = replace(new, model=old.model, kept=old.kept)
    standbys = {
        site: stored
        for site, stored in old.standbys.items()
        if site not in context.scope.sites and not descends(stored, context.scope)
    }
    new = replace(new, standbys=standbys)
    scope, state, purged = context.scope, session.state, {*old.files} - {*new.files}
    paths = [digest for site in scope.sites for digest in known_by(session, site, context.cohort.statuses)]
    erased = Erased(
        _record(replace(erasure, purged=gone(old, purged))),
        erasure.request,
        erasure.method,
        erasure.missing_sites,
        override=options.override if erasure.objections else None,
        model_before=old.model.file,
        model_after=new.model.file,
        purged_files=sorted(purged),
        paths=[*paths, *(state.requests[erasure.request].redone or {}).get("paths", ())],
        spellings=spellings(session.settings, state, scope),
        labels=[label for label, name in session.book.classes_of.items() if name in scope.classes],
        classes_emptied=len(emptied_classes(context)),
        categories_erased=sum(map(len, (unheld or {}).values())),
        categories_unchecked=unheld is None,
        masked=session.federation.masked or None,
        played_alone=(outcome.rounds and playing_alone(context.cohort, context.specs)) or None,
    )
    names = [categories.record(session.store.files, state, session.settings.data, unheld)] if unheld else []
    session.commit(*context.cohort.journal, erased, new, *names)
    return as_body(erased)


def _record(erasure: Erasure) -> dict[str, Any]:
    record = {
        name: value for name, value in asdict(erasure).items() if name not in ("status", "receipt", "notes")
    }
    # By site, and beside the reference, this would say where a person was a client.
    if people := record["people"]:
        people["rows_in_files"] = sum(people.pop("still_in_files").values())
    return record
