import numpy as np
import polars as pl
import pytest
from made_up import data_file, entries, table, tables, trained

from unfed import Project
from unfed.config.settings import TrainingSettings
from unfed.families.neural.strategies import STRATEGIES
from unfed.families.neural.strategies.fedavg import LocalResult
from unfed.families.neural.strategies.label_skew import overlap

BASE = TrainingSettings(
    strategy="fedkper",
    rounds=1,
    local_epochs=1,
    lr=0.1,
    lr_decay=0.5,
    batch_size=32,
    momentum=0.9,
    weight_decay=0,
)


def weights(made):
    return [entry["lanes"]["model"]["weights"] for entry in entries(made, "round")]


def test_fedkper_weighs_by_accuracy_and_entropy_and_not_by_rows():
    large, small = (
        STRATEGIES["fedkper"].weight(LocalResult(np.zeros(1), *site))
        for site in ((1000, 0.5, 0.8), (10, 0.25, 0.4))
    )
    assert large / small == pytest.approx(4, rel=1e-5)


def test_the_rate_decays_to_its_floor():
    assert [STRATEGIES["fedkper"].local_training(BASE, number).lr for number in (1, 2, 9)] == pytest.approx(
        [0.1, 0.05, 0.01]
    )


def test_fedkper_with_both_halves_and_the_clip_off_is_fedavg(tmp_path):
    off = {"training__distil": False, "training__reweight": False, "training__clip": 0}
    bare = trained(tmp_path / "bare", training__strategy="fedkper", **off).model().weights
    assert np.array_equal(bare, trained(tmp_path / "avg", training__strategy="fedavg").model().weights)
    for half in ("training__distil", "training__reweight"):
        one = trained(tmp_path / half, training__strategy="fedkper", **off | {half: True})
        assert not np.array_equal(one.model().weights, bare)


def test_overlap_and_inertia_on_paper():
    assert overlap(np.array([[10.0, 30], [1, 3]])) == pytest.approx(1)
    assert overlap(np.array([[5.0, 5, 0, 0], [0, 0, 7, 1]])) == pytest.approx(0, abs=1e-9)
    assert overlap(np.array([[3.0, 1], [1, 3]])) == pytest.approx(0.75)
    even, priors = np.full((4, 2), 50.0), STRATEGIES["fedkper-prior"].priors
    assert priors(even, sampled=4).inertia(100) == 0
    assert [priors(even, sampled=2).inertia(number) for number in (1, 21, 100)] == pytest.approx(
        [0, 50.5, 101]
    )


@pytest.mark.parametrize("strategy", ["fedkper", "fedkper-prior"])
def test_sites_that_each_hold_one_class_still_learn_together(tmp_path, strategy):
    frames = {f"s{at}": table(f"s{at}", 600, classes=3).filter(label=f"c{at}") for at in range(3)}
    made = trained(
        tmp_path / "p", frames, training__strategy=strategy, training__rounds=10, training__lr=0.05
    )
    fresh = table("fresh", classes=3)
    assert (made.predict(fresh)["prediction"] == fresh["label"]).mean() > 0.8


def test_a_tiny_bank_counts_like_a_large_one_under_fedkper_but_not_under_our_variant(tmp_path):
    frames = {"large": table("large", 2000), "tiny": table("tiny", 100)}
    paper, ours = (
        weights(trained(tmp_path / s, frames, training__strategy=s))[-1] for s in ("fedkper", "fedkper-prior")
    )
    assert paper["tiny"] > 0.4 and ours["tiny"] < 0.06


def test_personal_models_survive_restarts_and_reach_a_site_that_was_never_sampled(tmp_path):
    frames = tables()
    frames["c"] = frames["c"].filter((pl.col("label") == "c1") | (pl.int_range(pl.len()) < 20))
    made = trained(
        tmp_path / "p",
        frames,
        training__strategy="fedkper-prior",
        training__sites_per_round=1,
        training__rounds=2,
    )
    assert len({site for shares in weights(made) for site in shares}) < 3
    for site in frames:
        data_file(made, site).unlink()
    again, fresh = Project(made.folder), table("fresh")
    chances = {site: again.predict(fresh, site=site)["p_c1"].mean() for site in (None, *frames)}
    assert len(set(chances.values())) == 4
    assert chances["c"] > chances[None] + 0.05


def test_a_personal_model_after_an_exact_erasure_is_that_of_never_having_met_the_leaver(tmp_path):
    made, never = (
        trained(tmp_path / names, tables(names), training__strategy="fedkper-prior")
        for names in ("abc", "ac")
    )
    assert made.model("a").to_bytes() != never.model("a").to_bytes()
    made.forget(sites="b")
    assert made.model("a").to_bytes() == never.model("a").to_bytes()


def test_compare_shows_what_a_site_gains_by_joining(tmp_path):
    frames = {
        name: table(name, 500, classes=4).filter(pl.col("label") != f"c{at}")
        for at, name in enumerate("abcd")
    }
    made = trained(tmp_path / "p", frames, training__rounds=8, training__strategy="fedavg")
    rows = {row["method"]: row for row in made.compare_strategies().rows}
    assert list(rows) == [*STRATEGIES, "closed-form", "trees", "alone"]
    assert rows["fedavg"]["global_accuracy"] == made.history().rounds[-1]["global_accuracy"]
    assert rows["fedavg"]["global_accuracy"] > rows["alone"]["global_accuracy"] + 0.1
    assert set(rows["alone"]["sites"]) == set(frames)
