"""The one round of boosted trees: learn the bins, grow the boosters, and blend them."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unfed.coordinator.cohort import Cohort
from unfed.coordinator.evaluation import positive_index
from unfed.coordinator.lanes import Lane, record_of
from unfed.data.packing import category_spans
from unfed.errors import RefusedError
from unfed.families.trees import binning, blending, growth
from unfed.families.trees.booster import Booster
from unfed.families.trees.forest import Forest, Tree, outputs_for
from unfed.families.trees.recipes import recipes
from unfed.families.trees.tasks import LOST_TRACK, CountFiner, CountValues, Grow, Setup, Step, TryBlends
from unfed.families.trees.units import UNIT
from unfed.models.model import Model
from unfed.protocol.sums import SumTask, Totals
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array
from unfed.store.events import LaneRecord

_SMALLEST_LEAF = 5
_NO_SCALER = np.empty((2, 0), np.float32)


class _SilenceError(Exception):
    def __init__(self, sites: set[str]) -> None:
        self.sites = sites


def fit(cohort: Cohort, lane: Lane, sites: Sequence[str], number: int, *, everyone: bool) -> LaneRecord:
    """If a site falls silent and the quorum allows, the fit starts again without it."""
    silent = set[str]()
    while True:
        attempt = _Fit(cohort, [site for site in sites if site not in silent], number)
        try:
            lane.model, lane.details, record = attempt.run()
        except _SilenceError as silence:
            silent |= silence.sites
            cohort.require_quorum(len(sites), silent, f"Round {number}", everyone=everyone)
        else:
            lane.sites = lane.present = {*sites} - silent
            return record


class _Fit:
    def __init__(self, cohort: Cohort, sites: Sequence[str], number: int) -> None:
        self._cohort, self._sites, self._number, self._view = cohort, sites, number, cohort.view
        self._name, self._steps = secrets.token_hex(8), list[Step]()
        self._least = max(cohort.view.min_group, _SMALLEST_LEAF)
        self._validating = 0
        """How many of the sites have enough validation rows to add them to a sum."""

    def run(self) -> tuple[Model, dict[str, Any], LaneRecord]:
        """The model, what was chosen for it, and each site's signed hash of its first counts."""
        view, classes = self._view, self._cohort.classes
        census = self._sum(CountValues(view, classes, round=self._number))
        if not (rows := census.rows):
            raise RefusedError("No site has as many training rows as its minimum group.")
        bins, shares = binning.learn(
            census["numbers"],
            census["categories"],
            category_spans(view.schema),
            self._finer,
            rows,
            self._least,
        )
        outputs, priors = outputs_for(classes), np.log((census["classes"] + 0.5) / rows)
        base = np.rint((np.diff(priors) if outputs == 1 else priors) * UNIT).astype(np.int64)
        trends, chosen = self._trends(), recipes(view.model)
        boosters = [
            Booster(recipe, at, bins, trends, outputs, self._least) for at, recipe in enumerate(chosen)
        ]
        self._grow(boosters, Setup(classes, bins, base, len(chosen), max(recipe.depth for recipe in chosen)))

        def model(first: Array, iterations: Sequence[Sequence[Tree]]) -> Model:
            return Model(Forest.of(bins, shares, first, rows, iterations).to_weights(), _NO_SCALER, classes)

        tapers = [
            blending.taper(b.losses) if view.model.trees is None else np.ones(len(b.trees)) for b in boosters
        ]
        models = tuple(model(0 * base, _weighted(*pair)) for pair in zip(boosters, tapers, strict=True))
        weights, biases = self._blend(models, base / UNIT)
        kept = [
            _weighted(booster, w * taper) for booster, w, taper in zip(boosters, weights, tapers, strict=True)
        ]
        details = [
            {
                "depth": booster.recipe.depth,
                "trees": len(own),
                "share": round(float(weight / weights.sum()), 2),
            }
            for booster, own, weight in zip(boosters, kept, weights, strict=True)
        ]
        whole = model(np.rint(biases * UNIT), [trees for own in kept for trees in own])
        choices = {"boosters": details, "sites_too_small_to_validate": len(self._sites) - self._validating}
        return whole, choices, record_of(census.reports, "numbers")

    def _trends(self) -> Array:
        """`model.monotone` speaks of the positive class, and the score of the second."""
        schema, monotone = self._view.schema, self._view.model.monotone
        sign = 1 if positive_index(self._cohort, self._cohort.classes, self._sites) else -1
        return np.array([sign * monotone.get(name, 0) for name in (*schema.numbers, *schema.categories)])

    def _finer(self, columns: Array, starts: Array, shift: int) -> Array:
        return self._sum(CountFiner(self._view, self._cohort.classes, columns, starts, shift))["counts"]

    def _grow(self, boosters: Sequence[Booster], setup: Setup) -> None:
        wanted, progress = self._view.model.trees, self._cohort.progress

        def exchange(step: Step, asked: Array, columns: Array, bins: int) -> tuple[Array, Array]:
            # How many there will be is not known, so the bar fills ever more slowly.
            progress("trees", done := len(self._steps), max(600, done + 100))
            self._steps.append(step)
            task = Grow(self._view, self._name, done, None if done else setup, (step,), asked, columns, bins)
            totals = self._sum_or_replay(task, setup)
            return totals["histograms"], totals["losses"]

        def enough(booster: Booster) -> bool:
            return (
                booster.recipe.has_settled(booster.losses) if wanted is None else len(booster.trees) >= wanted
            )

        slots = len(boosters) * len(setup.base)
        growth.grow(boosters, np.zeros((slots, len(setup.bins.sizes)), bool), exchange, enough)
        progress("trees", len(self._steps), len(self._steps))

    def _sum_or_replay(self, task: Grow, setup: Setup) -> Totals:
        """If a site has restarted, all get every step again. Its refusal left no sum that could show its part."""
        try:
            return self._sum(task)
        except RefusedError as error:
            if LOST_TRACK not in str(error):
                raise
        except _SilenceError as silence:
            if not all(LOST_TRACK in self._cohort.federation.fault(site) for site in silence.sites):
                raise
        return self._sum(replace(task, done=0, setup=setup, steps=tuple(self._steps)))

    def _blend(self, models: tuple[Model, ...], base: Array) -> tuple[Array, Array]:
        def trial(weights: Array, biases: Array) -> tuple[Array, Array, Array]:
            totals = self._sum(TryBlends(self._view, models, Rows("validation"), weights, biases))
            self._validating = len(totals.reports)
            return totals["losses"] / UNIT, totals["gradients"] / UNIT, totals["hessians"] / UNIT

        return blending.blend(trial, len(models), base, calibrate=self._view.model.calibrate)

    def _sum(self, task: SumTask) -> Totals:
        totals = self._cohort.federation.sum(dict.fromkeys(self._sites, task), again=False)
        if totals.silent:
            raise _SilenceError(totals.silent)
        return totals


def _weighted(booster: Booster, weights: Array) -> list[list[Tree]]:
    """Its first iterations, each times its weight, as far as those are worth a tree."""
    kept = zip(booster.trees, weights[weights >= 0.005], strict=False)
    return [[tree.scaled(weight) for tree in trees] for trees, weight in kept]
