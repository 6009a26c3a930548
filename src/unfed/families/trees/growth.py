"""Growing several boosters side by side, so that they share their exchanges with the sites."""

from collections.abc import Callable, Sequence

import numpy as np

from unfed.families.trees.booster import Booster
from unfed.families.trees.tasks import Step
from unfed.families.trees.units import SET_BYTES, UNIT
from unfed.runtime.tensors import Array

type Exchange = Callable[[Step, Array, Array, int], tuple[Array, Array]]
"""From a step, and `asked`, `columns` and `bins` as `Grow` has them, to the pooled histograms and losses."""


def grow(
    boosters: Sequence[Booster], columns: Array, exchange: Exchange, enough: Callable[[Booster], bool]
) -> None:
    """`columns` is room for `Grow.columns`. A booster's loss comes with its next root, and `enough` then decides."""
    growing = dict(enumerate(boosters))
    splits, leaves, beginning = list[tuple[Array, Array]](), list[Array](), [*growing]
    while growing:
        for number in beginning:
            growing[number].begin(columns)
        step = Step(
            np.concatenate([np.empty((0, 3), np.int32), *(lines for lines, _ in splits)]),
            np.concatenate([np.empty((0, SET_BYTES), np.uint8), *(sets for _, sets in splits)]),
            np.concatenate([np.empty((0, 3), np.int32), *leaves]),
            tuple(beginning),
        )
        asked = np.concatenate([lines for booster in growing.values() for lines in booster.asked])
        bins = {number: booster.bins for number, booster in growing.items()}
        histograms, losses = exchange(step, asked, columns.copy(), sum(bins.values()))
        for number, loss in zip(beginning, losses.tolist(), strict=True):
            growing[number].losses.append(loss / UNIT)
            if enough(growing[number]):
                del growing[number]

        splits, leaves, beginning, start = [], [], [], 0
        for number, size in bins.items():
            own = histograms[start : (start := start + size)]
            if (booster := growing.get(number)) is not None:
                splits += booster.grow(own)
                if not booster.bins:
                    leaves += booster.finish()
                    beginning.append(number)
