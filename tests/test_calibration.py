"""Probabilities are true, the positive class is named, and a bad model says so."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import project, same, table, tables, trained

from unfed import InputError, Project
from unfed.models.model import Model
from unfed.site import hashing
from unfed.targets import calibration
from unfed.targets import metrics as scores
from unfed.targets.calibration import sigmoid
from unfed.targets.single_label import SingleLabel
from unfed.training import loop

FAMILIES = pytest.mark.parametrize("kind", ["mlp", "closed-form"])

log_softmax = SingleLabel().log_probabilities


def blank(classes):
    return Model(np.zeros(1), np.zeros(1), tuple("abcde"[:classes]))


def fitted(logits, targets):
    """The probabilities after a calibration on those very rows."""
    model = blank(logits.shape[1])
    model = scores.calibrated(model, model.target.measure(model, log_softmax(logits), targets))
    return model.probabilities(logits)


def bank(name, rate, rows=3000):
    """A weak signal, and a share `rate` of the class c1."""
    random = np.random.default_rng([*name.encode()])
    label = random.random(rows) < rate
    return table(name, rows).with_columns(
        x=label + random.normal(size=rows), y=random.normal(size=rows), label=np.where(label, "c1", "c0")
    )


def test_a_bent_error_is_straightened_at_both_ends():
    random = np.random.default_rng(0)
    true = random.normal(-3, 1.3, 200_000)
    given_odds = np.where(true < -3, -3 + (true + 3) / 3, -3 + 2 * (true + 3))
    chances = fitted(np.c_[0 * true, given_odds], random.random(len(true)) < sigmoid(true))[:, 1]
    for decile in np.split(np.argsort(true), 10):
        assert chances[decile].mean() == pytest.approx(sigmoid(true[decile]).mean(), rel=0.2)


def test_several_classes_get_their_true_shares():
    random = np.random.default_rng(0)
    true = random.normal(size=(20_000, 3)) + np.array([0, -1, -3])
    targets = (true + random.gumbel(size=true.shape)).argmax(1)
    chances = fitted(2 * true + np.array([0, 1, -1]), targets)
    np.testing.assert_allclose(chances.mean(0), np.bincount(targets) / len(targets), rtol=0.1)


@given(st.integers(0, 999), st.integers(1, 400), st.sampled_from([0, 1e-3, 1, 100]), st.floats(-20, 20))
def test_a_calibration_keeps_the_order_and_does_no_harm_whatever_the_rows(seed, rows, spread, signal):
    random = np.random.default_rng(seed)
    odds = np.sort(random.normal(size=rows))
    targets = (signal * odds + random.logistic(size=rows) > 0) * 1
    model, logs = blank(2), log_softmax(np.c_[0 * odds, spread * odds])
    curves = scores.calibrated(model, model.target.measure(model, logs, targets)).calibration
    assert (np.diff(curves) > 0).all()
    before, after = (
        -log_softmax(z)[np.arange(rows), targets].mean() for z in (logs, calibration.apply(curves, logs))
    )
    assert after <= before + 0.01 + 0.02 * before


def test_the_calibration_error_shows_a_rare_class_whose_risk_is_halved():
    model, targets = blank(2), (np.arange(1000) < 20) * 1
    figures = scores.figures(model, model.target.measure(model, np.log([[0.99, 0.01]] * 1000), targets))
    assert figures.calibration_error == pytest.approx(0.25)
    assert (figures.mean_probability, figures.positive_rate) == pytest.approx((0.01, 0.02))


@FAMILIES
def test_the_mean_risk_is_true_at_banks_with_very_different_rates(tmp_path, kind):
    banks = {name: bank(name, rate, 6000) for name, rate in zip("abc", (0.01, 0.03, 0.5), strict=True)}
    made, rows = trained(tmp_path / "p", banks, model__kind=kind), pl.concat(banks.values())
    assert made.predict(rows)["p_c1"].mean() == pytest.approx((rows["label"] == "c1").mean(), rel=0.1)
    own = made.predict(banks["c"], site="c")["p_c1"].mean()
    assert own == pytest.approx(0.5, rel=0.1)


def test_saving_often_changes_neither_the_model_nor_its_metrics(tmp_path, monkeypatch):
    banks = {"a": bank("a", 0.1, 500), "b": bank("b", 0.6, 500)}
    once = trained(tmp_path / "once", banks)
    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    often = trained(tmp_path / "often", banks, training__rounds=2)
    often.train(settings={"training.rounds": 4})
    assert same(once, often) and once.history() == often.history()


def test_unlucky_validation_rows_do_not_turn_a_scorecard_round(tmp_path):
    rows = bank("a", 0.3)
    unlucky = hashing.parts(hashing.hash_ids(rows["person"])) == hashing.PARTS.index("validation")
    rows = rows.with_columns(x=pl.when(unlucky).then(1 - pl.col("x")).otherwise("x"))
    assert project(tmp_path / "p", {"a": rows}, model__kind="closed-form").train().holdout.auc > 0.7


@FAMILIES
def test_a_model_says_when_it_guesses_or_knows_too_much(tmp_path, kind):
    noise = {name: bank(name, 0.5, 300).with_columns(x="y") for name in "ab"}
    made = project(tmp_path / "p", noise | {"c": bank("c", 0.5, 2000)}, model__kind=kind)
    assert not made.train().notes
    assert "no better than chance" in made.forget(sites="c").notes[-1]
    assert "no better than chance" in made.report(gains=False).path.read_text(encoding="utf-8")
    leaky = noise["a"].with_columns(x=(pl.col("label") == "c1") * 5 + pl.col("y") / 10)
    assert "suspiciously perfect" in project(tmp_path / "q", {"a": leaky}, model__kind=kind).train().notes[-1]


def test_the_figures_and_the_threshold_are_of_the_rarer_class(tmp_path):
    rows = {"a": bank("a", 0.85)}
    rare, named = project(tmp_path / "p", rows), project(tmp_path / "q", rows, data__positive="C1")
    one, other = rare.train(), named.train()
    assert (rare.settings.data.positive, one.positive, other.holdout.positive) == ("c0", "c0", "c1")
    assert one.holdout.f1 < 0.6 and other.holdout.f1 > 0.8
    assert one.threshold == pytest.approx(1 - other.threshold) and one.threshold < 0.4
    predicted = rare.predict(rows["a"])
    assert predicted.equals(named.predict(rows["a"]))
    assert ((predicted["prediction"] == "c0") == (predicted["p_c0"] >= one.threshold)).all()
    with pytest.raises(InputError, match="positive class"):
        Project.init(tmp_path / "r", rows, label="label", positive="c7")


def test_the_positive_class_follows_renames_merges_and_erasures(tmp_path):
    frames = {
        name: rows.filter((pl.col("label") != "c0") | (pl.int_range(pl.len()) % 3 == 0))
        for name, rows in tables(classes=3).items()
    }
    erased = trained(tmp_path / "p", frames)
    assert erased.model().positive_class is None
    assert erased.forget(classes="c1").after.pooled.positive == "c0"
    assert erased.redefine(rename={"c0": "ill"}).after.pooled.positive == "ill"
    assert erased.forget(sites="a").after.pooled.positive == "ill"
    merged = trained(tmp_path / "q", frames, data__positive="c1")
    assert merged.redefine(merge={"both": ["c1", "c2"]}, retrain=True).after.pooled.positive == "both"


@pytest.mark.parametrize("classes", [2, 3])
def test_onnx_calibrates_and_decides_as_predict_does(tmp_path, classes):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    rows = table("a", 2000, classes).drop("colour", "noise")
    rows = rows.filter((pl.col("label") != "c0") | (pl.int_range(pl.len()) % 4 == 0))
    made = trained(tmp_path / "p", {"a": rows})
    made.export(tmp_path / "out")
    about = json.loads((tmp_path / "out" / "model.json").read_text())
    assert about["positive"] == ("c0" if classes == 2 else None)
    rows = pl.concat([rows, rows.with_columns(pl.col("x", "y") * 50)])
    numbers = rows[about["schema"]["numbers"]].to_numpy().astype(np.float32)
    session, expected = runtime.InferenceSession(tmp_path / "out" / "model.onnx"), made.predict(rows)
    probabilities, names = session.run(["probabilities", "prediction"], {"numbers": numbers})
    np.testing.assert_allclose(probabilities, expected.select("^p_.*$"), atol=1e-5, rtol=0)
    assert names.tolist() == expected["prediction"].to_list()
