"""Closed-form models: sum the sites' statistics of fixed features, solve, and calibrate."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn

from unfed.config.permissions import Permission
from unfed.config.settings import Keep
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.consent import kept_level
from unfed.coordinator.evaluation import evaluate, tuned
from unfed.coordinator.lanes import Lane, Played, RoundSpec
from unfed.coordinator.session import Session
from unfed.coordinator.sharing import keep_shared_model
from unfed.errors import InputError
from unfed.families.base import Family
from unfed.families.closed_form import effects, fitting, points
from unfed.families.closed_form.archive import Archive
from unfed.families.closed_form.card import Card
from unfed.families.closed_form.features import encoding, head
from unfed.families.closed_form.features.base import FixedFeatures
from unfed.families.closed_form.features.choice import fixed_features
from unfed.families.closed_form.features.scorecard import Scorecard
from unfed.families.closed_form.pooling import fingerprints
from unfed.families.closed_form.private.fitting import fit as private_fit
from unfed.families.explanations import Effect, Explainer, Line
from unfed.models import trial
from unfed.models.feed import Feed
from unfed.models.model import Model
from unfed.protocol.messages import KeepPersonalModel
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array
from unfed.store.events import Kept, LaneRecord, Version
from unfed.store.files import Files


class ClosedForm(Family):
    kinds, title, offers = ("closed-form",), "closed-form", ("statistics",)
    uses_all_cores = takes_several_labels = True

    @property
    def features(self) -> FixedFeatures:
        return fixed_features(self.settings, self.schema)

    def objection_to_noise(self) -> str | None:
        return "the size of an own encoder's features is not known" if self.settings.encoder else None

    def try_out(self, classes: Sequence[str]) -> None:
        features = self.features
        if self.settings.encoder is not None:
            trial.try_encoder(self.settings.encoder, features, self.schema.input_shape, features.width)

    def logits(
        self, models: Sequence[Model], feed: Feed, cache: dict[str, Any] | None = None
    ) -> Iterable[Array]:
        features = self.features
        apply = encoding.heads(features, models, feed.features.device)
        if cache is None:
            return encoding.by_model(encoding.encode(features, feed, apply), models)
        if "codes" not in cache:  # the features never change, so rows that are scored again are encoded once
            blocks = encoding.encode(features, feed, lambda codes: codes)
            cache["codes"] = torch.cat(blocks).split(max(512, features.block)) if blocks else []
        return encoding.by_model([*map(apply, cache["codes"])], models)

    def module(self, model: Model) -> nn.Module:
        return head.Whole(self.features, model)

    def check(self, model: Model) -> None:
        if self.settings.encoder:  # kept statistics must never be added to those of another encoder
            head.split(self.features, model.weights, len(model.classes))

    def run_round(self, cohort: Cohort, lanes: Sequence[Lane], spec: RoundSpec, *, everyone: bool) -> Played:
        records, silent = dict[str, LaneRecord](), set[str]()
        for lane in lanes:
            if members := sorted({*spec.sites} & {*cohort.sites} - lane.without - {*spec.silent}):
                if cohort.view.privacy is not None:
                    return Played(private_fit(cohort, lane, members, spec.number), silent)
                records |= fitting.fit(cohort, lane, members, spec.number, everyone=everyone)
                silent |= {*members} - lane.sites
        return Played(records, silent)

    @property
    def usual_keep(self) -> Keep:
        """With encoded inputs, writing each site's statistics takes longer than asking for them again."""
        return "aggregates" if self.schema.encoded else super().usual_keep

    def memory(self, files: Files, level: Keep, kept: Kept | None, first_round: int) -> Archive:
        return Archive(files, kept.files if kept else (), level)

    def able_alone(self, cohort: Cohort) -> tuple[str, ...]:
        return tuple(site for site, summed in fingerprints(cohort).items() if summed)

    def notes(self, cohort: Cohort) -> list[str]:
        if cohort.view.privacy is not None:
            return []
        return [
            f"At {site}, {few} training row(s) sat out: their classes are below its minimum group."
            for site, summed in fingerprints(cohort).items()
            if (
                few := sum(
                    rows for name, rows in cohort.statuses[site].training_rows.items() if name not in summed
                )
            )
        ]

    def personalise(self, session: Session, cohort: Cohort, sites: Sequence[str]) -> dict[str, float | None]:
        """Solved here, since a site that was sent the pooled statistics could take its own from them."""
        if _unsound(session, cohort):
            return {}
        version, accuracies = session.version, {}
        members = [site for site in version.model.sites if site in cohort.sites]
        if cohort.federation.refusing(
            Permission.ALONE, cohort.sites
        ):  # the others' own sums would give its away
            return keep_shared_model(session, cohort, sites)
        willing = [site for site in sites if fingerprints(cohort).get(site)]
        archive = self.memory(session.store.files, kept_level(cohort, session.settings), version.kept, 0)
        for site, model in fitting.personal_models(
            cohort, members, willing, archive, version.details["ridge"]
        ).items():
            model = tuned(cohort, model, [site])
            if cohort.federation.each({site: KeepPersonalModel(cohort.view, model, version.model.file)}):
                figures = evaluate(cohort, [model], Rows("holdout"), [site], by_site=True).at(site, 0)
                accuracies[site] = figures.accuracy if figures else None
        return accuracies

    def personal_obstacle(self, session: Session, cohort: Cohort, site: str) -> str | None:
        if unsound := _unsound(session, cohort):
            return (
                f"Site {site} has no personal model yet. It is solved from every site's statistics, and the data of "
                f"{', '.join(unsound)} is missing or has changed. `unfed train` says which."
            )
        if not fingerprints(cohort).get(site):
            return f"Site {site} has no training rows to make a personal model from."
        return None

    def summary(self, version: Version) -> str:
        if "privacy" in version.details:
            return "The model is closed-form: a linear layer on a few fixed features, solved from noisy sums."
        built_in = (
            "fixed random convolutions" if self.schema.kind == "images" else "a fixed grid for each column"
        )
        features = f"the encoder {self.settings.encoder}" if self.settings.encoder else built_in
        features = "the fixed features of each input" if self.schema.encoded else features
        return (
            f"The model is closed-form: a linear layer on {features}, solved in one round from sums over the sites' "
            "rows. So it has no training curve, and does not depend on how the rows are spread over the sites. Its "
            f"ridge, chosen on validation rows, has the weight of {version.details['ridge']:g} rows."
        )

    def effects(self, session: Session) -> list[Effect]:
        return effects.effects(session) if isinstance(self.features, Scorecard) else []

    def explainer(self, model: Model, files: Files, kept: Kept | None) -> Explainer:
        return self._card(model, files, kept).contributions

    def points_table(self, session: Session) -> list[Line]:
        version = session.version
        return points.table(self._card(session.load(version.model), session.store.files, version.kept))

    def _card(self, model: Model, files: Files, kept: Kept | None) -> Card:
        if not isinstance(self.features, Scorecard):
            raise InputError("Reasons and points need a table's own columns, and no image or encoder.")
        return Card(self.schema, model, files, kept)


def _unsound(session: Session, cohort: Cohort) -> list[str]:
    """The model's sites whose data is not now what it was fitted on."""
    staying = [site for site in session.version.model.sites if site not in session.state.pending_sites]
    return [site for site in staying if site not in cohort.statuses or cohort.statuses[site].changed]


FAMILY = ClosedForm
