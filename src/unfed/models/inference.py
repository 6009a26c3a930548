"""Feeding rows to models, each through its own scaler."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unfed.errors import InputError
from unfed.models.architecture import Architecture
from unfed.models.model import Model
from unfed.models.stack import Stack, stack, widest
from unfed.tensors import Array

# In standard deviations. One wild cell would otherwise swamp a batch's gradient.
INPUT_LIMIT = 10.0


class Feed(NamedTuple):
    """The rows of `features` that one lane is to see."""

    features: Tensor
    rows: Array


def choose_device(setting: str) -> torch.device:
    if setting.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"device = {setting!r}, but PyTorch finds no CUDA device. Use 'auto' or 'cpu'.")
    return torch.device(setting if setting != "auto" else "cuda" if torch.cuda.is_available() else "cpu")


def gather(feeds: Sequence[Feed], scalers: Sequence[Array], length: int) -> Tensor:
    """Scaled inputs, [lane, `length` rows, ...]. A missing number becomes the mean; spare rows are filler."""
    first = feeds[0].features
    raw = first.new_zeros((len(feeds), length, *first.shape[1:]))
    if raw.is_cpu:  # NumPy takes a few rows in a fraction of the time
        for (features, rows), lane in zip(feeds, raw.numpy(), strict=True):
            features.numpy().take(rows, axis=0, out=lane[: len(rows)], mode="clip")
    else:
        for (features, rows), lane in zip(feeds, raw, strict=True):
            lane[: len(rows)] = features[torch.from_numpy(rows).to(raw.device)]
    # An image's lines are scaled whole: a loop over three channels would not be vectorised.
    line = raw.shape[3:].numel() if raw.ndim > 3 else raw.shape[2]
    scaler = torch.from_numpy(np.tile(np.stack(scalers), line // raw.shape[-1])).to(raw.device)
    inputs = raw.float().view(len(feeds), -1, line).sub_(scaler[:, :1]).mul_(scaler[:, 1:])
    if raw.is_floating_point():
        inputs.clamp_(-INPUT_LIMIT, INPUT_LIMIT).nan_to_num_(0.0)
    return inputs.view(raw.shape)


@torch.no_grad()
def stack_logits(models: Stack, feeds: Sequence[Feed], scalers: Sequence[Array], block: int) -> list[Array]:
    """Each lane's logits on its own rows, [row, class], computed `block` rows at a time."""
    models.train(False)
    found: list[list[Array]] = [[] for _ in feeds]
    for start in range(0, max(1, *(len(feed.rows) for feed in feeds)), block):
        lanes = 1 + max((at for at, feed in enumerate(feeds) if len(feed.rows) > start), default=0)
        lanes = lanes if start else len(feeds)
        parts = [Feed(features, rows[start : start + block]) for features, rows in feeds[:lanes]]
        models.narrow(lanes)
        length = block if models.pads else max(1, len(parts[0].rows))
        logits = models(gather(parts, scalers[:lanes], length)).mT.cpu().numpy()
        for lane, part in enumerate(parts):
            found[lane].append(logits[lane, : len(part.rows)])
    models.narrow(len(feeds))
    return [np.concatenate(blocks) for blocks in found]


def logits(architecture: Architecture, models: Sequence[Model], feed: Feed) -> list[Array]:
    """Each model's logits on the same rows."""
    found: list[Array] = []
    block = max(16, min(2048, 2**18 // int(np.prod(architecture.shape)), len(feed.rows)))
    for start in range(0, len(models), width := widest(architecture)):
        some = models[start : start + width]
        stacked = stack(architecture, [model.weights for model in some], feed.features.device)
        found += stack_logits(stacked, [feed] * len(some), [model.scaler for model in some], block)
    return [z if model.offset is None else z + model.offset for model, z in zip(models, found, strict=True)]


def log_softmax(logits: Array) -> Array:
    """Log-probabilities of [row, class] logits, in double precision."""
    return torch.from_numpy(np.ascontiguousarray(logits.T, np.float64)).log_softmax(0).numpy().T
