"""A model family: all that the rest of unfed may ask of one kind of model, and the list of the families."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from unfed.errors import InputError, unknown

if TYPE_CHECKING:
    from torch import nn

    from unfed.config.schema import Schema
    from unfed.config.settings import Keep, ModelSettings, Settings, TrainingSettings
    from unfed.coordinator.cohort import Cohort
    from unfed.coordinator.lanes import Lane, Played, RoundSpec
    from unfed.coordinator.session import Session
    from unfed.families.explanations import Effect, Explainer, Heatmaps, Line
    from unfed.models.feed import Feed
    from unfed.models.model import Model
    from unfed.runtime.tensors import Array
    from unfed.store.events import Kept, Version
    from unfed.store.files import Files

PACKAGES = ["unfed.families.neural", "unfed.families.closed_form", "unfed.families.trees"]
"""Each has a module `family` with its `FAMILY`, and a module `site` with its handlers. The first takes own modules."""


class Memory(Protocol):
    """What a family keeps of a lane's training beside the model. It is purged with the model."""

    def save(self) -> Kept | None: ...


@dataclass(frozen=True)
class Family(ABC):
    settings: ModelSettings
    schema: Schema

    kinds: ClassVar[tuple[str, ...]]
    """Its values of `model.kind`."""
    title: ClassVar[str]
    """Completes "this model is …"."""
    offers: ClassVar[tuple[str, ...]] = ()
    """What erasure methods and audits can work on: a network's "gradients", "standbys", or kept "statistics"."""
    incremental: ClassVar[bool] = False
    """Whether each round builds on the last. Otherwise one round fits the model from nothing."""
    seeded: ClassVar[bool] = False
    """Whether training draws random numbers, so that two retrains differ."""
    takes_several_labels: ClassVar[bool] = False
    """Whether it can fit a model in which a row has any number of labels."""
    takes_packed: ClassVar[bool] = False
    """Whether its rows have one number for each category column (`data/packing.py`), which takes far less memory."""
    uses_all_cores: ClassVar[bool] = False
    """Whether `logits` spreads its rows over the cores itself."""
    calibrates_itself: ClassVar[bool] = False
    """Whether its fit includes the calibration, so that no curve is to follow."""

    # Settings

    @classmethod
    def variants(cls, data: str) -> dict[str, dict[str, Any]]:
        """Its rows in `compare --strategies`, for that kind of data: each with its `kind` and training settings."""
        return {kind: {"kind": kind} for kind in cls.kinds}

    def objection(self, settings: Settings) -> str | None:
        """Why these settings can't work, if they can't."""
        return None

    def objection_to_noise(self) -> str | None:
        """Why it can't be trained under differential privacy, if it can't."""
        return f"a model that is {self.title} has no private form"

    def try_out(self, classes: Sequence[str]) -> None:
        """Raise `InputError` if the user's own code has a fault that training would hide."""
        return

    # Predicting

    @abstractmethod
    def logits(
        self, models: Sequence[Model], feed: Feed, cache: dict[str, Any] | None = None
    ) -> Iterable[Array]:
        """Each model's [row, class] logits, before its offset and calibration. `cache` lasts as long as those rows."""

    @abstractmethod
    def module(self, model: Model) -> nn.Module:
        """The same as a module, from scaled inputs with channels first, for an export."""

    def check(self, model: Model) -> None:
        """Raise `InputError` if a stored model no longer fits the user's own code."""
        return

    def pack(self, model: Model) -> Model:
        """`model` for the journey to a site, without what the site has already or has no use for."""
        return model

    def unpack(self, model: Model) -> Model:
        return model

    def device(self, setting: str) -> str:
        """Where its rows go under that `device` setting. "auto" means a GPU only for models that gain from one."""
        return "cpu" if setting == "auto" else setting

    @property
    def wants_threads(self) -> bool:
        """Whether sites in one process gain from a thread each. Not if their work is tiny."""
        return False

    # Training

    @abstractmethod
    def run_round(self, cohort: Cohort, lanes: Sequence[Lane], spec: RoundSpec, *, everyone: bool) -> Played:
        """Give each lane its next `model`, `sites` and `present`. With `everyone`, a silent site stops the round."""

    def with_solved_head(self, cohort: Cohort, model: Model, sites: Sequence[str]) -> Model:
        """The first step in making trained or edited weights ready for use, on those sites' rows."""
        return model

    @property
    def usual_keep(self) -> Keep:
        """What `erasure.keep = "auto"` means where every site allows footprints."""
        return "footprints"

    def memory(self, files: Files, level: Keep, kept: Kept | None, first_round: int) -> Memory | None:
        """For a lane that goes on from `kept`, or from nothing."""
        return None

    def cheap_lanes(self, classes: Sequence[str], most_weights: float = float("inf")) -> bool:
        """Whether further lanes cost little beside the first."""
        return False

    def able_alone(self, cohort: Cohort) -> tuple[str, ...]:
        """The sites that could fit a model on their own rows."""
        return cohort.sites

    def notes(self, cohort: Cohort) -> list[str]:
        """What the user should know after training."""
        return []

    def personalises(self, settings: TrainingSettings) -> bool:
        """Whether every site is to have a personal model."""
        return False

    def personalise(self, session: Session, cohort: Cohort, sites: Sequence[str]) -> dict[str, float | None]:
        """Leave a personal model at each of `sites`. Returns each one's accuracy on its site's holdout rows."""
        return {}

    def personal_obstacle(self, session: Session, cohort: Cohort, site: str) -> str | None:
        """Why that site can't have a personal model now."""
        return f"A model that is {self.title} has no personal models."

    # Explaining

    def summary(self, version: Version) -> str:
        """For the report, where there is no training curve to show."""
        return f"The model is {self.title}, fitted in one round. So it has no training curve."

    def effects(self, session: Session) -> list[Effect]:
        """What each column adds to the log-odds, the most important first."""
        return []

    def explainer(self, model: Model, files: Files, kept: Kept | None) -> Explainer:
        raise InputError(
            f"Reasons need a table, and trees or the built-in scorecard. This model is {self.title}."
        )

    def points_table(self, session: Session) -> list[Line]:
        raise InputError(
            f"--format scorecard is for a closed-form model of a table. This model is {self.title}."
        )

    def as_xgboost(self, model: Model, description: str) -> bytes:
        raise InputError(f"--format xgboost is for model.kind = 'trees'. This model is {self.title}.")

    def heatmaps(self, model: Model, images: Array, target: str | None) -> Heatmaps:
        """Where in each image the model finds evidence for `target`, or else for its prediction."""
        raise InputError(
            f"Grad-CAM follows gradients through learned feature maps, and this model is {self.title}."
        )


def families() -> list[type[Family]]:
    return [import_module(f"{package}.family").FAMILY for package in PACKAGES]


def family_of(settings: ModelSettings, schema: Schema) -> Family:
    for family in families():
        if settings.kind in family.kinds or settings.own_code == settings.kind:
            return family(settings, schema)
    raise unknown(
        "model", settings.kind, [*(k for one in families() for k in one.kinds), "package.module:function"]
    )


def load_site_sides() -> None:
    for package in PACKAGES:
        import_module(f"{package}.site")
