"""Lanes, and what a round of them is run under."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from unfed.config.settings import TrainingSettings
from unfed.errors import RefusedError
from unfed.families.base import Memory
from unfed.models.model import Model
from unfed.protocol.sums import Report
from unfed.runtime.tensors import Array
from unfed.store.events import Checkpoint, LaneRecord, Stored
from unfed.store.files import Files


@dataclass(frozen=True)
class RoundSpec:
    """A round: its number, its settings, and the sites that were there to be sampled."""

    number: int
    settings: TrainingSettings
    sites: tuple[str, ...]
    silent: tuple[str, ...] = ()
    """Those of them that gave no good reply. They still draw their lots, so nobody else takes their place."""
    void: bool = False
    """Whether one of those dropped out of a masked sum, so that the round changed nothing."""


@dataclass(eq=False)
class Lane:
    """One model in training."""

    name: str
    model: Model | None = None
    """None until its first round with a site, when it starts from the seed."""
    without: frozenset[str] = frozenset()
    """The sites that must have no part in it."""
    variant: int = 0
    """Any number but 0 gives it randomness of its own."""
    sites: set[str] = field(default_factory=set)
    """The sites that it descends from."""
    present: set[str] = field(default_factory=set)
    """Those that were there in its latest round. It is calibrated on them, so a replay repeats an absence."""
    memory: Memory | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """Settings that its family chose in fitting it, for the record."""
    scored: bool = False
    """Whether sites report their locally trained model's accuracy."""
    inputs: Array | None = None
    """For each position in a row, whether it may use that input. By default it uses all."""
    trail: str | None = None
    """See `training/trails.py`."""
    checkpoints: list[Checkpoint] = field(default_factory=list)
    """Of the project's own model."""

    def take_up(self, model: Model, stored: Stored) -> None:
        """Go on from a stored model."""
        self.model, self.sites, self.trail = model, {*stored.sites}, stored.trail

    def stored(self, files: Files, residue: Iterable[int] = ()) -> Stored:
        return Stored(files.put(self.trained().to_bytes()), sorted(self.sites), sorted(residue), self.trail)

    def trained(self) -> Model:
        if self.model is None:
            raise RefusedError(
                "No remaining site has training rows in any round, so there is no model to train."
            )
        return self.model


class Played(NamedTuple):
    """What came of a round."""

    records: Mapping[str, LaneRecord]
    """For the ledger, by the lane's name."""
    silent: set[str]
    """The sites that gave no good reply."""
    void: bool = False


def record_of(reports: Mapping[str, Report], quantity: str) -> LaneRecord:
    """Each site's hash of what it sent as this quantity, and its signature if it signs."""
    hashes = {site: report.hashes[quantity] for site, report in reports.items()}
    signed = {site: report.signatures[quantity] for site, report in reports.items() if report.signatures}
    return LaneRecord(hashes, signed or None)
