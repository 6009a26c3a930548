"""What sites are asked about a network."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from unfed.families.neural import average
from unfed.families.neural.architecture import network_of
from unfed.models.model import Model
from unfed.protocol.fixed_point import COUNT, FINE, MODERATE, UPDATE, WIDE, Precision
from unfed.protocol.sums import ROWS, Contribution, ModelTask, Quantity, Shapes, SumTask
from unfed.protocol.tasks import DataTask, Disclosure, Message
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array


@dataclass(frozen=True, eq=False)
class Moments(SumTask):
    """For each number column or image channel of the retained training rows: how many values, and their sum."""

    means: Array | None = None
    """Given these, the sum is of squared deviations, which stays exact for large values with a small spread."""

    @property
    def quantities(self) -> dict[str, Quantity]:
        schema = self.view.schema
        shape = (schema.channels if schema.kind == "images" else schema.scaled_inputs,)
        return {"counts": Quantity(shape, COUNT), "sums": Quantity(shape)}


@dataclass(frozen=True)
class LocalTraining:
    """One site's local training in one round."""

    epochs: float
    batch_size: int
    lr: float
    momentum: float = 0.0
    weight_decay: float = 0.0
    optimiser: Literal["sgd", "muon"] = "sgd"
    clip: float = 0.0
    proximal: float = 0.0
    distillation_cap: float = 0.0
    """The most weight that distillation from the starting model can get. 0 turns it off."""
    mislabel_forgotten: bool = False
    """Train on the forgotten rows too, each under a random wrong label."""
    refresh_statistics: bool = False
    """Leave the weights alone and estimate the normalisation statistics afresh."""
    score_training: bool = False
    score_holdout: bool = False


@dataclass(frozen=True, eq=False)
class LaneTask:
    model: Model
    local: LocalTraining
    seed: int
    """The site adds its own name to this."""
    number: int = 0
    """Among the round's lanes. It names the lane's arrays."""
    weighting: str = "fedavg"
    """The strategy by which the site weights its update."""
    disclosed: bool = False
    """Whether the coordinator gets the site's own update, and not just the total."""
    trainable: Array | None = None
    """Which weights may move. None frees all."""
    prior: Array | None = None
    """The pooled class shares. Given these, the site trains with logits moved to its own shares."""
    adjustment: float = 1.0
    """How much of the way it moves them."""


@dataclass(frozen=True)
class Train(SumTask):
    """Each lane's weighted update. It is zero where the site has too few rows, or its training diverged."""

    lanes: tuple[LaneTask, ...]
    all_or_none: bool = False
    """Whether one lane that diverges voids the site's others too."""
    discloses = Disclosure.UPDATES

    def __post_init__(self) -> None:
        if any(lane.local.epochs % 1 and not lane.disclosed for lane in self.lanes):
            raise ValueError("A part of an epoch would let a task pick a few rows.")

    @property
    def covers(self) -> Rows:
        return Rows(side="both" if any(lane.local.mislabel_forgotten for lane in self.lanes) else "retained")

    @cached_property
    def parts(self) -> dict[str, SumTask]:
        return {str(lane.number): replace(self, lanes=(lane,)) for lane in self.lanes}

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return {
            name: quantity
            for lane in self.lanes
            for name, quantity in average.quantities(
                network_of(self.view, lane.model.classes).layout, lane.number
            ).items()
        }

    @property
    def figures(self) -> Shapes:
        return dict.fromkeys(("weight", "holdout_accuracy", "diverged"), (len(self.lanes),))

    @property
    def recorded(self) -> list[str]:
        return [f"update {lane.number}" for lane in self.lanes]

    @property
    def disclosed(self) -> list[str]:
        return [f"update {lane.number}" for lane in self.lanes if lane.disclosed]

    def possible(self, reply: Contribution) -> bool:
        if not (reply.arrays and super().possible(reply)):
            return False
        summed = [reply.arrays[f"weight {lane.number}"].item() for lane in self.lanes]
        return bool(summed == reply.figures["weight"].tolist())

    def possible_figures(self, figures: Mapping[str, Array]) -> bool:
        return super().possible_figures(figures) and not any(
            s > 1 for s in figures["holdout_accuracy"].tolist()
        )


@dataclass(frozen=True, eq=False)
class PrivateTrain(SumTask):
    """A round of DP-SGD. The site chooses its own rate and noise, and weights its update by its noisy size."""

    model: Model
    private = True
    discloses = Disclosure.FIGURES

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return average.quantities(network_of(self.view, self.model.classes).layout, 0)

    @property
    def figures(self) -> Shapes:
        return {"weight": ()}

    @property
    def recorded(self) -> list[str]:
        return ["update 0"]


@dataclass(frozen=True)
class Personal(Message):
    holdout_accuracy: float | None


@dataclass(frozen=True)
class Personalise(DataTask[Personal]):
    """Train once more, and keep the result at the site as its personal model."""

    lane: LaneTask
    parent: str
    """The hash of the model that it descends from."""
    discloses = Disclosure.FIGURES

    def file_names(self) -> Iterable[str]:
        return *super().file_names(), self.parent


@dataclass(frozen=True)
class Inspection(ModelTask):
    """A look into some networks, on some of a site's rows."""

    def layers(self, model: Model) -> list[tuple[int, ...]]:
        """The shapes of its layers' weights."""
        network = network_of(self.view, model.classes)
        return [network.layout.by_name[f"{name}.weight"].shape for name in network.layers]

    def contribution(self, rows: int, arrays: Iterable[Array]) -> Contribution:
        """From the arrays in the order of `quantities`. One wild candidate must not spoil the others' sums."""
        named = zip(self.quantities.items(), (np.array(rows), *arrays), strict=True)
        return Contribution({name: one.precision.capped(array) for (name, one), array in named})


def _numbered(shapes: Iterable[tuple[int, ...]], precision: Precision = WIDE) -> dict[str, Quantity]:
    return ROWS | {str(at): Quantity(shape, precision) for at, shape in enumerate(shapes)}


@dataclass(frozen=True)
class Gradients(Inspection):
    """For each model, a statistic of the loss gradient g: g itself, g², or |g ⊙ θ| under random zeroing."""

    statistic: Literal["signed", "squared", "shapley"]
    batch_size: int
    seed: int = 0
    draws: int = 1
    zeroed: float = 0.0
    teacher: Model | None = None
    distillation: float = 0.0
    by_site: bool = False
    discloses = Disclosure.UPDATES

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return _numbered(
            ((network_of(self.view, model.classes).layout.trainable,) for model in self.models),
            MODERATE if self.statistic == "signed" else FINE,
        )

    @property
    def disclosed(self) -> list[str]:
        return [*self.quantities] if self.by_site else []


@dataclass(frozen=True)
class Activations(Inspection):
    """Of one model: rows by class; then for each hidden layer, [class, channel] sums of its rectified output."""

    @property
    def quantities(self) -> dict[str, Quantity]:
        classes = len(self.models[0].classes)
        return _numbered([(classes,), *((classes, shape[0]) for shape in self.layers(self.models[0])[:-1])])


@dataclass(frozen=True)
class Ablate(Inspection):
    """Of one model: for each hidden layer, the rise in the summed loss when each channel alone is silenced."""

    @property
    def quantities(self) -> dict[str, Quantity]:
        return _numbered(shape[:1] for shape in self.layers(self.models[0])[:-1])


@dataclass(frozen=True)
class Features(Inspection):
    """For each model, Σφ and Σφφᵀ of the features φ that its last linear layer reads."""

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        widths = [self.layers(model)[-1][1] for model in self.models]
        return _numbered(shape for width in widths for shape in ((width,), (width, width)))


@dataclass(frozen=True)
class HeadStatistics(Inspection):
    """Of the features φ that one model's solved head reads: rows and Σφ by class, and the upper triangle of Σφφᵀ."""

    discloses = Disclosure.STATISTICS

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        network = network_of(self.view, self.models[0].classes)
        width = network.width_into(network.solvable[0])
        return ROWS | {
            "counts": Quantity((network.outputs,), COUNT),
            "sums": Quantity((network.outputs, width), UPDATE),
            "products": Quantity((width * (width + 1) // 2,), UPDATE),
        }
