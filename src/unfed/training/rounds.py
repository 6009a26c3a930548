"""One round of federated training, for any number of lanes."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unfed.config import TrainingSettings
from unfed.errors import RefusedError
from unfed.keys import key
from unfed.models.model import Model
from unfed.tasks import Lane, Recipe, Train, Update
from unfed.tensors import Array, digest
from unfed.training import strategies
from unfed.training.average import Average
from unfed.training.consortium import Consortium
from unfed.training.priors import Priors
from unfed.training.trace import Trace

# No sound run comes near this weight, and one that passes it does not come back.
_RUNAWAY = 1e6


@dataclass(frozen=True)
class Plan:
    """A round: its number, its settings, and the sites that were there to be sampled."""

    number: int
    settings: TrainingSettings
    sites: tuple[str, ...]
    silent: tuple[str, ...] = ()
    """Those of them that gave no good reply. They still draw their lots, so nobody else takes their place."""


@dataclass(eq=False)
class Learner:
    """The coordinator's end of a lane: one model in training."""

    name: str
    model: Model | None = None
    """None until its first round with a site, when it starts from the seed."""
    without: frozenset[str] = frozenset()
    variant: int = 0
    """Any number but 0 gives it randomness of its own."""
    sites: set[str] = field(default_factory=set)
    """The sites that it descends from."""
    trace: Trace | None = None
    trainable: Array | None = None
    scored: bool = False
    """Whether sites report their locally trained model's accuracy."""

    def trained(self) -> Model:
        if self.model is None:
            raise RefusedError(
                "No remaining site has training rows in any round, so there is no model to train."
            )
        return self.model


def sample(sites: Sequence[str], count: int, seed: int) -> list[str]:
    """Each site draws its own lot, so one that leaves changes nobody else's."""
    if not 0 < count < len(sites):
        return list(sites)
    return sorted(sorted(sites, key=lambda site: key(seed, "lot", site))[:count])


def lane(
    consortium: Consortium, learner: Learner, plan: Plan, recipe: Recipe, members: Sequence[str]
) -> Lane:
    """What the sites are sent for `learner`."""
    recipe = replace(recipe, score_holdout=True) if learner.scored else recipe
    sent = Lane(
        learner.trained(), recipe, key(plan.settings.seed, learner.variant, plan.number), learner.trainable
    )
    priors = None if recipe.mislabel_forgotten else _priors(consortium, sent.model, plan.settings, members)
    return sent if priors is None else replace(sent, prior=priors.pooled, adjustment=priors.adjustment)


def _priors(
    consortium: Consortium, model: Model, settings: TrainingSettings, members: Sequence[str]
) -> Priors | None:
    if not strategies.uses_prior(settings):
        return None
    return consortium.priors(members, model.classes, settings.sites_per_round or len(members))


def play_round(
    consortium: Consortium,
    learners: Sequence[Learner],
    plan: Plan,
    purpose: str,
    recipe: Recipe | None = None,
    *,
    replay: bool = False,
) -> dict[str, Any]:
    """Advance each learner by one round, and return the round's ledger entry, which is now in the journal."""
    began, settings = time.perf_counter(), plan.settings
    recipe = recipe or strategies.recipe(settings, plan.number)
    able = {*consortium.sites, *(consortium.holders if recipe.mislabel_forgotten else ())}
    at_site: dict[str, list[_Tray]] = defaultdict(list)
    trays = []
    for learner in learners:
        if members := [site for site in plan.sites if site in able and site not in learner.without]:
            _start(consortium, learner, members, settings.seed)
            trays.append(tray := _Tray(consortium, learner, lane(consortium, learner, plan, recipe, members)))
            if settings.reweight and (priors := _priors(consortium, tray.lane.model, settings, members)):
                tray.average.weight += priors.inertia(plan.number)
            for site in sample(members, settings.sites_per_round, tray.lane.seed):
                at_site[site].append(tray)

    tasks = {
        site: Train(consortium.view, tuple(tray.lane for tray in some), plan.number)
        for site, some in at_site.items()
        if site not in plan.silent
    }
    # Candidates in a search may diverge one by one. A round of the record takes all of a reply, or none.
    whole = replay or consortium.quorum is not None
    silent = set(tasks)
    for site, reply in consortium.federation.run(tasks):
        sound = [update is None or bool(np.isfinite(update.delta).all()) for update in reply.lanes]
        if whole and not all(sound):
            consortium.federation.faults[site] = "Its update was not finite."
            sound = [False] * len(sound)
        else:
            silent.remove(site)
        for tray, update, good in zip(at_site[site], reply.lanes, sound, strict=True):
            if not good:
                tray.record.setdefault("dropped", []).append(site)
            elif update is not None:
                tray.take(site, update, strategies.weight(settings, update))

    diverged = silent == set(tasks) and all(
        any(site in tray.record.get("dropped", ()) for tray in at_site[site]) for site in tasks
    )
    if tasks and diverged:
        raise _diverged(plan.number)
    consortium.require_quorum(len(tasks), silent, f"Round {plan.number}", everyone=replay)
    lanes = {tray.learner.name: tray.close(plan.number, whole) for tray in trays}
    entry: dict[str, Any] = {"purpose": purpose, "number": plan.number, "lanes": lanes}
    if silent or plan.silent:
        entry["silent"] = sorted({*silent, *plan.silent})
    entry["seconds"] = round(time.perf_counter() - began, 4)
    consortium.journal.append(("round", entry))
    return entry


def play(consortium: Consortium, learners: Sequence[Learner], plans: Iterable[Plan], purpose: str) -> None:
    plans = list(plans)
    for done, plan in enumerate(plans):
        consortium.progress(purpose, done, len(plans))
        play_round(consortium, learners, plan, purpose, replay=True)
    consortium.progress(purpose, len(plans), len(plans))


def _start(consortium: Consortium, learner: Learner, members: Sequence[str], seed: int) -> None:
    learner.sites.update(members)
    if learner.model is None:
        weights = consortium.architecture(consortium.classes).initial_weights(key(seed, learner.variant))
        learner.model = Model(weights, consortium.scaler(members), consortium.classes)


class _Tray:
    """Collects one lane's updates as they come."""

    def __init__(self, consortium: Consortium, learner: Learner, lane: Lane) -> None:
        self.learner, self.lane = learner, lane
        self.average = Average(consortium.architecture(lane.model.classes).layout)
        self.weights: dict[str, float] = {}
        self.record: dict[str, Any] = {"hashes": {}}

    def take(self, site: str, update: Update, weight: float) -> None:
        self.average.add(update.delta, weight)
        self.weights[site] = weight
        self.record["hashes"][site] = digest(update.delta)
        if update.signature is not None:
            self.record.setdefault("signatures", {})[site] = update.signature
        if update.holdout_accuracy is not None:
            self.record.setdefault("local_accuracy", {})[site] = round(update.holdout_accuracy, 4)
        if self.learner.trace is not None:
            self.learner.trace.hold(site, update.delta)

    def close(self, number: int, may_rest: bool) -> dict[str, Any]:
        shares = {site: weight / self.average.weight for site, weight in self.weights.items()}
        model = self.lane.model
        if shares:
            delta = self.average.delta()
            self.learner.model = model = model.with_weights(model.weights + delta)
            if self.learner.trace is not None:
                self.learner.trace.close_round(number, shares, delta)
        largest = np.abs(model.weights[: self.average.layout.trainable]).max()
        if not largest < _RUNAWAY or ("dropped" in self.record and not shares and not may_rest):
            raise _diverged(number)
        return {"weights": shares, **self.record}


def _diverged(number: int) -> RefusedError:
    return RefusedError(
        f"Training diverged in round {number}: the weights grew without bound. "
        "That round was not kept. Lower training.lr in unfed.toml and run the command again."
    )
