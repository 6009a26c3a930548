"""`unfed refresh`: train today's members on today's data from round zero, with every erasure kept.

It is one transaction: the old model and the sites' training manifests hold until the new model is committed.
"""

import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from unfed.audit.flips import Flips, count_flips
from unfed.audit.utility import Utility, as_recorded, assess
from unfed.coordinator import private
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.consent import kept_level, require_consent
from unfed.coordinator.enrolment import Accept, admit, inspect, new_keys
from unfed.coordinator.lanes import Lane, RoundSpec
from unfed.coordinator.session import Session
from unfed.coordinator.site_state import catch_up
from unfed.coordinator.survey import cohort_of, too_small
from unfed.erasure import categories, purge
from unfed.errors import RefusedError
from unfed.protocol.messages import Changes, Enrol, SiteStatus
from unfed.runtime.notebook import Shown
from unfed.store.events import MAIN, Refreshed, TrainingSettingsSet
from unfed.store.statements import requests_named, sat_out
from unfed.targets.metrics import doubts
from unfed.training import personal, standbys
from unfed.training.decision import check_applies
from unfed.training.loop import Lanes
from unfed.training.run import require_training_rows
from unfed.training.tracking import Tracker


@dataclass(frozen=True)
class Refresh(Shown):
    status: Literal["planned", "done"]
    rounds: int
    rows: dict[str, int]
    """What each site has today, without the rows that are erased or waiting to be."""
    changes: dict[str, Changes]
    """At each site, since it last trained. All rows of a site that joins are added."""
    joining: list[str]
    missing_sites: list[str]
    version: int | None = None
    seconds: float | None = None
    before: Utility | None = None
    """The old model on today's holdout rows."""
    after: Utility | None = None
    flips: Flips | None = None
    threshold_before: float | None = None
    threshold: float | None = None
    standbys: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def refresh(session: Session, accept_missing: bool, confirm: Callable[[Refresh], bool] | None) -> Refresh:
    """Without `confirm` it only plans."""
    state, old = session.state, session.version
    catch_up(session)
    if session.writes and categories.check_again(session):
        purge.purge_sites(session)
    accept = Accept(changed=True, missing=accept_missing)
    statuses, accepted = inspect(session, accept)
    if offline := [site for site, status in statuses.items() if status.offline and not accept_missing]:
        raise session.federation.unanswered(offline, "A refresh needs every member, or --accept-missing.")
    able = cohort_of(session, session.view(), statuses, session.book.classes)
    require_consent(able, session.settings)
    require_training_rows(session, able)
    if (rule := session.settings.decision) != session.decision:
        check_applies(session.settings, able.classes)
    private.require_private_form(able.family, session.settings)
    if not private.can_run(able):
        raise RefusedError("The privacy budget has no run left for a refresh.")
    plan = _plan(session, statuses, [*accepted.missing])
    if confirm is None:
        return plan
    if not confirm(plan):
        raise RefusedError("Nothing was changed.")

    old_model, began = session.load(old.model), time.perf_counter()
    cohort, joining = admit(session, statuses, accept)
    cohort, token = replace(cohort, quorum=None, decision=rule, revisions={}), secrets.token_hex(8)
    session.federation.each(dict.fromkeys(accepted.changed, Enrol(cohort.view, token)), everyone=True)
    lanes = _train(session, cohort, plan)
    main = lanes.main
    seconds = time.perf_counter() - began
    before, after = assess(cohort, [old_model, model := main.trained()])
    before, after = as_recorded(before, old.details), as_recorded(after, main.details)
    flips = count_flips(cohort, old_model, model)

    refreshed = Refreshed(
        token,
        accepted.changed,
        {site: asdict(changes) for site, changes in plan.changes.items() if changes},
        accepted.missing,
        new_keys(state, {site: statuses[site] for site in accepted.changed}),
        None if flips is None else asdict(flips),
    )
    settings = TrainingSettingsSet(session.settings.training.model_dump(mode="json"))
    stored = lanes.stored_standbys(session.store.files)
    version = replace(
        session.next_version("refresh", plan.rounds, main), standbys=stored, decision=rule.stated or None
    )
    session.commit(*joining, refreshed, settings, *cohort.journal, version)
    session.store.sweep(state)
    purge.purge_sites(session)
    personal.refresh(session, cohort)
    two_classes = model.positive_class is not None
    return replace(
        plan,
        status="done",
        version=version.number,
        seconds=seconds,
        before=before,
        after=after,
        flips=flips,
        threshold_before=old_model.threshold if two_classes else None,
        threshold=model.threshold if two_classes else None,
        standbys=sorted(stored),
        notes=[
            *cohort.family.notes(cohort),
            *sat_out(state.with_status("pending")),
            *doubts(after.pooled),
            *private.statement(main.details),
        ],
    )


def _plan(session: Session, statuses: Mapping[str, SiteStatus], missing: list[str]) -> Refresh:
    state, settings, incremental = session.state, session.settings.training, session.family.incremental
    usable = {site: status for site, status in statuses.items() if site not in missing}
    joining = [site for site in usable if site not in state.members]
    changes = {
        site: Changes(added=one.rows) if site in joining else one.changes for site, one in usable.items()
    }
    rounds, notes = settings.rounds if incremental else 1, []
    today, then = settings.model_dump(mode="json"), {**(state.settings or {}), "rounds": len(state.rounds)}
    if incremental and (
        edits := [f"{k} {then[k]} → {now}" for k, now in today.items() if then.get(k, now) != now]
    ):
        notes.append(f"It trains under today's settings: {', '.join(edits)}.")
    if session.settings.decision != session.decision:
        notes.append(f"It decides by {session.settings.decision}, in place of {session.decision}.")
    if session.settings.privacy.epsilon is not None:
        notes.append(
            "Under privacy.epsilon, changed rows are not counted, and a refresh can cost each site a run."
        )
    elif unknown := [
        site for site, one in usable.items() if one.changed and not (one.changes or site in joining)
    ]:
        notes.append(f"What changed at {', '.join(unknown)} is not known: its own state is new.")
    if earlier := sorted(state.accepted_changes & {*usable} if incremental else ()):
        notes.append(f"The counts leave out the changes that were accepted earlier at {', '.join(earlier)}.")
    notes += too_small([site for site, status in usable.items() if not status.training_rows])
    if residue := session.version.model.residue:
        notes.append(
            f"The new model owes nothing to the data of {requests_named(residue)}, erased approximately."
        )
    if pending := [request.number for request in state.with_status("pending")]:
        notes.append(
            f"The data of {requests_named(pending)}, still pending, sits out. "
            "`unfed forget DIR --pending` purges the rest and writes the receipts."
        )
    rows = {site: status.rows for site, status in usable.items()}
    return Refresh("planned", rounds, rows, changes, joining, missing, notes=notes)


def _train(session: Session, cohort: Cohort, plan: Refresh) -> Lanes:
    """The model and its standbys, as a new project's first `train` makes them. The rounds go to the journal."""
    settings, family = session.settings.training, cohort.family
    tracked = settings.track and family.incremental and cohort.view.privacy is None
    # Only a family that fits from nothing can tell which of its kept files still hold.
    kept = None if family.incremental else session.version.kept
    memory = family.memory(session.store.files, kept_level(cohort, session.settings), kept, 1)
    sites = (
        standbys.wanted(session, cohort, [*cohort.statuses]) if standbys.can_replay(session, cohort) else []
    )
    spares = {site: standbys.new_lane(site) for site in sites}
    lanes = Lanes(Lane(MAIN, memory=memory, scored=tracked), spares, Tracker([], None))
    for number in range(1, plan.rounds + 1):
        cohort.progress("refresh", number - 1, plan.rounds)
        lanes.play(cohort, RoundSpec(number, settings, cohort.sites), everyone=True)
        if lanes.tracker.full:
            cohort.journal.extend(lanes.tracker.measure(cohort))
    cohort.progress("refresh", plan.rounds, plan.rounds)
    lanes.finish(cohort)
    return lanes
