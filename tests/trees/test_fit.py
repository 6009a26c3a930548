"""What the trees learn, and the sums that they learn it from."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from made_up import image_project
from scipy.special import expit, softmax
from trees.lending import FEW_TREES, chances, loans, project, thirds, trained

from unfed import InputError
from unfed.data import packing
from unfed.families.trees import binning, counting
from unfed.families.trees.bins import Bins
from unfed.families.trees.forest import Forest
from unfed.families.trees.kernels import cache
from unfed.families.trees.shard import Shard
from unfed.families.trees.tasks import Setup, Step
from unfed.families.trees.units import UNIT

LOANS, FRESH = loans(4000), loans(2000, seed=1)


def forest_of(lender):
    return Forest.from_model(lender.model(), lender.settings.data)


def test_it_finds_the_true_probabilities_which_a_scorecard_cannot(tmp_path):
    truth = expit(FRESH["risk"].to_numpy())
    trees, card = (
        chances(trained(tmp_path / k, thirds(LOANS), kind=k), FRESH) for k in ("trees", "closed-form")
    )
    assert np.abs(trees - truth).mean() < 0.07 < 0.1 < np.abs(card - truth).mean()
    assert trees.mean() == pytest.approx(truth.mean(), abs=0.015)


def test_labels_of_pure_noise_give_nearly_the_base_rate(tmp_path):
    shuffled = LOANS[:1500].with_columns(pl.col("label").shuffle(seed=0))
    assert chances(trained(tmp_path / "p", {"all": shuffled}), FRESH).std() < 0.04


@pytest.mark.parametrize("positive", ["bad", "good"])
def test_monotone_columns_hold_for_every_row_even_against_the_data(tmp_path, positive):
    trends = {"debt": 1 if positive == "bad" else -1, "age": -1, "income": 1}
    lender = trained(tmp_path / "p", {"all": LOANS[:1500]}, data__positive=positive, model__monotone=trends)
    for name, trend in trends.items():
        values = LOANS.select(pl.col(name).drop_nulls().sort().gather_every(40))
        curves = chances(
            lender, FRESH[:40].drop(name).join(values, how="cross", maintain_order="left_right"), positive
        )
        steps = trend * np.diff(curves.reshape(40, -1))
        assert steps.min() >= 0 and (name != "debt" or steps.sum(1).min() > 0.2)


@pytest.mark.parametrize("trend", [1, -1])
def test_a_monotone_column_leaves_its_missing_values_free(tmp_path, trend):
    random = np.random.default_rng(0)
    debt, gone = random.normal(size=3000), random.random(3000) < 0.2
    risk = np.where(gone, -3 * trend, 0.2 * trend * debt)
    rows = LOANS[:3000].select(
        "person",
        debt=pl.Series(np.where(gone, np.nan, debt)).fill_nan(None),
        label=np.where(random.logistic(size=3000) < risk, "bad", "good"),
        risk=risk,
    )
    lender = trained(tmp_path / "p", {"all": rows}, data__positive="bad", model__monotone__debt=trend)
    lowest, *predicted = chances(lender, pl.DataFrame({"debt": [-9.0, None, -2.0, 0.0, 2.0]}))
    np.testing.assert_allclose(predicted, expit(trend * np.array([-3, -0.4, 0, 0.4])), atol=0.1)
    assert trend * (lowest - predicted[0]) > 0.1


def test_no_leaf_is_smaller_than_the_minimum_group_of_pooled_rows(tmp_path):
    forest = forest_of(trained(tmp_path / "p", thirds(LOANS), model__trees=5, audit__min_group=60))
    assert 60 <= forest.leaf_rows.min() < 70
    assert len(forest.sizes) == 1 + 5 and len(forest.levels) == 1 + 6


@pytest.mark.parametrize("columns", [["region"], ["debt"], ["constant"]])
def test_a_table_of_one_column(tmp_path, columns):
    rows = LOANS[:600].with_columns(constant=1.5).select("person", "label", "risk", *columns)
    lender = trained(tmp_path / "p", {"all": rows}, **FEW_TREES)
    assert (chances(lender, rows).std() > 0.02) == (columns != ["constant"])
    assert lender.contributions(rows[:3]).shape == (3, 5)
    lender.export(tmp_path / "out", format="xgboost")
    lender.report(gains=False)


def test_sites_too_small_to_validate_still_give_a_model(tmp_path):
    lender = trained(tmp_path / "p", {str(at): LOANS[40 * at : 40 * (at + 1)] for at in range(4)})
    assert np.corrcoef(chances(lender, FRESH), FRESH["risk"])[0, 1] > 0.4


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model__monotone__dept": 1}, "debt"),
        ({"model__monotone__region": 1}, "holds categories"),
        ({"model__monotone__debt": 2}, "1 or -1"),
        ({"model__monotone__debt": 1, "kind": "mlp"}, "goes with"),
    ],
)
def test_settings_that_cannot_hold_are_refused_at_init(tmp_path, settings, words):
    with pytest.raises(InputError, match=words):
        project(tmp_path / "p", {"all": LOANS[:200]}, **settings)


def test_images_and_monotone_columns_with_three_classes_are_refused(tmp_path):
    with pytest.raises(InputError, match="numbers and categories"):
        image_project(tmp_path / "images", model__kind="trees")
    with pytest.raises(InputError, match="two classes"):
        project(tmp_path / "p", {"all": loans(300, 3)}, model__monotone__debt=1)


def test_each_family_has_a_row_in_the_comparison(tmp_path):
    lender = trained(tmp_path / "p", thirds(LOANS[:900]), **FEW_TREES, training__rounds=1)
    rows = {row["method"]: row for row in lender.compare_strategies().rows}
    assert {"trees", "closed-form", "fedavg", "alone"} <= rows.keys() and rows["trees"]["global_auc"] > 0.65


@pytest.mark.parametrize("place", [0, 12, 14, -1])
def test_damaged_weights_never_reach_compiled_code(tmp_path, place):
    lender = trained(tmp_path / "p", {"all": LOANS[:300]}, **FEW_TREES)
    weights = lender.model().weights.copy()
    weights[place] += 1
    with pytest.raises(InputError, match="no trees"):
        Forest.from_model(
            replace(lender.model(), weights=weights[: -1 if place < 0 else None]), lender.settings.data
        )


def bins_of(values, least=5):
    features, rows = values[:, None].copy(), np.arange(len(values))
    ordered, none = counting.sorted_numbers(features, rows, 1), np.zeros(0, np.int64)
    finer = lambda *where: counting.finer(ordered, *where)  # noqa: E731
    bins, _ = binning.learn(counting.coarse(ordered), none, np.array([1]), finer, len(values), least)
    return bins, bins.code(features, rows)[0]


@given(arrays(np.float32, st.integers(1, 300), elements=st.floats(width=32, allow_infinity=False)))
def test_bins_keep_the_order_of_any_numbers(values):
    bins, codes = bins_of(values + np.float32(0))
    edges, known = bins.edges[0][np.isfinite(bins.edges[0])], ~np.isnan(values)
    assert np.array_equal(codes, known * (1 + np.searchsorted(edges, values, "right")))
    assert all(5 <= (values < edge).sum() <= known.sum() - 5 for edge in edges)


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (1.7e9, 3e5), (-37, 0.01), (0, 1e-20)])
def test_bins_are_about_equally_full_however_narrow_the_column(centre, spread):
    counts = np.bincount(bins_of(np.random.default_rng(0).normal(centre, spread, 5000).astype(np.float32))[1])
    assert len(counts) > 55 and counts.max() < 0.04 * 5000


@pytest.mark.parametrize("base", [[-20.0], [0.0], [0.7], [20.0], [0.3, -2.0, 1.0]], ids=str)
@pytest.mark.parametrize("share", [0.0, 0.4, 1.0])
def test_packed_sums_are_the_true_ones_even_when_every_row_is_at_an_extreme(base, share):
    random, rows, outputs = np.random.default_rng(0), 6000, len(base)
    codes = np.stack([np.ones(rows), random.integers(3, size=rows)]).astype(np.uint8)
    labels = (np.where(random.random(rows) < share, 0, 1) == np.arange(outputs)[:, None]).astype(np.uint8)
    bins = Bins(np.zeros((2, 1), np.float32), np.empty(0, np.uint8), np.array([2]))
    shard = Shard(Setup((), bins, np.array(base) * UNIT, 1, 1), codes, labels, outputs > 1, True)
    none = np.empty((0, 3), np.int32)
    shard.take(Step(none, np.empty((0, 32), np.uint8), none, (0,)))
    shard.count(np.array([[0, 1]], np.int32), np.ones((outputs, 2), bool), sums := np.zeros((6, 3), np.int64))
    chance = (softmax(base) if outputs > 1 else expit(base))[0]
    each = (chance - labels[0], np.full(rows, chance * (1 - chance)), np.full(rows, 1 / UNIT))
    expected = [np.concatenate([np.bincount(column, part, 3) for column in codes]) for part in each]
    np.testing.assert_allclose(sums.T / UNIT, expected, rtol=0.002, atol=1.0)
    assert sums[:3, 2].tolist() == [0, rows, 0]


@pytest.mark.slow
def test_other_families_do_not_import_numba_and_a_second_run_does_not_compile(tmp_path):
    lender = trained(tmp_path / "p", {"all": LOANS[:300]}, **FEW_TREES)
    LOANS[:300].write_csv(tmp_path / "all.csv")
    lender.predict(tmp_path / "all.csv", reasons=1)
    script = f"""
import sys, unfed.cli, unfed.site.serving
from unfed import Project
from unfed.families.base import families
families(), Project({str(lender.folder)!r}).verify()
assert "numba" not in sys.modules
again = Project.init("again", {{"all": "all.csv"}}, label="label", settings={{"model.kind": "trees", "model.trees": 2}})
again.train(), again.predict("all.csv", reasons=1)
"""
    (tmp_path / ".numba_config.yaml").write_text("cache_dir: beside-the-data\n")
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "data loaded" in done.stdout and "data saved" not in done.stdout
    assert not (tmp_path / "beside-the-data").exists()


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
def test_compiled_code_is_kept_only_where_nobody_else_can_write(tmp_path, caplog):
    for name, mode in {"group": 0o770, "open": 0o777, "sticky": 0o1777}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(mode)
    (tmp_path / "link").symlink_to(tmp_path / "group")
    (tmp_path / "file").touch()
    unsafe = [tmp_path / name for name in ("group", "open", "sticky", "open/mine", "link", "file/mine")]
    assert cache.private_folder([*unsafe, tmp_path / "sticky/mine"]) == (tmp_path / "sticky/mine").resolve()
    assert cache.private_folder(unsafe) is None and "XDG_CACHE_HOME" in caplog.text


def test_a_relative_cache_home_is_not_used(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "data")
    assert [folder.parent.name for folder in cache.places()] == ["__pycache__"]


@given(st.lists(st.integers(0, 4), max_size=4), st.integers(0, 2**32 - 1))
def test_packing_categories_loses_nothing(sizes, seed):
    random, spans = np.random.default_rng(seed), np.cumsum([2, *sizes])
    rows = np.column_stack(
        [random.normal(size=(9, 2)), *(random.integers(0, n + 1, 9) for n in sizes)]
    ).astype("f4")
    flagged = packing.unpacked(rows, spans)
    assert flagged.shape == (9, spans[-1]) and (packing.packed(flagged, spans) == rows).all()
    assert (packing.category_counts(rows, spans, np.arange(5)) == flagged[:5, 2:].sum(0)).all()
