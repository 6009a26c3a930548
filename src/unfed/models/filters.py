"""Random convolutions for images: rectified, averaged over regions, and square-rooted."""

import hashlib

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from unfed.errors import InputError
from unfed.runtime.tensors import Array

_LONGEST_SIDE, _GRID = 40, 3
# More filters at a time would push their feature maps out of the cache.
_AT_ONCE = 64


class FilterBanks(nn.Module):
    """A few filters say what lies where. Many smaller ones say what the image and its middle are made of."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, *sides = shape
        if min(sides) < _GRID + 2:
            raise InputError(f"A closed-form model needs images of at least {_GRID + 2} pixels a side.")
        self.shrink = min(-(-max(sides) // _LONGEST_SIDE), min(sides) // (_GRID + 2))
        height, width = (side // self.shrink for side in sides)
        self.layout = _Bank("layout", 64, channels, 3, _cells(height - 2, width - 2))
        self.texture = _Bank("texture", 256, channels, 2, _whole_and_middle(height - 1, width - 1))
        self.width = self.layout.width + self.texture.width

    def forward(self, images: Tensor) -> Tensor:
        images = (functional.avg_pool2d(images, self.shrink) if self.shrink > 1 else images) - 0.5
        return (torch.cat([self.layout(images), self.texture(images)], 1) + 1e-4).sqrt()


class _Bank(nn.Module):
    def __init__(self, name: str, count: int, channels: int, size: int, regions: Array) -> None:
        super().__init__()
        self.size, self.width = size, count * len(regions)
        draws = _normal(name, count * (channels * size * size + 1)).reshape(count, -1)
        kernels, bias = draws[:, 1:].reshape(count, channels, -1), 0.2 * draws[:, 0]
        # Half answer to edges alone. Those are fainter than colours, so their biases are smaller.
        kernels[: count // 2] -= kernels[: count // 2].mean(2, keepdims=True)
        bias[: count // 2] *= 0.3
        kernels = kernels.reshape(count, -1) / np.linalg.norm(kernels, axis=(1, 2))[:, None]
        regions = regions / regions.sum(1, keepdims=True)
        self.kernels = nn.Buffer(torch.tensor(kernels, dtype=torch.float32).view(count, channels, size, size))
        self.bias = nn.Buffer(torch.tensor(bias, dtype=torch.float32))
        self.regions = nn.Buffer(torch.tensor(regions, dtype=torch.float32))

    def forward(self, images: Tensor) -> Tensor:
        means = [
            self.regions
            @ functional.conv2d(images, self.kernels[group], self.bias[group]).relu_().flatten(2).mT
            for group in (slice(start, start + _AT_ONCE) for start in range(0, len(self.bias), _AT_ONCE))
        ]
        return torch.cat(means, 2).flatten(1)


def _normal(name: str, count: int) -> Array:
    """Stored models rely on these numbers, and no library promises to keep its own generator's."""
    words = np.frombuffer(hashlib.shake_256(f"unfed filters {name}".encode()).digest(8 * count), "<u4")
    radius, angle = (words.reshape(2, count) + 0.5) / 2**32
    return np.asarray(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle))


def _cells(height: int, width: int) -> Array:
    """[region, place] for a grid."""
    rows, columns = (np.arange(side) * _GRID // side == np.arange(_GRID)[:, None] for side in (height, width))
    return np.asarray(np.kron(rows, columns), float)


def _whole_and_middle(height: int, width: int) -> Array:
    distances = np.add.outer(np.linspace(-1, 1, height) ** 2, np.linspace(-1, 1, width) ** 2).ravel()
    return np.stack([np.ones_like(distances), np.exp(-5 * distances)])
