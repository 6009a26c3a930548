"""Histories short enough to work out on paper."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import table, tables, trained

from unfed.training.retention import Interval, Retention, aipfr, recovery_intervals


def test_two_dips_one_recovered_and_one_not():
    history = [0.5, 0.4, 0.3, 0.5, 0.8, 0.4]
    assert recovery_intervals(history) == [
        Interval(1, 4, pytest.approx(0.3), recovered=True),
        Interval(5, 6, pytest.approx(0.5), recovered=False),
    ]
    assert aipfr(history) == pytest.approx(0.4)


@given(st.lists(st.floats(0, 1), max_size=20))
def test_a_history_that_never_falls_forgets_nothing_and_any_other_something(history):
    assert aipfr(sorted(history)) == 0
    assert 0 <= aipfr(history) <= 1
    assert bool(recovery_intervals(history)) == (history != sorted(history))


def test_local_accuracy_balance_and_backward_transfer():
    retention = Retention()
    first = retention.observe(0.5, {"a": 0.8, "b": 0.2, "c": 0.1}, ["a"], {"a": 0.9})
    assert (first["mean_local_accuracy"], first["balance"], first["backward_transfer"]) == (0.9, 0.7, None)
    retention.observe(0.5, {"a": 0.5, "b": 0.7, "c": 0.1}, ["b"], {"b": 0.6})
    third = retention.observe(0.6, {"a": 0.4, "b": 0.9, "c": 0.9}, ["c"], {"c": 0.9})
    assert third == pytest.approx(
        {
            "global_accuracy": 0.6,
            "mean_local_accuracy": 0.8,
            "worst_local_accuracy": 0.6,
            "balance": 0.7,
            "backward_transfer": (-0.4 + 0.2) / 2,
        }
    )


def test_accuracy_and_flips_in_the_ledger_are_those_of_the_predictions(tmp_path):
    test = table("test", 300, classes=3)
    test.write_csv(tmp_path / "test.csv")
    settings = {"test": str(tmp_path / "test.csv"), "training__sites_per_round": 1, "training__rounds": 1}
    made = trained(tmp_path / "p", tables(classes=3), **settings)
    right = [made.predict(test)["prediction"] == test["label"]]
    made.train(settings={"training.rounds": 2})
    right.append(made.predict(test)["prediction"] == test["label"])
    first, second = made.history().rounds
    assert [first["global_accuracy"], second["global_accuracy"]] == pytest.approx(
        [r.mean() for r in right], abs=1e-6
    )
    assert second["negative_flip_rate"] == pytest.approx((right[0] & ~right[1]).mean(), abs=1e-6)
    assert second["negative_flip_rate"] > 0 and first["negative_flip_rate"] is None
