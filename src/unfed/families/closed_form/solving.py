"""The ridge head, for several strengths.

It is taken about each class's own mean, as in linear discriminant analysis. That is ridge regression
on one-hot labels, followed by a class-by-class map which undoes its shrinking of rare classes.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from unfed.families.closed_form import triangle
from unfed.families.closed_form.features import head
from unfed.families.closed_form.features.base import FixedFeatures
from unfed.families.closed_form.features.penalty import Penalty
from unfed.families.closed_form.gram import GramMatrix
from unfed.families.closed_form.labels import discriminants
from unfed.families.closed_form.pooling import Pooled
from unfed.models.model import Model
from unfed.runtime.parallel import spread
from unfed.runtime.tensors import Array

_PANEL = 256
# With more features than this, the ridges take turns and share the cores panel by panel, to save memory.
_SIDE_BY_SIDE = 1536


def solve(
    features: FixedFeatures, pooled: Pooled, classes: tuple[str, ...], ridges: Sequence[float]
) -> dict[float, Model]:
    """Models whose logits are log-likelihoods, with no class prior. A ridge is measured in rows.

    One that is too weak to be solved in double precision is left out.
    """
    bands, several = pooled.total.bands(), pooled.by_class.ndim == 3
    sums, mean = pooled.by_class[..., np.r_[0, 1 + bands.used]], bands.means[0]
    penalty, explained = features.penalty(bands), mean[None]
    if not several:
        counts = sums[:, :1]
        offsets = (sums[:, 1:] - counts * mean) / np.maximum(counts, 1)
        explained = np.concatenate([explained, offsets * np.sqrt(counts / bands.rows)])

    def one(ridge: float) -> Model | None:
        if (divided := _division(pooled.total, explained, penalty, ridge)) is None:
            return None
        if several:
            weight, bias = discriminants(divided, sums)
        else:  # the bias goes with the weights as they are stored
            weight = divided(offsets).astype(np.float32)
            bias = -(weight * (mean + offsets / 2)).sum(1)
        weights = head.join(features, features.widen(weight, bands.used), bias)
        return Model(weights, features.scaler, classes, multi_label=several)

    models = spread(one, ridges, together=len(mean) <= _SIDE_BY_SIDE)
    return {ridge: model for ridge, model in zip(ridges, models, strict=True) if model is not None}


def _division(
    total: GramMatrix, explained: Array, penalty: Penalty, ridge: float
) -> Callable[[Array], Array] | None:
    """Division of [output, feature] by the features' mean products, less those of `explained`, plus the ridge."""
    panels, size = triangle.Panels(), len(total.used)
    for start in range(0, size, _PANEL):
        panels[start] = torch.from_numpy(total.lines(1 + start, 1 + min(size, start + _PANEL))).div_(
            total.rows
        )
    triangle.add_products(panels, torch.from_numpy(explained), -1)
    for start, panel in panels.items():
        lines = torch.from_numpy(penalty.lines(start, start + len(panel)))
        panel[:, : lines.shape[1]].add_(lines, alpha=ridge / total.rows)
    if not triangle.factorise(panels):
        return None
    return lambda right: triangle.solve(panels, torch.from_numpy(right.T)).numpy().T
