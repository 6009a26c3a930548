"""Choosing weights and channels to prune."""

from collections.abc import Sequence

import numpy as np

from unfed.erasure.context import Context
from unfed.erasure.toolkit.measuring import capped, scores_and_losses
from unfed.families.neural.architecture import Architecture
from unfed.families.neural.editing import with_classes
from unfed.models.model import Model
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array

_VALIDATION_ROWS = 4096


def top(scores: Array, share: float) -> Array:
    """A mask of the highest scores: that share of them, and at least one."""
    count = max(1, round(share * len(scores)))
    mask = np.zeros(len(scores), bool)
    mask[np.argpartition(scores, -count)[-count:]] = True
    return mask


def channel_weights(network: Architecture, channels: Sequence[Array]) -> Array:
    """A mask of the trainable weights that feed the chosen channels of each hidden layer."""
    mask = np.zeros(network.layout.trainable, bool)
    for layer, chosen in zip(network.layers[:-1], channels, strict=True):
        for slot in network.layout.slots:
            if slot.name in (f"{layer}.weight", f"{layer}.bias"):
                slot.of(mask)[chosen] = True
    return mask


def forget_and_retain(context: Context, models: Sequence[Model]) -> tuple[Array, Array]:
    """Each model's accuracy on validation rows of the erased classes, and without those outputs on the others'.

    With them, silencing a common class would gain so much that it hid any harm to the rest.
    """
    forget, _ = scores_and_losses(
        context, models, capped(context, Rows("validation", "forgotten"), _VALIDATION_ROWS)
    )
    if not len(forget):  # a rare class: its training rows are the next best thing
        forget, _ = scores_and_losses(
            context, models, capped(context, Rows("train", "forgotten"), _VALIDATION_ROWS)
        )
    without = [with_classes(context.cohort, model) for model in models]
    retain, _ = scores_and_losses(context, without, capped(context, Rows("validation"), _VALIDATION_ROWS))
    return forget, retain


def gentlest(context: Context, forget: Array, retain: Array, budget: float) -> int:
    """Of candidates from gentle to harsh, the first that forgets the most and costs at most `budget`.

    The accuracies start with the untouched model's, which the returned index does not count.
    """
    forget = np.maximum(forget, context.settings.erasure.forget_budget)
    return int(np.where(retain >= retain[0] - budget, forget, np.inf)[1:].argmin())
