"""One round of federated training for any number of lanes, and the replay of a record of rounds."""

import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from unfed.config.permissions import Permission
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.lanes import Lane, Played, RoundSpec
from unfed.store.events import Round
from unfed.training import trails

_log = logging.getLogger(__name__)


def run_round(
    cohort: Cohort, lanes: Sequence[Lane], spec: RoundSpec, purpose: str, *, everyone: bool = False
) -> Round:
    """Advance each lane by one round, and return the round's entry for the ledger."""
    for lane in lanes:
        if lane.model is None and not lane.variant and lane.inputs is None:
            lane.trail = trails.START
    entry = timed_round(
        spec, purpose, lambda: cohort.family.run_round(cohort, lanes, spec, everyone=everyone)
    )
    played = replace(spec, silent=tuple(entry.silent or ()), void=bool(entry.void))
    for lane in lanes:
        lane.trail = trails.extended(cohort, lane.trail, played, lane.without)
    return entry


def timed_round(spec: RoundSpec, purpose: str, run: Callable[[], Played]) -> Round:
    began = time.perf_counter()
    records, silent, void = run()
    seconds = round(time.perf_counter() - began, 4)
    _log.info("Round %d (%s) took %.3f s", spec.number, purpose, seconds)
    return Round(
        purpose,
        spec.number,
        records,
        seconds,
        sorted({*silent, *spec.silent}) or None,
        void=void or spec.void or None,
    )


def replay(
    cohort: Cohort,
    lanes: Sequence[Lane],
    specs: Sequence[RoundSpec],
    purpose: str,
    *,
    done: Mapping[Lane, int] = {},
    before_round: Callable[[Lane, int], None] = lambda lane, done: None,
) -> None:
    """Run those rounds again, with every site that they had and that remains. A lane skips those that it has `done`."""
    # A lane that leaves out all of the first round's sites has founders of its own.
    alike: dict[object, tuple[list[RoundSpec], list[Lane]]] = {}
    for lane in lanes:
        skipped, sites = founders(specs, {*cohort.sites} - lane.without)
        own = course(cohort, specs, lane.without)
        alike.setdefault(skipped and (skipped, sites), (own, []))[1].append(lane)
    for at in range(min((done.get(lane, 0) for lane in lanes), default=0), len(specs)):
        cohort.progress(purpose, at, len(specs))
        for own, group in alike.values():
            if due := [lane for lane in group if done.get(lane, 0) <= at]:
                for lane in due:
                    before_round(lane, at)
                cohort.journal.append(run_round(cohort, due, own[at], purpose, everyone=True))
    cohort.progress(purpose, len(specs), len(specs))


def course(cohort: Cohort, specs: Sequence[RoundSpec], without: Collection[str] = ()) -> list[RoundSpec]:
    """The record, as a lane without those sites replays it."""
    if sampled_without_consent(cohort, specs):
        specs = [
            replace(spec, settings=spec.settings.model_copy(update={"sites_per_round": 0})) for spec in specs
        ]
    # As if the earliest sites that remain had founded the consortium. Skipping the rounds before they
    # joined could leave a model with one round of training.
    skipped, sites = founders(specs, {*cohort.sites} - {*without})
    return [
        *(replace(spec, sites=sites, silent=(), void=False) for spec in specs[:skipped]),
        *specs[skipped:],
    ]


def sampled_without_consent(cohort: Cohort, specs: Sequence[RoundSpec]) -> bool:
    """A replay then takes every site in each round, so that no operator can hold up an erasure."""
    sampled = any(0 < spec.settings.sites_per_round < len(spec.sites) for spec in specs)
    return sampled and bool(cohort.federation.refusing(Permission.SAMPLING, cohort.sites))


def playing_alone(cohort: Cohort, specs: Sequence[RoundSpec]) -> list[str]:
    """Under masks, the sites that would be the only one in some round of a replay, and so have no mask."""
    groups = ({*spec.sites} & {*cohort.sites} - {*spec.silent} for spec in specs if cohort.federation.masked)
    return sorted({site for group in groups if len(group) == 1 for site in group})


def founders(specs: Sequence[RoundSpec], able: Collection[str]) -> tuple[int, tuple[str, ...]]:
    """How many rounds the record has before the first with one of the `able` sites, and which were in that one."""
    for skipped, spec in enumerate(specs):
        if sites := tuple(site for site in spec.sites if site in able):
            return skipped, sites
    return len(specs), tuple(sorted(able))
