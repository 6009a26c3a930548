"""Strategies side by side on the project's own data, and what each site gains over training alone."""

import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from unfed.config.defaults import under_strategy
from unfed.config.permissions import Permission
from unfed.config.settings import TrainingSettings
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.evaluation import evaluate
from unfed.coordinator.lanes import Lane, RoundSpec
from unfed.errors import UnfedError, unknown
from unfed.families.base import families
from unfed.models.model import Model
from unfed.protocol.view import TEST_SITE, Rows
from unfed.store.events import MAIN
from unfed.training.rounds import replay, run_round
from unfed.training.tracking import History, Tracker

ALONE = "alone"


def compare_strategies(
    cohort: Cohort, settings: TrainingSettings, names: Sequence[str], skipped: dict[str, str]
) -> list[dict[str, Any]]:
    """A row that was not asked for by name, and that its family can't give, goes to `skipped` with the reason."""
    variants = {
        name: how for family in families() for name, how in family.variants(cohort.view.schema.kind).items()
    }
    for name in names:
        if name not in (*variants, ALONE):
            raise unknown("strategy", name, [*variants, ALONE])
    rows = []
    for name in dict.fromkeys(names or [*variants, ALONE]):
        if name == ALONE:
            if not names and (lacking := cohort.federation.lacks(Permission.ALONE, cohort.sites)):
                skipped[name] = f"It {lacking}."
            else:
                rows.append(alone(cohort, settings))
            continue
        under, strategy = _under_family_of(cohort, variants[name]["kind"]), variants[name].get("strategy")
        own = under_strategy(dict(settings), cohort.view.schema.kind, strategy or settings.strategy)
        train = _in_rounds if under.family.incremental else _in_one_round
        try:
            rows.append({"method": name} | train(under, TrainingSettings(**own)))
        except UnfedError as error:
            if names or under.family.incremental:
                raise
            skipped[name] = str(error)
    return rows


def _under_family_of(cohort: Cohort, kind: str) -> Cohort:
    """The same sites under the project's own model if it is of that family, or else under `kind`."""
    view = replace(cohort.view, model=cohort.view.model.model_copy(update={"kind": kind, "encoder": None}))
    return (
        cohort.unrecorded()
        if type(view.family) is type(cohort.family)
        else replace(cohort.unrecorded(), view=view)
    )


def _in_one_round(cohort: Cohort, settings: TrainingSettings) -> dict[str, Any]:
    lane = Lane(MAIN)
    entry = run_round(cohort, [lane], RoundSpec(1, settings, cohort.sites), "rehearsal")
    accuracy, auc = _global(cohort, [lane.trained()])
    row = {"seconds": entry.seconds, "rounds": 1, "global_accuracy": accuracy, "global_auc": auc}
    at_sites = _at_sites(cohort, lane.trained())
    return {name: value for name, value in row.items() if value is not None} | {"sites": at_sites}


def _in_rounds(cohort: Cohort, settings: TrainingSettings) -> dict[str, Any]:
    lane, tracker, entries = Lane(MAIN, scored=True), Tracker([], None), []
    for number in range(1, settings.rounds + 1):
        cohort.progress(settings.strategy, number - 1, settings.rounds)
        tracker.note(
            run_round(cohort, [lane], RoundSpec(number, settings, cohort.sites), "rehearsal"), lane.trained()
        )
        if number == settings.rounds or tracker.full:
            entries += tracker.measure(cohort)
    cohort.progress(settings.strategy, settings.rounds, settings.rounds)
    history, began = History.of(entries), time.perf_counter()
    model = cohort.family.with_solved_head(cohort, lane.trained(), sorted(lane.present))
    row: dict[str, Any] = {
        "seconds": sum(entry.seconds for entry in entries) + time.perf_counter() - began,
        "rounds": settings.rounds,
    }
    row |= {name: value for name, value in history.rounds[-1].items() if name != "round"}
    for name in ("global_accuracy", "negative_flip_rate", "backward_transfer"):
        known = [metrics[name] for metrics in history.rounds if metrics[name] is not None]
        row[f"mean_{name}"] = fmean(known) if known else None
    accuracy, auc = _global(cohort, [model])
    row |= {"aipfr": history.aipfr, "consistency": history.consistency, "global_auc": auc}
    if model.head is not None:
        row["global_accuracy"] = accuracy
    row["sites"] = _at_sites(cohort, model)
    for site, accuracy in tracker.retention.local.items():
        row["sites"].setdefault(site, {})["personal_accuracy"] = accuracy
    return {name: value for name, value in row.items() if value is not None}


def alone(cohort: Cohort, settings: TrainingSettings) -> dict[str, Any]:
    """Each site trains for as many epochs as it would on average in the consortium, on its own rows only."""
    cohort, began = cohort.unrecorded(), time.perf_counter()
    # Every site's consent, since the total less all the others' own sums is the last one's.
    cohort.federation.require(Permission.ALONE, "Training alone", cohort.sites)
    sites = cohort.family.able_alone(cohort)
    share = min(1.0, (settings.sites_per_round or len(sites)) / len(sites))
    rounds = max(1, round(settings.rounds * share)) if cohort.family.incremental else 1
    # The others differ from FedAvg only in how they hold sites together.
    strategy = "fast" if settings.strategy == "fast" else "fedavg"
    own = settings.model_copy(update={"strategy": strategy, "lr_decay": settings.lr_decay ** (1 / share)})
    lanes = {site: Lane(site, without=frozenset(sites) - {site}) for site in sites}
    replay(
        cohort,
        list(lanes.values()),
        [RoundSpec(number, own, sites) for number in range(1, rounds + 1)],
        ALONE,
    )
    models = {site: cohort.family.with_solved_head(cohort, lanes[site].trained(), [site]) for site in sites}
    seconds = time.perf_counter() - began
    at_sites = {
        site: own for site, model in models.items() for own in _at_sites(cohort, model, [site]).values()
    }
    local = [figures.setdefault("personal_accuracy", figures["accuracy"]) for figures in at_sites.values()]
    accuracy, auc = _global(cohort, list(models.values()))
    row = {
        "method": ALONE,
        "seconds": seconds,
        "rounds": rounds,
        "global_accuracy": accuracy,
        "global_auc": auc,
    }
    row |= {"mean_local_accuracy": fmean(local), "worst_local_accuracy": min(local)} if local else {}
    return {name: value for name, value in row.items() if value is not None} | {"sites": at_sites}


def _global(cohort: Cohort, models: Sequence[Model]) -> tuple[float | None, float | None]:
    """The models' mean accuracy and AUC on the test set, or else on all sites' holdout rows."""
    evaluation = evaluate(cohort, models, Rows("holdout"), [TEST_SITE] if cohort.has_test_set else None)
    figures = [f for at in range(len(models)) if (f := evaluation.figures(at)) is not None]
    aucs = [f.auc for f in figures if f.auc is not None]
    return fmean(f.accuracy for f in figures) if figures else None, fmean(aucs) if aucs else None


def _at_sites(cohort: Cohort, model: Model, sites: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    evaluation = evaluate(cohort, [model], Rows("holdout"), sites or cohort.sites, by_site=True)
    figures = {site: evaluation.at(site, 0) for site in sites or cohort.sites}
    return {site: {"accuracy": f.accuracy, "auc": f.auc} for site, f in figures.items() if f is not None}
