"""Running fixed features over many rows, on all cores, and applying any number of heads to them."""

import copy
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from unfed.errors import InputError
from unfed.families.closed_form.features import head
from unfed.families.closed_form.features.base import FixedFeatures
from unfed.models.feed import Feed, gather
from unfed.models.model import Model
from unfed.runtime.parallel import spread
from unfed.runtime.tensors import Array


def encode[T](features: FixedFeatures, feed: Feed, then: Callable[[Tensor], T]) -> list[T]:
    """`then` of the codes of each block of rows."""
    source, rows = feed
    module, block = (
        (features, features.block)
        if source.is_cpu
        else (_on(features, source.device), max(256, 8 * features.block))
    )

    @torch.no_grad()
    def one(start: int) -> T:
        chosen = rows[start : start + block]
        inputs = gather([Feed(source, chosen)], [features.scaler], len(chosen))[0]
        codes = module(inputs.movedim(-1, 1))
        if len(features.fingerprint) and not codes.isfinite().all():
            raise InputError("The encoder gave features that are not finite. It must fill in missing values.")
        return then(codes)

    return spread(one, range(0, len(rows), block), together=source.is_cpu)


def heads(
    features: FixedFeatures, models: Sequence[Model], device: torch.device
) -> Callable[[Tensor], Array]:
    """From codes to the logits of all those models, side by side."""
    parts = [head.split(features, model.weights, len(model.classes)) for model in models]
    weight, bias = (np.concatenate(arrays, dtype=np.float64) for arrays in zip(*parts, strict=True))
    # Laid out as a scorecard looks it up.
    table = torch.from_numpy(np.asfortranarray(weight)).to(device)
    return lambda codes: features.scores(codes, table).cpu().numpy() + bias


def by_model(blocks: Sequence[Array], models: Sequence[Model]) -> list[Array]:
    """What `heads` gave for each block, as each model's logits. All have the same number of classes."""
    none = np.empty((0, len(models) * len(models[0].classes)))
    return np.split(np.concatenate([none, *blocks]), len(models), axis=1)


@cache
def _on(features: FixedFeatures, device: torch.device) -> FixedFeatures:
    return copy.deepcopy(features).to(device)
