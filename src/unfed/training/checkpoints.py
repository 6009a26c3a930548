"""Checkpoints: the model as it stood before each join, so that a replay plays only the rounds that differ."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from unfed.config.settings import Keep
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.lanes import Lane, RoundSpec
from unfed.models.model import Model
from unfed.store.events import MAIN, Checkpoint, Kept, Version
from unfed.store.files import Files
from unfed.training import trails
from unfed.training.rounds import course, replay


def of(version: Version, level: Keep) -> list[Checkpoint]:
    """All that a replay might resume from. The model is the checkpoint of a site that has joined, but not played."""
    latest = [Checkpoint(version.rounds, version.model, version.kept)] if version.model.trail else []
    return at_level([*version.checkpoints, *latest], level)


def at_level(held: Iterable[Checkpoint], level: Keep) -> list[Checkpoint]:
    """Without the memories that are no longer to be kept."""
    return [one if one.kept is None or one.kept.what == level else replace(one, kept=None) for one in held]


def worth_keeping(held: Iterable[Checkpoint], members: Collection[str]) -> list[Checkpoint]:
    """For each group of sites the last of `held`, if some member is not in that group."""
    last = {frozenset(one.model.sites): one for one in held}
    return sorted((one for sites, one in last.items() if {*members} - sites), key=lambda one: one.rounds)


def take(files: Files, lane: Lane, rounds: int) -> list[Checkpoint]:
    """The lane as it stands, unless no replay could ever be known to pass through it."""
    if lane.model is None or lane.trail is None:
        return []
    return [Checkpoint(rounds, lane.stored(files), lane.memory.save() if lane.memory else None)]


def passed(
    cohort: Cohort,
    specs: Sequence[RoundSpec],
    held: Iterable[Checkpoint],
    level: Keep = "aggregates",
    without: Collection[str] = (),
) -> list[Checkpoint]:
    """Those that a replay of the record would pass through, earliest first."""
    expected = trails.along(cohort, course(cohort, specs, without), without)
    return [
        one
        for one in sorted(held, key=lambda one: one.rounds)
        if one.model.trail is not None and one.model.trail == expected[one.rounds]
        # Single updates are kept for a method that needs all of them.
        if level != "updates" or (one.kept is not None and one.kept.first_round == 1)
    ]


def replay_model(
    cohort: Cohort,
    specs: Sequence[RoundSpec],
    purpose: str,
    files: Files,
    level: Keep,
    clean: Sequence[Checkpoint],
    kept: Kept | None = None,
) -> Lane:
    """The project's model, replayed from the last of `clean`, which `passed` gives. Or from round zero and `kept`."""
    start = clean[-1] if clean else None
    kept, done = (start.kept, start.rounds) if start else (kept, 0)
    lane = Lane(MAIN, memory=cohort.family.memory(files, level, kept, done + 1))
    lane.checkpoints = [*clean, *replay_from(cohort, {lane: start}, specs, purpose, files, clean)]
    return lane


def replay_standbys(
    cohort: Cohort,
    lanes: Sequence[Lane],
    specs: Sequence[RoundSpec],
    files: Files,
    held: Sequence[Checkpoint],
) -> list[Checkpoint]:
    """Until its site joins, a standby is the model. So it can start from a checkpoint, and renew a lost one."""
    starts = {lane: next(reversed(passed(cohort, specs, held, without=lane.without)), None) for lane in lanes}
    return replay_from(cohort, starts, specs, "standbys", files, passed(cohort, specs, held))


def replay_from(
    cohort: Cohort,
    starts: dict[Lane, Checkpoint | None],
    specs: Sequence[RoundSpec],
    purpose: str,
    files: Files,
    clean: Sequence[Checkpoint] = (),
) -> list[Checkpoint]:
    """Replay each lane from its start, or from round zero.

    Returns a new checkpoint for each join that has none among `clean`, if some lane reaches it as the model would.
    """
    for lane, start in starts.items():
        if start is not None:
            _resume(cohort, lane, start, specs, files)
    own, new = course(cohort, specs), list[Checkpoint]()
    expected = trails.along(cohort, own)

    def before_round(lane: Lane, done: int) -> None:
        lacking = all(one.rounds != done for one in (*clean, *new))
        if lacking and lane.trail == expected[done] and has_newcomer(cohort, lane, own[done]):
            new.extend(take(files, lane, done))

    done = {lane: start.rounds for lane, start in starts.items() if start is not None}
    replay(cohort, [*starts], specs, purpose, done=done, before_round=before_round)
    return new


def has_newcomer(cohort: Cohort, lane: Lane, spec: RoundSpec) -> bool:
    return not lane.sites.issuperset(trails.players(cohort, spec))


def _resume(cohort: Cohort, lane: Lane, start: Checkpoint, specs: Sequence[RoundSpec], files: Files) -> None:
    lane.take_up(Model.from_bytes(files.read(start.model.file)), start.model)
    for spec in course(cohort, specs, lane.without)[: start.rounds]:
        if members := trails.players(cohort, spec, lane.without):
            lane.present = {*members} - {*spec.silent}
