"""Few and bounded features, which noise leaves something of. A model on them is a model on the usual ones."""

from itertools import accumulate
from typing import Protocol

import numpy as np

from unfed.config.schema import Schema
from unfed.families.closed_form.features.choice import features_of
from unfed.families.closed_form.features.scorecard import KNOTS, ONE, ZERO
from unfed.protocol.view import View
from unfed.runtime.tensors import Array

_MOST_KNOTS = 6


class Basis(Protocol):
    width: int
    used: Array
    """For each of its features, the usual one that it stands at."""
    radius: float
    """About the longest that a row's features are. Longer ones are cut to it."""
    spread: float
    """The same, for a row's distance from the mean of its class."""

    def project(self, codes: Array) -> Array:
        """[row, feature], from the codes of the usual features."""

    def widen(self, weights: Array) -> Array:
        """[output, usual feature]"""


def basis_of(view: View) -> Basis:
    return _Knots(view.schema) if view.schema.kind == "table" else _Thinned(features_of(view).width)


class _Knots:
    """Up to six knots for each number column, where the schema's noisy histogram has its rows; and the flags."""

    def __init__(self, schema: Schema) -> None:
        self._knots = [_knots(schema.histograms.get(name, ())) for name in schema.numbers]
        self._inputs = schema.input_shape[0]
        self._starts = [*accumulate(map(len, self._knots), initial=0)]
        knots = [*self._knots, *[np.array([ONE])] * (self._inputs - len(self._knots))]
        self.used = np.concatenate([at * len(KNOTS) + own for at, own in enumerate(knots)])
        self.width = len(self.used)
        self.radius = float(np.sqrt(len(schema.numbers) + len(schema.gaps) + len(schema.categories)))
        self.spread = 0.7 * self.radius

    def project(self, codes: Array) -> Array:
        hats = [
            np.interp(column, knots, one)
            for column, knots in zip(codes.T, self._knots, strict=False)
            for one in np.eye(len(knots))
        ]
        flags = codes[:, len(self._knots) :].T
        return np.asarray(np.nan_to_num(np.stack([*hats, *flags], 1).astype(float)))

    def widen(self, weights: Array) -> Array:
        table, places = np.zeros((len(weights), self._inputs, len(KNOTS))), np.arange(len(KNOTS))
        for output, own in zip(table, weights, strict=True):
            for line, knots, start in zip(output, self._knots, self._starts, strict=False):
                line[:] = np.interp(places, knots, own[start : start + len(knots)])
            output[len(self._knots) :, ONE:] = own[self._starts[-1] :, None]
        return table.reshape(len(weights), -1)


def _knots(bins: tuple[tuple[float, float], ...]) -> Array:
    """As places on the scorecard's grid: both ends, zero if rows are there, and between them the quantiles."""
    if not bins:
        return np.array([ZERO, ONE])
    edges, shares = np.array(bins).T
    places: Array = np.asarray(np.searchsorted(KNOTS, edges))
    ends = np.unique([places[0] - (edges[0] < 0), places[-1] + (edges[-1] > 0), *places[edges == 0]])
    if len(every := np.union1d(ends, places)) <= _MOST_KNOTS:
        return every if len(every) > 1 else np.array([ZERO, ONE])
    held, count = shares * (edges != 0), _MOST_KNOTS - len(ends)
    between = places[np.searchsorted(np.cumsum(held) / held.sum(), (np.arange(count) + 0.5) / count)]
    return np.union1d(ends, between)


class _Thinned:
    """A sixteenth of the filters' features. Both lengths are typical of them, whatever the images."""

    def __init__(self, usual_width: int) -> None:
        self._usual_width, self.used = usual_width, np.arange(0, usual_width, 16)
        self.width = len(self.used)
        self.radius, self.spread = 0.35 * self.width**0.5, 0.05 * self.width**0.5

    def project(self, codes: Array) -> Array:
        return np.asarray(codes[:, self.used].astype(float))

    def widen(self, weights: Array) -> Array:
        wide = np.zeros((len(weights), self._usual_width))
        wide[:, self.used] = weights
        return wide
