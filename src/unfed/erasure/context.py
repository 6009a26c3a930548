"""What a method is given, what it returns, and what it declares about itself."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from unfed.config.settings import Settings
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.consent import kept_level
from unfed.coordinator.lanes import Lane, RoundSpec
from unfed.families.neural.architecture import Architecture, network_of
from unfed.families.neural.scaling import scaler, under_scaler
from unfed.families.neural.update_log import UpdateLog
from unfed.models.model import Model
from unfed.runtime.seeding import key
from unfed.runtime.tensors import Array
from unfed.store.events import Checkpoint, Kept, Scope
from unfed.store.files import Files
from unfed.training.checkpoints import passed


@dataclass(frozen=True)
class Outcome:
    model: Model
    rounds: int = 0
    details: dict[str, Any] = field(default_factory=dict)
    """The settings that the method chose, for the record."""
    lane: Lane | None = None
    """From an exact method: the lane that the model came from."""


@dataclass(frozen=True)
class Context:
    """One request against one model. It holds no retrain: a method never sees what judges it."""

    cohort: Cohort
    settings: Settings
    scope: Scope
    specs: Sequence[RoundSpec]
    untouched: Model
    files: Files
    kept: Kept | None
    """The untouched model's memory."""
    open_standby: Callable[[], Lane] | None = None
    """Opens a model that never saw the leavers, if one is ready."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """What the ledger has on the untouched model."""
    round_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    """For the method's own rounds, so that each has batches of its own."""
    checkpoints: Sequence[Checkpoint] = ()
    """Those that owe nothing to the data in `scope`."""

    @cached_property
    def resumable(self) -> list[Checkpoint]:
        """Those of them that a replay from round zero would pass through. A retrain starts from the last."""
        return passed(self.cohort, self.specs, self.checkpoints, kept_level(self.cohort, self.settings))

    def rounds_skipped(self, method: Method) -> int:
        return self.resumable[-1].rounds if method.name == "retrain" and self.resumable else 0

    # The rest is for methods that work on gradients.

    @cached_property
    def start(self) -> Model:
        """The untouched weights under a scaler of the retained rows: the old one is the erased data's too."""
        return under_scaler(self.cohort.view, self.untouched, scaler(self.cohort, self.cohort.sites))

    @cached_property
    def update_log(self) -> UpdateLog | None:
        return None if self.kept is None else UpdateLog(self.files, self.kept)

    @property
    def network(self) -> Architecture:
        return network_of(self.cohort.view, self.untouched.classes)

    @property
    def seed(self) -> int:
        return key(self.specs[-1].settings.seed, "erasure")

    def footprint(self) -> Array:
        assert self.update_log is not None
        return self.update_log.footprint(self.scope.sites)[: self.network.layout.trainable]


type Need = Callable[[Context], str | None]
"""Says what is missing, if anything is."""


@dataclass(frozen=True)
class Method:
    name: str
    run: Callable[[Context], Outcome]
    erases: tuple[str, ...]
    """Any of "site", "class" and "people"."""
    needs: tuple[Need, ...] = ()
    exact: bool = False
    uses_data: bool = True
    works_on: str | None = "gradients"
    """What the model's family must offer, if anything."""

    def suits(self, context: Context) -> bool:
        return self.works_on in (None, *context.cohort.offers)

    def lacks(self, context: Context) -> str | None:
        if not self.suits(context):
            if context.cohort.view.privacy is not None:
                return "it has no private form"
            return (
                f"it works on {_OFFERS[self.works_on or '']}, and this model is {context.cohort.family.title}"
            )
        if context.scope.kind not in self.erases:
            return f"it erases {' or '.join(_KINDS[kind] for kind in self.erases)}, not {_KINDS[context.scope.kind]}"
        return next((missing for need in self.needs if (missing := need(context)) is not None), None)


_KINDS = {"site": "sites", "class": "classes", "people": "people"}
_OFFERS = {
    "gradients": "a network that is trained by gradients",
    "standbys": "a model that has standbys",
    "statistics": "a closed-form model",
}
