"""The rounds of a model that learns round by round, with its standbys beside it.

Training is a function of the record and the data, so a run that resumes from its last save ends
on the same model as one that was never stopped.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from unfed.coordinator.cohort import Cohort
from unfed.coordinator.consent import kept_level
from unfed.coordinator.evaluation import tuned
from unfed.coordinator.lanes import Lane, RoundSpec
from unfed.coordinator.session import Session
from unfed.store.events import MAIN, Event, Join, Round, Stored, TrainingSettingsSet
from unfed.store.files import Files
from unfed.training import checkpoints, standbys
from unfed.training.attendance import next_cohort
from unfed.training.rounds import run_round
from unfed.training.tracking import Tracker

_SAVE_SECONDS = 5.0


@dataclass
class Lanes:
    """The model and its standbys in new rounds, which go to the cohort's journal."""

    main: Lane
    standbys: dict[str, Lane]
    tracker: Tracker

    def play(
        self, cohort: Cohort, spec: RoundSpec, absent: Sequence[str] | None = None, *, everyone: bool = False
    ) -> Round:
        entry = run_round(cohort, [self.main, *self.standbys.values()], spec, "train", everyone=everyone)
        entry = replace(entry, absent=absent)
        if self.main.scored and cohort.view.privacy is None:
            self.tracker.note(entry, self.main.trained())
        else:
            cohort.journal.append(entry)
        return entry

    def finish(self, cohort: Cohort, *, model_too: bool = True, solve: bool = True) -> None:
        """Measure the rounds that wait, and make ready for use each lane that has played."""
        cohort.journal.extend(self.tracker.measure(cohort))
        for lane in (*[self.main] * model_too, *self.standbys.values()):
            if lane.model is not None and lane.present:
                lane.model = tuned(cohort, lane.model, lane.present, solve=solve)

    def stored_standbys(self, files: Files) -> dict[str, Stored]:
        return {site: lane.stored(files) for site, lane in self.standbys.items() if lane.model is not None}


class Run:
    """One `train`, which saves its state every few seconds."""

    def __init__(self, session: Session, cohort: Cohort, joining: list[Event]) -> None:
        self.session, self.cohort, self.files = session, cohort, session.store.files
        state, version = session.state, session.state.version
        self.members = sorted({*state.members, *cohort.statuses})
        self.level = kept_level(cohort, session.settings)
        memory = cohort.family.memory(
            self.files, self.level, version.kept if version else None, len(state.rounds) + 1
        )
        main = Lane(MAIN, memory=memory, scored=session.settings.training.track)
        self.residue = version.model.residue if version else ()
        if version is not None:
            main.take_up(session.load(version.model), version.model)
            main.checkpoints = checkpoints.at_level(version.checkpoints, self.level)
        # A first run that fails leaves no entry, so its terms and sites can still be changed.
        cohort.journal.extend(joining)
        spares = standbys.open_lanes(session, cohort, self.members)
        self.lanes = Lanes(main, spares, Tracker(state.training_rounds(), main.model))

    def replay(self) -> None:
        session, cohort, lanes, specs = self.session, self.cohort, self.lanes, self.session.specs()
        clean = checkpoints.passed(cohort, specs, checkpoints.of(session.version, self.level), self.level)
        fresh = checkpoints.replay_model(cohort, specs, "replay", self.files, self.level, clean)
        lanes.main, self.residue = replace(fresh, scored=lanes.main.scored), []
        lanes.tracker.latest = fresh.model
        # The standbys saw the old model's rows, so they start again too.
        ready = lanes.standbys if standbys.can_replay(session, cohort) else {}
        lanes.standbys = {site: standbys.new_lane(site) for site in ready}
        self.save("replay", session.version.rounds)

    def rebuild_standbys(self) -> None:
        state, main, spares = self.session.state, self.lanes.main, self.lanes.standbys
        if main.model is None or (version := state.version) is None:
            return
        if lacking := [lane for lane in spares.values() if lane.model is None]:
            held = checkpoints.of(version, self.level)
            main.checkpoints += checkpoints.replay_standbys(
                self.cohort, lacking, self.session.specs(), self.files, held
            )
        ready = {site for site, lane in spares.items() if lane.model is not None}
        lost = {*state.live_files} - {*version.files, state.categories_file}
        levels = {kept.what for kept in version.memories}
        if lost or ready != set(version.standbys) or levels - {self.level}:
            self.save("standbys", version.rounds)

    def add_founders_standby(self) -> None:
        """Now that other sites have played a round, a site that was alone can have one."""
        if len(self.lanes.standbys) < len(standbys.wanted(self.session, self.cohort, self.members)):
            self.lanes.standbys = standbys.open_lanes(self.session, self.cohort, self.members)
            self.rebuild_standbys()

    def solve_missing_heads(self) -> None:
        """For a run that was stopped before its last save, or whose sites allow statistics only now."""
        session, cohort, solved = self.session, self.cohort, False
        if not standbys.can_replay(session, cohort):
            return
        last = session.specs()[-1]
        for lane in (self.lanes.main, *self.lanes.standbys.values()):
            if lane.model is None or lane.present or not lane.model.wants_head or lane.model.head is not None:
                continue
            sites = sorted(({*last.sites} - {*last.silent}) & lane.sites & {*cohort.sites})
            if (model := cohort.family.with_solved_head(cohort, lane.model, sites)).head is not None:
                lane.model, solved = tuned(cohort, model, sites, solve=False), True
        if solved:
            self.save("head", session.version.rounds, last=False)

    def advance(self, numbers: range) -> None:
        cohort, settings, lanes = self.cohort, self.session.settings.training, self.lanes
        recorded = settings.model_dump(mode="json")
        if numbers and recorded != self.session.state.settings:
            cohort.journal.append(TrainingSettingsSet(recorded))
        saved = time.perf_counter()
        for number in numbers:
            cohort.progress("train", number - 1, settings.rounds)
            spec = RoundSpec(number, settings, cohort.sites)
            if checkpoints.has_newcomer(cohort, lanes.main, spec):
                lanes.main.checkpoints += checkpoints.take(self.files, lanes.main, number - 1)
            entry = lanes.play(cohort, spec, [site for site in self.members if site not in cohort.statuses])
            self.cohort = cohort = next_cohort(self.session, cohort, entry.silent or ())
            if not standbys.agreed(cohort):
                lanes.standbys = {}
            due = time.perf_counter() - saved > _SAVE_SECONDS or lanes.tracker.full
            if due or number == settings.rounds:
                self.save("train", number, last=number == settings.rounds)
                cohort.progress("train", number, settings.rounds)
                saved = time.perf_counter()
        self.session.commit(*(event for event in cohort.journal if isinstance(event, Join)))

    def save(self, reason: str, rounds: int, *, last: bool = True) -> None:
        """A head costs a pass over the rows, so only the `last` save of some rounds solves one."""
        session, cohort, lanes = self.session, self.cohort, self.lanes
        lanes.finish(cohort, model_too=reason != "standbys", solve=last)
        lanes.main.checkpoints = checkpoints.worth_keeping(lanes.main.checkpoints, self.members)
        version = session.next_version(reason, rounds, lanes.main, self.residue)
        session.commit(*cohort.journal, replace(version, standbys=lanes.stored_standbys(self.files)))
        cohort.journal.clear()
        session.store.sweep(session.state)
