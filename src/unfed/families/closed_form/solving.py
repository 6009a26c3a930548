"""The ridge head, for several strengths.

It is taken about each class's own mean, as in linear discriminant analysis. That is ridge regression
on one-hot labels, followed by a class-by-class map which undoes its shrinking of rare classes.
"""

from collections.abc import Sequence

import numpy as np
import torch

from unfed.families.closed_form.features import head
from unfed.families.closed_form.features.base import FixedFeatures
from unfed.families.closed_form.labels import discriminants
from unfed.families.closed_form.pooling import Pooled
from unfed.models.model import Model
from unfed.runtime.parallel import spread


def solve(
    features: FixedFeatures, pooled: Pooled, classes: tuple[str, ...], ridges: Sequence[float]
) -> dict[float, Model]:
    """Models whose logits are log-likelihoods, with no class prior. A ridge is measured in rows.

    One that is too weak to be solved in double precision is left out.
    """
    if pooled.by_class.ndim == 3:
        return _solve_labels(features, pooled, classes, ridges)
    used, counts = pooled.total.used, pooled.by_class[:, 0]
    square, rows = pooled.total.square(), counts.sum()
    mean, covariance = square[0, 1:] / rows, square[1:, 1:]
    covariance /= rows
    covariance -= np.outer(mean, mean)
    offsets = (pooled.by_class[:, 1 + used] - np.outer(counts, mean)) / np.maximum(counts, 1)[:, None]
    penalty = torch.from_numpy(features.penalty(used, mean, covariance))
    # In PyTorch: after a product NumPy's threads spin, on the cores that the solves are about to need.
    between = torch.from_numpy(offsets * np.sqrt(counts / rows)[:, None])
    within = torch.addmm(torch.from_numpy(covariance), between.T, between, alpha=-1)

    def one(ridge: float) -> Model | None:
        factor, failed = torch.linalg.cholesky_ex(within.add(penalty, alpha=ridge / rows))
        if failed:
            return None
        half = torch.linalg.solve_triangular(factor, torch.from_numpy(offsets.T), upper=False)
        weight = torch.linalg.solve_triangular(factor.T, half, upper=True).numpy().T
        # The bias goes with the weights as they are stored.
        weight = weight.astype(np.float32)
        bias = -(weight * (mean + offsets / 2)).sum(1)
        return Model(head.join(features, features.widen(weight, used), bias), features.scaler, classes)

    models = spread(one, ridges, together=True)
    return {ridge: model for ridge, model in zip(ridges, models, strict=True) if model is not None}


def _solve_labels(
    features: FixedFeatures, pooled: Pooled, labels: tuple[str, ...], ridges: Sequence[float]
) -> dict[float, Model]:
    used, rows = pooled.total.used, pooled.total.sums[0]
    square = pooled.total.square() / rows
    mean, covariance = square[0, 1:], square[1:, 1:]
    covariance -= np.outer(mean, mean)
    penalty = torch.from_numpy(features.penalty(used, mean, covariance))

    def one(ridge: float) -> Model | None:
        factor, failed = torch.linalg.cholesky_ex(
            torch.from_numpy(covariance).add(penalty, alpha=ridge / rows)
        )
        if failed:
            return None
        weight, bias = discriminants(factor, pooled.by_class[..., np.r_[0, 1 + used]])
        weights = head.join(features, features.widen(weight, used), bias)
        return Model(weights, features.scaler, labels, multi_label=True)

    models = spread(one, ridges, together=True)
    return {ridge: model for ridge, model in zip(ridges, models, strict=True) if model is not None}
