"""Calibration: for each class, a rising curve from the log-odds that a model gives to the true ones.

Curves are [class, given or true, knot], and run straight between their knots. They can bend because
a scorecard's errors do: no temperature mends both its safest and its riskiest rows.
"""

import numpy as np

from unfed.runtime.tensors import Array

LEAST_CHANCE = 1e-30
_REACH = 70.0  # past the log-odds of the least chance
# As shares of the rows, and closer together in the tails, where a rare class is decided.
_KNOT_SHARES = np.array([0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95])
# The curve leaves the diagonal as far as the rows overcome these standard deviations: of its height
# at the median, of a slope that all stretches share, and of each stretch's own rise. So a short
# stretch, where the scores crowd together, may be steep.
_HEIGHT_SPREAD, _SLOPE_SPREAD = 0.3, 0.15
# The rows choose among these, so that a curve does not bend to their noise where a straight one would do.
_RISE_SPREADS = (0.02, 0.15, 0.4)
# A falling stretch would rank rows backwards, and a flat one would not rank them at all.
_LEAST_SLOPE = 0.2
_MOST_STEPS, _SETTLED = 100, 1e-9


def log_odds(log_probabilities: Array) -> Array:
    """For a class, this is its margin: its logit less the log-sum-exp of the others."""
    return np.asarray(log_probabilities - np.log(np.maximum(-np.expm1(log_probabilities), LEAST_CHANCE)))


def sigmoid(odds: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -odds)))


def apply(curves: Array, log_probabilities: Array) -> Array:
    """The calibrated logits, [row, class]."""
    return np.asarray(-np.logaddexp(0, -along(curves, log_odds(log_probabilities))))


def along(curves: Array, given: Array) -> Array:
    """The true log-odds for the given ones, both [row, class]."""
    return np.stack([np.interp(one, *curve) for one, curve in zip(given.T, curves, strict=True)]).T


def with_mirror(second: Array) -> Array:
    """Both curves of two classes, from the second's."""
    return np.stack([-second[:, ::-1], second])


def fit(centres: Array, counts: Array) -> Array:
    """From counts, [class, is the true class, bin], of the log-odds in bins with those centres."""
    if len(counts) > 2:
        return np.stack([_curve(centres, *one) for one in counts])
    return with_mirror(_curve(centres, *counts[1]))


def _curve(centres: Array, negatives: Array, positives: Array) -> Array:
    """The likeliest curve. Its parameters are its height at the median and each stretch's slope."""
    rows = negatives + positives
    ranks = np.arange(len(_KNOT_SHARES))
    bins = np.searchsorted(np.cumsum(rows), _KNOT_SHARES * rows.sum())
    bins = np.minimum(np.maximum.accumulate(bins - ranks), len(rows) - len(ranks)) + ranks  # all distinct
    knots = np.concatenate([[-_REACH], centres[bins], [_REACH]])
    median, slopes = knots[len(knots) // 2], len(knots) - 1

    def design(points: Array) -> Array:
        runs = np.clip(points[:, None], knots[:-1], knots[1:]) - np.clip(median, knots[:-1], knots[1:])
        return np.column_stack([np.ones(len(points)), runs])

    # The two outer stretches reach far past the rows, so they count as being one unit long.
    lengths = np.concatenate([[1], np.diff(knots[1:-1]), [1]])
    inputs, diagonal, fits = design(centres[rows > 0]), np.array([median, *[1.0] * slopes]), []
    for rise in _RISE_SPREADS:
        covariance = np.diag(np.concatenate([[_HEIGHT_SPREAD], rise / lengths]) ** 2)
        covariance[1:, 1:] += _SLOPE_SPREAD**2
        fits.append(_regress(inputs, rows[rows > 0], positives[rows > 0], diagonal, covariance))
    point, _ = max(fits, key=lambda fitted: fitted[1])
    return np.stack([knots, design(knots) @ point])


def _regress(
    inputs: Array, rows: Array, positives: Array, mean: Array, covariance: Array
) -> tuple[Array, float]:
    """Logistic regression under a normal prior, by Newton's method; and Laplace's estimate of the log evidence."""
    stiffness, least = np.linalg.inv(covariance), np.array([-np.inf, *[_LEAST_SLOPE] * (len(mean) - 1)])

    def loss(point: Array) -> float:
        odds, strain = inputs @ point, point - mean
        return float(rows @ np.logaddexp(0, odds) - positives @ odds + strain @ stiffness @ strain / 2)

    point = mean
    for _ in range(_MOST_STEPS):
        chances = sigmoid(inputs @ point)
        gradient = inputs.T @ (rows * chances - positives) + stiffness @ (point - mean)
        hessian = inputs.T * (rows * chances * (1 - chances)) @ inputs + stiffness
        # A slope that is at its least, and would fall further, sits this step out.
        free, step = (point > least) | (gradient < 0), np.zeros(len(point))
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        while gradient @ step > _SETTLED and loss(np.maximum(point - step, least)) > loss(point):
            step /= 2
        if gradient @ step <= _SETTLED:
            break
        point = np.maximum(point - step, least)
    return point, -loss(point) - float(np.linalg.slogdet(covariance @ hessian).logabsdet) / 2
