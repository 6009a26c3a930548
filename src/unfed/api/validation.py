"""The one place that refuses settings which are each valid, but can't work together."""

from unfed.api.encoders import check_encoders
from unfed.config.budget import objection_to_noise
from unfed.config.settings import Settings
from unfed.data.holdout import objection_to_holdout
from unfed.data.schema.label_columns import objection_to_labels
from unfed.errors import InputError, unknown
from unfed.families.base import family_of
from unfed.families.neural.strategies import STRATEGIES
from unfed.protocol.fixed_point import MOST_TERMS
from unfed.targets.choice import target_for


def validate(settings: Settings, *, draft: bool = False) -> None:
    """A `draft` is from before the data is read, and so has no inputs yet."""
    if not draft:
        check_encoders(settings)
    family = family_of(settings.model, settings.data)
    if settings.training.strategy not in STRATEGIES:
        raise unknown("training.strategy", settings.training.strategy, [*STRATEGIES])
    schema = settings.data
    if len(schema.classes) < target_for(schema.multi_label).fewest_classes:
        raise InputError(
            f"data.classes must hold at least {'one label' if schema.multi_label else 'two classes'}"
        )
    if (objection := objection_to_labels(schema) or objection_to_holdout(schema)) is not None:
        raise InputError(objection)
    if schema.label_columns and schema.classes != schema.label_columns:
        raise InputError("data.classes must list the same labels as data.label_columns, in the same order.")
    if schema.multi_label and not family.takes_several_labels:
        raise InputError(
            f"A model that is {family.title} predicts one class a row. For several labels, use a network or "
            "model.kind = 'closed-form'."
        )
    for name in ("monotone", "depth", "trees"):
        if getattr(settings.model, name) and settings.model.kind != "trees":
            raise InputError(f"model.{name} goes with model.kind = 'trees'")
    if (objection := family.objection(settings)) is not None:
        raise InputError(objection)
    if settings.privacy.epsilon is not None and (objection := _objection_to_noise(settings)) is not None:
        raise InputError(f"privacy.epsilon can't be used here: {objection}.")
    if len(settings.sites) > MOST_TERMS:
        raise InputError(f"A project can have at most {MOST_TERMS:,} sites.")


def _objection_to_noise(settings: Settings) -> str | None:
    training, erasure, schema = settings.training, settings.erasure, settings.data
    objections = {
        "pretrained encoders have no private form": settings.model.encoder_sources,
        "training is by DP-SGD, so training.strategy must be 'fedavg'": training.strategy != "fedavg",
        "each site samples its own people, so training.sites_per_round must be 0": training.sites_per_round,
        "each standby would cost a run, so take out erasure.standbys": erasure.standbys is True,
        "no method that uses footprints is private, so take out erasure.keep": erasure.keep
        in ("footprints", "updates"),
        "a run needs every site, so take out deployment.quorum": settings.deployment.quorum
        not in ("auto", 1),
        "the scaler comes from noisy histograms, so take out model.scaling": settings.model.scaling
        != "robust",
    }
    return next((reason for reason, holds in objections.items() if holds), objection_to_noise(schema))
