"""`unfed train`: run the rounds that are left, and save the state every few seconds.

Training is a function of the record and the data, so a run that resumes from a checkpoint ends
on the same model as one that was never stopped.
"""

import time
from dataclasses import asdict, dataclass, replace

from unfed.config.permissions import Permission
from unfed.coordinator import private
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.consent import kept_level, require_consent
from unfed.coordinator.enrolment import Accept, enrol
from unfed.coordinator.evaluation import evaluate, tuned
from unfed.coordinator.lanes import Lane, RoundSpec
from unfed.coordinator.session import Session
from unfed.coordinator.survey import too_small
from unfed.errors import RefusedError
from unfed.models.model import Model
from unfed.protocol.view import TEST_SITE, Rows
from unfed.runtime.notebook import Shown
from unfed.store.events import MAIN, Event, Join, TrainingSettingsSet
from unfed.store.statements import sat_out
from unfed.targets.metrics import Figures, doubts
from unfed.training import decision, personal, standbys
from unfed.training.absence import missed_rounds
from unfed.training.attendance import next_cohort
from unfed.training.rounds import replay, run_round
from unfed.training.tracking import Tracker

_CHECKPOINT_SECONDS = 5.0


@dataclass(frozen=True)
class Privacy:
    secure_sums: bool
    """Whether the sites' replies were masked."""
    epsilon: float | None = None
    """The most that any site has spent, under differential privacy."""
    limit: float | None = None
    delta: float | None = None
    runs_left: int | None = None


@dataclass(frozen=True)
class Trained(Shown):
    rounds: int
    """How many the model has had in all."""
    new_rounds: int
    seconds: float
    version: int
    positive: str | None
    threshold: float | None
    thresholds: dict[str, float]
    """With several labels, each one's."""
    threshold_origin: str
    holdout: Figures | None
    test: Figures | None
    sites: dict[str, Figures | None]
    personal_accuracy: dict[str, float | None]
    standbys: list[str]
    privacy: Privacy
    notes: list[str]


def train(session: Session, accept: Accept) -> Trained:
    cohort, joining = enrol(session, accept)
    require_consent(cohort, session.settings)
    cohort.require_quorum(0, set(), "Training", everyone=False)
    require_training_rows(session, cohort)
    if session.state.version is not None:
        session.load(session.version.model)  # refuses one that is retired, or whose code has changed
    cohort.family.try_out(cohort.classes)
    private.require_private_form(cohort.family, session.settings)
    cohort = decision.adopt(session, cohort)
    done, began = len(session.state.rounds), time.perf_counter()
    if not cohort.family.incremental:
        # Under a budget, fitting again would only measure again, with more noise.
        settled = (
            cohort.view.privacy and done and not (joining or accept != Accept() or session.state.replay_due)
        )
        model = session.load(session.version.model) if settled else _fit(session, cohort, joining)
    else:
        run = _Run(session, cohort, joining)
        if _takes_in_changes(session, cohort, accept) or (
            session.state.replay_due and standbys.can_replay(session, cohort)
        ):
            run.replay()
        run.rebuild_standbys()
        run.advance(range(done + 1, session.settings.training.rounds + 1))
        run.add_founders_standby()
        model, cohort = run.main.trained(), run.cohort
    personal_accuracy = personal.refresh(session, cohort)
    seconds = time.perf_counter() - began

    version = session.version
    holdout = evaluate(cohort, [model], Rows("holdout"), by_site=True)
    test = evaluate(cohort, [model], Rows("holdout"), [TEST_SITE] if cohort.has_test_set else [])
    pooled, spending = holdout.figures(0), None
    if cohort.view.privacy is not None:
        pooled, spending = private.recorded_figures(version.details), private.spending(cohort)
    return Trained(
        rounds=version.rounds,
        new_rounds=version.rounds - done,
        seconds=seconds,
        version=version.number,
        positive=model.positive_class,
        threshold=None if model.positive_class is None else model.threshold,
        thresholds=model.label_thresholds,
        threshold_origin=session.decision.origin,
        holdout=pooled,
        test=test.figures(0),
        sites={site: holdout.at(site, 0) for site in cohort.statuses if spending is None},
        personal_accuracy=personal_accuracy,
        standbys=sorted(version.standbys),
        privacy=Privacy(cohort.federation.masked, **(asdict(spending) if spending else {})),
        notes=[
            *_notes(session, cohort, done),
            *doubts(pooled or test.figures(0)),
            *([spending.statement] if spending else []),
        ],
    )


def require_training_rows(session: Session, cohort: Cohort) -> None:
    if not cohort.sites:
        least = session.settings.audit.min_group
        raise RefusedError(
            f"No site has rows to train on. Each needs {least} training rows (audit.min_group)."
        )


def _takes_in_changes(session: Session, cohort: Cohort, accept: Accept) -> bool:
    """With no round left to run, changed data can reach the model only by a replay."""
    state = session.state
    complete = {*state.members} - state.pending_sites <= {*cohort.statuses}
    finished = len(state.rounds) >= session.settings.training.rounds
    return accept.changed and bool(state.accepted_changes) and complete and finished


def _fit(session: Session, cohort: Cohort, joining: list[Event]) -> Model:
    """The one round of a family that fits from nothing. It goes on the record only if it changes something."""
    state, settings = session.state, session.settings.training
    before = state.version
    memory = cohort.family.memory(
        session.store.files, kept_level(cohort, session.settings), before.kept if before else None, 1
    )
    lane, spec = Lane(MAIN, memory=memory), RoundSpec(len(state.rounds) + 1, settings, cohort.sites)
    entry = replace(
        run_round(cohort, [lane], spec, "train"),
        absent=sorted({*state.members} - {*cohort.statuses}),
        afresh=True,
    )
    lane.model = tuned(cohort, lane.trained(), lane.sites)
    version = session.next_version("train", spec.number, lane)
    if joining or {*version.files, state.categories_file} != {*state.live_files, state.categories_file}:
        first = [] if before else [TrainingSettingsSet(settings.model_dump(mode="json"))]
        session.commit(*joining, *first, entry, version)
    return lane.model


class _Run:
    def __init__(self, session: Session, cohort: Cohort, joining: list[Event]) -> None:
        self.session, self.cohort = session, cohort
        settings, state, files = session.settings, session.state, session.store.files
        version = state.version
        memory = cohort.family.memory(
            files, kept_level(cohort, settings), version.kept if version else None, len(state.rounds) + 1
        )
        self.main = Lane(MAIN, memory=memory, scored=settings.training.track)
        self.residue = version.model.residue if version else ()
        if version is not None:
            self.main.model, self.main.sites = session.load(version.model), set(version.model.sites)
        # A first run that fails leaves no entry, so its terms and sites can still be changed.
        cohort.journal.extend(joining)
        self.members = sorted({*state.members, *cohort.statuses})
        self.standbys = standbys.open_lanes(session, cohort, self.members)
        self.tracker = Tracker(state.training_rounds(), self.main.model)

    def replay(self) -> None:
        session = self.session
        fresh = Lane(
            MAIN,
            memory=self.cohort.family.memory(
                session.store.files, kept_level(self.cohort, session.settings), None, 1
            ),
        )
        replay(self.cohort, [fresh], session.specs(), "replay")
        self.main, self.residue = replace(fresh, scored=self.main.scored), []
        self.tracker.latest = fresh.model
        # The standbys saw the old model's rows, so they start again too.
        ready = self.standbys if standbys.can_replay(session, self.cohort) else {}
        self.standbys = {site: standbys.new_lane(site) for site in ready}
        self.checkpoint("replay", session.version.rounds)

    def rebuild_standbys(self) -> None:
        if self.main.model is None or (version := self.session.state.version) is None:
            return
        if lacking := [lane for lane in self.standbys.values() if lane.model is None]:
            replay(self.cohort, lacking, self.session.specs(), "standbys")
        ready = {site for site, lane in self.standbys.items() if lane.model is not None}
        level = version.kept and version.kept.what
        lost = {*self.session.state.live_files} - {*version.files, self.session.state.categories_file}
        if (
            lost
            or ready != set(version.standbys)
            or level not in (None, kept_level(self.cohort, self.session.settings))
        ):
            self.checkpoint("standbys", version.rounds)

    def add_founders_standby(self) -> None:
        """Now that other sites have played a round, a site that was alone can have one."""
        if len(self.standbys) < len(standbys.wanted(self.session, self.cohort, self.members)):
            self.standbys = standbys.open_lanes(self.session, self.cohort, self.members)
            self.rebuild_standbys()

    def advance(self, numbers: range) -> None:
        cohort, settings = self.cohort, self.session.settings.training
        recorded = settings.model_dump(mode="json")
        if numbers and recorded != self.session.state.settings:
            cohort.journal.append(TrainingSettingsSet(recorded))
        saved = time.perf_counter()
        for number in numbers:
            cohort.progress("train", number - 1, settings.rounds)
            spec = RoundSpec(number, settings, cohort.sites)
            entry = run_round(cohort, [self.main, *self.standbys.values()], spec, "train")
            entry = replace(entry, absent=[site for site in self.members if site not in cohort.statuses])
            self.cohort = cohort = next_cohort(self.session, cohort, entry.silent or ())
            if not standbys.agreed(cohort):
                self.standbys = {}
            if settings.track and cohort.view.privacy is None:
                self.tracker.note(entry, self.main.trained())
            else:
                cohort.journal.append(entry)
            due = time.perf_counter() - saved > _CHECKPOINT_SECONDS or self.tracker.full
            if due or number == settings.rounds:
                self.checkpoint("train", number)
                cohort.progress("train", number, settings.rounds)
                saved = time.perf_counter()
        self.session.commit(*(event for event in cohort.journal if isinstance(event, Join)))

    def checkpoint(self, reason: str, rounds: int) -> None:
        session, cohort, main = self.session, self.cohort, self.main
        cohort.journal.extend(self.tracker.measure(cohort))
        for lane in (*([main] if reason != "standbys" else []), *self.standbys.values()):
            if lane.model is not None and lane.present:
                lane.model = tuned(cohort, lane.model, lane.present)
        stored = {
            site: session.put(s.model, s.sites) for site, s in self.standbys.items() if s.model is not None
        }
        version = replace(session.next_version(reason, rounds, main, self.residue), standbys=stored)
        session.commit(*cohort.journal, version)
        cohort.journal.clear()
        session.store.sweep(session.state)


def _notes(session: Session, cohort: Cohort, done: int) -> list[str]:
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
