"""Tasks whose replies are added up: what a site contributes, and the totals that an algorithm gets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple, Self

import numpy as np

from unfed.models.model import Model
from unfed.protocol.fixed_point import COUNT, WIDE, FixedPointSum, Precision
from unfed.protocol.tasks import DataTask, Message
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array, digest

type Shapes = dict[str, tuple[int, ...]]


class Quantity(NamedTuple):
    """One array of a sum, as a task declares it."""

    shape: tuple[int, ...]
    precision: Precision = WIDE


ROWS = {"rows": Quantity((), COUNT)}


@dataclass(frozen=True, eq=False)
class Contribution(Message):
    """One site's part of a sum. It is empty where the site has fewer rows than its minimum group."""

    arrays: dict[str, Array] = field(default_factory=dict)
    figures: dict[str, Array] = field(default_factory=dict)
    """What the site has worked out about itself. These are not summed; NaN stands for unknown."""
    salt: str = ""
    """The ledger keeps hashes for good. Without this, one could test guesses at an erased row against them."""
    signatures: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: int, arrays: Mapping[str, Array], **figures: Array) -> Self:
        return cls({"rows": np.array(rows), **arrays}, figures)

    def digest(self, name: str) -> str:
        return digest(self.arrays[name], salt=self.salt)


@dataclass(frozen=True)
class Masking:
    counter: int
    """It rises with each sum, so that no mask is used twice."""
    groups: dict[str, tuple[str, ...]]
    """For each part, the sites whose masks cancel."""
    wide: bool = False
    """Whether the spare words are sent too."""


@dataclass(frozen=True, eq=False)
class SumTask(DataTask[Contribution]):
    round: int = field(default=0, kw_only=True)
    """Signed together with each recorded array's hash."""
    masking: Masking | None = field(default=None, kw_only=True)
    """Set by the federation."""

    @property
    def quantities(self) -> dict[str, Quantity]:
        """The arrays that are summed."""
        raise NotImplementedError

    @property
    def figures(self) -> Shapes:
        """The site's own figures that come with them."""
        return {}

    @property
    def recorded(self) -> Sequence[str]:
        """The arrays that a site signs, and whose hashes go into the ledger."""
        return ()

    @property
    def disclosed(self) -> Sequence[str]:
        """The arrays that the coordinator also gets site by site. `discloses` says what they are."""
        return ()

    @property
    def covers(self) -> Rows:
        """The rows that it shows something of."""
        return Rows()

    @cached_property
    def parts(self) -> dict[str, SumTask]:
        """The pieces that may each be summed over other sites. A piece is the same at all sites that have it."""
        return {"all": self}

    @cached_property
    def size(self) -> int:
        """How many numbers a reply has, at most."""
        plain = sum(prod(shape) for shapes in (self._shapes, self.figures) for shape in shapes.values())
        return (
            plain if self.masking is None else plain + sum(part.masked_length for part in self.parts.values())
        )

    @cached_property
    def masked_length(self) -> int:
        """With one word at the end, a masked zero, which shows whether the masks cancelled."""
        return 1 + sum(map(prod, self._word_shapes.values()))

    def words_in(self, flat: Array) -> dict[str, Array]:
        """Each quantity's [word, value] piece of a masked vector."""
        pieces, start = {}, 0
        for name, shape in self._word_shapes.items():
            pieces[name] = flat[start : (start := start + prod(shape))].reshape(shape)
        return pieces

    @cached_property
    def _word_shapes(self) -> Shapes:
        narrow = not (self.masking and self.masking.wide)
        return {
            name: (precision.words - narrow * precision.spare_words, prod(shape))
            for name, (shape, precision) in self.quantities.items()
        }

    @cached_property
    def _shapes(self) -> Shapes:
        return {name: quantity.shape for name, quantity in self.quantities.items()}

    def possible(self, reply: Contribution) -> bool:
        if not (reply.arrays or reply.figures):
            return True
        counts = (reply.arrays[name] for name, one in self.quantities.items() if not one.precision.signed)
        return (
            {name: array.shape for name, array in reply.arrays.items()} == self._shapes
            and all(array.min(initial=0) >= 0 for array in counts)
            and self.possible_figures(reply.figures)
        )

    def possible_figures(self, figures: Mapping[str, Array]) -> bool:
        return {name: array.shape for name, array in figures.items()} == self.figures and not any(
            figure < 0 or figure == math.inf
            for array in figures.values()
            for figure in array.ravel().tolist()
        )


@dataclass(frozen=True, eq=False)
class ModelTask(SumTask):
    """A sum about some models, on some of a site's rows."""

    models: tuple[Model, ...]
    rows: Rows

    @property
    def covers(self) -> Rows:
        return self.rows


class Report(NamedTuple):
    """What is left of a contribution once its arrays are in the totals."""

    figures: dict[str, Array]
    hashes: dict[str, str]
    signatures: dict[str, str]


class Totals:
    def __init__(self, quantities: Mapping[str, Quantity]) -> None:
        self._quantities = quantities
        self._sums = {name: FixedPointSum(one.precision, one.shape) for name, one in quantities.items()}
        self.reports: dict[str, Report] = {}
        """By site, of those that contributed."""
        self.silent: set[str] = set()
        """The sites that gave no good reply."""
        self.void = False
        """Whether one of those dropped out of a masked sum, so that nobody's reply counted."""

    def add(self, arrays: Mapping[str, Array]) -> None:
        """Add all of them, or raise `OverflowError` and add none."""
        words = {name: self._quantities[name].precision.words_for(array) for name, array in arrays.items()}
        if None in words.values():
            raise OverflowError("Its reply held numbers that are not finite, or too large to add up.")
        for name, array in arrays.items():
            self._sums[name].add(array, words[name] or 0)

    def add_words(self, words: Mapping[str, Array]) -> None:
        """Add sums that are in fixed point already."""
        for name, own in words.items():
            self._sums[name].add_words(own)

    def __getitem__(self, name: str) -> Array:
        return self._sums[name].value()

    @property
    def rows(self) -> int:
        """Zero if no site had enough."""
        return int(self["rows"]) if self.reports else 0

    def means(self) -> list[Array]:
        """Every other total, over the number of rows."""
        return [self[name] / self.rows for name in self._sums if name != "rows"]
