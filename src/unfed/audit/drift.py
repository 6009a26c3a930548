"""Drift: how far a model's predictions lie from the retrains', beside how far those lie from each other."""

from collections.abc import Sequence

import numpy as np

from unfed.audit.evidence import Measurement
from unfed.models.model import Model
from unfed.tasks import Rows
from unfed.training.consortium import Consortium

_MOST_ROWS = 4096
TOO_FEW = "The erased data is no longer there to test, or no site has enough of it."


def drift(consortium: Consortium, models: Sequence[Model], references: int) -> list[Measurement]:
    groups = {
        "drift on retained rows": (Rows("holdout", limit=_MOST_ROWS), "No site has enough holdout rows."),
        "drift on erased rows": (Rows("train", "forgotten", _MOST_ROWS), TOO_FEW),
    }
    found = []
    for name, (rows, withheld) in groups.items():
        values = distances = consortium.evaluate(models, rows, drift=True).drift
        if distances is not None:
            others = references - (np.arange(len(models)) >= len(models) - references)
            values = distances[:, -references:].sum(1) / np.maximum(others, 1)
        found.append(Measurement(name, "mean distance from the retrains' predictions", values, withheld))
    return found
