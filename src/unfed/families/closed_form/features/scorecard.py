"""An additive scorecard for tables: each input's effect is a line through knots at 0 and ±2ᵏ.

The grid looks the same at every scale, so it needs no scaler. A missing value has no effect of its
own here; its gap flag, like each category, is an input that is 0 or 1.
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
ZERO, ONE = np.searchsorted(KNOTS, [0, 1])  # the positions of those two knots
# In squared octaves. Below this spread, single precision can't hold the weights of a slope.
_CONSTANT = 1e-12


class Scorecard(FixedFeatures):
    """A row's codes are its places on the grid. Its features are the hat functions of the knots."""

    scaler, sparse, precision = RAW, True, FINE

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.inputs, self.width, self.block = inputs, inputs * len(KNOTS), max(1, 2**16 // inputs)

    def forward(self, values: Tensor) -> Tensor:
        values = values.double()
        octaves = values.abs().log2().clamp(-_OCTAVES, _OCTAVES)
        return values.sign() * (octaves + (_OCTAVES + 1)) + len(_POSITIVE)

    def scores(self, codes: Tensor, weight: Tensor) -> Tensor:
        knots, hats = self._hats(codes)
        return (hats[:, None] @ torch.embedding(weight.T.double().contiguous(), knots))[:, 0]

    def used(self, codes: Tensor) -> Tensor:
        knots, hats = self._hats(codes)
        return torch.bincount(knots.flatten(), hats.flatten(), self.width).cpu() > 0

    def expand(self, codes: Tensor, used: Tensor) -> Tensor:
        knots, hats = self._hats(codes)
        # A hat of zero may point at an unused knot, and then adds nothing to its neighbour.
        places = (used.cumsum(0) - 1).clamp(min=0).to(codes.device)
        return hats.new_zeros(len(codes), max(1, int(used.sum()))).scatter_add_(1, places[knots], hats)

    def penalty(self, bands: Bands) -> Penalty:
        """On the steps between neighbouring knots. A step costs less the more rows lie on it.

        It is measured by the spread of the predictions that it makes, so a column that lies within
        one octave, as years and temperatures do, still gets its slope.
        """
        penalty, means = Penalty(len(bands.used)), bands.means
        for _, span in self._columns(bands.used[bands.used < self.width]):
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
        return penalty

    def widen(self, weights: Array, used: Array) -> Array:
        """A knot that no row came near lies on the line between its neighbours, and is flat past the last."""
        table = np.zeros((len(weights), self.inputs, len(KNOTS)))
        for column, span in self._columns(used):
            for output, known in zip(table, weights[:, span], strict=True):
                output[column] = np.interp(np.arange(len(KNOTS)), used[span] % len(KNOTS), known)
        return table.reshape(len(weights), -1)

    def positions(self, used: Array) -> Array:
        return used // len(KNOTS)

    def _hats(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The two knots around each value, and its share of each. Both are [row, 2 × input]."""
        present = ~codes.isnan()
        codes = torch.where(present, codes, 0.0)
        below = codes.floor().clamp(max=len(KNOTS) - 2)
        knots, above = (
            below.long() + len(KNOTS) * torch.arange(self.inputs, device=codes.device),
            codes - below,
        )
        return torch.cat([knots, knots + 1], 1), torch.cat([present.double() - above, above], 1)

    def _columns(self, used: Array) -> Iterator[tuple[int, slice]]:
        columns, starts, counts = np.unique(used // len(KNOTS), return_index=True, return_counts=True)
        for column, start, count in zip(columns, starts, counts, strict=True):
            yield int(column), slice(start, start + count)
