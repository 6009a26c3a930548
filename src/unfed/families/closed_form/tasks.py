"""What sites are asked for a closed-form model."""

from dataclasses import dataclass

from unfed.families.closed_form.features.choice import features_of
from unfed.protocol.fixed_point import COUNT
from unfed.protocol.sums import ROWS, Contribution, ModelTask, Quantity, SumTask
from unfed.protocol.tasks import DataTask, Disclosure, Message
from unfed.runtime.tensors import Array


@dataclass(frozen=True)
class Fingerprints(Message):
    by_class: dict[str, str]
    """A keyed hash of the training rows that its statistics would sum. A class below the minimum group has none."""


@dataclass(frozen=True)
class GetFingerprints(DataTask[Fingerprints]):
    discloses = Disclosure.STATUS


@dataclass(frozen=True)
class FeaturesInUse(SumTask):
    """1 for each feature that is not zero on all the retained training rows of a class."""

    of: str
    archived: bool = False
    discloses = Disclosure.STATISTICS

    @property
    def disclosed(self) -> list[str]:
        return ["used"] if self.archived else []

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {"used": Quantity((features_of(self.view).width,), COUNT)}


@dataclass(frozen=True, eq=False)
class Statistics(SumTask):
    """The upper triangle of the Gram matrix of one class's retained training rows."""

    of: str
    used: Array
    """The features that it is to cover, in ascending order."""
    fingerprint: Array
    """What the coordinator's encoder gives on a fixed input, so that a site with another can say so."""
    archived: bool = False
    discloses = Disclosure.STATISTICS

    @property
    def quantities(self) -> dict[str, Quantity]:
        size = len(self.used) + 1
        return {"gram": Quantity((size * (size + 1) // 2,), features_of(self.view).precision)}

    @property
    def recorded(self) -> list[str]:
        return ["gram"]

    @property
    def disclosed(self) -> list[str]:
        return ["gram"] if self.archived else []

    def possible(self, reply: Contribution) -> bool:
        return super().possible(reply) and (not reply.arrays or reply.arrays["gram"][0] >= 1)


@dataclass(frozen=True, eq=False)
class Calibrate(ModelTask):
    """For each model under the logits a·z + b: the summed loss, and its gradient and Hessian in (a, b)."""

    points: Array
    """[model, 1 + class]: a, and then b."""

    @property
    def quantities(self) -> dict[str, Quantity]:
        models, size = self.points.shape
        shapes = {"loss": (models,), "gradient": (models, size), "hessian": (models, size, size)}
        return ROWS | {name: Quantity(shape) for name, shape in shapes.items()}
