"""A scorecard column by column: its weights as curves of log-odds, and their means over the training rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from unfed.config.schema import Schema
from unfed.data.packing import category_flags
from unfed.families.closed_form.archive import Archive
from unfed.families.closed_form.features import head
from unfed.families.closed_form.features.scorecard import KNOTS, ONE, ZERO, Scorecard
from unfed.families.explanations import as_curves
from unfed.models.model import Model
from unfed.runtime.tensors import Array
from unfed.store.events import Kept
from unfed.store.files import Files

GRID = np.arange(len(KNOTS))


class Column(NamedTuple):
    name: str
    number: int | None
    """The input that holds its value. None for a category column."""
    flags: range
    """Its inputs that are 0 or 1: its categories, or its gap flag if it has one."""

    @property
    def inputs(self) -> list[int]:
        return [*([] if self.number is None else [self.number]), *self.flags]


class Card:
    def __init__(self, schema: Schema, model: Model, files: Files, kept: Kept | None) -> None:
        [inputs] = schema.input_shape
        self.schema, self.columns, self._features = (
            schema,
            _columns(schema),
            Scorecard(inputs, len(schema.numbers)),
        )
        weight, bias = head.split(self._features, model.weights, len(model.classes))
        self.table = as_curves(weight.astype(float), model).reshape(-1, inputs, len(KNOTS))
        """[curve, input, knot]"""
        self._bias = as_curves(bias.astype(float) + (0 if model.offset is None else model.offset), model)
        self.rows, sums = 0.0, np.zeros((3, self._features.width))
        for bands in Archive(files, kept.files if kept else (), "aggregates").bands():
            same_input = np.diff(self._features.positions(bands.used), append=-1) == 0
            sums[:2, bands.used] += bands.sums[:2]
            sums[2, bands.used] += bands.sums[2] * same_input
            self.rows += bands.rows
        self.mass, self.squares, self.beside = sums.reshape(3, inputs, -1) / self.rows
        """[input, knot]: the share of the training rows at each, its mean square, and its mean product with the
        next knot in use."""

    @cached_property
    def base(self) -> Array:
        """Each curve's mean score."""
        return np.asarray(self._bias + (self.table * self.mass).sum((1, 2)))

    def level(self, column: Column) -> Array:
        """By curve, the column's contribution when its number is missing and none of its flags is set."""
        mean = (self.table[:, column.inputs] * self.mass[column.inputs]).sum((1, 2))
        return np.asarray(self.table[:, column.flags, ZERO].sum(1) - mean)

    def rises(self, column: Column) -> Array:
        """[curve, flag]: what each of its flags adds."""
        return np.asarray(self.table[:, column.flags, ONE] - self.table[:, column.flags, ZERO])

    def contributions(self, features: Array) -> Array:
        """See `Explainer`."""
        places = self._features(torch.tensor(features[:, : len(self.schema.numbers)])).numpy()
        parts = np.empty((len(self.table), 1 + len(self.columns), len(features)))
        parts[:, 0] = self.base[:, None]
        for at, column in enumerate(self.columns, 1):
            flags = features[:, column.flags.start : column.flags.stop]
            parts[:, at] = self.level(column)[:, None] + self.rises(column) @ flags.T
            if column.number is not None:
                along = [
                    np.interp(places[:, column.number], GRID, curve) for curve in self.table[:, column.number]
                ]
                parts[:, at] += np.nan_to_num(along)
        return parts


def _columns(schema: Schema) -> list[Column]:
    gaps = {name: range(at, at + 1) for at, name in enumerate(schema.gaps, len(schema.numbers))}
    columns = [Column(name, at, gaps.get(name, range(0))) for at, name in enumerate(schema.numbers)]
    return columns + [Column(name, None, flags) for name, flags in category_flags(schema).items()]
