"""Muon (Jordan et al. 2024) for a network's layers before the last, and Adam for its other weights.

Both take steps of a bounded size, however large the gradient. Muon's step moves a layer about as far along every
direction of the gradient, where SGD's is all but one or two of them. It therefore needs fewer steps.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from unfed.families.neural.architecture import Architecture
from unfed.families.neural.site.sgd import BatchedOptimiser
from unfed.families.neural.tasks import LocalTraining
from unfed.runtime.tensors import Slot

# An odd polynomial that takes every singular value in (0, 1] towards 1, and how often it is applied.
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.7750, 2.0315), 3
_ADAM_RATE, _SQUARES_DECAY = 0.3, 0.99
# Far above the usual, so that a gradient near zero gives a small step. A site that holds one class has little
# to teach, and full steps from it would only bias the model.
_MUON_EPSILON, _ADAM_EPSILON = 1.0, 0.01
# The rate is that of a site with so many steps a round. One with fewer takes longer steps.
_USUAL_STEPS, _EVENING_OUT = 16, 0.5


class BatchedMuon(BatchedOptimiser):
    def __init__(
        self,
        weights: Tensor,
        local: LocalTraining,
        trainable: Tensor | None,
        architecture: Architecture,
        steps: Sequence[int],
    ) -> None:
        """`steps` is how many each lane will take."""
        super().__init__(weights, local, trainable)
        self._matrices, self._others = _parts(architecture, weights.device)
        self._taken = 0
        self.squares = torch.zeros_like(self.gradient[:, self._others])
        rates = [[local.lr * (_USUAL_STEPS / max(1, count)) ** _EVENING_OUT] for count in steps]
        self.rates = torch.tensor(rates, device=weights.device)

    def step(self) -> None:
        # Each operation rounds once. A fused one rounds a lane's last numbers by where the lane lies in its stack.
        local, step, others = self.local, self.gradient, self._others
        self._taken += 1
        self.velocity.mul_(local.momentum).add_(step)
        self.squares.mul_(_SQUARES_DECAY).add_(step[:, others].square_())
        spread = self.squares.mul((1 - _SQUARES_DECAY) / (1 - _SQUARES_DECAY**self._taken)).sqrt_()
        mean = self.velocity[:, others].mul(
            _ADAM_RATE * (1 - local.momentum) / (1 - local.momentum**self._taken)
        )
        step[:, others] = mean.div_(spread.add_(_ADAM_EPSILON))
        for slot in self._matrices:
            ahead = step[0, slot.span].add_(self.velocity[0, slot.span], alpha=local.momentum)
            ahead.copy_(orthogonalised(ahead.view(slot.shape[0], -1)).flatten())
        if local.weight_decay:
            step.add_(self.weights * local.weight_decay)
        if self.trainable is not None:
            step.mul_(self.trainable)
        self.weights.sub_(step.mul_(self.rates))


def orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and all but the smallest singular values near 1 (Newton-Schulz iteration)."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    first, third, fifth = _POLYNOMIAL
    matrix = matrix / torch.linalg.vector_norm(matrix).add_(_MUON_EPSILON)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), matrix, beta=first
        )
    return matrix


@cache
def _parts(architecture: Architecture, device: torch.device) -> tuple[list[Slot], Tensor | slice]:
    """Muon's matrices, and where the other trainable weights lie. A stacked network is small, and all Adam's."""
    layout = architecture.layout
    if architecture.stackable:
        return [], slice(None)
    last = {f"{name}.weight" for name in architecture.layers[-1:]}
    matrices = [
        slot
        for slot in layout.slots
        if slot.role == "trainable"
        and len(slot.shape) > 1
        and "weight" in slot.name
        and slot.name not in last
    ]
    others = np.ones(layout.trainable, bool)
    for slot in matrices:
        others[slot.span] = False
    return matrices, torch.from_numpy(np.flatnonzero(others)).to(device)
