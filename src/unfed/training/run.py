"""`unfed train`: take in new sites, run the rounds that are left, and measure the result."""

import time
from dataclasses import asdict, dataclass, replace

from unfed.coordinator import private
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.consent import kept_level, require_consent
from unfed.coordinator.enrolment import Accept, enrol
from unfed.coordinator.evaluation import evaluate, tuned
from unfed.coordinator.lanes import Lane, RoundSpec
from unfed.coordinator.session import Session
from unfed.errors import RefusedError
from unfed.models.model import Model
from unfed.protocol.view import TEST_SITE, Rows
from unfed.runtime.notebook import Shown
from unfed.store.events import MAIN, Event, TrainingSettingsSet
from unfed.targets.metrics import Figures, doubts
from unfed.training import decision, notes, personal, standbys
from unfed.training.loop import Run
from unfed.training.rounds import run_round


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
        run = Run(session, cohort, joining)
        if _takes_in_changes(session, cohort, accept) or (
            session.state.replay_due and standbys.can_replay(session, cohort)
        ):
            run.replay()
        run.rebuild_standbys()
        run.advance(range(done + 1, session.settings.training.rounds + 1))
        run.add_founders_standby()
        run.solve_missing_heads()
        model, cohort = run.lanes.main.trained(), run.cohort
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
            *notes.after_training(session, cohort, done),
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
