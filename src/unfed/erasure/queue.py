"""Putting requests on record, to be met now or later. Those that need no change to the model are met at once."""

from collections.abc import Callable
from dataclasses import replace

from unfed.coordinator.session import Session
from unfed.coordinator.terms import fix_ids
from unfed.erasure import purge
from unfed.erasure.intake import Intake
from unfed.erasure.request import Erasure, ForgetOptions
from unfed.errors import RefusedError
from unfed.store import receipts, statements
from unfed.store.events import Event, NothingErased
from unfed.training import personal


def record(session: Session, intake: Intake, *also: Event) -> None:
    """From here on the requests' data sits out of training. The sites' lists come first: the ledger counts on them."""
    state, copies = session.state, intake.keep_lists()
    events = fix_ids(session.settings, state) if intake.scope.tokens or state.people_requests() else []
    for request in intake.requests:
        request = replace(request, copies=copies.get(request.scope.token or "", request.copies))
        if request != state.requests.get(request.number):
            events.append(request.event)
        if request.erased_nothing:
            events.append(_nothing_erased(session, request.number))
    session.commit(*events, *also)


def without_training(
    session: Session, intake: Intake, options: ForgetOptions, confirm: Callable[[Erasure], bool]
) -> Erasure:
    """For requests that are to wait, or that leave the model as it is."""
    state, days = session.state, session.settings.erasure.due_days
    queued, met = intake.for_the_model, [request for request in intake.requests if request.erased_nothing]
    plan = Erasure(
        "planned",
        str(intake.scope),
        "none",
        exact=not queued,
        reason=_reason(session, intake),
        purged=[],
        people=intake.people,
        due=min(request.due(days) for request in queued).isoformat() if queued else None,
        notes=intake.notes,
    )
    if options.dry_run:
        return plan
    # A request that waits can be withdrawn, but a bar holds for good.
    bars = any(request.scope.people for request in met)
    if (bars or (met and not options.later)) and not confirm(plan):
        raise RefusedError("Nothing was changed.")
    record(session, intake)
    purge.finish(session)
    if any(request.scope.token for request in met):  # the sites' purge took their personal models
        personal.refresh(session)
    notes = [note for request in met for note in statements.of(state, state.requests[request.number])]
    done = replace(plan, status="queued" if queued else "done", notes=[*plan.notes, *dict.fromkeys(notes)])
    return with_receipts(session, done, intake)


def with_receipts(session: Session, erasure: Erasure, intake: Intake) -> Erasure:
    numbers = [request.number for request in intake.requests]
    done = [number for number in numbers if session.state.requests[number].status == "done"]
    paths = [str(receipts.path(session.store, number)) for number in done]
    return replace(
        erasure,
        request=next(iter(numbers), None),
        requests=numbers,
        receipt=next(iter(paths), None),
        receipts=paths,
    )


def _nothing_erased(session: Session, number: int) -> NothingErased:
    state = session.state
    sites = sorted({site for scope in state.residue for site in scope.sites})
    return NothingErased(number, state.version.model.file if state.version else None, sites)


def _reason(session: Session, intake: Intake) -> str:
    if not intake.requests:
        return "No request is pending."
    if intake.for_the_model:
        return "The data sits out of training, and the model holds it until `unfed forget DIR --pending`."
    if session.state.version is None:
        return "Nothing has been trained yet."
    return "Nobody matched, so the model stays as it is."
