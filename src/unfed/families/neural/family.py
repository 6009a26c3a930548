"""Networks, trained by local gradient descent and averaging."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from unfed.config.defaults import BUILT_IN_NETWORKS, DEFAULT_MODELS
from unfed.config.settings import Keep, Settings, TrainingSettings
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.lanes import Lane, Played, RoundSpec
from unfed.coordinator.session import Session
from unfed.errors import RefusedError
from unfed.families.base import Family
from unfed.families.explanations import Heatmaps
from unfed.families.neural import head, private, rounds, saliency
from unfed.families.neural.architecture import Architecture, architecture
from unfed.families.neural.inference import logits
from unfed.families.neural.stack import ModuleStack
from unfed.families.neural.strategies import STRATEGIES
from unfed.families.neural.tasks import Personalise
from unfed.families.neural.update_log import UpdateLog
from unfed.models import trial
from unfed.models.feed import Feed
from unfed.models.model import Model
from unfed.runtime.tensors import Array
from unfed.store.events import Kept
from unfed.store.files import Files


class Neural(Family):
    kinds, title, offers = BUILT_IN_NETWORKS, "a network", ("gradients", "standbys")
    incremental = seeded = takes_several_labels = True

    @classmethod
    def variants(cls, data: str) -> dict[str, dict[str, Any]]:
        return {name: {"kind": DEFAULT_MODELS[data], "strategy": name} for name in STRATEGIES}

    def network(self, classes: Sequence[str]) -> Architecture:
        return architecture(self.settings, self.schema.input_shape, len(classes))

    def objection(self, settings: Settings) -> str | None:
        if self.settings.encoder is not None:
            return "Setting model: an encoder goes with model.kind = 'closed-form'"
        if self.schema.kind == "table" and self.settings.kind in {*self.kinds} - {"mlp"}:
            return f"model.kind = {self.settings.kind!r} is for images; tables take 'trees', 'mlp' or 'closed-form'"
        return None

    def objection_to_noise(self) -> str | None:
        if any(slot.role in ("buffer", "counter") for slot in self.network(self.schema.classes).layout.slots):
            return f"{self.settings.kind} keeps statistics of its rows, as BatchNorm does. Use 'cnn', or GroupNorm"
        return None

    def try_out(self, classes: Sequence[str]) -> None:
        network = self.network(classes)
        if self.settings.own_code is not None:
            trial.try_network(self.settings.own_code, network.template, network.shape, network.outputs)

    def logits(
        self, models: Sequence[Model], feed: Feed, cache: dict[str, Any] | None = None
    ) -> Iterable[Array]:
        return logits(self.network(models[0].classes), models, feed)

    def module(self, model: Model) -> nn.Module:
        network = self.network(model.classes)
        return ModuleStack(network, torch.tensor(network.in_use(model))[None]).module

    def pack(self, model: Model) -> Model:
        """Frozen weights are named by their hash if the module's own code gives them, as it does pretrained ones."""
        model = replace(model, velocity=None)
        if self.settings.own_code is None:
            return model
        network = self.network(model.classes)
        frozen = model.weights[network.layout.frozen]
        if not len(frozen) or not np.array_equal(frozen, network.frozen_weights):
            return model
        return replace(
            model, weights=np.delete(model.weights, network.layout.frozen), frozen=network.frozen_digest
        )

    def unpack(self, model: Model) -> Model:
        if model.frozen is None:
            return model
        network = self.network(model.classes)
        if model.frozen != network.frozen_digest:
            raise RefusedError(
                f"Its {self.settings.kind} has other frozen weights than the coordinator's. "
                "Give every site the same code and the same file of pretrained weights."
            )
        return replace(
            model, weights=network.layout.with_frozen(model.weights, network.frozen_weights), frozen=None
        )

    def device(self, setting: str) -> str:
        return super().device(setting) if self.settings.kind == "mlp" else setting

    @property
    def wants_threads(self) -> bool:
        return self.settings.kind != "mlp"

    def run_round(self, cohort: Cohort, lanes: Sequence[Lane], spec: RoundSpec, *, everyone: bool) -> Played:
        if cohort.view.privacy is not None:
            return private.run_round(cohort, lanes, spec)
        local = STRATEGIES[spec.settings.strategy].local_training(spec.settings, spec.number)
        return rounds.train_lanes(cohort, lanes, spec, local, everyone=everyone)

    def with_solved_head(self, cohort: Cohort, model: Model, sites: Sequence[str]) -> Model:
        return head.with_solved_head(cohort, model, sites) if model.wants_head else model

    def memory(self, files: Files, level: Keep, kept: Kept | None, first_round: int) -> UpdateLog | None:
        if kept is not None and kept.what == level:
            return UpdateLog(files, kept)
        return None if level == "aggregates" else UpdateLog(files, Kept(level, [], first_round))

    def cheap_lanes(self, classes: Sequence[str], most_weights: float = float("inf")) -> bool:
        network = self.network(classes)
        return network.stackable and network.layout.size <= most_weights

    def personalises(self, settings: TrainingSettings) -> bool:
        return STRATEGIES[settings.strategy].personalises

    def personalise(self, session: Session, cohort: Cohort, sites: Sequence[str]) -> dict[str, float | None]:
        """One more round of local training, whose result stays at the site."""
        version, settings = session.version, session.specs()[-1].settings
        spec = RoundSpec(version.rounds + 1, settings, cohort.sites)
        local = STRATEGIES[settings.strategy].local_training(settings, spec.number)
        lane = Lane("personal", session.load(version.model), scored=True)
        sent = rounds.lane_task(cohort, lane, spec, replace(local, score_training=False), cohort.sites)
        # With its head and calibration, since a site that can't train keeps this model.
        sent = replace(sent, model=replace(lane.trained(), velocity=None))
        replies = cohort.federation.each(
            dict.fromkeys(sites, Personalise(cohort.view, sent, version.model.file))
        )
        return {site: reply.holdout_accuracy for site, reply in replies.items()}

    def personal_obstacle(self, session: Session, cohort: Cohort, site: str) -> str | None:
        return None

    def heatmaps(self, model: Model, images: Array, target: str | None) -> Heatmaps:
        return saliency.heatmaps(self.network(model.classes), model, images, target)


FAMILY = Neural
