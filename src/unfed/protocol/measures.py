"""The sums that serve every model family: histograms of the data, and measurements of models."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from unfed.models import grid
from unfed.models.model import Model
from unfed.protocol.fixed_point import COUNT, MODERATE, WIDE
from unfed.protocol.sums import ROWS, ModelTask, Quantity, Shapes, SumTask
from unfed.protocol.tasks import Disclosure
from unfed.protocol.view import Rows
from unfed.targets import coarse, metrics


@dataclass(frozen=True)
class Histograms(SumTask):
    """Retained training values by [column, bin] of the fixed grid; for images, by [channel, pixel value]."""

    columns: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    """For each column, the place on the grid at which its first bin begins."""
    shift: int = 0
    """A bin spans 2^shift places."""

    @property
    def quantities(self) -> dict[str, Quantity]:
        schema = self.view.schema
        shape = (
            (schema.channels, grid.PIXEL_VALUES)
            if schema.kind == "images"
            else (len(self.columns), grid.BINS)
        )
        return {"counts": Quantity(shape, COUNT)}


@dataclass(frozen=True)
class FindCategories(SumTask):
    """For each of the schema's categories, 1 if a row that is not being erased has it."""

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {"held": Quantity((sum(map(len, self.view.schema.categories.values())),), COUNT)}


@dataclass(frozen=True)
class Evaluate(ModelTask):
    """Each model's metric state."""

    distances: bool = False
    """Also [model, model]: the summed total variation between their predictions."""
    by_site: bool = False
    """Also the site's own `Figures` for each model."""
    discloses = Disclosure.FIGURES

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        states = {
            f"{name} {at}": Quantity(
                zeros.shape, COUNT if zeros.dtype.kind == "i" else WIDE if name == "loss" else MODERATE
            )
            for at, model in enumerate(self.models)
            for name, zeros in model.target.empty_state(len(model.classes))._asdict().items()
        }
        return ROWS | states | ({"distances": Quantity((len(self.models),) * 2)} if self.distances else {})

    @property
    def figures(self) -> Shapes:
        return {"figures": (len(self.models), len(metrics.NUMERIC_FIGURES))} if self.by_site else {}


@dataclass(frozen=True)
class Track(ModelTask):
    """For models in the order of their rounds: right answers, and answers that the one before had right."""

    discloses = Disclosure.FIGURES

    @property
    def quantities(self) -> dict[str, Quantity]:
        # With several labels, a row can be partly right.
        count, precision = len(self.models), MODERATE if self.view.schema.multi_label else COUNT
        return ROWS | {"right": Quantity((count,), precision), "flipped": Quantity((count - 1,), precision)}

    @property
    def figures(self) -> Shapes:
        return {"accuracy": (len(self.models),)}


@dataclass(frozen=True)
class Attack(SumTask):
    """Membership attacks, [attack, model], times the site's members: the loss attack, then the calibrated one.

    Members are the forgotten training rows, and non-members this site's holdout rows. Each site ranks its
    rows among its own, or an attack would score by telling sites apart.
    """

    models: tuple[Model, ...]
    references: int
    """How many of the models, counted from the last, are retrains to calibrate by."""

    @property
    def covers(self) -> Rows:
        return Rows("train", "forgotten")

    @property
    def quantities(self) -> dict[str, Quantity]:
        each = Quantity((1 + (self.references > 1), len(self.models)))
        return ROWS | {"auc": each, "caught": each, "variance": Quantity(())}


@dataclass(frozen=True, eq=False)
class NoisyScores(SumTask):
    """A coarse histogram of a model's results, and the variance of the noise in each count."""

    model: Model
    part: Literal["validation", "holdout"]
    private = True

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {"counts": Quantity(coarse.shape(len(self.model.classes)), MODERATE), "variance": Quantity(())}
