"""How a network scales the features of encoded images and texts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from unfed.federation.federation import Federation
from unfed.protocol.fixed_point import COUNT, MODERATE
from unfed.protocol.sums import Quantity, SumTask
from unfed.protocol.view import View
from unfed.runtime.tensors import Array

# Together, a part's features weigh as much as this many columns. At a column's size each, a thousand of
# them would need a far lower learning rate.
_AS_COLUMNS = 32
_LEAST_VARIANCE = 1e-6


@dataclass(frozen=True)
class EncodedMoments(SumTask):
    """For each encoded input: how many retained training rows have it, and its features' sums and sums of squares."""

    @property
    def quantities(self) -> dict[str, Quantity]:
        schema = self.view.schema
        width = schema.input_shape[0] - schema.column_inputs
        return {"counts": Quantity((len(schema.spans),), COUNT), "sums": Quantity((2, width), MODERATE)}


def centres_and_spreads(
    federation: Federation, view: View, sites: Sequence[str]
) -> Iterator[tuple[slice, Array, Array]]:
    """For each part of each encoded input, after its place in a row."""
    schema = view.schema
    totals = federation.sum(dict.fromkeys(sites, EncodedMoments(view)), everyone=True)
    sums = np.pad(totals["sums"], ((0, 0), (schema.column_inputs, 0)))
    for name, count in zip(schema.spans, totals["counts"], strict=True):
        for span in schema.part_spans(name).values() if count else ():
            means, squares = sums[:, span] / count
            variances = (squares - means**2).clip(min=0)
            # The mean variance keeps a rare word, or a dimension that an encoder never uses, from becoming large.
            variances += variances.mean() + _LEAST_VARIANCE
            yield span, means, np.sqrt(variances * len(means) / (2 * _AS_COLUMNS))
