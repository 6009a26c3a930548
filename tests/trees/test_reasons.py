"""Contributions, reasons, the report's effects, and the exports that a bank runs."""

import json
from itertools import combinations
from math import comb

import made_up
import numpy as np
import polars as pl
import pytest
from made_up import data_file, write
from made_up import trained as trained_network
from test_docs import blocks
from trees.lending import FEW_TREES, chances, loans, log_odds, thirds, trained
from typer.testing import CliRunner

from unfed import InputError, Project
from unfed.cli import app
from unfed.families.explanations import Axis
from unfed.families.trees.forest import Forest
from unfed.report.effects import ticks

FRESH = pl.concat(
    [
        loans(200, seed=1),
        loans(3, seed=2).with_columns(region=pl.lit("moon"), debt=pl.Series([0.0, -1e9, None])),
    ]
)
QUIET = {"note": lambda text: None, "accept_missing": True}
COLUMNS = ["age", "debt", "income", "noise", "region"]


@pytest.fixture(scope="module")
def lenders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lenders")
    two, three = write(folder / "two", thirds(loans(3000))), {"all": loans(classes=3)}
    return {
        "trees": trained(folder / "trees", two),
        "trees, three classes": trained(folder / "trees3", three, **FEW_TREES),
        "scorecard": trained(folder / "card", two, kind="closed-form", model__calibrate=False),
        "scorecard, calibrated": trained(folder / "curve", two, kind="closed-form"),
        "scorecard, three classes": trained(
            folder / "card3", three, kind="closed-form", model__calibrate=False
        ),
    }


@pytest.mark.parametrize("name", ["trees", "scorecard"])
def test_contributions_add_up_to_the_log_odds_and_are_zero_on_average(lenders, name):
    lender = lenders[name]
    parts = lender.contributions(FRESH, **QUIET)
    assert parts.columns == ["person", "(class)", "(score)", "(base)", *COLUMNS] and {*parts["(class)"]} == {
        "bad"
    }
    np.testing.assert_allclose(
        parts.select("(base)", *COLUMNS).sum_horizontal(), log_odds(lender, FRESH), atol=1e-8
    )
    np.testing.assert_allclose(lender.contributions(FRESH, of="good", **QUIET)["debt"], -parts["debt"])
    assert np.abs(lender.contributions(loans(3000)).select(COLUMNS).mean().to_numpy()).max() < 0.06


@pytest.mark.parametrize("name", ["trees, three classes", "scorecard, three classes"])
def test_with_more_classes_they_explain_the_prediction_against_the_average_class(lenders, name):
    predictions, parts = lenders[name].predict(FRESH, **QUIET), lenders[name].contributions(FRESH, **QUIET)
    logits = np.log(predictions.select("^p_.*$").to_numpy())
    assert parts["(class)"].equals(predictions["prediction"])
    np.testing.assert_allclose(parts["(score)"], logits.max(1) - logits.mean(1), atol=1e-8)


def test_each_of_several_labels_is_explained_by_its_own_log_odds(tmp_path):
    rows = loans().with_columns(late=pl.col("label") == "bad", old=pl.col("age") > 60).drop("label", "risk")
    settings = {"model.kind": "closed-form", "model.calibrate": False}
    lender = Project.init(
        tmp_path / "p", {"all": rows}, label=["late", "old"], id="person", settings=settings
    )
    lender.train()
    predictions = lender.predict(rows, reasons=1)
    late = predictions["p_late"].to_numpy()
    np.testing.assert_allclose(
        lender.contributions(rows, of="late")["(score)"], np.log(late / (1 - late)), atol=1e-8
    )
    assert {*predictions.filter(pl.col("prediction") == "old")["reason_1"]} == {"age"}
    with pytest.raises(InputError, match="one class a row"):
        Project.init(tmp_path / "q", {"all": rows}, label=["late", "old"], settings={"model.kind": "trees"})


def test_contributions_are_the_shapley_values_by_their_definition(lenders):
    lender = lenders["trees, three classes"]
    forest = Forest.from_model(lender.model(), lender.settings.data)
    codes = np.random.default_rng(0).integers(forest.bins.sizes)[:, None].astype(np.uint8)

    def expected(node, known):
        column, first = forest.columns[node], forest.children[node]
        if column < 0:
            return forest.means[node]
        if column in known:
            return expected(
                first + np.unpackbits(forest.sets[node], bitorder="little")[codes[column, 0]], known
            )
        return sum(forest.rows[at] * expected(at, known) for at in (first, first + 1)) / forest.rows[node]

    for column in range(5):
        others = [known for size in range(5) for known in combinations({*range(5)} - {column}, size)]
        value = sum(
            (expected(root, (*known, column)) - expected(root, known)) / (5 * comb(4, len(known)))
            for known in others
            for root in forest.roots[1::3]
        )
        assert forest.contributions(codes)[1, 1 + column, 0] == pytest.approx(value, abs=1e-12)


@pytest.mark.parametrize("name", ["trees", "scorecard"])
def test_reasons_are_the_columns_that_raise_the_risk_and_no_others(lenders, name, tmp_path):
    rows = pl.DataFrame(
        {
            "debt": [2.5, -0.1, -2],
            "income": [3e4, None, 3e4],
            "age": [30, 30, 30],
            "region": ["hills", "coast", "coast"],
        }
    ).with_columns(noise=0.0)
    rows.write_csv(tmp_path / "rows.csv")
    words = [
        "predict",
        lenders[name].folder,
        tmp_path / "rows.csv",
        "--out",
        tmp_path / "out.csv",
        "--reasons",
        5,
    ]
    assert CliRunner().invoke(app, [*map(str, words)]).exit_code == 0
    reasons = pl.read_csv(tmp_path / "out.csv", infer_schema=False).select("^reason_.$").rows()
    assert (reasons[0][0], reasons[1][0]) == ("debt", "income") and "region" in reasons[0]
    for given, parts in zip(
        reasons, lenders[name].contributions(rows).select(COLUMNS).to_dicts(), strict=True
    ):
        raising = sorted((column for column in parts if parts[column] > 0), key=lambda column: -parts[column])
        assert [*given] == raising + [None] * (5 - len(raising))


def test_what_a_model_cannot_give_is_refused_before_anything_is_written(lenders, tmp_path):
    network = trained_network(tmp_path / "p", training__rounds=1)
    with pytest.raises(InputError, match="Reasons need"):
        network.predict(data_file(network, "a"), reasons=1)
    with pytest.raises(InputError, match="5 column"):
        lenders["trees"].predict(FRESH, reasons=6)
    for lender, format in ((lenders["trees"], "scorecard"), (lenders["scorecard"], "xgboost")):
        with pytest.raises(InputError, match="is for"):
            lender.export(tmp_path / "out", format=format)
    assert not (tmp_path / "out").exists()


def test_the_report_has_the_importances_and_effects_that_the_data_has(lenders):
    with lenders["trees"]._opener.session() as session:
        effects = {effect.column: effect for effect in session.family.effects(session)}
    assert next(iter(effects)) == "debt" and [*effects][-1] == "noise"
    # Age matters only together with debt.
    assert effects["age"].importance > 3 * effects["noise"].importance and effects["age"].strength < 0.15
    np.testing.assert_allclose(effects["region"].values[0], [-0.8, 0.9, -0.7, 0, 0.8], atol=0.3)
    income = effects["income"]
    assert income.missing - np.median(income.values) == pytest.approx([1.5], abs=0.4)
    page = lenders["trees"].report(gains=False).path.read_text(encoding="utf-8")
    assert page.count('alt="The effect of') == 5 and "Importance" in page


def test_a_small_risky_category_is_drawn_ahead_of_common_ones_without_effect(tmp_path):
    grades = [*"ABCDEFGHIJ" * 3, "K"]
    rows = loans(2480).with_columns(region=pl.Series(grades * 80))
    rows = rows.with_columns(label=pl.when(pl.col("region") == "K").then(pl.lit("bad")).otherwise("label"))
    with trained(tmp_path / "p", {"all": rows}, model__trees=20)._opener.session() as session:
        [region] = [effect for effect in session.family.effects(session) if effect.column == "region"]
    assert len(region.axis) == 8 and region.axis[region.values[0].argmax()] == "K"


@pytest.mark.parametrize(
    ("points", "is_date", "wanted"),
    [
        (2.0 ** np.arange(13, 20), False, {"10k", "50k", "500k"}),
        (np.linspace(17_000, 19_000, 9), True, {"2017", "2022"}),
    ],
)
def test_ticks_are_round_values_in_their_right_places(points, is_date, wanted):
    places = np.linspace(0, 1, len(points))
    labels = ticks(Axis(points, places, is_date), places, 1.0)
    assert wanted <= {*labels.values()} and all(len(label) <= 4 for label in labels.values())
    value = 17_167 if is_date else 10_000
    assert labels[np.interp(value, points, places)] == min(wanted, key=lambda label: (len(label), label))


@pytest.mark.parametrize("name", ["trees", "trees, three classes"])
def test_xgboost_gives_the_same_probabilities_and_contributions(lenders, name, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    lender = lenders[name]
    lender.export(tmp_path / "out", format="xgboost")
    booster = xgboost.Booster({"nthread": 1}, model_file=tmp_path / "out" / "xgboost.json")
    regions = json.loads(booster.attr("unfed"))["schema"]["categories"]["region"]
    coded = FRESH.with_columns(pl.col("region").replace_strict(regions, range(len(regions)), default=None))
    rows = coded.select(booster.feature_names).to_numpy()
    matrix = xgboost.DMatrix(
        rows, feature_names=COLUMNS, feature_types=booster.feature_types, enable_categorical=True
    )
    theirs = booster.predict(matrix, pred_contribs=True)
    if name == "trees":
        np.testing.assert_allclose(booster.predict(matrix), chances(lender, FRESH), atol=1e-6)
    else:
        np.testing.assert_allclose(
            booster.predict(matrix), lender.predict(FRESH, **QUIET).select("^p_.*$"), atol=1e-6
        )
        theirs = theirs[:, 0] - theirs.mean(1)
    ours = lender.contributions(FRESH, of="bad", **QUIET).select(*COLUMNS, "(base)")
    np.testing.assert_allclose(theirs, ours, atol=1e-4)


@pytest.mark.parametrize("name", ["trees", "trees, three classes"])
def test_onnx_gives_the_same_probabilities(lenders, name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    lenders[name].export(tmp_path / "out")
    cells = {
        "numbers": FRESH.select(COLUMNS[:4]).to_numpy().astype(np.float32),
        "categories": FRESH.select("region").fill_null("").to_numpy(),
    }
    [theirs] = onnxruntime.InferenceSession(tmp_path / "out" / "model.onnx").run(["probabilities"], cells)
    np.testing.assert_allclose(theirs[:, 0], chances(lenders[name], FRESH), atol=1e-6)


def test_the_manual_s_xgboost_example_reads_a_file_as_predict_does(tmp_path, monkeypatch):
    pytest.importorskip("xgboost")
    words = {"coast": "None", "hills": "Hills", "north": "North"}
    rows = loans().with_columns(
        pl.col("income").cast(pl.String).fill_null("?"),
        region=pl.col("region").replace(words),
        branch_id=pl.col("region").replace_strict([*words], [1, 2, 3], default=None),
    )
    categories = {"region": [*words.values(), "plain", "south"], "branch_id": ["1", "2", "3"]}
    lender = trained(tmp_path / "p", {"all": rows}, model__trees=20, data__categories=categories)
    lender.export(tmp_path / "scoring", format="xgboost")
    monkeypatch.chdir(tmp_path)
    rows.with_columns(pl.col("region").replace("Hills", " HILLS")).write_csv("applicants.csv")
    [example] = [block for block in blocks("docs/export.md", "python") if "xgboost.Booster" in block]
    exec(example, names := {})
    np.testing.assert_allclose(
        names["probabilities"], chances(lender, tmp_path / "applicants.csv"), atol=1e-6
    )


def test_the_largest_numbers_that_a_table_can_hold_keep_their_effect_in_every_export(tmp_path):
    xgboost, onnxruntime = pytest.importorskip("xgboost"), pytest.importorskip("onnxruntime")
    largest = float(np.finfo(np.float32).max)
    values, risks = [-largest, 0.0, largest, None], [0.5, 0.3, 0.7, 0.1]
    rows = loans(4000).select(
        "person",
        "risk",
        debt=pl.Series(values * 1000),
        label=np.where(np.random.default_rng(0).random(4000) < risks * 1000, "bad", "good"),
    )
    lender = trained(tmp_path / "p", {"all": rows}, model__trees=40, model__depth=2)
    ours, cells = chances(lender, rows[:4]), np.array(values, np.float32)[:, None]
    np.testing.assert_allclose(ours, risks, atol=0.05)
    lender.export(tmp_path / "x", format="xgboost")
    booster = xgboost.Booster(model_file=tmp_path / "x" / "xgboost.json")
    np.testing.assert_allclose(booster.inplace_predict(cells), ours, atol=1e-6)
    lender.export(tmp_path / "o", format="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "o" / "model.onnx")
    np.testing.assert_allclose(session.run(["probabilities"], {"numbers": cells})[0][:, 0], ours, atol=1e-6)


def total_points(lines, row, columns=COLUMNS):
    """As the manual says to apply the table."""
    total = lines[0]["points"]
    for column in columns:
        own, value = [line for line in lines if line["column"] == column], row[column]
        covering = [
            line
            for line in own
            if value is not None
            and (
                line["category"] == value
                or (line["when"] == "zero" and value == 0)
                or (
                    line["when"] == "between"
                    and (line["from"] is None or line["from"] <= value)
                    and (line["below"] is None or value < line["below"])
                )
            )
        ]
        line = (covering or own[-1:])[0]
        total += line["points"] + (
            line["per_doubling"] * np.log2(value / line["anchor"]) if line["anchor"] else 0
        )
    return total


@pytest.mark.parametrize("name", ["scorecard, calibrated", "scorecard, three classes"])
def test_the_points_table_gives_the_score(lenders, name, tmp_path):
    lenders[name].export(tmp_path / "out", format="scorecard")
    lines = pl.read_csv(tmp_path / "out" / "scorecard.csv", infer_schema_length=None).filter(
        pl.col("class") == "bad"
    )
    totals = np.array([total_points(lines.to_dicts(), row) for row in FRESH.to_dicts()])
    scores = lenders[name].contributions(FRESH, of="bad", **QUIET)["(score)"]
    np.testing.assert_allclose(totals * np.log(2) / 20, scores, atol=1e-4)
    assert len(lines) < 100
    if name == "scorecard, calibrated":
        curve = pl.read_csv(tmp_path / "out" / "probabilities.csv")
        odds = np.interp(totals, curve["total"], curve["log_odds"])
        np.testing.assert_allclose(odds, log_odds(lenders[name], FRESH), atol=1e-4)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_narrow_column_has_its_points_stated_at_a_typical_value(tmp_path, sign):
    rows = made_up.table("a", 1000).select("person", "label", year=sign * (2010 + 2 * pl.col("x")).round())
    made = made_up.trained(tmp_path / "p", {"a": rows}, model__kind="closed-form")
    made.export(tmp_path / "out", format="scorecard")
    lines = pl.read_csv(tmp_path / "out" / "scorecard.csv", infer_schema_length=None).to_dicts()
    [line] = [line for line in lines if line["anchor"]]
    assert line["anchor"] == sign * 2010 and abs(line["points"]) < 20 and abs(line["per_doubling"]) > 10_000
    totals = np.array([total_points(lines, row, ["year"]) for row in rows.to_dicts()])
    np.testing.assert_allclose(totals * np.log(2) / 20, made.contributions(rows)["(score)"], atol=1e-3)
