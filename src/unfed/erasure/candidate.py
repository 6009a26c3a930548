"""Running a method on the project's model, and finishing what every approximate method leaves undone."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from unfed.coordinator.consent import kept_level
from unfed.coordinator.enrolment import Accept
from unfed.coordinator.evaluation import tuned
from unfed.coordinator.lanes import Lane
from unfed.coordinator.session import Session
from unfed.coordinator.survey import cohort_of, survey
from unfed.erasure.context import Context, Method, Outcome
from unfed.erasure.toolkit.recovery import recover
from unfed.errors import RefusedError
from unfed.families.neural.editing import with_classes
from unfed.families.neural.tasks import LocalTraining
from unfed.models.model import Model
from unfed.protocol.messages import SiteStatus
from unfed.store.events import MAIN, Checkpoint, Scope, Stored, Version
from unfed.training import checkpoints


@dataclass(frozen=True)
class Candidate:
    outcome: Outcome
    model: Model
    """Ready for use."""
    with_outputs: Model
    """As the method left it, the erased classes' outputs included. Forget accuracy is measured on this."""
    seconds: float


def open_context(session: Session, scope: Scope, accept: Accept) -> tuple[Context, dict[str, SiteStatus]]:
    """The context, and how every member's data stands. Rows that changed are left out, unless they are accepted."""
    version, files = session.version, session.store.files
    view = session.view(scope, as_trained=not accept.changed)
    statuses = survey(session, view, session.state.members)
    cohort = cohort_of(session, view, statuses, session.book.without(scope.classes).classes)

    def open_standby(stored: Stored) -> Lane:
        lane = Lane(MAIN, details=dict(version.details) if stored == version.model else {})
        lane.take_up(session.load(stored), stored)
        return lane

    ready = untouched_by(scope, session)
    held = checkpoints.of(version, kept_level(cohort, session.settings))
    context = Context(
        cohort,
        session.settings,
        scope,
        session.specs(),
        session.load(version.model, even_retired=True),
        files,
        version.kept,
        open_standby=None if ready is None else partial(open_standby, ready),
        details=version.details,
        checkpoints=[one for one in held if not descends(one.model, scope)],
    )
    return context, statuses


def descends(stored: Stored, scope: Scope) -> bool:
    """Whether a stored model may owe anything to the data in `scope`. Only of sites is the opposite ever known."""
    return (
        bool(scope.classes or scope.tokens)
        or not scope.sites
        or not set(scope.sites).isdisjoint(stored.sites)
    )


def untouched_by(scope: Scope, session: Session) -> Stored | None:
    """The model itself if the leavers joined after its last round, or else their standby."""
    version = session.version
    standbys = [version.standbys[site] for site in scope.sites if site in version.standbys]
    return next((stored for stored in (version.model, *standbys) if not descends(stored, scope)), None)


def checkpoints_left(
    session: Session, context: Context, method: Method, made: Sequence[Checkpoint] = ()
) -> tuple[Checkpoint, ...]:
    """After the erasure. A retrain replaces the model's whole past, and keeps only what is still a part of it."""
    old = context.resumable if method.name == "retrain" else context.checkpoints
    return (*checkpoints.worth_keeping([*old, *made], {*session.state.members} - {*context.scope.sites}),)


def require_rows(context: Context) -> None:
    if not context.cohort.sites:
        changed = context.cohort.view.as_trained and context.cohort.changes
        raise RefusedError(
            f"Without {context.scope} no site has rows to train on, so there would be no model."
            + (" Rows that changed are left out: pass --accept-changed to use them." if changed else "")
        )


def successor(
    session: Session, context: Context, outcome: Outcome, reason: str, owed: Sequence[int] = ()
) -> Version:
    """The version that holds a method's result. An approximate one descends from all that the old model did."""
    old = session.version
    if outcome.lane is not None:
        return session.next_version(reason, old.rounds, outcome.lane)
    edited = Lane(MAIN, outcome.model, sites={*old.model.sites, *context.cohort.sites})
    return session.next_version(reason, old.rounds, edited, [*old.model.residue, *owed])


def attempt(context: Context, method: Method) -> Candidate:
    if method.uses_data:
        require_rows(context)
    began = time.perf_counter()
    outcome = method.run(context)
    model = with_outputs = outcome.model
    if not method.exact:
        if not np.isfinite(model.weights).all():
            raise RefusedError(f"{method.name} gave weights that are not finite. Use another method.")
        if context.network.layout.norm_statistics:
            refresh = LocalTraining(1, context.specs[-1].settings.batch_size, lr=0.0, refresh_statistics=True)
            [model] = [with_outputs] = recover(context, [model], 1, refresh)
        if model.classes != context.cohort.classes:
            model = with_classes(context.cohort, model)
        model = tuned(context.cohort, model, context.cohort.sites)
    return Candidate(
        outcome, model, with_outputs if context.scope.classes else model, time.perf_counter() - began
    )
