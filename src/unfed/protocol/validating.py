"""The tasks of `unfed evaluate`, and the count of decisions that two models make differently."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from unfed.performance import bands
from unfed.performance.estimates import FIGURES
from unfed.performance.summary import summary_shapes
from unfed.performance.tally import empty_tally
from unfed.protocol.fixed_point import COUNT, FINE, MODERATE
from unfed.protocol.sums import ROWS, ModelTask, Quantity, Shapes, SumTask
from unfed.protocol.tasks import DataTask, Disclosure, Message
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array

BRIGHTNESS_BINS = 64
MOST_VALUES = 60


@dataclass(frozen=True)
class Grouping:
    """Groups by a column: one for each value or band, then one for blank cells, then one for the rest."""

    column: str
    values: tuple[str, ...] = ()
    cuts: tuple[int, ...] | None = None
    """In place of values: the places on the grid of `bands` at which the second and later bands begin."""

    @property
    def size(self) -> int:
        return 2 + (len(self.values) if self.cuts is None else len(self.cuts) + 1)


@dataclass(frozen=True)
class ColumnValues(Message):
    kind: Literal["absent", "personal", "category", "number", "date"]
    """A personal column holds ids, names or free text."""
    varied: bool = False
    """Whether it has too many different numbers for each to be a group."""
    common: tuple[str, ...] = ()
    """Values that a minimum group of its holdout's people share, the commonest first. They come without their
    counts, which would leave the rare values' count when taken from its rows."""


@dataclass(frozen=True, eq=False)
class DescribeColumn(DataTask[ColumnValues]):
    column: str
    discloses = Disclosure.PROFILE


@dataclass(frozen=True, eq=False)
class CountColumn(SumTask):
    """The holdout's numbers or months on the grid of `bands`. Each run of a minimum group counts at its median."""

    column: str

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {"counts": Quantity((bands.PLACES,), COUNT)}


@dataclass(frozen=True, eq=False)
class ScoreTask(ModelTask):
    """A sum about one model's scores."""

    edges: Array
    """[class, edge]: the log-odds between its bins."""

    @property
    def bins(self) -> int:
        return int(self.edges.shape[1]) + 1

    @property
    def positive(self) -> int | None:
        return None if self.models[0].positive_class is None else self.models[0].positive


@dataclass(frozen=True, eq=False)
class CountScores(ScoreTask):
    @property
    def quantities(self) -> dict[str, Quantity]:
        return ROWS | {"scores": Quantity((len(self.edges), 2, self.bins), COUNT)}


@dataclass(frozen=True, eq=False)
class TallyGroups(ScoreTask):
    """A `Tally` for each group. Without a grouping all rows are one, and the site adds its own `Summary`."""

    grouping: Grouping | None = None
    discloses = Disclosure.FIGURES

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        groups = self.grouping.size if self.grouping else 1
        return ROWS | {
            name: Quantity((groups, *zeros.shape), COUNT if zeros.dtype.kind == "i" else MODERATE)
            for name, zeros in empty_tally(len(self.edges), self.bins)._asdict().items()
        }

    @property
    def figures(self) -> Shapes:
        return {} if self.grouping else summary_shapes(len(self.edges))


@dataclass(frozen=True, eq=False)
class MeasureSpread(ScoreTask):
    """For each group, what the figures' variances are made of. That takes the pooled `tallies`."""

    grouping: Grouping | None
    tallies: dict[str, Array]

    @property
    def quantities(self) -> dict[str, Quantity]:
        shape = self.grouping.size if self.grouping else 1, 2, len(self.edges) + 1, len(FIGURES)
        return ROWS | {"spread": Quantity(shape, FINE)}


@dataclass(frozen=True, eq=False)
class CountInputs(SumTask):
    """How some rows' inputs are distributed. A category that is rare in a site's whole file is not counted."""

    rows: Rows
    cuts: Array
    """[number column, cut]. Its bins are followed by one for missing values."""

    @property
    def quantities(self) -> dict[str, Quantity]:
        categories = sum(map(len, self.view.schema.categories.values()))
        return ROWS | {
            "numbers": Quantity((len(self.cuts), self.cuts.shape[1] + 2), COUNT),
            "categories": Quantity((categories,), COUNT),
            "brightness": Quantity((BRIGHTNESS_BINS,), COUNT),
        }


@dataclass(frozen=True, eq=False)
class CountFlips(ModelTask):
    """Rows that the second model decides otherwise than the first, and how many it newly gives each class."""

    @property
    def quantities(self) -> dict[str, Quantity]:
        gained = Quantity((len(self.models[1].classes),), COUNT)
        return ROWS | {"flipped": Quantity((), COUNT), "gained": gained}
