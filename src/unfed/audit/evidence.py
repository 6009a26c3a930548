"""From measurements to verdicts.

Each test gives one number a model. A model's score on a test is how far it lies from the reference
retrains, in standard deviations. The overall statistic is its highest score on any test.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from unfed.audit.significance import (
    FEWEST_FOR_DISTANCES,
    LEAST_SPREAD,
    Kind,
    detectable,
    distance_scores,
    p_value,
    value_scores,
)
from unfed.runtime.tensors import Array

type Verdict = Literal["residue", "clear", "inconclusive"]

_TOO_FEW_RETRAINS = f"It needs audit.references of {FEWEST_FOR_DISTANCES} or more."
_NONE_RAN: tuple[Verdict, str] = "inconclusive", "No test had enough rows or retrains to run on."


@dataclass(frozen=True)
class Measurement:
    """One test's number for each model: the untouched one, the results, and last the retrains."""

    name: str
    unit: str
    values: Array | None
    """None where there was nothing to test; `withheld` then says why."""
    withheld: str | None = None
    noise: float = 0.0
    """The standard error that comes from the rows. Every model shares it, so the retrains' spread misses it."""
    both_ways: bool = False
    extras: dict[str, Array] = field(default_factory=dict)
    near_one: bool = False
    """An AUC that crowds against 1. It is scored on the probit scale, where 0.9999 is far from 0.99."""
    distances: Array | None = None
    """[model, model], where the values are means of these and so not independent of each other."""

    @property
    def kind(self) -> Kind:
        return "distance" if self.distances is not None else "two-sided" if self.both_ways else "one-sided"

    def scores(self, model: int, references: int) -> Array:
        """Of that model, and then of each retrain."""
        assert self.values is not None
        group = [model, *range(-references, 0)]
        if self.distances is not None:
            return distance_scores(self.distances[np.ix_(group, group)])
        scores = value_scores(
            _probit(self.values[group]) if self.near_one else self.values[group], self.noise
        )
        return np.abs(scores) if self.both_ways else scores


@dataclass(frozen=True)
class Test:
    name: str
    unit: str
    verdict: Verdict
    why: str
    p_untouched: float | None = None
    p_result: float | None = None
    untouched: float | None = None
    result: float | None = None
    retrains: list[float] = field(default_factory=list)
    standard_error: float | None = None
    extras: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Evidence:
    verdict: Verdict
    why: str
    p_untouched: float | None = None
    p_result: float | None = None
    tests: list[Test] = field(default_factory=list)
    references: int = 0
    detectable: float | None = None
    """The power: even the weakest test finds residue of this many standard deviations about four times in five."""


def weigh(measurements: Sequence[Measurement], result: int, references: int, significance: float) -> Evidence:
    """The evidence on the model at index `result`."""

    def judge(scores: Array, kinds: Sequence[Kind]) -> tuple[Verdict, str, float, float]:
        untouched, erased = p_value(scores, kinds, significance).tolist()
        return *_verdict(untouched <= significance, erased <= significance), untouched, erased

    tests, all_scores, kinds = [], [], []
    for test in measurements:
        too_few = test.distances is not None and references < FEWEST_FOR_DISTANCES
        if (values := test.values) is None or too_few:
            why = _TOO_FEW_RETRAINS if too_few else test.withheld or ""
            tests.append(Test(test.name, test.unit, "inconclusive", why))
            continue
        kinds.append(test.kind)
        all_scores.append(np.stack([test.scores(model, references) for model in (0, result)]))
        extras = {
            key: {"untouched": float(v[0]), "result": float(v[result])} for key, v in test.extras.items()
        }
        shown = float(values[0]), float(values[result]), values[-references:].tolist()
        verdict = judge(all_scores[-1], [test.kind])
        tests.append(Test(test.name, test.unit, *verdict, *shown, test.noise or None, extras))
    if not kinds:
        return Evidence(*_NONE_RAN, tests=tests, references=references)
    power = detectable(references, tuple(kinds), significance)
    return Evidence(*judge(np.max(all_scores, 0), kinds), tests, references, power)


def weigh_exactly(distances: Sequence[Measurement], result: int) -> Evidence:
    """Against the one retrain of a model without randomness: any distance past rounding tells them apart."""
    tests, known = [], []
    for distance in distances:
        if (values := distance.values) is None:
            tests.append(Test(distance.name, distance.unit, "inconclusive", distance.withheld or ""))
            continue
        known.append(apart := values[[0, result]] > LEAST_SPREAD)
        test = Test(distance.name, distance.unit, *_verdict(apart[0], apart[1]), retrains=[float(values[-1])])
        tests.append(replace(test, untouched=float(values[0]), result=float(values[result])))
    verdict = _verdict(*np.any(known, 0)) if known else _NONE_RAN
    return Evidence(*verdict, tests=tests, references=1)


def _probit(shares: Array) -> Array:
    return np.array([NormalDist().inv_cdf(share) for share in np.clip(shares, 1e-6, 1 - 1e-6)])


def _verdict(untouched_stands_out: bool, result_stands_out: bool) -> tuple[Verdict, str]:
    if not untouched_stands_out:
        return "inconclusive", "Even the untouched model can't be told from a retrain."
    if result_stands_out:
        return "residue", "The result can be told from a retrain, as the untouched model can."
    return "clear", "The untouched model can be told from a retrain, and the result can't."
