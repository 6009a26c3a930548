"""`unfed redefine`: rename, merge, split and add classes, as one recorded change."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from unfed.audit.utility import Utility, as_recorded, assess, over_budget
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.enrolment import Accept, record_acceptance, require_data
from unfed.coordinator.evaluation import tuned
from unfed.coordinator.session import Session
from unfed.coordinator.site_state import catch_up
from unfed.coordinator.survey import cohort_of, survey
from unfed.data.parsing.labels import class_named, label_key
from unfed.data.schema.label_columns import objection_to_labels
from unfed.erasure import purge
from unfed.erasure.candidate import successor
from unfed.erasure.context import Context, Outcome
from unfed.erasure.methods.retrain import retrain
from unfed.erasure.taxonomy import Change, Sources, new_classes
from unfed.erasure.toolkit.recovery import (
    a_fifth,
    local_training,
    logit_adjusted,
    recover,
    recovery_rounds,
    relearn,
)
from unfed.errors import InputError, RefusedError
from unfed.families.neural.editing import with_classes
from unfed.protocol.messages import SiteStatus
from unfed.runtime.notebook import Shown
from unfed.store.classes import ClassBook
from unfed.store.events import Acceptance, Redefined, Scope, Stored, Version
from unfed.targets.metrics import doubts
from unfed.training import personal

_MOMENTUM = 0.7


@dataclass(frozen=True)
class Redefinition(Shown):
    status: Literal["planned", "done"]
    classes: list[str]
    sources: Sources
    method: Literal["rename", "adapt", "retrain"]
    exact: bool
    """Whether the model is the one that training under the new classes from the start would give."""
    changed_sites: list[str]
    """Sites whose files have changed, and are taken as they now are."""
    not_updated: dict[str, str]
    """Sites that have not relabelled their rows, with what follows for each."""
    seconds: float | None = None
    rounds: int | None = None
    after: Utility | None = None
    notes: list[str] = field(default_factory=list)


def redefine(
    session: Session,
    change: Change,
    from_scratch: bool,
    accept: Accept,
    confirm: Callable[[Redefinition], bool] | None,
) -> Redefinition:
    """Without `confirm` it only plans."""
    old = session.version
    if waiting := [request for request in session.state.with_status("pending") if request.scope.classes]:
        raise RefusedError(
            f"Request {waiting[0].number} ({waiting[0].scope}) is pending. Finish or withdraw it first."
        )
    catch_up(session)
    sources = new_classes(session.book, change, multi_label=session.settings.data.multi_label)
    view = session.view(book=session.book.redefined(sources))
    if (objection := objection_to_labels(view.schema)) is not None:
        raise InputError(objection)
    statuses = survey(session, view, session.state.members)
    cohort = cohort_of(session, view, statuses, tuple(sources))
    relabelled = bool(change.split or change.add)
    renames = not (relabelled or change.merge or from_scratch)
    accepted = (
        Acceptance()
        if renames
        else require_data(session, view, statuses, replace(accept, changed=accept.changed or relabelled))
    )
    fresh = [
        name
        for name in sources
        if name in (*change.add, *(n for names in change.split.values() for n in names))
    ]
    if empty := [
        name
        for name, count in zip(fresh, cohort.class_counts(cohort.sites, fresh).sum(0), strict=True)
        if not count
    ]:
        raise RefusedError(
            f"No site has training rows labelled {empty[0]!r}. The sites must update their labels first."
        )
    _require_noes(cohort, fresh)
    method: Literal["rename", "adapt", "retrain"] = (
        "rename" if renames else "retrain" if from_scratch or "gradients" not in cohort.offers else "adapt"
    )
    lagging = _not_updated(session.book, change, cohort.statuses)
    plan = Redefinition(
        "planned",
        [*sources],
        sources,
        method,
        method == "retrain" or (renames and not old.model.residue and not session.state.adapted),
        [*accepted.changed],
        lagging,
    )
    if confirm is None:
        return plan
    if not confirm(plan):
        raise RefusedError("Nothing was changed.")

    began = time.perf_counter()
    if renames:
        outcome, version = _renamed(session, tuple(sources))
    else:
        model = session.load(old.model)
        context = Context(
            cohort, session.settings, Scope(), session.specs(), model, session.store.files, None
        )
        if method == "adapt":
            outcome = _adapt(replace(context, untouched=with_classes(cohort, model, sources)), relabelled)
        else:
            outcome = retrain(context, None if cohort.family.incremental else old.kept)
        version = successor(session, context, outcome, "redefinition")
    seconds = time.perf_counter() - began
    [after] = assess(cohort, [outcome.model])
    after = as_recorded(after, version.details)

    record_acceptance(session, view, accepted)
    session.commit(
        *cohort.journal, Redefined(sources, method, outcome.rounds, lagging, accepted.missing), version
    )
    session.store.sweep(session.state)
    purge.purge_sites(session)
    personal.refresh(session)
    return replace(
        plan, status="done", seconds=seconds, rounds=outcome.rounds, after=after, notes=doubts(after.pooled)
    )


def _require_noes(cohort: Cohort, added: list[str]) -> None:
    """A new column of ticks and empty cells would teach the model that every row has the label."""
    schema = cohort.view.schema
    for site in cohort.sites if schema.label_columns and schema.blank_labels is None else ():
        status = cohort.statuses[site]
        for name in added:
            no, yes = status.answers.get(name, (0, 0))
            if not no and 0 < yes < sum(status.training_rows.values()):
                raise RefusedError(
                    f"At {site}, {name!r} has yeses and empty cells, but too few noes. An empty cell means not "
                    "assessed, so the site must write 0 where it means no."
                )


def _renamed(session: Session, classes: tuple[str, ...]) -> tuple[Outcome, Version]:
    def renamed(stored: Stored) -> Stored:
        model = replace(session.load(stored), classes=classes)
        return replace(stored, file=session.store.files.put(model.to_bytes()), trail=None)

    old = session.version
    standbys = {site: renamed(stored) for site, stored in old.standbys.items()}
    new = replace(
        old,
        number=old.number + 1,
        reason="redefinition",
        model=renamed(old.model),
        standbys=standbys,
        checkpoints=(),
    )
    return Outcome(session.load(new.model)), new


def _not_updated(book: ClassBook, change: Change, statuses: Mapping[str, SiteStatus]) -> dict[str, str]:
    splitting = {class_named(name, book.classes) for name in change.split}
    labels = {label_key(label) for label, name in book.classes_of.items() if name in splitting}
    lagging = {}
    for site, counts in statuses.items():
        if rows := sum(count for label, count in counts.left_out.items() if label_key(label) in labels):
            lagging[site] = (
                f"{rows} rows still have a label that is split, and sit out of training until relabelled"
            )
        elif change.add and not counts.changed:
            lagging[site] = f"its file is unchanged, so it has no rows of {', '.join(change.add)}"
    return lagging


def _adapt(context: Context, new_distinctions: bool) -> Outcome:
    outcome = _learn_distinctions(context) if new_distinctions else relearn(context, context.start)
    outcome = replace(outcome, model=tuned(context.cohort, outcome.model, context.cohort.sites))
    before, after = assess(context.cohort, [context.untouched, outcome.model])
    if broken := over_budget(
        before.pooled, after.pooled, len(context.start.classes), context.settings.audit.utility_budget
    ):
        raise RefusedError(f"Nothing was changed: {broken}. Use --retrain, or raise audit.utility_budget.")
    return outcome


def _learn_distinctions(context: Context) -> Outcome:
    """A split or a new class needs features that the model may never have learned, and in few rounds.

    So sites train twice as long, under logit adjustment since they often differ in the new classes,
    and each round starts some way further along the last one's step.
    """
    adjusted, rounds = logit_adjusted(context), recovery_rounds(context, a_fifth(context))
    local = local_training(
        adjusted, lr=context.specs[0].settings.lr, epochs=2 * local_training(context).epochs
    )
    before = model = context.start
    for _ in range(rounds - 1):
        ahead = model.moved(_MOMENTUM * (model.weights - before.weights)[: context.network.layout.trainable])
        before, [model] = model, recover(adjusted, [ahead], 1, local)
    return Outcome(recover(adjusted, [model], 1, local_training(adjusted))[0], rounds)
