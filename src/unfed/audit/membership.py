"""Can an attacker tell the erased rows from rows of the same site that were never trained on?"""

from collections.abc import Sequence

import numpy as np

from unfed.audit.drift import untestable
from unfed.audit.evidence import Measurement
from unfed.coordinator.cohort import Cohort
from unfed.models.model import Model
from unfed.protocol.measures import Attack
from unfed.protocol.view import Rows

_ATTACKS = ("loss attack", "calibrated attack")


def attacks(cohort: Cohort, models: Sequence[Model], references: int) -> list[Measurement]:
    """The loss attack and, given retrains to calibrate by, the calibrated one."""
    names = _ATTACKS if references else _ATTACKS[:1]
    if cohort.view.forgotten_classes:
        why = "These attacks score a row by its own class, for which the result has no output."
        return [Measurement(name, "AUC", None, why) for name in names]
    totals = cohort.sum(
        Attack(cohort.view, tuple(models), references), cohort.holding(Rows(side="forgotten"))
    )
    if not totals.rows:
        return [Measurement(name, "AUC", None, untestable(cohort)) for name in names]
    noise = float(np.sqrt(totals["variance"])) / totals.rows
    # Both ways, since too little confidence marks a record as surely as too much.
    return [
        Measurement(name, "AUC", aucs, None, noise, both_ways=True, extras={"tpr_at_1_percent_fpr": caught})
        for name, aucs, caught in zip(
            names, totals["auc"] / totals.rows, totals["caught"] / totals.rows, strict=True
        )
    ]
