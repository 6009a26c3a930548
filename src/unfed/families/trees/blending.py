"""Weighing on validation rows: how many trees each booster keeps, how much it counts, and the calibration.

Each choice is the mean of the candidates, weighted by their likelihood. With many validation rows that
is the best one; with few, luck decides less. All of it ends up in the leaves' values, so the exported
trees give the same probabilities as `predict`.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from unfed.runtime.tensors import Array

type Trial = Callable[[Array, Array], tuple[Array, Array, Array]]
"""From `weights` and `biases` to the totals of `TryBlends`, in nats."""

_PARTS = 4
_COARSE_SCALES, _FINE_SCALES = np.array([0.8, 1.0, 1.25]), 2.0 ** np.linspace(-1, 1, 41)
# How far the scale's logarithm and the biases are expected to stray. The training rows have set both already.
_SCALE_SPREAD, _BIAS_SPREAD = 0.15, 0.15
_NEWTON_STEPS = 3


def taper(losses: Sequence[float]) -> Array:
    """The weight of each of a booster's iterations: how likely it is that the best place to stop is not before it."""
    weights = np.cumsum(_likelihoods(np.array(losses))[::-1])[::-1][1:]
    return np.asarray(weights[weights >= 0.01])


def blend(trial: Trial, boosters: int, base: Array, *, calibrate: bool) -> tuple[Array, Array]:
    """Each booster's weight, and each output's bias, which starts from `base`."""
    parts = [one for one in itertools.product(range(_PARTS + 1), repeat=boosters) if sum(one) == _PARTS]
    shares = np.array(parts) / _PARTS
    likelihoods = _judged(trial, shares, _COARSE_SCALES if calibrate else np.ones(1), base)
    weights = (likelihoods.sum(1)[:, None] * shares).sum(0)
    if not calibrate:
        return weights, base
    weights = weights * (_judged(trial, weights[None], _FINE_SCALES, base) * _FINE_SCALES).sum()
    biases = base
    for _ in range(_NEWTON_STEPS):
        _, [gradients], [hessians] = trial(weights[None], biases[None])
        biases = biases - (gradients + (biases - base) / _BIAS_SPREAD**2) / (hessians + _BIAS_SPREAD**-2)
    return weights, biases


def _judged(trial: Trial, shares: Array, scales: Array, base: Array) -> Array:
    """[share, scale]: the likelihood of each, had it the biases that suit it."""
    weights = (shares[:, None] * scales[:, None]).reshape(-1, shares.shape[1])
    losses, gradients, hessians = trial(weights, np.tile(base, (len(weights), 1)))
    losses = losses - (gradients**2 / (hessians + _BIAS_SPREAD**-2)).sum(1) / 2
    return _likelihoods(losses.reshape(len(shares), -1) + (np.log(scales) / _SCALE_SPREAD) ** 2 / 2)


def _likelihoods(losses: Array) -> Array:
    # Rounded, so that the last bit of one processor's exp() does not reach the model.
    likelihoods = np.exp(losses.min() - losses).round(6)
    return np.asarray(likelihoods / likelihoods.sum())
