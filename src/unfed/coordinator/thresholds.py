"""The thresholds that the user's own decision rule gives."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from unfed.config.decision import DecisionRule
from unfed.models.model import Model
from unfed.protocol.view import Rows
from unfed.targets.calibration import sigmoid
from unfed.targets.metrics import EDGES, MetricState


def by_rule(rule: DecisionRule, model: Model, measure: Callable[[Rows], MetricState | None]) -> Model:
    """`measure` gives the model's counts on some rows, without its calibration."""
    if not (rule.stated and model.target.has_thresholds(len(model.classes))):
        return model
    measured = cache(measure)

    def threshold(output: int) -> float:
        if rule.sensitivity is None:
            return rule.stated["threshold"]
        # An erasure can take the last positive validation row, and must not fail for that.
        for rows in (Rows("validation"), Rows("train")):
            if (state := measured(rows)) is not None and (positives := state.scores[output, 1]).any():
                caught = np.cumsum(positives[::-1])[::-1] / positives.sum()
                last = np.flatnonzero(caught >= rule.sensitivity)[-1]
                odds = (
                    EDGES[last]
                    if model.calibration is None
                    else np.interp(EDGES[last], *model.calibration[output])
                )
                return float(sigmoid(odds)) if last else 0.0  # the lowest bin is open below
        return 0.5

    return at_threshold(model, threshold)


def at_threshold(model: Model, threshold: Callable[[int], float]) -> Model:
    """With the `threshold` of its positive class, or of each label."""
    if model.multi_label:
        return replace(model, thresholds=tuple(map(threshold, range(len(model.classes)))))
    return replace(model, threshold=threshold(model.positive))
