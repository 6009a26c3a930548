"""The threshold that the user's own decision rule gives."""

from collections.abc import Callable

import numpy as np

from unfed.config.decision import DecisionRule
from unfed.models.model import Model
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array
from unfed.targets.calibration import sigmoid
from unfed.targets.metrics import EDGES


def stated_threshold(rule: DecisionRule, model: Model, scores: Callable[[Rows], Array | None]) -> float:
    """`scores` gives the positive rows' counts by bin of their log-odds, before the model's calibration."""
    if rule.sensitivity is None:
        assert rule.threshold is not None
        return rule.threshold
    # An erasure can take the last positive validation row, and must not fail for that.
    for rows in (Rows("validation"), Rows("train")):
        if (counts := scores(rows)) is not None and counts.any():
            caught = np.cumsum(counts[::-1])[::-1] / counts.sum()
            if last := np.flatnonzero(caught >= rule.sensitivity)[-1]:
                curve = None if model.calibration is None else model.calibration[model.positive]
                return float(sigmoid(EDGES[last] if curve is None else np.interp(EDGES[last], *curve)))
            break
    return 0.0
