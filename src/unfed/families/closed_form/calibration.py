"""Choosing among candidate heads on validation rows, each with the temperature and biases that suit it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unfed.coordinator.cohort import Cohort
from unfed.families.closed_form.features import head
from unfed.families.closed_form.features.choice import features_of
from unfed.families.closed_form.pooling import complete
from unfed.families.closed_form.tasks import Calibrate
from unfed.models.model import Model
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array

_ROWS = Rows("validation", limit=8192)
_MOST_STEPS = 12
_SETTLED = 0.05  # nats, summed over all rows
# Newton's method can overshoot from too confident a start, and does not from a timid one.
_FIRST_SCALE = 0.2
# A few unlucky validation rows can favour a negative scale, which would rank every row backwards.
_LEAST_SCALE = 0.1
# These keep a class without validation rows, or rows that are all right, from driving a number to infinity.
_SCALE_SPREAD, _BIAS_SPREAD = 2.0, 1.0
_NEVER = 1e-12


def calibrate(
    cohort: Cohort, models: Sequence[Model], counts: Array, handicaps: Array, sites: Sequence[str]
) -> tuple[int, Model]:
    """The candidate with the least loss, after its handicap, and that model calibrated.

    `counts` are the training rows' `Target.counts`. Where no site has enough validation rows, the handicaps
    decide, and the model gets only the class prior.
    """
    shares, classes = counts / np.maximum(counts.sum(0), _NEVER), counts.shape[-1]
    prior = np.concatenate([[1], cohort.view.target.as_logits(np.log(np.maximum(shares, _NEVER)))])
    stiffness = np.array([_SCALE_SPREAD, *[_BIAS_SPREAD] * classes]) ** -2
    best, losses = np.tile(prior, (len(models), 1)), np.full(len(models), np.inf)
    trials, running = best.copy(), np.arange(len(models))
    trials[:, 0] = _FIRST_SCALE
    for _ in range(_MOST_STEPS):
        task = Calibrate(cohort.view, tuple(models[int(at)] for at in running), _ROWS, trials[running])
        if not (totals := complete(cohort.federation.sum(dict.fromkeys(sites, task)))).rows:
            losses = handicaps
            break
        decrements = np.zeros(len(models))
        for at, loss, gradient, hessian in zip(
            running, totals["loss"], totals["gradient"], totals["hessian"], strict=True
        ):
            strain = stiffness * (trials[at] - prior)
            loss += handicaps[at] + strain @ (trials[at] - prior) / 2
            if loss < losses[at]:
                step = _step(hessian + np.diag(stiffness), gradient + strain, trials[at, 0])
                losses[at], best[at], decrements[at] = loss, trials[at], step @ (gradient + strain)
                trials[at] -= step
            else:
                trials[at], decrements[at] = (trials[at] + best[at]) / 2, np.inf
        # A step gains about half its Newton decrement. A candidate that could not win with far more is dropped.
        running = np.flatnonzero((decrements > _SETTLED) & (losses - 4 * decrements <= losses.min()))
        if not len(running):
            break
    chosen = int(np.argmin(losses))
    weight, bias = head.split(features_of(cohort.view), models[chosen].weights, classes)
    scale, biases = best[chosen, 0], best[chosen, 1:]
    weights = head.join(features_of(cohort.view), scale * weight, scale * bias + biases)
    return chosen, replace(models[chosen], weights=weights)


def _step(hessian: Array, gradient: Array, scale: float) -> Array:
    """Newton's step, which is to be subtracted; or the best one that stops at the least scale."""
    step = np.linalg.solve(hessian, gradient)
    if step[0] > scale - _LEAST_SCALE:
        step[0] = scale - _LEAST_SCALE
        step[1:] = np.linalg.solve(hessian[1:, 1:], gradient[1:] - hessian[1:, 0] * step[0])
    return step
