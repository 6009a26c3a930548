"""The validator's arithmetic, on made-up scores."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import ks_2samp
from sklearn import metrics

from unfed.performance import bands, bins
from unfed.performance.estimates import FIGURES, Estimates
from unfed.performance.minimum import headcounts, large_enough
from unfed.performance.summary import summarise_rows
from unfed.performance.tally import Scored, tally
from unfed.targets.calibration import log_odds, sigmoid
from unfed.validation.stability import shift


def scored(rows, classes=2, seed=0, scale=1.0, digits=12, rate=None):
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % classes if rate is None else (random.random(rows) < rate).astype(int)
    truth = labels[:, None] == np.arange(classes)
    logits = scale * (random.normal(size=truth.shape) + truth).round(digits)
    decided = logits.argmax(1)[:, None] == np.arange(classes)
    return Scored(log_odds(log_softmax(logits, 1)), truth, decided, np.arange(rows))


def by_scikit_learn(truth, decided, probability):
    return {
        "auc": metrics.roc_auc_score(truth, probability),
        "pr_auc": metrics.average_precision_score(truth, probability),
        "ks": ks_2samp(probability[truth], probability[~truth], method="asymp").statistic,
        "brier": metrics.brier_score_loss(truth, probability),
        "sensitivity": metrics.recall_score(truth, decided),
        "specificity": metrics.recall_score(~truth, ~decided),
        "ppv": metrics.precision_score(truth, decided),
        "npv": metrics.precision_score(~truth, ~decided),
        "f1": metrics.f1_score(truth, decided),
    }


@pytest.mark.parametrize("digits", [12, 0])
def test_each_class_and_their_mean_agree_with_scikit_learn(digits):
    rows = scored(300, 3, digits=digits)
    rows = replace(rows, odds=rows.odds.round(9))
    values = [dict(zip(FIGURES, line, strict=True)) for line in summarise_rows(rows, None, 1).values]
    columns = zip(rows.truth.T, rows.decided.T, sigmoid(rows.odds).T, strict=True)
    expected = [by_scikit_learn(*column) for column in columns]
    expected.append({name: np.mean([one[name] for one in expected]) for name in expected[0]})
    assert [{name: line[name] for name in expected[0]} for line in values] == [*map(pytest.approx, expected)]
    assert values[-1]["accuracy"] == pytest.approx((rows.truth.argmax(1) == rows.decided.argmax(1)).mean())


@given(st.integers(0, 99), st.sampled_from([1e-3, 1, 30]), st.sampled_from([(100, 0.4), (5000, 0.01)]))
def test_binned_figures_stay_within_a_thousandth_however_the_scores_crowd(seed, scale, size):
    rows = scored(size[0], seed=seed, scale=scale, rate=size[1])
    first = bins.first_edges(2)
    counts = rows.count(rows.bins(first), first.shape[1] + 1)
    size = bins.affordable(2)
    binned = Estimates(tally(rows, rows.bins(bins.fitted_edges(counts, size)), size), 1).values[-1]
    assert binned[0] == pytest.approx(summarise_rows(rows, 1, 1).values[-1, 0], abs=1e-3)


def test_the_variances_are_the_jackknifes_over_people():
    rows = replace(scored(600, 3), people=np.arange(600) // 4)
    ranks = rows.ranks()

    def estimates(kept):
        return Estimates(tally(rows.take(kept), ranks[kept], 600), None)

    without = np.stack([estimates(rows.people != person).values for person in range(150)])
    variances = estimates(rows.people >= 0).spread(rows, ranks)[0]
    smooth = np.isfinite(without[0]) & (np.array(FIGURES) != "ks")
    np.testing.assert_allclose(variances[smooth], 149 * without.var(0)[smooth], rtol=0.1)


def test_a_row_counts_only_for_the_labels_that_it_was_assessed_for():
    rows, assessed = scored(300, 3), np.random.default_rng(1).random((300, 3)) < [0.5, 1, 0]
    partly = summarise_rows(replace(rows, truth=rows.truth & assessed, assessed=assessed), None, 1)
    alone = summarise_rows(rows.take(assessed[:, 0]), None, 1)
    np.testing.assert_allclose(partly.intervals[0], alone.intervals[0])
    assert np.isnan(partly.values[2]).all()
    assert partly.values[-1, FIGURES.index("accuracy")] == pytest.approx(
        (rows.truth == rows.decided)[assessed].mean()
    )


def test_copying_each_persons_row_makes_no_interval_narrower():
    rows = scored(200)
    copied = rows.take(np.repeat(np.arange(200), 5))
    np.testing.assert_allclose(*(summarise_rows(one, 1, 1).intervals for one in (rows, copied)))


def test_intervals_hold_the_truth_about_95_times_in_100_and_would_not_by_row():
    coverage = runpy.run_path(Path(__file__).parents[1] / "benchmarks" / "intervals.py")["coverage"]
    by_person, by_row = coverage((300, 4, 0.3, 1.0), 200, population=30_000)
    assert by_person.min() >= 0.9 and 0.93 < by_person.mean() < 0.97 and by_row.mean() < 0.8


def test_a_perfect_figure_on_few_people_is_not_certain():
    rows = scored(20)
    low, high = summarise_rows(replace(rows, decided=rows.truth), 1, 1).intervals[
        -1, FIGURES.index("sensitivity")
    ]
    assert 0.6 < low < 0.75 and high == 1


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 40)), min_size=1, max_size=120), st.integers(1, 12)
)
def test_no_group_and_no_remainder_is_below_the_minimum(rows, least):
    groups, people = np.array(rows).T
    after = large_enough(groups, people, 5, least)
    counts = headcounts(after, people, 5)
    assert ((after == groups) | (after == 4)).all()
    assert len({*people}) < least or ((counts == 0) | (counts >= least)).all()


def test_one_odd_row_costs_only_what_hides_it():
    groups = np.repeat([0, 1, 2], [60, 40, 1])
    assert np.bincount(large_enough(groups, np.arange(101), 4, 10)).tolist() == [51, 40, 0, 10]


@given(st.lists(st.integers(0, 30), min_size=1, max_size=60).filter(any), st.integers(1, 12))
def test_runs_of_bins_keep_the_minimum(counts, least):
    joined = np.add.reduceat(counts, bins.runs(np.array(counts), 10, least))
    assert len(joined) <= 10 and joined.sum() == sum(counts) and joined.min() >= min(least, sum(counts))


@pytest.mark.parametrize(
    ("numbers", "months", "names"),
    [
        (
            np.arange(100),
            False,
            ["under 20", "20 to under 40", "40 to under 60", "60 to under 80", "80 or more"],
        ),
        (np.repeat([0, 1, 7], [90, 5, 5]), False, ["under 1", "1 or more"]),
        (np.repeat([-0.7, 0.7], 50), False, ["under 0", "0 or more"]),
        (np.repeat([648, 649, 650], 30), True, ["before 2024-02", "2024-02", "2024-03 or later"]),
        (np.ones(30), False, ["any"]),
    ],
)
def test_bands_have_round_ends(numbers, months, names):
    cuts = bands.cuts(np.bincount(bands.places(numbers), minlength=bands.PLACES), months=months)
    assert bands.names(cuts, months=months) == names


def test_the_stability_index_on_paper():
    far = shift(np.array([500, 500]), np.array([200, 800]))
    assert (far.psi, far.verdict) == (pytest.approx(0.3 * np.log(4)), "far shifted")
    assert shift(np.array([5, 5]), np.array([2, 8])).verdict == "stable"
