"""Drift: how far a model's predictions lie from the retrains', beside how far those lie from each other."""

from collections.abc import Sequence

import numpy as np

from unfed.audit.evidence import Measurement
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.evaluation import evaluate
from unfed.models.model import Model
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array

_MOST_ROWS = 4096
_UNIT = "mean distance from the retrains' predictions"


def untestable(cohort: Cohort) -> str:
    """Why a test on the erased rows got nothing."""
    if (reason := cohort.sole_holder()) is not None:
        return f"Not run: {reason}."
    return "The erased data is no longer there to test, or no site has enough of it."


def drift(cohort: Cohort, models: Sequence[Model], references: int) -> list[Measurement]:
    groups = {
        "drift on retained rows": (Rows("holdout", limit=_MOST_ROWS), "No site has enough holdout rows."),
        "drift on erased rows": (Rows("train", "forgotten", _MOST_ROWS), untestable(cohort)),
    }
    return [
        measured(name, distances, references)
        if (distances := evaluate(cohort, models, rows, drift=True).drift) is not None
        else Measurement(name, _UNIT, None, withheld)
        for name, (rows, withheld) in groups.items()
    ]


def measured(name: str, distances: Array, references: int) -> Measurement:
    """From the distances between all pairs of models, of which the retrains come last."""
    others = references - (np.arange(len(distances)) >= len(distances) - references)
    means = distances[:, -references:].sum(1) / np.maximum(others, 1)
    return Measurement(name, _UNIT, means, distances=distances)
