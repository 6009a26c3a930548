"""The population stability index of the score and of each input: the evaluated rows against the training rows."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from unfed.config.schema import IMAGE
from unfed.coordinator.histograms import Histogram, of_numbers
from unfed.performance.bins import runs
from unfed.protocol.validating import CountInputs
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array
from unfed.validation.measuring import HOLDOUT, Panel
from unfed.validation.results import Shift, Stability

_BINS = 10
# Rarer categories share a bin. Each with its own would add more noise than the index has room for.
_LEAST_SHARE = 0.01
_SHIFTED, _FAR_SHIFTED, _BY_CHANCE = 0.1, 0.25, 0.01


def stability(training: Panel, evaluated: Panel) -> Stability:
    model, schema = training.model, training.view.schema
    then, now = training.count_scores(Rows()).sum(1), evaluated.scores.sum(1)
    scores = {
        name: _in_deciles(then[at], now[at])
        for at, name in enumerate(model.classes)
        if model.positive_class in (None, name) and then[at].any() and now[at].any()
    }

    cuts = np.full((len(schema.numbers), _BINS - 1), np.inf)
    for line, histogram in zip(
        cuts, of_numbers(training.federation, training.view, training.sites), strict=True
    ):
        own = _deciles(histogram)
        line[: len(own)] = own
    task = CountInputs(training.view, Rows(), cuts)
    both = training.sum(task), evaluated.sum(replace(task, view=evaluated.view, rows=HOLDOUT))
    numbers, categories, brightness = (
        np.stack([totals[name] for totals in both], -2) for name in ("numbers", "categories", "brightness")
    )
    inputs = {name: shift(*counts) for name, counts in zip(schema.numbers, numbers, strict=True)}
    rows, start = np.array([totals.rows for totals in both]), 0
    for name, values in schema.categories.items():
        counts, start = categories[:, start : start + len(values)], start + len(values)
        common = counts[:, counts[0] >= _LEAST_SHARE * rows[0]]
        inputs[name] = shift(*np.column_stack([common, rows - common.sum(1)]))
    if brightness.any():
        inputs[f"{IMAGE} brightness"] = _in_deciles(*brightness)
    return Stability(both[0].rows, _largest_first(scores), _largest_first(inputs))


def shift(expected: Array, actual: Array) -> Shift:
    """From two counts by bin. An empty bin counts as half a row, or the index would be infinite."""
    used = expected + actual > 0
    then, now = (np.maximum(counts[used], 0.5) / counts.sum() for counts in (expected, actual))
    psi = float((now - then) @ np.log(now / then))
    # Without a shift, the index is a chi-square variable times this factor.
    chance = float(chdtri(max(1, used.sum() - 1), _BY_CHANCE) * (1 / expected.sum() + 1 / actual.sum()))
    verdict = (
        "stable" if psi <= max(_SHIFTED, chance) else "shifted" if psi <= _FAR_SHIFTED else "far shifted"
    )
    return Shift(psi, chance, verdict)


def _in_deciles(expected: Array, actual: Array) -> Shift:
    starts = runs(expected, _BINS, 1)
    return shift(np.add.reduceat(expected, starts), np.add.reduceat(actual, starts))


def _deciles(histogram: Histogram) -> Array:
    return histogram.values[runs(histogram.counts, _BINS, 1)[1:] if len(histogram.counts) else []]


def _largest_first(shifts: dict[str, Shift]) -> dict[str, Shift]:
    return dict(sorted(shifts.items(), key=lambda item: -item[1].psi))
