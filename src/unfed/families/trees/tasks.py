"""What sites are asked for boosted trees. Every sum is of whole numbers."""

from dataclasses import dataclass
from functools import cached_property

from unfed.families.trees.bins import Bins
from unfed.models import grid
from unfed.protocol.fixed_point import COUNT, WHOLE
from unfed.protocol.sums import ROWS, ModelTask, Quantity, SumTask
from unfed.protocol.tasks import Disclosure
from unfed.runtime.tensors import Array

PART_BITS = 7
LOST_TRACK = "It has lost track of the trees under way."
"""A site's refusal of steps that follow on others which it does not have, as after a restart."""


@dataclass(frozen=True, eq=False)
class CountValues(SumTask):
    """The training rows by class, by category, and by each number column's coarsest bins on the fixed grid."""

    classes: tuple[str, ...]
    discloses = Disclosure.STATISTICS

    @property
    def quantities(self) -> dict[str, Quantity]:
        schema = self.view.schema
        return ROWS | {
            "classes": Quantity((len(self.classes),), COUNT),
            "categories": Quantity((sum(map(len, schema.categories.values())),), WHOLE),
            "numbers": Quantity((len(schema.numbers), grid.BINS), WHOLE),
        }

    @property
    def recorded(self) -> list[str]:
        return ["numbers"]


@dataclass(frozen=True, eq=False)
class CountFiner(SumTask):
    """The training rows in each of the 2^PART_BITS equal parts of some of the grid's bins."""

    classes: tuple[str, ...]
    columns: Array
    """The column of each bin, in ascending order."""
    starts: Array
    """The place at which each bin begins."""
    shift: int
    """A part spans 2^shift places."""
    discloses = Disclosure.STATISTICS

    @property
    def quantities(self) -> dict[str, Quantity]:
        return ROWS | {"counts": Quantity((len(self.starts), 2**PART_BITS), WHOLE)}


@dataclass(frozen=True, eq=False)
class Setup:
    """What holds for a whole fit. Each booster grows one tree for each output at a time, each in a slot."""

    classes: tuple[str, ...]
    bins: Bins
    base: Array
    """Each output's score before the first tree."""
    boosters: int
    depth: int
    """Of the deepest tree."""


@dataclass(frozen=True, eq=False)
class Step:
    """What the coordinator decided from one exchange. See `kernels/growing.py` for the nodes' numbers."""

    splits: Array
    """[split, (slot, node, column)]"""
    sets: Array
    """[split, byte]: the bins that go to the node's second child."""
    leaves: Array
    """[leaf, (slot, node, value)] of the trees that are finished."""
    beginning: tuple[int, ...]
    """The boosters that begin their next trees."""


@dataclass(frozen=True, eq=False)
class Grow(SumTask):
    """After those steps: some nodes' histograms, and the validation loss of each booster that begins anew."""

    fit: str
    """A name for this fit, under which a site keeps its rows' nodes and scores."""
    done: int
    """How many steps came before these. A site that is not there refuses with `LOST_TRACK`."""
    setup: Setup | None
    """Comes when `done` is 0."""
    steps: tuple[Step, ...]
    asked: Array
    """[node, (slot, node)]"""
    columns: Array
    """[slot, column]: whether the slot's tree may use it."""
    bins: int
    """How many bins those nodes have in those columns."""
    discloses = Disclosure.STATISTICS

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        losses = Quantity((len(self.steps[-1].beginning),), WHOLE)
        return ROWS | {"histograms": Quantity((self.bins, 3), WHOLE), "losses": losses}


@dataclass(frozen=True, eq=False)
class TryBlends(ModelTask):
    """For weighted sums of the models' trees: the loss, and its first two derivatives in each output's bias."""

    weights: Array
    """[blend, model]"""
    biases: Array
    """[blend, output]"""
    discloses = Disclosure.STATISTICS

    @property
    def quantities(self) -> dict[str, Quantity]:
        each = Quantity(self.biases.shape, WHOLE)
        return ROWS | {"losses": Quantity((len(self.biases),), WHOLE), "gradients": each, "hessians": each}
