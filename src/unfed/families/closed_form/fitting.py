"""A closed-form model's one round, and its personal models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unfed.coordinator.cohort import Cohort
from unfed.coordinator.lanes import Lane
from unfed.errors import RefusedError
from unfed.families.closed_form.archive import Archive
from unfed.families.closed_form.calibration import calibrate
from unfed.families.closed_form.features.choice import features_of
from unfed.families.closed_form.pooling import Pool, Pooled, SilenceError
from unfed.families.closed_form.solving import solve
from unfed.models.model import Model
from unfed.runtime.tensors import Array
from unfed.store.events import LaneRecord

RIDGES = (0.3, 3.0, 30.0, 300.0, 3000.0)
OWN_WEIGHTS = (1.0, 4.0, 16.0)
# In nats for each step from the usual choice, so that a handful of validation rows can't decide by luck.
_HANDICAP = 0.5


def fit(
    cohort: Cohort, lane: Lane, sites: Sequence[str], number: int, *, everyone: bool
) -> dict[str, LaneRecord]:
    """Returns what the sites sent, for the ledger. A site that falls silent is left out whole, if the quorum allows."""
    archive = lane.memory if isinstance(lane.memory, Archive) else None
    pool, silent = Pool(cohort, archive, number), set[str]()
    while True:
        present = [site for site in sites if site not in silent]
        try:
            pooled = (
                pool.of(present) if lane.inputs is None else _of_inputs(cohort, pool, present, lane.inputs)
            )
            models = solve(features_of(cohort.view), pooled, cohort.classes, RIDGES)
            if not models:
                raise RefusedError("The sites' statistics can't be solved: they are no sums of products.")
            steps = np.abs(np.log10(np.array([*models]) / RIDGES[len(RIDGES) // 2]))
            at, model = calibrate(
                cohort, [*models.values()], pooled.by_class[..., 0], _HANDICAP * steps, present
            )
        except SilenceError as silence:
            silent |= silence.sites
            cohort.require_quorum(len(sites), silent, f"Round {number}", everyone=everyone)
            if archive is not None:
                archive.restart()
        else:
            lane.model, lane.details = model, {"ridge": [*models][at]}
            lane.sites = lane.present = {*present}
            return pool.record()


def _of_inputs(cohort: Cohort, pool: Pool, sites: Sequence[str], inputs: Array) -> Pooled:
    """Lanes that each take some of the inputs share one request for statistics."""
    pooled = cohort.once((_of_inputs, *sites), lambda: pool.of(sites))
    kept = inputs[features_of(cohort.view).positions(pooled.total.used)]
    return replace(pooled, total=pooled.total.restricted(kept))


def personal_models(
    cohort: Cohort, members: Sequence[str], sites: Sequence[str], archive: Archive, ridge: float
) -> dict[str, Model]:
    """For each of `sites` that answers, the model in which its own rows count as much as suits its validation rows."""
    pool, personal = Pool(cohort, archive, 0), {}
    try:
        pooled = pool.of(members)
    except SilenceError as silence:
        raise cohort.federation.unanswered(silence.sites, "A personal model needs every member.") from None
    [shared] = solve(features_of(cohort.view), pooled, cohort.classes, [ridge]).values()
    for site in sites:
        try:
            own, candidates = pool.of([site]), [shared]
            for weight in OWN_WEIGHTS[1:]:
                candidates += solve(
                    features_of(cohort.view), pooled.plus(own, weight - 1), shared.classes, [ridge]
                ).values()
            # Its own class shares, with one row's worth of everyone's.
            everyone = pooled.by_class[..., 0]
            counts = own.by_class[..., 0] + everyone / np.maximum(everyone.sum(0), 1)
            steps = np.abs(np.arange(len(candidates)) - 1)
            personal[site] = calibrate(cohort, candidates, counts, _HANDICAP * steps, [site])[1]
        except SilenceError:
            continue
    return personal
