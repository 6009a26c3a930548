"""95% intervals for figures between 0 and 1."""

import numpy as np
import scipy  # it imports each of its packages, which is slow, only on first use

from unfed.performance.estimates import ACCURACY, FIGURES, Estimates
from unfed.runtime.tensors import Array

# On few people a variance is often too small, and at 0 or 1 it is zero. So it is pooled with this many
# imagined people, who vary as much as a figure can.
_IMAGINED = 0.1
_NOTHING = 1e-15
# KS is the largest of many noisy gaps, and so too high by about this many standard errors.
_KS, _KS_BIAS = FIGURES.index("ks"), 0.6


def intervals(estimates: Estimates, spread: Array) -> Array:
    """[class, figure, low or high]: Wilson's interval, for as many independent rows as would be as precise."""
    values, (variance, weight) = estimates.values, np.where(np.isnan(estimates.values), np.nan, spread)
    people = 1 / weight  # fewer than their number, where some have many more rows than others
    rows = (values * (1 - values) + _IMAGINED / people) / (variance + _IMAGINED / people**2)
    pull = scipy.special.stdtrit(people + 2, 0.975) ** 2 / rows
    reach = np.sqrt(pull * values * (1 - values) + pull**2 / 4)
    low, high = ((values + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    # A mean's own variance would hide a class of few rows that happen to agree. So it takes the classes'
    # margins, and its variance says only how far their errors go together.
    mixture, means = estimates.mixture, np.arange(len(FIGURES)) != ACCURACY
    apart = np.nansum(mixture**2 * variance[:-1], 0)
    together = np.divide(variance[-1], apart, out=np.ones(len(apart)), where=apart > _NOTHING)
    for end, side in ((low, -1), (high, 1)):
        margin = np.sqrt(together * np.nansum((mixture * (end - values)[:-1]) ** 2, 0))
        end[-1, means] = (values[-1] + side * margin)[means]
    bias = _KS_BIAS * np.sqrt(variance[:-1, _KS])
    low[:, _KS] -= np.append(bias, np.nansum(mixture[:, _KS] * bias))
    return np.stack([np.clip(low, 0, values), np.clip(high, values, 1)], -1)
