"""How fast does an erased class come back, under a few steps on a few examples?"""

from collections.abc import Sequence

import numpy as np

from unfed.audit.drift import untestable
from unfed.audit.evidence import Measurement
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.evaluation import evaluate
from unfed.families.neural.architecture import network_of
from unfed.families.neural.tasks import Gradients
from unfed.models.model import Model
from unfed.protocol.view import Rows
from unfed.targets.metrics import auc

_NAME, _UNIT = "relearning", "AUC for the erased class after 5 steps"
_STEPS, _ROWS_A_SITE, _STEP_LENGTH = 5, 16, 0.1


def relearning(cohort: Cohort, models: Sequence[Model]) -> Measurement:
    erased = cohort.view.forgotten_classes
    models = [_with_blank_outputs(cohort, model, erased) for model in models]
    limit = max(_ROWS_A_SITE, cohort.view.min_group)
    # Retained rows show nothing of an erased label, not even its noes.
    others = Rows("train", "both" if cohort.view.schema.multi_label else "retained", limit)
    # Rows that only one site has, and withholds, can't be asked for among the others either.
    if (
        cohort.federation.masked
        and not evaluate(cohort, models[:1], Rows("holdout", "forgotten")).totals.rows
    ):
        return Measurement(_NAME, _UNIT, None, untestable(cohort))
    for _ in range(_STEPS):
        slopes = []
        for rows in (Rows("train", "forgotten", limit), others):
            task = Gradients(cohort.view, tuple(models), rows, "signed", limit)
            if not (totals := cohort.sum(task, cohort.holding(rows))).rows:
                return Measurement(_NAME, _UNIT, None, untestable(cohort))
            slopes.append(np.stack(totals.means()))
        # Steps of one length, so that no model wins by the size of its gradient.
        steps = slopes[0] + slopes[1]
        steps *= _STEP_LENGTH / np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-12)
        models = [model.moved(-step) for model, step in zip(models, steps, strict=True)]

    evaluation = evaluate(cohort, models, Rows("holdout", "both"))
    values = []
    for at in range(len(models)):
        counts = evaluation.state(at)
        aucs = [] if counts is None else [auc(*scores) for scores in counts.scores[-len(erased) :]]
        if not (known := [value for value in aucs if value is not None]):
            return Measurement(_NAME, _UNIT, None, untestable(cohort))
        values.append(np.mean(known))
    return Measurement(_NAME, _UNIT, np.array(values), near_one=True)


def _with_blank_outputs(cohort: Cohort, model: Model, erased: tuple[str, ...]) -> Model:
    """Every model starts alike, with an output of zeros for the erased classes; the untouched one too."""
    classes = (*cohort.classes, *erased)
    mix = np.array([[new == old and new not in erased for old in model.classes] for new in classes], float)
    weights = network_of(cohort.view, model.classes).remix_outputs(model.weights, mix)
    return model.with_outputs(weights, classes)
