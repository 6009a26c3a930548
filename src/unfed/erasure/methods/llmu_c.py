"""LLMU-C (Yazgan and Molnár): θ′ = θ − τ·sigmoid(a) ⊙ F, with the mask's logits a learned on retained data.

Our reading. Distilling the old model is minimised by a mask of zero, which forgets nothing, so the
loss also has the labels. The mask stays at the coordinator: sites see θ′ and send its gradient,
and never see the leaver's footprint F. All strengths τ are learned at once, as lanes.
"""

from dataclasses import replace

import numpy as np

from unfed.coordinator.evaluation import evaluate
from unfed.erasure.context import Context, Method, Outcome
from unfed.erasure.toolkit import needs
from unfed.erasure.toolkit.measuring import capped, mean_gradients, scores_and_losses
from unfed.errors import RefusedError
from unfed.models.model import Model
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array

_STRENGTHS = (0.025, 0.05, 0.1, 0.2, 0.4)
_MOST_STEPS, _CHECK_EVERY, _PATIENCE = 60, 4, 2
_RATE, _DISTILLATION = 0.1, 0.1


def llmu_c(context: Context) -> Outcome:
    policy = context.settings.erasure
    strengths = _STRENGTHS if policy.tau == "auto" else (policy.tau,)
    models, steps = _learn_masks(context, strengths)
    chosen = _strongest_within_budget(context, models) if policy.tau == "auto" else 0
    return Outcome(models[chosen], details={"tau": strengths[chosen], "steps": steps})


def _learn_masks(context: Context, strengths: tuple[float, ...]) -> tuple[list[Model], int]:
    edits = -np.array(strengths, np.float32)[:, None] * context.footprint()
    logits, mean, square = np.zeros((3, *edits.shape), np.float32)
    batch = capped(context, Rows(), 4096 if context.network.stackable else 256)
    validation = capped(context, Rows("validation"), 8 * 4096 if context.network.stackable else 1024)
    best, least, stale = [context.start] * len(edits), np.full(len(edits), np.inf), 0
    for step in range(_MOST_STEPS + 1):
        context.cohort.progress("mask", step, _MOST_STEPS)
        mask = 1 / (1 + np.exp(-logits))
        models = [context.start.moved(edit) for edit in edits * mask]
        if step % _CHECK_EVERY == 0:
            _, losses = scores_and_losses(context, models, validation)
            best = [
                new if better else old for new, old, better in zip(models, best, losses < least, strict=True)
            ]
            stale, least = (0 if (losses < least - 1e-4).any() else stale + 1), np.minimum(least, losses)
            if stale == _PATIENCE or step == _MOST_STEPS:
                break
        rows = replace(batch, page=step)
        gradients = mean_gradients(
            context,
            models,
            rows,
            batch_size=batch.limit,
            teacher=context.untouched.bare(),
            distillation=_DISTILLATION,
        )
        logits -= _adam(np.stack(gradients) * edits * mask * (1 - mask), mean, square, step + 1)
    context.cohort.progress("mask", _MOST_STEPS, _MOST_STEPS)
    return best, step


def _adam(gradient: Array, mean: Array, square: Array, step: int) -> Array:
    """`torch.optim` takes a second to import, which is longer than this whole method takes on a table."""
    mean += 0.1 * (gradient - mean)
    square += 0.001 * (gradient**2 - square)
    return np.asarray(_RATE * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-12))


def _strongest_within_budget(context: Context, models: list[Model]) -> int:
    rows, everyone = Rows("validation"), [context.untouched.bare(), *models]
    utility, _ = scores_and_losses(context, everyone, rows)
    drift = evaluate(context.cohort, everyone, rows, drift=True).drift
    assert drift is not None
    within = (drift[0] <= context.settings.erasure.drift_budget) & (
        utility >= utility[0] - context.settings.erasure.search_budget
    )
    if not within[1:].any():
        raise RefusedError(
            "No strength of llmu-c stays within erasure.drift_budget and erasure.search_budget. "
            "Raise them, set erasure.tau, or use --method retrain."
        )
    return int(np.flatnonzero(within[1:])[-1])


METHOD = Method("llmu-c", llmu_c, ("site",), (needs.footprint, needs.validation_rows))
