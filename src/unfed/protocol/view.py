"""How a task names the data that it is about."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from unfed.config.budget import Plan
from unfed.config.schema import Schema
from unfed.config.settings import ModelSettings, Settings
from unfed.families.base import Family, family_of
from unfed.targets.base import Target
from unfed.targets.choice import target_for

TEST_SITE = "(test set)"

type Part = Literal["train", "validation", "holdout"]
type Side = Literal["retained", "forgotten", "both"]


@dataclass(frozen=True)
class View:
    """How a site is to see its data. People are named by the token of the request that listed them."""

    schema: Schema
    model: ModelSettings
    min_group: int
    classes_of: dict[str, str | None]
    """Today's class for each label that a file may hold, or None where such rows are left out."""
    erased_labels: tuple[str, ...] = ()
    absent_people: tuple[str, ...] = ()
    forgotten_sites: tuple[str, ...] = ()
    forgotten_classes: tuple[str, ...] = ()
    forgotten_people: tuple[str, ...] = ()
    erasures: int = 0
    """How many erasures a site's own state must be in line with."""
    as_trained: bool = False
    """Whether to leave out the rows that are new or corrected since the site's training manifest."""
    privacy: Plan | None = None

    @cached_property
    def family(self) -> Family:
        return family_of(self.model, self.schema)

    @property
    def target(self) -> Target:
        return target_for(self.schema.multi_label)


def plan_of(settings: Settings) -> Plan | None:
    privacy = settings.privacy
    if privacy.epsilon is None:
        return None
    rounds = settings.training.rounds if family_of(settings.model, settings.data).incremental else 0
    return Plan(epsilon=privacy.epsilon, delta=privacy.delta, runs=privacy.runs, rounds=rounds)


@dataclass(frozen=True)
class Rows:
    """Some of a site's rows. The forgotten side is what the request under way covers."""

    part: Part = "train"
    side: Side = "retained"
    limit: int = 0
    """Take a share of about this many at most, which the site chooses. 0 takes all."""
    page: int = 0
    """Take the next share instead, and so on, round and round."""
