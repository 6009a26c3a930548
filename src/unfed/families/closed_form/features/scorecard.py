"""An additive scorecard for tables: each input's effect is a line through knots at 0 and ±2ᵏ.

The grid looks the same at every scale, so it needs no scaler. A missing value has no effect of its
own here; its gap flag, like each category, is an input that is 0 or 1. Such a flag has a single
feature, its knot at 1.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from unfed.families.closed_form.features.base import RAW, FixedFeatures
from unfed.families.closed_form.features.penalty import Bands, Penalty
from unfed.protocol.fixed_point import FINE
from unfed.runtime.tensors import Array

_OCTAVES = 128  # all that single precision holds
_POSITIVE = 2.0 ** np.arange(-_OCTAVES, _OCTAVES + 1)
KNOTS: Array = np.concatenate([-_POSITIVE[::-1], [0], _POSITIVE])
ZERO, ONE = map(int, np.searchsorted(KNOTS, [0, 1]))  # the positions of those two knots
# In squared octaves. Below this spread, single precision can't hold the weights of a slope.
_CONSTANT = 1e-12


class Scorecard(FixedFeatures):
    """A row's codes are its numbers' places on the grid, and its flags. Its features are the knots' hat functions."""

    scaler, sparse, precision = RAW, True, FINE

    def __init__(self, inputs: int, numbers: int) -> None:
        """The first `numbers` inputs may have any value, and the others are flags."""
        super().__init__()
        self.inputs, self.numbers, self.width = inputs, numbers, inputs * len(KNOTS)
        self.block = max(1, 2**16 // (numbers + (inputs - numbers + 7) // 8))
        self._flags = slice(numbers * len(KNOTS) + ONE, None, len(KNOTS))

    def forward(self, values: Tensor) -> Tensor:
        values, flags = values[:, : self.numbers].double(), values[:, self.numbers :].double()
        octaves = values.abs().log2().clamp(-_OCTAVES, _OCTAVES)
        places = values.sign() * (octaves + (_OCTAVES + 1)) + len(_POSITIVE)
        return torch.cat([places, flags], 1) if self.inputs > self.numbers else places

    def scores(self, codes: Tensor, weight: Tensor) -> Tensor:
        parts = []
        if self.numbers:
            knots, hats = self._hats(codes)
            table = weight[:, : self.numbers * len(KNOTS)].T.double().contiguous()
            parts.append((hats[:, None] @ torch.embedding(table, knots))[:, 0])
        if self.inputs > self.numbers:
            # The models of release 0.1 have a weight at 0 too.
            unset = weight[:, self._flags.start - ONE + ZERO :: len(KNOTS)].double()
            parts.append(codes[:, self.numbers :] @ (weight[:, self._flags] - unset).T + unset.sum(1))
        return sum(parts[1:], parts[0])

    def used(self, codes: Tensor) -> Tensor:
        knots, hats = self._hats(codes)
        used = torch.bincount(knots[hats > 0], minlength=self.width).cpu() > 0
        used[self._flags] = codes[:, self.numbers :].sum(0).cpu() > 0
        return used

    def expand(self, codes: Tensor, used: Tensor) -> Tensor:
        knots, hats = self._hats(codes)
        own = used[: self.numbers * len(KNOTS)]
        # A hat of zero may point at an unused knot, and then adds nothing to its neighbour.
        places, size = (own.cumsum(0) - 1).clamp(min=0).to(codes.device), int(own.sum())
        hats = hats.new_zeros(len(codes), max(1, size)).scatter_add_(1, places[knots], hats)
        return torch.cat([hats[:, :size], codes[:, self.numbers :][:, used[self._flags]]], 1)

    def penalty(self, bands: Bands) -> Penalty:
        """On the steps between neighbouring knots. A step costs less the more rows lie on it.

        It is measured by the spread of the predictions that it makes, so a column that lies within
        one octave, as years and temperatures do, still gets its slope.
        """
        penalty, means = Penalty(len(bands.used)), bands.means
        for _, span in self._columns(bands.used):
            mass, squares, beside = means[:, span]
            products = np.diag(squares) + np.diag(beside[:-1], 1) + np.diag(beside[:-1], -1)
            ramps = np.tri(len(mass), len(mass) - 1, -1)
            ramps -= mass @ ramps / mass.sum()
            spreads = ramps.T @ products @ ramps
            shares = mass**2 / squares  # of the rows that each knot serves, however slightly
            costs = np.ones(len(mass) - 1)
            if spreads.sum() > _CONSTANT:
                costs = (np.diag(spreads) + 0.01 * min(1, spreads.sum())) / np.sqrt(shares[1:] * shares[:-1])
            penalty.diagonal[span] = np.append(costs, 0) + np.append(0, costs)
            penalty.beside[span] = np.append(-costs, 0)
            # So that the effect is zero on average, as a missing value's is.
            penalty.add_level(span.start, mass / mass.sum())
        # The same for a flag's one step, from 0 to 1.
        flags = self._flags_among(bands.used)
        spreads = means[0, flags] * (1 - means[0, flags])
        penalty.diagonal[flags] = np.where(spreads > _CONSTANT, 1.01 * np.sqrt(np.abs(spreads)), 1)
        return penalty

    def widen(self, weights: Array, used: Array) -> Array:
        """A knot that no row came near lies on the line between its neighbours, and is flat past the last."""
        table = np.zeros((len(weights), self.inputs, len(KNOTS)))
        for column, span in self._columns(used):
            for output, known in zip(table, weights[:, span], strict=True):
                output[column] = np.interp(np.arange(len(KNOTS)), used[span] % len(KNOTS), known)
        flags = self._flags_among(used)
        table[:, self.positions(used[flags]), ONE:] = weights[:, flags, None]
        return table.reshape(len(weights), -1)

    def positions(self, used: Array) -> Array:
        return used // len(KNOTS)

    def _hats(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The two knots around each value, and its share of each. Both are [row, 2 × number]."""
        codes = codes[:, : self.numbers]
        present = ~codes.isnan()
        codes = torch.where(present, codes, 0.0)
        below = codes.floor().clamp(max=len(KNOTS) - 2)
        knots, above = (
            below.long() + len(KNOTS) * torch.arange(self.numbers, device=codes.device),
            codes - below,
        )
        return torch.cat([knots, knots + 1], 1), torch.cat([present.double() - above, above], 1)

    def _flags_among(self, used: Array) -> slice:
        return slice(*np.searchsorted(used, [self.numbers * len(KNOTS), self.width]))

    def _columns(self, used: Array) -> Iterator[tuple[int, slice]]:
        """Each number's place in `used`."""
        used = used[: self._flags_among(used).start]
        columns, starts, counts = np.unique(used // len(KNOTS), return_index=True, return_counts=True)
        for column, start, count in zip(columns, starts, counts, strict=True):
            yield int(column), slice(start, start + count)
