"""What the operator is told after `unfed train`."""

from unfed.config.permissions import Permission
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.consent import kept_level
from unfed.coordinator.session import Session
from unfed.coordinator.survey import too_small
from unfed.store.statements import sat_out
from unfed.training.absence import missed_rounds


def after_training(session: Session, cohort: Cohort, done: int) -> list[str]:
    """`done` is how many rounds the model had before."""
    state, notes, incremental = session.state, cohort.family.notes(cohort), cohort.family.incremental
    if not incremental:
        if done == len(state.rounds):
            notes.insert(0, f"The model already is the {cohort.family.title} fit of the data as it stands.")
    elif done >= session.settings.training.rounds:
        notes.append(
            f"The model already has its {done} rounds."
            + " Raise training.rounds to train further." * (cohort.view.privacy is None)
        )
    if state.replay_due and incremental:
        notes.append(
            "A retrain left out a site that was missing, or data whose request was withdrawn. "
            "`unfed train` replays it once no member is missing and no request is pending."
        )
    if state.accepted_changes and incremental:
        notes.append(
            f"The earlier rounds saw other data at {', '.join(sorted(state.accepted_changes))}. "
            "`unfed refresh` gives the model of today's data alone."
        )
    notes += sat_out(state.with_status("pending"))
    if dropped := sorted(
        {site for entry in state.training_rounds()[done:] for site in entry.main.dropped or ()}
    ):
        notes.append(f"Updates that were not finite were dropped. They came from {', '.join(dropped)}.")
    for site, rounds in missed_rounds(state.training_rounds()[done:]).items():
        notes.append(
            f"Site {site} missed {len(rounds)} of these rounds. A retrain leaves it out of the same ones."
        )
    if cohort.view.privacy and (unseen := sorted({*cohort.sites} - {*session.version.model.sites})):
        notes.append(
            f"The model has nothing of {', '.join(unseen)} yet. `unfed refresh` costs a run, and mends that."
        )
    if cohort.offline:
        notes.append(f"The figures leave out {', '.join(cohort.offline)}, which did not answer.")
    if waiting := [site for site, status in cohort.statuses.items() if status.waiting_people]:
        notes.append(f"People wait to be erased at {', '.join(waiting)}. Run `unfed forget DIR --waiting`.")
    refusing = cohort.federation.refusing(Permission.STANDBYS, cohort.statuses)
    if (
        refusing
        and session.settings.erasure.standbys
        and "standbys" in cohort.offers
        and cohort.view.privacy is None
    ):
        notes.append(
            f"There are no standbys, since not every site has agreed to them: {', '.join(refusing)}."
        )
    if (refusing := cohort.refusing_statistics(cohort.sites)) and session.load(
        session.version.model, even_retired=True
    ).wants_head:
        notes.append(
            "The model has no solved head, which gains most where sites differ in their classes. It needs "
            f"`unfed deploy site --statistics` at every site and then `unfed train`. These run without: "
            f"{', '.join(refusing)}."
        )
    if cohort.federation.masked and kept_level(cohort, session.settings) != "aggregates":
        notes.append(
            'Every site allows footprints, so its own part is sent unmasked. erasure.keep = "aggregates" masks it.'
        )
    notes += too_small([site for site in cohort.statuses if site not in cohort.sites])
    for site, status in cohort.statuses.items():
        if status.rows_without_id:
            notes.append(
                f"At {site}, {status.rows_without_id:,} row(s) without an id sat out, since they could never be "
                "erased. data.train_without_id = true lets them train."
            )
    return notes
