"""A network's round: send each sampled site its lanes, and move each lane by the mean of the updates."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from unfed.config.settings import TrainingSettings
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.lanes import Lane, Played, RoundSpec
from unfed.errors import RefusedError
from unfed.families.neural import average
from unfed.families.neural.architecture import network_of
from unfed.families.neural.scaling import scaler
from unfed.families.neural.strategies import STRATEGIES
from unfed.families.neural.strategies.fedavg import Priors
from unfed.families.neural.tasks import LaneTask, LocalTraining, Train
from unfed.families.neural.update_log import UpdateLog
from unfed.models.model import Model
from unfed.protocol.sums import Contribution, Totals
from unfed.runtime.seeding import key
from unfed.runtime.tensors import Array, Layout
from unfed.store.events import LaneRecord

# No sound run comes near this weight, and one that passes it does not come back.
_RUNAWAY = 1e6


def train_lanes(
    cohort: Cohort,
    lanes: Sequence[Lane],
    spec: RoundSpec,
    local: LocalTraining,
    trainable: Array | None = None,
    *,
    everyone: bool = False,
) -> Played:
    settings = spec.settings
    able = {*cohort.sites, *(cohort.holders if local.mislabel_forgotten else ())}
    sent: dict[Lane, LaneTask] = {}
    resting: dict[Lane, float] = {}
    layouts: dict[Lane, Layout] = {}
    at_site: dict[str, tuple[Lane, ...]] = defaultdict(tuple)
    for lane in lanes:
        if members := [site for site in spec.sites if site in able and site not in lane.without]:
            _start(cohort, lane, members, settings.seed)
            layouts[lane] = network_of(cohort.view, lane.trained().classes).layout
            lane.present = {*members} - {*spec.silent}
            sent[lane] = lane_task(cohort, lane, spec, local, members, len(sent), trainable)
            priors = _priors(cohort, lane.trained(), settings, members) if settings.reweight else None
            resting[lane] = priors.inertia(spec.number) if priors else 0.0
            sampled = [] if spec.void else sample(members, settings.sites_per_round, sent[lane].seed)
            for site in {*sampled} - {*spec.silent}:
                at_site[site] += (lane,)

    # The record must hold a site for all lanes or for none. Candidates in a search may diverge one by one.
    whole = everyone or cohort.quorum is not None
    tasks = {
        group: Train(cohort.view, tuple(sent[lane] for lane in group), whole, round=spec.number)
        for group in {*at_site.values()}
    }

    def log_updates(site: str, reply: Contribution) -> None:
        for lane, weight in zip(at_site[site], reply.figures["weight"].tolist(), strict=True):
            if isinstance(lane.memory, UpdateLog) and weight:
                update = reply.arrays[f"update {sent[lane].number}"]
                lane.memory.hold(site, average.unweighted(layouts[lane], update, weight))

    totals = cohort.federation.sum(
        {site: tasks[group] for site, group in at_site.items()}, disclose=log_updates, again=False
    )
    voided = {site for site, report in totals.reports.items() if whole and report.figures["diverged"][0]}
    cohort.federation.faults.update(dict.fromkeys(voided, "Its update was not finite."))
    records = {
        lane: lane_record(totals, task.number, {s: g.index(lane) for s, g in at_site.items() if lane in g})
        for lane, task in sent.items()
    }
    if any(record.dropped and not record.hashes for record in records.values()) and (
        not whole or voided == {*at_site}
    ):
        raise _diverged(spec.number)
    silent = totals.silent | voided
    cohort.require_quorum(len(at_site), silent, f"Round {spec.number}", everyone=everyone)
    for lane, task in sent.items():
        records[lane] = _advance(layouts[lane], lane, task, spec, totals, records[lane], resting[lane])
        lane.present -= silent
    return Played({lane.name: record for lane, record in records.items()}, silent, totals.void)


def sample(sites: Sequence[str], count: int, seed: int) -> list[str]:
    """Each site draws its own lot, so one that leaves changes nobody else's."""
    if not 0 < count < len(sites):
        return list(sites)
    return sorted(sorted(sites, key=lambda site: key(seed, "lot", site))[:count])


def lane_task(
    cohort: Cohort,
    lane: Lane,
    spec: RoundSpec,
    local: LocalTraining,
    members: Sequence[str],
    number: int = 0,
    trainable: Array | None = None,
) -> LaneTask:
    """What the sites are sent for `lane`."""
    settings, model = spec.settings, lane.trained().bare()
    priors = None if local.mislabel_forgotten else _priors(cohort, model, settings, members)
    return LaneTask(
        model,
        replace(local, score_holdout=True) if lane.scored else local,
        key(settings.seed, lane.variant, spec.number),
        number,
        weighting=settings.strategy if settings.reweight else "fedavg",
        disclosed=lane.memory is not None,
        trainable=trainable,
        prior=priors.pooled if priors else None,
        adjustment=priors.adjustment if priors else 1.0,
    )


def lane_record(totals: Totals, number: int, places: Mapping[str, int]) -> LaneRecord:
    """For the ledger. `places` says where the lane stood among each site's lanes."""
    name, weights, hashes, signatures, accuracies, dropped = f"update {number}", {}, {}, {}, {}, []
    for site, report in totals.reports.items():
        if (at := places.get(site)) is None:
            continue
        if report.figures["diverged"][at]:
            dropped.append(site)
        elif weight := float(report.figures["weight"][at]):
            weights[site], hashes[site] = weight, report.hashes[name]
            if name in report.signatures:
                signatures[site] = report.signatures[name]
            if not math.isnan(accuracy := float(report.figures["holdout_accuracy"][at])):
                accuracies[site] = round(accuracy, 4)
    return LaneRecord(hashes, signatures or None, weights, dropped or None, accuracies or None)


def _advance(
    layout: Layout,
    lane: Lane,
    task: LaneTask,
    spec: RoundSpec,
    totals: Totals,
    record: LaneRecord,
    resting: float,
) -> LaneRecord:
    """Move the lane's model. Returns its record, with the sites' weights as shares."""
    shares: dict[str, float] = {}
    if record.weights:
        total = float(totals[f"weight {task.number}"]) + resting
        shares = {site: weight / total for site, weight in record.weights.items()}
        delta = average.mean_update(layout, task.number, totals, total)
        lane.model = _stepped(layout, lane.trained(), delta, spec.settings)
        if isinstance(lane.memory, UpdateLog):
            lane.memory.close_round(spec.number, shares, delta, 1 / (1 - spec.settings.server_momentum))
    if not np.abs(lane.trained().weights[: layout.trainable]).max() < _RUNAWAY:
        raise _diverged(spec.number)
    return replace(record, weights=shares)


def _stepped(layout: Layout, model: Model, delta: Array, settings: TrainingSettings) -> Model:
    """Moved by the mean update, with Nesterov's momentum on the trainable weights."""
    weights, velocity = model.weights + delta, None
    if momentum := settings.server_momentum:
        velocity = delta[: layout.trainable]
        if model.velocity is not None:
            velocity = velocity + momentum * model.velocity
        weights[: layout.trainable] += momentum * velocity
    wants_head = settings.solve_head and not model.multi_label
    return replace(model.with_weights(weights), velocity=velocity, wants_head=wants_head)


def _start(cohort: Cohort, lane: Lane, members: Sequence[str], seed: int) -> None:
    lane.sites.update(members)
    if lane.model is None:
        weights = network_of(cohort.view, cohort.classes).initial_weights(key(seed, lane.variant))
        fitted = scaler(cohort, members) if lane.inputs is None else scaler(cohort, members) * lane.inputs
        lane.model = Model(weights, fitted, cohort.classes, multi_label=cohort.view.schema.multi_label)


def _priors(
    cohort: Cohort, model: Model, settings: TrainingSettings, members: Sequence[str]
) -> Priors | None:
    sites = tuple(site for site in members if cohort.statuses[site].training_rows)
    sampled = min(settings.sites_per_round or len(members), len(sites))
    return cohort.once(
        (settings.strategy, sites, model.classes, sampled),
        lambda: STRATEGIES[settings.strategy].priors(cohort.outcome_counts(sites, model.classes), sampled),
    )


def _diverged(number: int) -> RefusedError:
    return RefusedError(
        f"Training diverged in round {number}: the weights grew without bound. "
        "That round was not kept. Lower training.lr in unfed.toml and run the command again."
    )
