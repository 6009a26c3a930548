"""What sites are asked for a private closed-form model."""

from dataclasses import dataclass
from functools import cached_property

from unfed.families.closed_form.private.basis import basis_of
from unfed.protocol.fixed_point import MODERATE
from unfed.protocol.sums import Quantity, SumTask
from unfed.protocol.tasks import Disclosure


@dataclass(frozen=True, eq=False)
class NoisyStatistics(SumTask):
    """For each class: the upper triangle of a noisy Gram matrix, and then the variance of its noise."""

    classes: tuple[str, ...]
    private = True
    discloses = Disclosure.STATISTICS

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        size = basis_of(self.view).width + 1
        return {"grams": Quantity((len(self.classes), size * (size + 1) // 2 + 1), MODERATE)}

    @property
    def recorded(self) -> list[str]:
        return ["grams"]
