"""Records with encoded images or texts: a scorecard of their columns, beside those inputs' own features."""

import numpy as np
import torch
from torch import Tensor

from unfed.config.schema import Schema
from unfed.families.closed_form.features.base import RAW, FixedFeatures
from unfed.families.closed_form.features.penalty import Bands, Penalty
from unfed.families.closed_form.features.scorecard import KNOTS, Scorecard
from unfed.protocol.fixed_point import Precision
from unfed.runtime.tensors import Array

# A column's place on the grid is rounded to this many parts of an octave. Its products are then exact in
# 32 bits after the point, so that these very large sums nearly always fit in one word.
_PLACES = 2.0**16
# Both are chosen by `benchmarks/inputs.py constants`.
STRENGTH = 10.0
"""How many times stronger the ridge is on an image's or a text's features than on a column."""
WORD_FLOOR = 1.0
"""`floor`, for hashed words. Most are rare, and would otherwise be held in by next to nothing."""
_LEAST_VARIANCE = 1e-6


class Joined(FixedFeatures):
    """A row's codes are the row itself. A missing input's features are zero, and each input's flag is turned
    into 1 for present, so that it is in use whenever the input is."""

    scaler, sparse, block = RAW, True, 128
    precision = Precision(fraction_bits=32, words=2, spare_words=1)

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.columns, [inputs] = schema.column_inputs, schema.input_shape
        self.card = Scorecard(self.columns, len(schema.numbers)) if self.columns else None
        self.knots = self.columns * len(KNOTS)
        self.width = self.knots + inputs - self.columns
        self._inputs = [(span, schema.part_spans(name)) for name, span in schema.spans.items()]
        self.is_flag = torch.nn.Buffer(torch.zeros(inputs - self.columns, dtype=torch.bool), persistent=False)
        self.is_flag[[span.stop - self.columns for span in schema.spans.values()]] = True

    def forward(self, rows: Tensor) -> Tensor:
        return rows

    def scores(self, codes: Tensor, weight: Tensor) -> Tensor:
        scores = super().scores(self._encoded(codes), weight[:, self.knots :])
        return (
            scores + self.card.scores(self._places(codes), weight[:, : self.knots]) if self.card else scores
        )

    def used(self, codes: Tensor) -> Tensor:
        knots = [self.card.used(self._places(codes))] if self.card else []
        return torch.cat([*knots, (self._encoded(codes) != 0).any(0).cpu()])

    def expand(self, codes: Tensor, used: Tensor) -> Tensor:
        knots, encoded = used[: self.knots], self._encoded(codes)[:, used[self.knots :]].double()
        hats = [self.card.expand(self._places(codes), knots)] if self.card else []
        return torch.cat([*hats, encoded], 1)

    def penalty(self, bands: Bands) -> Penalty:
        penalty = self.card.penalty(bands) if self.card else Penalty(len(bands.used))
        positions, (means, squares, _) = self.positions(bands.used), bands.means
        for span, parts in self._inputs:
            if not len(own := np.flatnonzero((positions >= span.start) & (positions <= span.stop))):
                continue
            # Means and variances among the rows that have this input. The last of `own` is its flag.
            level = means[own] / means[own[-1]]
            variances = (squares[own] / means[own[-1]] - level**2).clip(min=0)
            for part, place in parts.items():
                inside = (positions[own] >= place.start) & (positions[own] < place.stop)
                floor = WORD_FLOOR if part == "words" else self.floor
                least = floor * variances[inside].sum() / (place.stop - place.start) + _LEAST_VARIANCE
                penalty.diagonal[own[inside]] = STRENGTH * (variances[inside] + least)
            # So that the input's effect is zero on average, as a missing one's is, even if none was ever missing.
            penalty.add_level(own[0], level)
        return penalty

    def widen(self, weights: Array, used: Array) -> Array:
        whole, knots = np.zeros((len(weights), self.width)), used < self.knots
        whole[:, used] = weights
        if self.card:
            whole[:, : self.knots] = self.card.widen(weights[:, knots], used[knots])
        return whole

    def positions(self, used: Array) -> Array:
        return np.where(used < self.knots, used // len(KNOTS), used - self.knots + self.columns)

    def _places(self, rows: Tensor) -> Tensor:
        assert self.card is not None
        places: Tensor = self.card(rows[:, : self.columns])
        return (places * _PLACES).round() / _PLACES

    def _encoded(self, rows: Tensor) -> Tensor:
        encoded = rows[:, self.columns :]
        return torch.where(self.is_flag, 1 - encoded, encoded.masked_fill(encoded.isnan(), 0.0))
