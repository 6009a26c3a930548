"""The one place that refuses settings which are each valid, but can't work together."""

from unfed.config.settings import Settings
from unfed.errors import InputError, unknown
from unfed.families.base import family_of
from unfed.families.neural.strategies import STRATEGIES
from unfed.protocol.fixed_point import MOST_TERMS


def validate(settings: Settings) -> None:
    family = family_of(settings.model, settings.data)
    if settings.training.strategy not in STRATEGIES:
        raise unknown("training.strategy", settings.training.strategy, [*STRATEGIES])
    if len(settings.data.classes) < 2:
        raise InputError("data.classes must hold at least two classes")
    if (objection := family.objection(settings)) is not None:
        raise InputError(objection)
    if len(settings.sites) > MOST_TERMS:
        raise InputError(f"A project can have at most {MOST_TERMS:,} sites.")
