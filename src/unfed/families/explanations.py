"""What a family can say of a model: to the report, about a prediction, and in a points table.

All of it is in log-odds, by curve. With two classes there is one curve, for the positive class. With
more, each class has one, measured against the average class. Each of several labels has its own log-odds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from unfed.models.model import Model
from unfed.runtime.tensors import Array

type Explainer = Callable[[Array], Array]
"""From rows of a table's inputs to [curve, 1 + column, row]: the training rows' mean score, and then what
each of the schema's numbers and categories adds to it. They sum to the row's score."""

MOST_CATEGORIES = 8
"""That an `Effect` shows."""


def as_curves(by_class: Array, model: Model) -> Array:
    """From anything that is linear in the model's logits, with the classes on its first axis."""
    if model.positive_class is not None:
        return np.asarray(by_class[[model.positive]] - by_class[1 - model.positive])
    return by_class if model.multi_label else np.asarray(by_class - by_class.mean(0))


@dataclass(frozen=True, eq=False)
class Axis:
    """The values of a number column at which an effect is given."""

    points: Array
    """In ascending order."""
    shares: Array
    """For each of the effect's values, the share of the rows that it serves."""
    is_date: bool
    steps: bool = False
    """Whether the effect jumps at the points, and so has one value more: for what lies below the first."""


@dataclass(frozen=True, eq=False)
class Effect:
    column: str
    strength: float
    """The effect's standard deviation over the training rows."""
    importance: float
    """The column's part in the model, in any unit that all its columns share."""
    axis: Axis | list[str]
    """For a category column, the categories shown."""
    values: Array
    """[curve, place on the axis]"""
    missing: Array | None = None

    @property
    def reach(self) -> float:
        return float(np.abs([0, *self.values.ravel(), *(() if self.missing is None else self.missing)]).max())


class Line(NamedTuple):
    """Of a points table. A value that it covers gets `score` + `per_doubling` · log₂(value / `anchor`)."""

    column: str | None
    when: Literal["always", "between", "zero", "category", "missing"]
    score: Array
    """By curve."""
    category: str | None = None
    start: float | None = None
    below: float | None = None
    per_doubling: Array | None = None
    anchor: float | None = None


@dataclass(frozen=True, eq=False)
class Heatmaps:
    maps: Array
    """[image, height, width], each scaled to a peak of 1. All zero where nothing speaks for the class."""
    explains: list[str]
    predictions: list[str]
    confidence: list[float]
    """The probability of each prediction."""
