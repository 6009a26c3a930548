"""A network's scaler: a centre and a spread for each number column or image channel."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unfed.coordinator import histograms
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.histograms import Histogram, quantile
from unfed.families.neural import encoded
from unfed.families.neural.architecture import network_of
from unfed.families.neural.tasks import Moments
from unfed.federation.federation import Federation
from unfed.models.model import Model
from unfed.protocol.view import View
from unfed.runtime.tensors import Array

# A column's reach is the distance from its median that covers this share of the rows that differ from it.
_WITHIN_REACH = 0.75
_MOST_REACHES = 3
# In reaches. A rare flag's standard deviation would make it a large input.
_LEAST_SPREAD = 0.25
# How many rounding steps make a spread, and how many double it. An image sways its channels' means far
# less than a row sways a column's, so they can be rounded more finely.
_COLUMN_STEPS, _CHANNEL_STEPS = 2, 16
_SMALLEST_SPREAD = 2.0**-100  # its inverse must fit in single precision


def scaler(cohort: Cohort, sites: Sequence[str]) -> Array:
    """Fitted to those sites' retained training rows."""
    return cohort.once((scaler, *sorted(sites)), lambda: _fitted(cohort.federation, cohort.view, sites))


def _fitted(federation: Federation, view: View, sites: Sequence[str]) -> Array:
    schema = view.schema
    if view.model.scaling == "standard":
        centres, spreads = _standard(federation, view, sites)
    elif schema.kind == "images":
        channels = histograms.of_pixels(federation, view, sites)
        centres, spreads = _rounded([*map(_of_channel, channels)], _CHANNEL_STEPS)
    else:
        columns = histograms.of_numbers(federation, view, sites)
        centres, spreads = _rounded([_of_column(column, view.min_group) for column in columns], _COLUMN_STEPS)
    if schema.kind == "table":  # flags stay 0 or 1, or a rare category's would become a large input
        numbers, flags = schema.scaled_inputs, (0, schema.input_shape[0] - schema.scaled_inputs)
        centres, spreads = (
            np.pad(centres[:numbers], flags),
            np.pad(spreads[:numbers], flags, constant_values=1),
        )
    for span, *exact in encoded.centres_and_spreads(federation, view, sites) if schema.encoded else ():
        centres[span], spreads[span] = _rounded([*zip(*exact, strict=True)], _CHANNEL_STEPS)
    return np.stack([centres, 1 / spreads]).astype(np.float32)


def under_scaler(view: View, model: Model, scaler: Array) -> Model:
    """`model` under another scaler.

    A rounded one moves by whole steps, which would jolt the predictions. So the first layer of a
    table's `mlp` takes up the difference.
    """
    weights = model.weights.copy()
    if (view.schema.kind, view.model.kind, view.model.scaling) == ("table", "mlp", "robust"):
        network = network_of(view, model.classes)
        first = network.layers[0]
        weight, bias = (network.layout.by_name[f"{first}.{part}"].of(weights) for part in ("weight", "bias"))
        (old_centres, old_factors), (centres, factors) = model.scaler, scaler
        bias += weight @ ((centres - old_centres) * old_factors)
        weight *= old_factors / factors
    return replace(model.with_weights(weights), scaler=scaler)


def _of_column(histogram: Histogram, min_group: int) -> tuple[float, float]:
    """The mean and standard deviation, once values far from the median have been pulled in.

    Rows at the median have no say in what is far, or every other value of a mostly-zero column would be.
    """
    values, counts = histogram.values, histogram.counts
    if not len(values):
        return 0.0, 1.0
    median = quantile(values, counts, 0.5)
    others = values != median
    if counts[others].sum() < min_group:  # the spread would show those few rows' values
        return median, abs(median) or 1.0
    reach = quantile(np.abs(values[others] - median), counts[others], _WITHIN_REACH)
    mean, spread = _moments(np.clip(values - median, -_MOST_REACHES * reach, _MOST_REACHES * reach), counts)
    return median + mean, max(spread, _LEAST_SPREAD * reach)


def _of_channel(counts: Array) -> tuple[float, float]:
    """Pixels are bounded, so none need pulling in."""
    mean, spread = _moments(np.arange(len(counts)), counts)
    return mean, max(spread, 1.0)


def _moments(values: Array, counts: Array) -> tuple[float, float]:
    shares = counts / max(1, counts.sum())
    mean = float(shares @ values)
    return mean, float(np.sqrt(shares @ (values - mean) ** 2))


def _rounded(pairs: Sequence[tuple[float, float]], steps: int) -> tuple[Array, Array]:
    """Coarsely: exact scalers from before and after an erasure would differ by the person's row."""
    centres, spreads = np.reshape(pairs, (-1, 2)).T
    spreads = 2 ** (np.round(steps * np.log2(np.maximum(spreads, _SMALLEST_SPREAD))) / steps)
    # Adding zero turns −0 into 0, whose sign would say more than the rounded centre does.
    return np.round(centres / spreads * steps) / steps * spreads + 0.0, spreads


def _standard(federation: Federation, view: View, sites: Sequence[str]) -> tuple[Array, Array]:
    """The mean and the standard deviation, unrounded."""
    totals = federation.sum(dict.fromkeys(sites, Moments(view)), everyone=True)
    mean = totals["sums"] / (counts := np.maximum(totals["counts"], 1))
    spread = np.sqrt(
        federation.sum(dict.fromkeys(sites, Moments(view, mean)), everyone=True)["sums"] / counts
    )
    return mean, np.where(spread > 1e-7 * np.abs(mean) + 1e-30, spread, 1)
