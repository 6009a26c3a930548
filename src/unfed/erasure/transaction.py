"""One erasure, for one request or many: record them, compute, check, commit, purge."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from unfed.coordinator.enrolment import known_by, record_acceptance, require_data
from unfed.coordinator.private import refuse_if_private
from unfed.coordinator.reentry import spellings
from unfed.coordinator.session import Session
from unfed.erasure import categories, purge, queue
from unfed.erasure.candidate import (
    Candidate,
    checkpoints_left,
    descends,
    open_context,
    require_rows,
    successor,
)
from unfed.erasure.check import Checker
from unfed.erasure.choice import choose
from unfed.erasure.context import Context, Method
from unfed.erasure.intake import Intake
from unfed.erasure.methods import METHODS
from unfed.erasure.request import Erasure, ForgetOptions
from unfed.erasure.side_effects import side_effects
from unfed.erasure.wording import doomed, emptied_classes, gone, notes_after, notes_before, way_forward
from unfed.errors import RefusedError, StoppedError
from unfed.runtime.account import account
from unfed.store import receipts, statements
from unfed.store.events import Acceptance, Erased, Policy, PurgeDone, Scope, Stop, Withdrawal, as_body
from unfed.store.state import Request
from unfed.targets.metrics import doubts
from unfed.training import personal
from unfed.training.rounds import playing_alone


def forget(
    session: Session, intake: Intake, options: ForgetOptions, confirm: Callable[[Erasure], bool]
) -> Erasure:
    if (fault := receipts.signing_key_fault(session.store)) is not None:
        raise RefusedError(fault)
    if options.later or not (requests := intake.for_the_model):
        return queue.without_training(session, intake, options, confirm)
    if options.audit == "full":
        refuse_if_private(session, "A full audit")
    scope, numbers = intake.scope, [request.number for request in requests]
    context, statuses = open_context(session, scope, options.accept)
    view = context.cohort.view
    method, reason = _choose(session, options.method, context, requests)
    trains = method.uses_data or options.audit == "full"
    accepted = require_data(session, view, statuses, options.accept) if trains else Acceptance()
    if trains:
        require_rows(context)
    unheld = categories.unheld(session, view, statuses)
    alone = _playing_alone(context, method, options)
    plan = Erasure(
        "planned",
        str(scope),
        method.name,
        method.exact,
        reason,
        doomed(session, context, method),
        intake.people,
        missing_sites=[*accepted.missing] if method.uses_data else [],
        changes=context.cohort.changes if method.uses_data else {},
        side_effects=side_effects(session, context, method, numbers),
        resumed_after=context.rounds_skipped(method) or None,
        notes=[*intake.notes, *notes_before(context, method, unheld, alone)],
    )
    if options.dry_run:
        return plan
    if not confirm(plan):
        raise RefusedError("Nothing was erased.")

    queue.record(session, intake, *_policies(session, numbers))
    record_acceptance(session, view, accepted)
    checker, plan = Checker(context, options.audit), replace(plan, request=numbers[0], requests=numbers)
    result, erasure = checker.run(method, plan)
    if result is None or (erasure.objections and options.override is None):
        session.commit(*(Stop(_record(erasure, request)) for request in requests))
        if not options.fallback:
            raise StoppedError(way_forward(erasure, result is not None), replace(erasure, status="stopped"))
        context.cohort.journal.clear()
        retrain = METHODS["retrain"]
        reason = f"The check stopped {erasure.method}: {'; '.join(erasure.objections)}."
        effects = side_effects(session, context, retrain, numbers)
        plan = replace(plan, method="retrain", exact=True, reason=reason, side_effects=effects)
        plan = replace(plan, resumed_after=context.rounds_skipped(retrain) or None)
        result, erasure = checker.run(retrain, plan)
        assert result is not None

    record = _commit(session, context, result, erasure, options, unheld)
    categories.strike_out(session)
    purge.finish(session)
    purged = statements.purged(record, as_body(session.state.events(PurgeDone)[-1]))
    personal.refresh(session)
    notes = [*intake.notes, *notes_after(session, scope, erasure, statuses)]
    notes += statements.of_all(session.state, [request.number for request in intake.requests])
    notes += doubts(erasure.after.pooled if erasure.after else None)
    return queue.with_receipts(session, replace(erasure, status="done", purged=purged, notes=notes), intake)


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


def _choose(session: Session, name: str, context: Context, requests: Sequence[Request]) -> tuple[Method, str]:
    """Only training afresh erases data of several kinds at once."""
    scope = context.scope
    if sum(map(bool, (scope.sites, scope.classes, scope.tokens))) == 1 or context.cohort.view.privacy:
        method, reason = choose(name, context, session.state)
        return method, reason + (f" It meets all {len(requests):,} requests at once." if requests[1:] else "")
    able = [method for method in (METHODS["refit"], METHODS["retrain"]) if method.lacks(context) is None]
    for method in able:
        if name in ("auto", method.name):
            return method, f"One {method.name} meets all {len(requests):,} requests exactly."
    raise RefusedError(
        f"{name} can't erase {scope} at once. These can: {', '.join(method.name for method in able)}."
    )


def _playing_alone(context: Context, method: Method, options: ForgetOptions) -> list[str]:
    """A full audit's references play every round, whatever the method skips."""
    skipped = 0 if options.audit == "full" else context.rounds_skipped(method)
    return playing_alone(context.cohort, context.specs[skipped:])


def _policies(session: Session, numbers: Sequence[int]) -> list[Policy]:
    policy = session.settings.audit
    digest = hashlib.sha256(policy.model_dump_json().encode()).hexdigest()
    return [Policy(number, digest, policy.model_dump()) for number in numbers]


def _commit(
    session: Session,
    context: Context,
    result: Candidate,
    erasure: Erasure,
    options: ForgetOptions,
    unheld: categories.Places | None,
) -> dict[str, Any]:
    """One entry for each request, and one version for them all. Returns the first entry."""
    old, outcome = session.version, replace(result.outcome, model=result.model)
    first, *others = erasure.requests
    reason = f"request {first}" + (f" and {len(others):,} more" if others else "")
    new = successor(session, context, outcome, reason, erasure.requests)
    if new.model.file == old.model.file and not descends(old.model, context.scope):
        new = replace(new, model=old.model, kept=old.kept)
    standbys = {
        site: stored
        for site, stored in old.standbys.items()
        if site not in context.scope.sites and not descends(stored, context.scope)
    }
    method = METHODS[erasure.method]
    new = replace(
        new, standbys=standbys, checkpoints=checkpoints_left(session, context, method, new.checkpoints)
    )
    state, purged = session.state, {*old.files} - {*new.files}
    erasure, emptied = replace(erasure, purged=gone(old, purged)), len(emptied_classes(context))

    def entry(request: Request) -> Erased:
        scope = request.scope
        paths = [
            digest for site in scope.sites for digest in known_by(session, site, context.cohort.statuses)
        ]
        return Erased(
            _record(erasure, request),
            request.number,
            erasure.method,
            erasure.missing_sites,
            override=options.override if erasure.objections else None,
            model_before=old.model.file,
            model_after=new.model.file,
            purged_files=sorted(purged),
            paths=[*paths, *(request.redone or {}).get("paths", ())],
            spellings=spellings(session.settings, state, scope),
            labels=[label for label, name in session.book.classes_of.items() if name in scope.classes],
            classes_emptied=emptied,
            categories_erased=sum(map(len, (unheld or {}).values())),
            categories_unchecked=unheld is None,
            masked=session.federation.masked or None,
            played_alone=(outcome.rounds and _playing_alone(context, method, options)) or None,
        )

    erased = [entry(state.requests[number]) for number in erasure.requests]
    names = [categories.record(session.store.files, state, session.settings.data, unheld)] if unheld else []
    session.commit(*context.cohort.journal, *erased, new, *names)
    return as_body(erased[0])


def _record(erasure: Erasure, request: Request) -> dict[str, Any]:
    """What the ledger keeps of the erasure for one of its requests."""
    unrecorded = "status", "receipt", "receipts", "due", "notes"
    record = {name: value for name, value in asdict(erasure).items() if name not in unrecorded}
    return record | {"request": request.number, "scope": str(request.scope), "people": request.ids}
