"""Can a linear classifier still find an erased class in a model's last features?

A retrain's features also separate a class that it never saw, so only the excess over the retrains counts.
"""

from collections.abc import Sequence

import numpy as np

from unfed.audit.drift import untestable
from unfed.audit.evidence import Measurement
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.evaluation import evaluate
from unfed.families.neural.architecture import network_of
from unfed.families.neural.tasks import Features
from unfed.models.model import Model
from unfed.protocol.view import Rows, Side
from unfed.runtime.tensors import Array
from unfed.targets.metrics import auc

_NAME, _UNIT = "linear probe", "AUC for the erased class"
_ROWS_A_SITE, _RIDGE = 512, 1e-3
_SIDES: tuple[Side, Side] = ("retained", "forgotten")


def probe(cohort: Cohort, models: Sequence[Model]) -> Measurement:
    if network_of(cohort.view, models[0].classes).head is None:
        return Measurement(_NAME, _UNIT, None, "The model does not end in a linear layer with a bias.")
    groups = [Rows("train", side, _ROWS_A_SITE) for side in _SIDES]
    totals = [cohort.sum(Features(cohort.view, tuple(models), rows), cohort.holding(rows)) for rows in groups]
    if not all(side.rows for side in totals):
        return Measurement(_NAME, _UNIT, None, untestable(cohort))
    probes, moments = [], [side.means() for side in totals]
    for at, model in enumerate(models):
        means = [side[2 * at] for side in moments]
        scatter = sum(
            side[2 * at + 1] - np.outer(mean, mean) for side, mean in zip(moments, means, strict=True)
        )
        probes.append(_with_discriminant(cohort, model, means, np.asarray(scatter) / 2))

    if cohort.view.schema.multi_label:
        return _on_labels(cohort, probes)
    held_out = [evaluate(cohort, probes, Rows("holdout", side)) for side in _SIDES]
    values = []
    for at in range(len(models)):
        rest, erased = (side.state(at) for side in held_out)
        if rest is None or erased is None:
            return Measurement(_NAME, _UNIT, None, untestable(cohort))
        values.append(auc(rest.scores[1].sum(0), erased.scores[1].sum(0)))
    return Measurement(_NAME, _UNIT, np.array(values), near_one=True)


def _on_labels(cohort: Cohort, probes: Sequence[Model]) -> Measurement:
    """Retained rows include those with the erased labels, so here a probe is scored by the labels themselves."""
    erased = cohort.view.forgotten_classes
    mix = np.tile([0.0, 1.0], (len(erased), 1))
    network = network_of(cohort.view, probes[0].classes)
    named = [probe.with_outputs(network.remix_outputs(probe.weights, mix), erased) for probe in probes]
    evaluation = evaluate(cohort, named, Rows("holdout", "both"))
    values = [figures and figures.auc for figures in map(evaluation.figures, range(len(probes)))]
    if None in values:
        return Measurement(_NAME, _UNIT, None, untestable(cohort))
    return Measurement(_NAME, _UNIT, np.array(values), near_one=True)


def _with_discriminant(cohort: Cohort, model: Model, means: list[Array], covariance: Array) -> Model:
    """`model` with Fisher's discriminant as its head, so that the sites evaluate it like any other model."""
    ridge = _RIDGE * np.trace(covariance) / len(covariance) + 1e-12
    direction = np.linalg.solve(covariance + ridge * np.eye(len(covariance)), means[1] - means[0])
    # With the two means at ±2 the scores fall where the histogram's bins are narrow.
    direction *= 4 / max(float(direction @ (means[1] - means[0])), 1e-12)
    network = network_of(cohort.view, model.classes)
    weights = network.remix_outputs(model.weights, np.zeros((2, len(model.classes))))
    head = network.with_outputs(2).head
    assert head is not None
    head[0].of(weights)[1], head[1].of(weights)[1] = direction, -direction @ (means[0] + means[1]) / 2
    return model.with_outputs(weights, ("the rest", "the erased"))
