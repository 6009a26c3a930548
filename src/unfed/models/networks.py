"""The small built-in networks.

The defaults use SiLU: under ReLU a last-bit change in the weights grows into a visibly different
model, which would hide the difference between an exact erasure and an approximate one.
"""

from itertools import pairwise
from math import prod

import torch
from torch import Tensor, nn

from unfed.errors import InputError

_MOST_WEIGHTS = 200_000_000


class AveragePool(nn.AdaptiveAvgPool2d):
    """Adaptive pooling as two matrix products, whose gradients a GPU adds up in a fixed order."""

    down: Tensor
    across: Tensor

    def __init__(self, height: int, width: int, side: int) -> None:
        super().__init__(side)
        for name, length in (("down", height), ("across", width)):
            shares = nn.functional.adaptive_avg_pool1d(torch.eye(length), side)
            self.register_buffer(name, shares, persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        return self.down.T @ input @ self.across


def mlp(shape: tuple[int, ...], classes: int, hidden: tuple[int, ...]) -> nn.Module:
    widths = (prod(shape), *hidden)
    if (size := sum(map(prod, pairwise((*widths, classes))))) > _MOST_WEIGHTS:
        raise InputError(
            f"model.hidden = {list(hidden)} makes {size:,} weights. The limit is {_MOST_WEIGHTS:,}."
        )
    layers: list[nn.Module] = [nn.Flatten()] if len(shape) > 1 else []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.SiLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], classes))


def cnn(shape: tuple[int, ...], classes: int) -> nn.Module:
    """Three convolutions. Group normalisation keeps no statistics, so unlike sites can't disagree on any."""
    channels, height, width = shape
    stride = 2 if min(height, width) > 48 else 1
    layers: list[nn.Module] = []
    for outputs in (16, 32, 64):
        # Pooling first leaves a quarter of the work to the normalisation and the activation.
        layers += [
            nn.Conv2d(channels, outputs, 3, stride, padding=1),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.GroupNorm(4, outputs),
            nn.SiLU(),
        ]
        channels, height, width = outputs, -(-height // (2 * stride)), -(-width // (2 * stride))
        stride = 1
    if max(height, width) > 4:
        layers.append(AveragePool(height, width, 4))
        height = width = 4
    head = [nn.Linear(channels * height * width, 64), nn.SiLU(), nn.Linear(64, classes)]
    return nn.Sequential(*layers, nn.Flatten(), *head)


def cnn_fedkper(shape: tuple[int, ...], classes: int) -> nn.Module:
    """The network of Fowler and AlRegib (2026): two 5×5 convolutions and a 512-unit layer."""
    channels, height, width = shape
    if min(height, width) < 16:
        raise InputError("The model cnn-fedkper needs images of at least 16 pixels a side.")
    left = prod(((side - 4) // 2 - 4) // 2 for side in (height, width))
    return nn.Sequential(
        *(nn.Conv2d(channels, 32, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(32, 64, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(64 * left, 512), nn.ReLU(), nn.Linear(512, classes)),
    )
