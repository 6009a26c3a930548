"""Boosted trees for tables, grown from the sites' summed histograms."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import nn

from unfed.config.settings import Settings
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.lanes import Lane, Played, RoundSpec
from unfed.coordinator.session import Session
from unfed.coordinator.sharing import keep_shared_model
from unfed.data.packing import packed
from unfed.errors import InputError, unknown
from unfed.families.base import Family
from unfed.families.explanations import Effect, Explainer
from unfed.families.trees import effects, xgboost_json
from unfed.families.trees.forest import Forest
from unfed.families.trees.module import Trees
from unfed.families.trees.units import UNIT
from unfed.models.feed import Feed
from unfed.models.model import Model
from unfed.runtime.parallel import spread
from unfed.runtime.tensors import Array
from unfed.store.events import Kept, LaneRecord, Version
from unfed.store.files import Files

_ROWS_A_PIECE = 2**13


class BoostedTrees(Family):
    """It is not `seeded`: its draws are the same in every fit, so that the rows alone decide the model."""

    takes_packed = True
    kinds, title = ("trees",), "tree-based"
    uses_all_cores = calibrates_itself = True

    @classmethod
    def variants(cls, data: str) -> dict[str, dict[str, Any]]:
        return super().variants(data) if data == "table" else {}

    def device(self, setting: str) -> str:
        return "cpu"

    def objection(self, settings: Settings) -> str | None:
        # `init` also asks before it has read any data, when the schema has no inputs yet.
        return self._obstacle(self.schema.classes) if all(self.schema.input_shape) else None

    def _obstacle(self, classes: Sequence[str]) -> str | None:
        if self.schema.multi_label:
            return "model.kind = 'trees' predicts one class a row, and not several labels"
        if self.schema.kind == "images" or self.schema.encoded or self.settings.encoder is not None:
            return (
                "model.kind = 'trees' takes a table's numbers and categories, and no image, text or encoder"
            )
        for name in self.settings.monotone:
            if name in self.schema.categories:
                return f"model.monotone names {name!r}, which holds categories. Only a number has an order."
            if name not in self.schema.numbers:
                return str(unknown("column in model.monotone", name, self.schema.numbers))
        if self.settings.monotone and len(classes) != 2:
            return (
                f"model.monotone speaks of the positive class, so it needs two classes, not {len(classes)}."
            )
        return None

    def logits(
        self, models: Sequence[Model], feed: Feed, cache: dict[str, Any] | None = None
    ) -> Iterable[Array]:
        features = feed.features.cpu().numpy()
        pieces = np.array_split(feed.rows, 1 + len(feed.rows) // _ROWS_A_PIECE)
        return (self._logits(Forest.from_model(model, self.schema), features, pieces) for model in models)

    def _logits(self, forest: Forest, features: Array, pieces: Sequence[Array]) -> Array:
        scores = np.hstack(
            spread(lambda rows: forest.scores(forest.bins.code(features, rows)), pieces, together=True)
        )
        return np.asarray(forest.by_class(scores / UNIT).T)

    def module(self, model: Model) -> nn.Module:
        return Trees(Forest.from_model(model, self.schema))

    def run_round(self, cohort: Cohort, lanes: Sequence[Lane], spec: RoundSpec, *, everyone: bool) -> Played:
        from unfed.families.trees.fitting import fit  # imports Numba

        if (obstacle := self._obstacle(cohort.classes)) is not None:
            raise InputError(obstacle)
        records, silent = dict[str, LaneRecord](), set[str]()
        for lane in lanes:
            if members := sorted({*spec.sites} & {*cohort.sites} - lane.without - {*spec.silent}):
                records[lane.name] = fit(cohort, lane, members, spec.number, everyone=everyone)
                silent |= {*members} - lane.sites
        return Played(records, silent)

    def personalise(self, session: Session, cohort: Cohort, sites: Sequence[str]) -> dict[str, float | None]:
        return keep_shared_model(session, cohort, sites)

    def summary(self, version: Version) -> str:
        boosters = "; ".join(
            f"{one['trees']:,} of depth up to {one['depth']}, with {one['share']:.0%} of the weight"
            for one in version.details["boosters"]
        )
        small = version.details["sites_too_small_to_validate"]
        caveat = (
            f"{small:,} of the sites had fewer validation rows than the minimum group, so those rows had no say in "
            "the number of trees, the calibration or the threshold."
            if small
            else "So it does not depend on how the rows are spread over the sites."
        )
        return (
            f"The model is a sum of boosted trees, grown from sums over the sites' rows. {caveat} "
            f"The trees that it keeps for each score: {boosters}."
        )

    def effects(self, session: Session) -> list[Effect]:
        model = session.load(session.version.model)
        return effects.effects(Forest.from_model(model, self.schema), self.schema, model)

    def explainer(self, model: Model, files: Files, kept: Kept | None) -> Explainer:
        forest = Forest.from_model(model, self.schema)

        def explain(features: Array) -> Array:
            codes = forest.bins.code(packed(features, forest.bins.spans), np.arange(len(features)))
            return forest.as_curves(forest.contributions(codes), model)

        return explain

    def as_xgboost(self, model: Model, description: str) -> bytes:
        return xgboost_json.to_json(
            Forest.from_model(model, self.schema), self.schema, model.positive, description
        )


FAMILY = BoostedTrees
