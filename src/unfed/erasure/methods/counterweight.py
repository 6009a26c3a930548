"""Ours: undo the leaver's pull relative to the other sites. It edits the weights and trains nothing.

The pull is Σ over rounds of (the others' average update − the actual average). Not all of it is
still in the model. Along directions in which the loss curves sharply, the others pushed back within
a round or two; along flat ones, all of it stayed. So the edit has two parts:

1. the pull, damped by the curvature h of the retained loss as gradient flow over the training
   time T would have damped it, by (1 − exp(−hT)) / hT;
2. a small multiple of the whole pull for the last rounds, chosen by the retained training loss.
"""

import numpy as np

from unfed.erasure.context import Context, Method, Outcome
from unfed.erasure.toolkit import needs
from unfed.erasure.toolkit.measuring import capped, mean_gradients, scores_and_losses
from unfed.families.neural.strategies import STRATEGIES
from unfed.models.model import Model
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array

_SCALES = (0.0, *np.geomspace(0.004, 1, 17).tolist())
_MOST_DIRECTIONS, _BASIS_BYTES, _NUDGE = 32, 2**29, 0.02


def counterweight(context: Context) -> Outcome:
    assert context.update_log is not None
    pull = context.update_log.pull(context.scope.sites)[: context.network.layout.trainable]
    rows = capped(context, Rows(), 32768 if context.network.stackable else 512)
    rough, _ = _best_scale(context, context.start, pull, rows)
    model, scale = _best_scale(context, context.start.moved(_lasting(context, rough, pull, rows)), pull, rows)
    return Outcome(model, details={"scale": scale})


def _best_scale(context: Context, model: Model, pull: Array, rows: Rows) -> tuple[Model, float]:
    _, losses = scores_and_losses(context, [model.moved(scale * pull) for scale in _SCALES], rows)
    scale = _SCALES[int(losses.argmin())]
    return model.moved(scale * pull), scale


def _lasting(context: Context, model: Model, pull: Array, rows: Rows) -> Array:
    """The damped pull, by the Lanczos method. A product with the Hessian is a difference of two gradients."""
    basis, products, direction = list[Array](), list[Array](), pull
    steps = max(2, min(_MOST_DIRECTIONS, _BASIS_BYTES // pull.nbytes // 2))
    while len(basis) < steps and (length := np.linalg.norm(direction)) > 1e-7:
        context.cohort.progress("curvature", len(basis), steps)
        basis.append(direction / length)
        nudged = [model.moved(sign * _NUDGE * basis[-1]) for sign in (1, -1)]
        ahead, behind = mean_gradients(
            context, nudged, rows, batch_size=2048 if context.network.stackable else 64
        )
        products.append(direction := (ahead - behind) / (2 * _NUDGE))
        for known in basis * 2:  # twice, as rounding spoils one pass
            direction = direction - (known @ direction) * known
    context.cohort.progress("curvature", steps, steps)
    if not basis:
        return pull
    hessian = np.array([[known @ product for product in products] for known in basis])
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    decay = np.abs(curvatures) * _training_time(context) + 1e-9
    shares = axes @ (-np.expm1(-decay) / decay * axes[0]) * np.linalg.norm(pull)
    return np.asarray(sum(share * known for share, known in zip(shares, basis, strict=True)))


def _training_time(context: Context) -> float:
    """Σ of the learning rate over the logged steps, for a site of the size that the average row is at."""
    assert context.update_log is not None
    cohort = context.cohort
    sizes = np.array([sum(cohort.statuses[site].training_rows.values()) for site in cohort.sites], float)
    trainings = [
        STRATEGIES[spec.settings.strategy].local_training(spec.settings, spec.number)
        for spec in context.specs[context.update_log.first_round - 1 :]
    ]
    per_row = sum(r.lr * r.epochs / r.batch_size / (1 - r.momentum) for r in trainings)
    return float(per_row * (sizes @ sizes) / sizes.sum())


METHOD = Method("counterweight", counterweight, ("site",), (needs.footprint, needs.validation_rows))
