"""How much noise a plan needs, and what its runs have cost.

A person is in the schema's counts, and in one part only: training, validation or holdout. So each part
has all of the budget that the schema leaves. Noise is given as a multiple of one person's most influence.
"""

import math
from collections.abc import Callable
from functools import cache

import scipy  # it imports each of its packages, which is slow, only on first use

from unfed.config.budget import Plan

SAMPLING_RATE, STEPS_A_ROUND = 0.05, 20
# Of μ², which adds up over Gaussian mechanisms (Dong, Roth and Su 2022).
_SCHEMA_SHARE = 0.1
# Of δ: the chance that noise lifts a value which only one person has past the threshold for being named.
_NAMING_SHARE = 0.1
_CLOSE_ENOUGH, _MOST_TRIES = 0.98, 12


def schema_noise(epsilon: float, delta: float) -> float:
    return 1 / (_mu(epsilon, delta) * math.sqrt(_SCHEMA_SHARE))


def naming_threshold(sigma: float, delta: float, columns: int) -> float:
    """The noisy count from which a value may be named, where a person has one in each of so many columns."""
    return float(1 - sigma * scipy.special.ndtri(_NAMING_SHARE * delta / columns))


def release_noise(plan: Plan) -> float:
    """For one release a run on one part."""
    return math.sqrt(plan.runs / (1 - _SCHEMA_SHARE)) / _mu(plan.epsilon, plan.delta)


def measure_noise(plan: Plan, before: int) -> float:
    """For a measurement on one part, after so many others in the run. However many follow, their shares add up to 1.

    A network is measured once in a run. A closed-form model is solved again for free, and so needs more kept back.
    """
    kept_back = 0.1 if plan.rounds else 1.5
    share = kept_back / (before + kept_back) - kept_back / (before + 1 + kept_back)
    return release_noise(plan) / math.sqrt(share)


@cache
def step_noise(plan: Plan) -> float:
    """For DP-SGD. The central limit theorem gives a guess, and the accountant has the last word."""
    steps, mu = plan.runs * plan.rounds * STEPS_A_ROUND, math.sqrt(plan.runs) / release_noise(plan)
    sigma = 1 / math.sqrt(math.log1p(mu**2 / SAMPLING_RATE**2 / steps))
    too_little, enough = 0.0, math.inf
    for _ in range(_MOST_TRIES):
        if (share := _epsilon_of_steps(plan, sigma, plan.runs) / plan.epsilon) > 1:
            too_little = sigma
        elif share >= _CLOSE_ENOUGH:
            return sigma
        else:
            enough = sigma
        # ε falls at least as fast as 1/σ, and about as 1/σ² where σ is small.
        sigma *= min(2, share / 0.99) ** (1 if sigma > 2 else 0.5)
        if not too_little < sigma < enough:
            sigma = (too_little + enough) / 2
    assert enough < math.inf
    return enough


@cache
def spent(plan: Plan, runs: int) -> float:
    """ε, by the part that has cost most."""
    mu = math.hypot(1 / schema_noise(plan.epsilon, plan.delta), math.sqrt(runs) / release_noise(plan))
    gaussian = _root(lambda epsilon: _delta(epsilon, mu) - _usable(plan.delta), 0, 2 * plan.epsilon)
    steps = _epsilon_of_steps(plan, step_noise(plan), runs) if runs and plan.rounds else 0.0
    return round(max(gaussian, steps), 6)


def _usable(delta: float) -> float:
    return (1 - _NAMING_SHARE) * delta


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    return float(scipy.optimize.brentq(function, low, high))


def _delta(epsilon: float, mu: float) -> float:
    """Of a Gaussian mechanism, exactly (Balle and Wang 2018)."""
    ndtr, log_ndtr = scipy.special.ndtr, scipy.special.log_ndtr
    return float(ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu)))


@cache
def _mu(epsilon: float, delta: float) -> float:
    return _root(lambda mu: _delta(epsilon, mu) - _usable(delta), 1e-4, 100)


@cache
def _epsilon_of_steps(plan: Plan, sigma: float, runs: int) -> float:
    """An upper bound, with the schema's share (Gopi, Lee and Wutschitz 2021)."""
    # Slow to import, and closed-form models do without.
    from prv_accountant import GaussianMechanism, PoissonSubsampledGaussianMechanism, PRVAccountant

    mechanisms = [
        GaussianMechanism(schema_noise(plan.epsilon, plan.delta)),
        PoissonSubsampledGaussianMechanism(SAMPLING_RATE, sigma),
    ]
    counts = [1, runs * plan.rounds * STEPS_A_ROUND]
    try:
        accountant = PRVAccountant(mechanisms, max(0.005, plan.epsilon / 100), plan.delta / 1000, counts)
        return float(accountant.compute_epsilon(_usable(plan.delta), counts)[2])
    except RuntimeError, ValueError:  # it gives up where ε is huge
        return math.inf
