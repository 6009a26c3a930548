"""The sum of a batch's gradients, each first clipped to length 1. One that is not finite counts as zero."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from unfed.families.neural.architecture import Architecture

type ClippedSum = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From the trainable weights as one vector, scaled inputs with channels last, and each row's class."""

_NUMBERS_AT_ONCE = 2**23


def clipped_sum(architecture: Architecture, weights: Tensor) -> ClippedSum:
    """`weights` are all of the network's, and give those that do not train."""
    if architecture.settings.kind == "mlp":
        return _of_mlp(architecture)
    return _of_any(architecture, weights)


def _of_mlp(architecture: Architecture) -> ClippedSum:
    """A linear layer's gradient is an outer product, so its length follows without forming it (Goodfellow 2015)."""
    slots = architecture.layout.slots

    @torch.inference_mode()
    def compute(weights: Tensor, inputs: Tensor, targets: Tensor) -> Tensor:
        tensors = [weights[slot.span].view(slot.shape) for slot in slots]
        layers = [*zip(tensors[::2], tensors[1::2], strict=True)]
        values, sums = [(inputs if inputs.ndim == 2 else inputs.movedim(-1, 1).flatten(1)).T], []
        for weight, bias in layers[:-1]:
            sums.append(torch.addmm(bias[:, None], weight, values[-1]))
            values.append(nn.functional.silu(sums[-1]))
        error = torch.addmm(layers[-1][1][:, None], layers[-1][0], values[-1]).softmax(0)
        errors = [error.scatter_(0, targets[None], -1.0, reduce="add")]
        for (weight, _), before in zip(layers[:0:-1], sums[::-1], strict=True):
            errors.insert(0, torch.ops.aten.silu_backward(weight.T @ errors[0], before))
        squares = torch.zeros(len(targets), device=weights.device)
        for value, error in zip(values, errors, strict=True):
            squares.addcmul_((value * value).sum(0).add_(1), (error * error).sum(0))
        if not math.isfinite(squares.sum()) and not (sound := squares.isfinite()).all():
            return compute(weights, inputs[sound], targets[sound])
        factors, parts = squares.clamp_(min=1).rsqrt_(), []
        for value, error in zip(values, errors, strict=True):
            parts += [(error.mul_(factors) @ value.T).view(-1), error.sum(1)]
        return torch.cat(parts)

    return compute


def _of_any(architecture: Architecture, whole: Tensor) -> ClippedSum:
    """Each row runs by itself, so no layer can mix rows."""
    layout, module = architecture.layout, copy.deepcopy(architecture.template).to(whole.device).train()
    trainable = [slot for slot in layout.slots if slot.role == "trainable"]
    fixed = {slot.name: whole[slot.span].view(slot.shape) for slot in layout.slots[len(trainable) :]}

    def loss(tensors: dict[str, Tensor], row: Tensor, target: Tensor) -> Tensor:
        return nn.functional.cross_entropy(functional_call(module, (tensors, fixed), row[None]), target[None])

    gradients = vmap(grad(loss), in_dims=(None, 0, 0), randomness="different")
    at_once = max(1, _NUMBERS_AT_ONCE // layout.trainable)

    def compute(weights: Tensor, inputs: Tensor, targets: Tensor) -> Tensor:
        tensors = {slot.name: weights[slot.span].view(slot.shape) for slot in trainable}
        total = torch.zeros_like(weights)
        for start in range(0, len(targets), at_once):
            rows = inputs[start : start + at_once].movedim(-1, 1).contiguous()
            by_tensor = gradients(tensors, rows, targets[start : start + at_once])
            each = torch.cat([by_tensor[slot.name].flatten(1) for slot in trainable], 1)
            lengths = torch.linalg.vector_norm(each, dim=1)
            if not (sound := lengths.isfinite()).all():
                each, lengths = each[sound], lengths[sound]
            total += lengths.clamp(min=1).reciprocal() @ each
        return total

    return compute
