"""From measurements to verdicts.

Each test gives one number a model. A model's score on a test is how far it lies from the reference
retrains, in standard deviations. The overall statistic is its highest score on any test.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from unfed.tensors import Array

Verdict = Literal["residue", "clear", "inconclusive"]

# Retrains that agree to the last digit must not make a trifle look like a discovery.
_LEAST_SPREAD = 1e-6
_NO_ROWS: tuple[Verdict, str] = "inconclusive", "No test had enough rows to run on."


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
    """The power: residue of this many standard deviations on one test is found about four times in five."""


def weigh(measurements: Sequence[Measurement], result: int, references: int, significance: float) -> Evidence:
    """The evidence on the model at index `result`."""

    def judge(scores: Array, tails: int) -> tuple[Verdict, str, float, float]:
        untouched, erased = (
            _p_value(scores, model, references, tails, significance) for model in (0, result)
        )
        return *_verdict(untouched <= significance, erased <= significance), untouched, erased

    tests, all_scores, tails = [], [], 0
    for found in measurements:
        if (values := found.values) is None:
            tests.append(Test(found.name, found.unit, "inconclusive", found.withheld or ""))
            continue
        scores = _scores(_probit(values) if found.near_one else values, references, found.noise)
        all_scores.append(scores := np.abs(scores) if found.both_ways else scores)
        tails += (sides := 1 + found.both_ways)
        extras = {
            key: {"untouched": float(v[0]), "result": float(v[result])} for key, v in found.extras.items()
        }
        shown = float(values[0]), float(values[result]), values[-references:].tolist()
        tests.append(Test(found.name, found.unit, *judge(scores, sides), *shown, found.noise or None, extras))
    if not all_scores:
        return Evidence(*_NO_ROWS, tests=tests, references=references)
    power = _detectable(references, tails, significance)
    return Evidence(*judge(np.max(all_scores, 0), tails), tests, references, power)


def weigh_exactly(distances: Sequence[Measurement], result: int) -> Evidence:
    """Against the one retrain of a model without randomness: any distance past rounding tells them apart."""
    tests, known = [], []
    for found in distances:
        if (values := found.values) is None:
            tests.append(Test(found.name, found.unit, "inconclusive", found.withheld or ""))
            continue
        known.append(apart := values[[0, result]] > _LEAST_SPREAD)
        test = Test(found.name, found.unit, *_verdict(apart[0], apart[1]), retrains=[float(values[-1])])
        tests.append(replace(test, untouched=float(values[0]), result=float(values[result])))
    verdict = _verdict(*np.any(known, 0)) if known else _NO_ROWS
    return Evidence(*verdict, tests=tests, references=1)


def _probit(shares: Array) -> Array:
    return np.array([NormalDist().inv_cdf(share) for share in np.clip(shares, 1e-6, 1 - 1e-6)])


def _scores(values: Array, references: int, noise: float) -> Array:
    """Each model's distance from the retrains. A retrain is measured against the others only."""
    first = len(values) - references
    scores = []
    for model, value in enumerate(values):
        others = np.delete(values[first:], model - first) if model >= first else values[first:]
        variance = others.var(ddof=1) * (1 + 1 / len(others)) if len(others) > 1 else 0.0
        scores.append((value - others.mean()) / np.sqrt(variance + noise**2 + _LEAST_SPREAD**2))
    return np.array(scores)


def _p_value(scores: Array, model: int, references: int, tails: int, significance: float) -> float:
    """Student's t with Bonferroni's correction and, given enough retrains, the rank test too: the larger p.

    The rank test assumes nothing about the retrains' distribution, but can't go below 1 / (n + 1).
    """
    from scipy.special import stdtr  # slow to import, and a quick audit has no use for it

    p = min(1.0, tails * float(stdtr(references - 1, -scores[model])))
    if references + 1 >= ceil(1 / significance):
        p = max(p, float(1 + (scores[-references:] >= scores[model]).sum()) / (references + 1))
    return p


def _detectable(references: int, tails: int, significance: float) -> float:
    from scipy.special import nctdtrinc, stdtrit

    critical = -stdtrit(references - 1, significance / tails)
    return float(nctdtrinc(references - 1, 0.2, critical) * np.sqrt(1 + 1 / references))


def _verdict(untouched_stands_out: bool, result_stands_out: bool) -> tuple[Verdict, str]:
    if not untouched_stands_out:
        return "inconclusive", "Even the untouched model can't be told from a retrain."
    if result_stands_out:
        return "residue", "The result can be told from a retrain, as the untouched model can."
    return "clear", "The untouched model can be told from a retrain, and the result can't."
