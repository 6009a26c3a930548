"""What closed-form models learn, and how they are shown and exported."""

import json
from functools import reduce

import numpy as np
import own_models
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import image_project, images, project, table, tables, trained

from unfed import InputError
from unfed.coordinator.survey import members
from unfed.families.closed_form import triangle
from unfed.families.closed_form.effects import effects
from unfed.families.closed_form.features import choice
from unfed.families.closed_form.features.filters import Filters
from unfed.families.closed_form.features.scorecard import KNOTS, ZERO, Scorecard
from unfed.families.closed_form.gram import GramMatrix
from unfed.protocol.view import Rows

CLOSED = {"model__kind": "closed-form"}
QUICKLY = settings(max_examples=40, deadline=None, derandomize=True)


def labelled(name, log_odds, **columns):
    random = np.random.default_rng([*name.encode()])
    label = random.random(len(log_odds)) < 1 / (1 + np.exp(-log_odds))
    return pl.DataFrame(
        {"person": [f"{name}{at}" for at in range(len(label))], **columns, "label": label * 1}
    )


def truth_and_fit(folder, log_odds, **columns):
    made = trained(folder, {"a": (rows := labelled("a", log_odds, **columns))}, **CLOSED)
    return made, np.abs(made.predict(rows)["p_1"].to_numpy() - 1 / (1 + np.exp(-log_odds))).mean()


@pytest.mark.parametrize("scale", [1e-30, 1.0, 3e30])
def test_a_scorecard_finds_a_bent_effect_at_any_scale(tmp_path, scale):
    x = np.random.default_rng(0).normal(size=6000)
    assert truth_and_fit(tmp_path / "p", 2 * np.abs(x) - 2, x=x * scale)[1] < 0.04


@pytest.mark.parametrize(("middle", "spread"), [(7.4, 0.03), (2024, 3), (-1.7e9, 1e6)])
def test_a_scorecard_finds_the_slope_of_a_narrow_column(tmp_path, middle, spread):
    x = np.random.default_rng(0).normal(size=6000)
    assert (
        truth_and_fit(tmp_path / "p", 1.5 * x, x=middle + spread * x, constant=np.full(6000, 3.0))[1] < 0.03
    )


def test_the_report_draws_the_effects_that_the_data_has(tmp_path):
    random = np.random.default_rng(0)
    dose, ward, gone = (
        random.integers(1, 5, 9000),
        random.choice(["<b>", "icu"], 9000),
        random.random(9000) < 0.2,
    )
    log_odds = np.where(gone, -1, np.log2(dose)) - 0.6 * (ward == "icu")
    columns = {"dose": pl.Series(np.where(gone, np.nan, dose * 1.0)).fill_nan(None), "<i>ward": ward}
    made, error = truth_and_fit(tmp_path / "p", log_odds, **columns, noise=random.normal(size=9000))
    with made._opener.session() as session:
        dose, ward, noise = effects(session)
    assert error < 0.04 and (dose.column, ward.axis, noise.column) == ("dose", ["<b>", "icu"], "noise")
    assert dose.axis.points[::2].tolist() == [1, 2, 4]
    # The effects are on the rarer class, which is 0.
    np.testing.assert_allclose(dose.values[0, ::2] - dose.missing, [-1, -2, -3], atol=0.4)
    np.testing.assert_allclose(ward.values[0], [-0.3, 0.3], atol=0.1)
    page = made.report().path.read_text(encoding="utf-8")
    assert "log-odds of “0”" in page
    assert page.count('alt="The effect of') == 3 and "<i>ward" not in page


def test_a_columns_strength_is_the_spread_of_its_contributions(tmp_path):
    random = np.random.default_rng(0)
    dose = np.where(random.random(900) < 0.2, np.nan, random.normal(size=900))
    ward = random.choice(["a", "b", "c"], 900)
    log_odds = np.nan_to_num(dose, nan=2.0) + (ward == "a")
    made, _ = truth_and_fit(tmp_path / "p", log_odds, dose=pl.Series(dose).fill_nan(None), ward=ward)
    with made._opener.session() as session:
        model, view = session.load(session.version.model), members(session).view
        feed = session.federation._exchange.engine.site("a").see(view).sample(Rows(), model.classes).feed
        explainer = view.family.explainer(model, session.store.files, session.version.kept)
        spreads = explainer(feed.features[feed.rows].numpy())[0, 1:].std(1)
        strengths = {effect.column: effect.strength for effect in effects(session)}
    np.testing.assert_allclose([strengths["dose"], strengths["ward"]], spreads, rtol=1e-6)


@pytest.mark.parametrize("lines", [1, 4, 5, 11, 64])
def test_panels_solve_as_the_whole_square_does(lines):
    rows, right = map(torch.from_numpy, np.split(np.random.default_rng(0).normal(size=(33, 11)), [30]))
    panels = triangle.zeros(11, lines, rows.device)
    triangle.add_products(panels, rows)
    assert triangle.factorise(panels)
    torch.testing.assert_close(triangle.solve(panels, right.T), torch.linalg.solve(rows.T @ rows, right.T))
    triangle.add_products(panels := triangle.zeros(11, lines, rows.device), rows, -1)
    assert not triangle.factorise(panels)


def test_a_rare_class_is_still_predicted_and_its_probability_is_right(tmp_path):
    rows = table("a", 12_000, classes=3).with_columns(pl.col("x", "y") * 3)
    rows = rows.filter((pl.col("label") != "c2") | (pl.int_range(pl.len()) % 20 == 0))
    found, rare = trained(tmp_path / "p", {"a": rows}, **CLOSED).predict(rows), rows["label"] == "c2"
    assert (found.filter(rare)["prediction"] == "c2").mean() > 0.6
    assert found["p_c2"].mean() == pytest.approx(rare.mean(), rel=0.3)


def test_a_class_without_rows_is_never_predicted_and_few_rows_need_no_validation(tmp_path):
    made = trained(tmp_path / "p", {"a": table("a", 50)}, **CLOSED, data__classes=["c0", "c1", "absent"])
    found = made.predict(rows := table("probe"))
    assert found["p_absent"].max() < 1e-3 and (found["prediction"] == rows["label"]).mean() > 0.85


def test_a_personal_model_follows_its_own_site(tmp_path):
    x = np.random.default_rng(0).normal(size=3000)
    frames = {"big": labelled("big", 3 * x, x=x), "odd": labelled("odd", -3 * x[:600], x=x[:600])}
    made, probe = trained(tmp_path / "p", frames, **CLOSED), pl.DataFrame({"x": [-1.5, 1.5]})
    assert made.predict(probe)["prediction"].to_list() == ["0", "1"]
    assert made.predict(probe, site="odd")["prediction"].to_list() == ["1", "0"]
    before = made.model("big").to_bytes()
    made.forget(sites="odd")
    assert made.model("big").to_bytes() != before


@pytest.mark.parametrize("kind", ["mlp", "closed-form"])
def test_compare_shows_both_families_whichever_the_project_has(tmp_path, kind):
    rows = (
        project(tmp_path / "p", model__kind=kind).compare_strategies(["fedavg", "closed-form", "alone"]).rows
    )
    assert [row["rounds"] for row in rows] == [4, 1, 4 if kind == "mlp" else 1]
    assert min(row["global_auc"] for row in rows) > 0.9


def test_an_own_encoder_is_frozen_and_may_not_change(tmp_path, monkeypatch):
    made = trained(tmp_path / "p", **CLOSED, model__encoder="own_models:Encoder")
    rows = table("probe")
    assert (made.predict(rows)["prediction"] == rows["label"]).mean() > 0.9
    choice._features.cache_clear()
    assert made.train().new_rounds == 0

    monkeypatch.setattr(own_models.Encoder, "filling", 200.0)
    choice._features.cache_clear()
    for command in (made.train, lambda: made.predict(rows), lambda: made.forget(sites="a")):
        with pytest.raises(InputError, match="encoder gives other features"):
            command()
    choice._features.cache_clear()


def test_an_encoders_features_may_have_any_units(tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    rows = labelled("a", 3 * x, x=1e-3 * x, noise=1e6 * noise)
    made = project(tmp_path / "p", {"a": rows}, **CLOSED, model__encoder="own_models:careless_identity")
    assert made.train().holdout.auc > 0.85


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"model__encoder": "own_models:Encoder"}, "goes with model.kind"),
        (CLOSED | {"model__encoder": "resnet50"}, "package.module:function"),
        (CLOSED | {"model__encoder": "own_models:batch_encoder"}, "follow from the row alone"),
        (CLOSED | {"model__encoder": "own_models:careless_identity"}, "fill in missing values"),
    ],
)
def test_an_unusable_encoder_is_named(tmp_path, chosen, message):
    with pytest.raises(InputError, match=message):
        trained(tmp_path / "p", **chosen)


def test_onnx_agrees_with_predict(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    made, rows = (
        trained(tmp_path / "table", tables(), **CLOSED),
        table("probe").with_columns(pl.col("y").round()),
    )
    made.export(tmp_path / "card")
    assert json.loads((tmp_path / "card" / "model.json").read_text())["scaler"] is None
    feed = {
        "numbers": rows[made.settings.data.numbers].to_numpy().astype(np.float32),
        "categories": rows[["colour"]].to_numpy(),
    }
    [found] = runtime.InferenceSession(tmp_path / "card" / "model.onnx").run(["probabilities"], feed)
    np.testing.assert_allclose(found, made.predict(rows)["p_c0", "p_c1"].to_numpy(), atol=1e-5, rtol=0)

    (made := image_project(tmp_path / "images", **CLOSED)).train()
    made.export(tmp_path / "filters")
    blends = (images("one", 9)[0] // 2 + images("other", 9)[0] // 2).astype(np.uint8)
    [found] = runtime.InferenceSession(tmp_path / "filters" / "model.onnx").run(
        ["probabilities"], {"images": blends}
    )
    np.testing.assert_allclose(found, made.predict(blends)["p_0", "p_1", "p_2"].to_numpy(), atol=1e-3, rtol=0)


def test_a_table_of_categories_alone_is_fitted_and_exported(tmp_path):
    runtime, ward = pytest.importorskip("onnxruntime"), np.random.default_rng(0).choice([*"abc"], 6000)
    made, error = truth_and_fit(tmp_path / "p", 2.0 * (ward == "a") - 1, ward=ward)
    made.export(tmp_path / "out")
    session, rows = (
        runtime.InferenceSession(tmp_path / "out" / "model.onnx"),
        pl.DataFrame({"ward": [*"abc"]}),
    )
    [found] = session.run(["probabilities"], {"categories": rows.to_numpy()})
    assert error < 0.03
    np.testing.assert_allclose(found, made.predict(rows)["p_0", "p_1"].to_numpy(), atol=1e-5, rtol=0)


def test_the_filters_are_those_that_stored_models_were_fitted_on():
    ramp = (torch.arange(3 * 12 * 12) * 37 % 101 / 100).view(1, 3, 12, 12)
    np.testing.assert_allclose(
        Filters((3, 12, 12))(ramp)[0, ::200],
        [0.436664, 0.24788, 0.384774, 0.353174, 0.285357, 0.707959],
        atol=1e-5,
    )


@QUICKLY
@given(
    st.lists(st.floats(width=32, allow_infinity=False), min_size=2, max_size=40).filter(
        lambda v: len(v) % 2 == 0
    )
)
def test_a_scorecards_lookup_is_its_features_times_its_weights(values):
    card, rows = Scorecard(3, 2), torch.tensor(values).view(-1, 2)
    rows = torch.column_stack([rows, rows[:, 0] > 0])
    codes, weight = card(rows), torch.linspace(-1, 1, 3 * len(KNOTS), dtype=torch.float64).sin()[None]
    weight[:, 2 * len(KNOTS) + ZERO] = 0
    used = card.used(codes)
    hats = card.expand(codes, used)
    torch.testing.assert_close(hats @ weight[:, used].T, card.scores(codes, weight))
    torch.testing.assert_close(hats.sum(1), (~rows[:, :2].isnan()).sum(1).double() + rows[:, 2])


@QUICKLY
@given(st.lists(st.sets(st.integers(0, 7)), min_size=1, max_size=4))
def test_products_add_up_whichever_features_each_uses(masks):
    def packed(rows):
        used = np.flatnonzero(rows.any(0))
        lines = np.column_stack([np.ones(len(rows)), rows[:, used]])
        return GramMatrix.of(used, [lines.T @ lines])

    parts = [
        np.arange(1.0, 25).reshape(3, 8) * (at + 1) * np.isin(range(8), [*m]) for at, m in enumerate(masks)
    ]
    total = reduce(GramMatrix.__add__, map(packed, parts))
    np.testing.assert_array_equal(total.square(), packed(np.concatenate(parts)).square())
    np.testing.assert_array_equal(total.first_line(8)[1:], np.concatenate(parts).sum(0))
    np.testing.assert_array_equal(
        GramMatrix(np.arange(8), total.widened(np.arange(8))).narrowed().sums, total.sums
    )
