"""Several models of one architecture, run as one.

Inputs are [lane, row, ...] with channels last; logits are [lane, class, row]. With the rows last,
a softmax over two classes is vectorised over rows, which is several times faster.
"""

import copy
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from unfed.errors import InputError
from unfed.families.neural.architecture import Architecture
from unfed.runtime.tensors import Array

# A lane's place in its stack must change no bit of its result, and two things would let it.
# PyTorch works through a tensor up to 32 numbers at a time, and rounds what is left at the end differently.
_ROW_MULTIPLE = 32
# How a matrix product is rounded depends on where its matrices start within a cache line, of 16 numbers.
_LINE = 16


class Stack(Protocol):
    weights: Tensor
    """[lane, weight]. The leaves are views into it, so one edit of it moves every layer."""
    leaves: list[Tensor]
    pads: bool
    """Whether a batch may be filled up with rows that carry no loss."""

    def __call__(self, inputs: Tensor) -> Tensor: ...

    def narrow(self, lanes: int) -> None:
        """Run only the first `lanes` lanes from now on."""

    def train(self, training: bool) -> None: ...

    def result(self) -> Array:
        """All lanes' weights as they now stand."""


def stack(architecture: Architecture, weights: Sequence[Array], device: torch.device) -> Stack:
    size = len(weights[0])
    matrix = torch.empty((len(weights), size + -size % _LINE), dtype=torch.float32)
    np.stack(weights, out=matrix.numpy()[:, :size])
    matrix = matrix.to(device)[:, :size]
    return (LinearStack if architecture.stackable else ModuleStack)(architecture, matrix)


def _check_fit(architecture: Architecture, weights: Tensor) -> None:
    if (stored := weights.shape[1]) != architecture.layout.size:
        raise InputError(
            f"{architecture.settings.kind} now builds {architecture.layout.size:,} weights, but was trained with "
            f"{stored:,}. Put its code back as it was; another network needs a new project."
        )


def widest(architecture: Architecture, device: torch.device) -> int:
    """How many lanes to put in one stack: beyond this its weights no longer stay in the cache.

    A GPU picks its kernels by the height of the stack, so there a lane's bits would depend on its neighbours.
    """
    stacks = architecture.stackable and device.type == "cpu"
    return min(64, max(1, 2**18 // architecture.layout.size)) if stacks else 1


class LinearStack:
    """A multi-layer perceptron, with each linear layer run as one batched matrix product."""

    pads = True

    def __init__(self, architecture: Architecture, weights: Tensor) -> None:
        assert isinstance(architecture.template, nn.Sequential)
        _check_fit(architecture, weights)
        self.weights = weights
        self._slots = architecture.layout.slots
        self._steps = [
            None if isinstance(layer, nn.Linear) else layer.forward
            for layer in architecture.template
            if not isinstance(layer, nn.Flatten)
        ]
        self.narrow(len(weights))

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs if inputs.ndim == 3 else inputs.movedim(-1, 2).flatten(2)
        if filler := -rows.shape[1] % _ROW_MULTIPLE:
            return self(nn.functional.pad(rows, (0, 0, 0, filler)))[..., :-filler]
        values, leaves = rows.mT, iter(self.leaves)
        for activation in self._steps:
            if activation is None:
                weight, bias = next(leaves), next(leaves)
                values = _linear(weight, bias, values)
            else:
                values = activation(values)
        return values

    def narrow(self, lanes: int) -> None:
        self.leaves = [
            self.weights[:lanes, slot.span].view(lanes, slot.shape[0], -1).detach().requires_grad_()
            for slot in self._slots
        ]

    def train(self, training: bool) -> None:
        """These layers behave the same in training and in use."""

    def result(self) -> Array:
        return self.weights.cpu().numpy()


def _linear(weight: Tensor, bias: Tensor, values: Tensor) -> Tensor:
    """A layer of an awkward size is filled up with zeros, so that each lane's gradient starts a cache line."""
    _, outputs, inputs = weight.shape
    if inputs > 1 and outputs * inputs % _LINE == 0:
        return torch.baddbmm(bias, weight, values)
    pad, filler = nn.functional.pad, _LINE - inputs % _LINE
    return torch.baddbmm(bias, pad(weight, (0, filler)), pad(values, (0, 0, 0, filler)))


class ModuleStack:
    """Any other module: a stack of one."""

    pads = False

    def __init__(self, architecture: Architecture, weights: Tensor) -> None:
        _check_fit(architecture, weights)
        self.weights = weights
        self.module = copy.deepcopy(architecture.template).to(weights.device).eval()
        self.leaves: list[Tensor] = []
        self._slots = architecture.layout.slots
        # A user's module may call `view` on its feature maps, which needs the ordinary memory order.
        self._channels_last = architecture.settings.own_code is None
        tensors = self.module.state_dict(keep_vars=True)
        for slot in self._slots:
            tensors[slot.name].data = weights[0, slot.span].view(slot.shape).to(tensors[slot.name].dtype)
            if slot.role == "trainable":
                self.leaves.append(tensors[slot.name])

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs[0].movedim(-1, 1)
        logits: Tensor = self.module(rows if self._channels_last else rows.contiguous())
        return logits.T[None]

    def narrow(self, lanes: int) -> None:
        """There is only one."""

    def train(self, training: bool) -> None:
        self.module.train(training)

    def result(self) -> Array:
        # Counters are copies, not views, and a module may have rebound a buffer.
        tensors = self.module.state_dict()
        for slot in self._slots[len(self.leaves) :]:
            self.weights[0, slot.span] = tensors[slot.name].flatten().clone()
        return self.weights.cpu().numpy()
