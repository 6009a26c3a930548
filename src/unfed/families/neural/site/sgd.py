"""The gradient and the optimiser, for every lane of a stack at once."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from unfed.families.neural.site.batches import Chunk
from unfed.families.neural.stack import Stack
from unfed.families.neural.tasks import LocalTraining
from unfed.targets.base import Target


def distillation_weight(chunk: Chunk, cap: float) -> Tensor:
    """FedKPer's weight for distillation: the inverse of the teacher's loss on each batch, capped."""
    assert chunk.teacher is not None
    loss = -(chunk.labels * chunk.teacher).sum((2, 3), keepdim=True)
    return (loss + 1e-8).reciprocal().clamp(max=cap)


def soft_labels(chunk: Chunk, target: Target, distillation: Tensor | float = 0.0) -> Tensor:
    """The loss is linear in its labels, so these add KL(teacher ‖ model) to it, but for a constant."""
    if chunk.teacher is None:
        return chunk.labels
    return chunk.labels + distillation * target.weights(chunk.labels) * chunk.teacher.exp()


def by_leaf(models: Stack, flat: Tensor) -> list[Tensor]:
    """The running lanes of a [lane, weight] tensor, as views shaped like the leaves."""
    sizes = [leaf.numel() // len(flat) for leaf in models.leaves]
    return [part.view(leaf.shape) for part, leaf in zip(flat.split(sizes, 1), models.leaves, strict=True)]


def gradient(models: Stack, target: Target, logits: Tensor, labels: Tensor, out: list[Tensor]) -> None:
    """Write the loss's gradient to `out`, from `by_leaf`."""
    loss = target.loss(target.log_probabilities(logits), labels)
    # In one call, since each costs a thread its turn at the interpreter.
    torch._foreach_copy_(out, torch.autograd.grad(loss, models.leaves, materialize_grads=True))


class BatchedOptimiser(ABC):
    """Its public tensors are [lane, weight]. A step uses up what `gradient` holds."""

    def __init__(self, weights: Tensor, local: LocalTraining, trainable: Tensor | None) -> None:
        self.local = local
        self.weights, self.trainable = weights, trainable
        self.gradient = torch.empty_like(weights, memory_format=torch.contiguous_format)
        self.velocity = torch.zeros_like(self.gradient)

    def narrow(self, lanes: int) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Tensor) and not name.startswith("_"):
                setattr(self, name, value[:lanes])

    @abstractmethod
    def step(self) -> None: ...


class BatchedSGD(BatchedOptimiser):
    """SGD with momentum, in the order of `torch.optim.SGD`, with each lane clipped by its own norm."""

    def __init__(self, weights: Tensor, local: LocalTraining, trainable: Tensor | None) -> None:
        super().__init__(weights, local, trainable)
        self.anchor = weights.clone() if local.proximal else None

    def step(self) -> None:
        local, gradient = self.local, self.gradient
        if self.anchor is not None:
            gradient.add_(self.weights - self.anchor, alpha=local.proximal)
        if local.clip:
            norms = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            gradient.div_(norms.div_(local.clip).clamp_(min=1.0))
        if local.weight_decay:
            gradient.add_(self.weights, alpha=local.weight_decay)
        if self.trainable is not None:
            gradient.mul_(self.trainable)
        torch.add(gradient, self.velocity, alpha=local.momentum, out=self.velocity)
        self.weights.add_(self.velocity, alpha=-local.lr)
