"""A scorecard as a points table, which a person can read and a spreadsheet can apply."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from unfed.data.write import as_csv
from unfed.families.explanations import Line
from unfed.models.model import Model
from unfed.runtime.tensors import Array
from unfed.targets.calibration import sigmoid

FILES = TABLE, PROBABILITIES = "scorecard.csv", "probabilities.csv"
POINTS = 20 / np.log(2)
"""For each unit of log-odds: 20 points double the odds."""
_DECIMALS = 4
_USUAL_TOTALS = np.arange(-200, 201, 10)


def files(lines: Sequence[Line], model: Model) -> dict[str, bytes]:
    if model.positive_class is None:
        return {TABLE: as_csv(_table(lines, model.classes))}
    return {
        TABLE: as_csv(_table(lines, [model.positive_class])),
        PROBABILITIES: as_csv(_probabilities(model)),
    }


def _table(lines: Sequence[Line], classes: Sequence[str]) -> pl.DataFrame:
    rows: list[dict[str, Any]] = [
        {
            "class": name,
            "column": line.column,
            "when": line.when,
            "category": line.category,
            "from": line.start,
            "below": line.below,
            "points": _points(line.score, curve),
            "per_doubling": _points(line.per_doubling, curve),
            "anchor": line.anchor,
        }
        for curve, name in enumerate(classes)
        for line in lines
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


def _points(scores: Array | None, curve: int) -> float | None:
    return None if scores is None else round(float(scores[curve] * POINTS), _DECIMALS) + 0.0


def _probabilities(model: Model) -> pl.DataFrame:
    """At round totals and at each bend of the calibration, so that the log-odds run straight between the lines."""
    if model.calibration is None:
        totals = _USUAL_TOTALS.astype(float)
        odds = totals / POINTS
    else:
        given, true = model.calibration[model.positive]
        totals = np.union1d(_USUAL_TOTALS, (given * POINTS).round(_DECIMALS))
        odds = np.interp(totals / POINTS, given, true)
    return pl.DataFrame({"total": totals, "log_odds": odds.round(6), "probability": sigmoid(odds).round(6)})
