"""`unfed evaluate`, a site's own holdout, the decision rule, and flipped decisions."""

import json
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from deployment.test_gate import Gated
from made_up import QUICK, data_file, entries, image_project, project, same, table, trained
from processes import ProcessEngine
from sklearn import metrics
from typer.testing import CliRunner

from unfed import InputError, Project, RefusedError
from unfed.cli import app
from unfed.cli.terminal import plain
from unfed.protocol import wire
from unfed.protocol.messages import GetStatus
from unfed.protocol.validating import DescribeColumn, Grouping, TallyGroups
from unfed.protocol.view import Rows
from unfed.site import hashing

EXTRAS = ["sex", "town", "age", "seen", "visit_id"]


def visits(name, rows=900, classes=2):
    """Two rows a person, and columns that are no inputs. One person has a sex and a town of their own."""
    frame, at = table(name, rows, classes), np.arange(rows)
    frame = frame.with_columns(
        pl.col("x") + np.random.default_rng(0).normal(0, 2, rows).round(2),
        person=pl.Series([f"{name}-person-{one // 2:04}" for one in at]),
        sex=np.array(["f", "m"])[at // 2 % 2],
        town=np.array(["Ayr", "Bath", "Cork"])[at // 2 % 3],
        age=20 + at * 7 % 60,
        seen=pl.Series([str(date(2024, 1, 1) + timedelta(int(day))) for day in at * 366 // rows]),
        visit_id=pl.Series([f"{name}{one}" for one in at]),
    )
    odd = pl.col("person") == part(frame, "holdout")["person"][0]
    return frame.with_columns(
        pl.when(odd).then(pl.lit(f"rare-{column}")).otherwise(column).alias(column)
        for column in ("sex", "town")
    )


def part(frame, name):
    return frame.filter(hashing.parts(hashing.hash_ids(frame["person"])) == hashing.PARTS.index(name))


FRAMES = {name: visits(name) for name in "ab"}
HOLDOUT = pl.concat([part(frame, "holdout") for frame in FRAMES.values()])


def study(folder, frames=FRAMES, **settings):
    return trained(folder, frames, **{"data__exclude": EXTRAS, "data__positive": "c1"} | settings)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return study(tmp_path_factory.mktemp("evaluate") / "p")


@pytest.fixture(scope="module")
def result(made):
    return made.evaluate(by=["sex", "colour", "age", "seen"])


def agrees(figures, made, rows):
    predicted, truth = made.predict(rows), (rows["label"] == "c1").to_numpy()
    chances, decided = predicted["p_c1"].to_numpy(), (predicted["prediction"] == "c1").to_numpy()
    assert (figures.rows, figures.people) == (len(rows), rows["person"].n_unique())
    assert [[*line.values()] for line in figures.confusion.values()] == metrics.confusion_matrix(
        truth, decided
    ).tolist()
    assert figures.auc == pytest.approx(metrics.roc_auc_score(truth, chances), abs=1e-3)
    assert figures.pr_auc == pytest.approx(metrics.average_precision_score(truth, chances), abs=1e-3)
    assert figures.brier == pytest.approx(metrics.brier_score_loss(truth, chances), abs=1e-6)
    assert figures.sensitivity == pytest.approx(metrics.recall_score(truth, decided))
    assert figures.decision_rate == pytest.approx(decided.mean())
    table = figures.classes["c1"].calibration
    assert sum(one.rows * one.mean_probability for one in table) == pytest.approx(chances.sum(), abs=1e-4)
    assert min(one.rows for one in table) >= 10
    assert all(low <= getattr(figures, name) <= high for name, (low, high) in figures.intervals.items())


def test_pooled_by_site_and_by_group_it_agrees_with_scikit_learn(made, result):
    agrees(result.pooled, made, HOLDOUT)
    agrees(result.sites["b"], made, part(FRAMES["b"], "holdout"))
    agrees(result.groups["colour"]["red"], made, HOLDOUT.filter(colour="red"))
    name, band = next(iter(result.groups["age"].items()))
    agrees(band, made, HOLDOUT.filter(pl.col("age") < int(name.removeprefix("under "))))
    name, band = next(iter(result.groups["seen"].items()))
    agrees(band, made, HOLDOUT.filter(pl.col("seen") < name.removeprefix("before ")))
    assert (result.version, result.model) == (1, entries(made, "version")[-1]["model"]["file"])


def test_sums_give_the_intervals_that_the_pooled_rows_would(made, result):
    whole = made.evaluate(HOLDOUT).pooled
    agrees(whole, made, HOLDOUT)
    for name, ends in whole.intervals.items():
        assert result.pooled.intervals[name] == pytest.approx(ends, abs=2e-3)


def test_subtracting_groups_from_their_total_leaves_no_small_one(result):
    groups = result.groups["sex"]
    assert [*groups] == ["f", "m", "(other)"] and groups["(other)"].people == 20
    assert sum(group.rows for group in groups.values()) == result.pooled.rows
    assert "rare-" not in json.dumps(plain(result))


def test_a_shifted_input_shows_in_its_index_and_the_scores(made, result):
    assert {one.verdict for one in result.stability.inputs.values()} == {"stable"}
    moved = made.evaluate(FRAMES["a"].with_columns(pl.col("x") + 3, colour=pl.lit("red"))).stability
    assert [name for name, one in moved.inputs.items() if one.verdict != "stable"] == ["colour", "x"]
    assert made.evaluate(HOLDOUT.gather_every(24)).stability.inputs["colour"].verdict == "stable"
    assert moved.scores["c1"].verdict == "far shifted"
    training = pl.concat([part(frame, "train") for frame in FRAMES.values()])
    then, now = ((rows["colour"] == "red").mean() for rows in (training, HOLDOUT))
    expected = (now - then) * np.log(now / then * (1 - then) / (1 - now))
    assert result.stability.inputs["colour"].psi == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"by": "person"}, "holds ids"),
        ({"by": "visit_id"}, "holds ids"),
        ({"by": "sexx"}, "Did you mean 'sex'"),
        ({"data": HOLDOUT.drop("label")}, "no column 'label'"),
        ({"data": HOLDOUT.head(6)}, "rows of 3 people"),
        ({"data": HOLDOUT.with_columns(label=pl.lit("c9"))}, "not a class"),
    ],
)
def test_it_says_what_is_wrong(made, arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        made.evaluate(**arguments)


def test_the_command_line(made, tmp_path):
    def run(*words):
        outcome = CliRunner().invoke(app, [*map(str, words)])
        assert outcome.exit_code == 0, outcome.output
        return outcome.stdout

    before, printed = made.log(), json.loads(run("evaluate", made.folder, "--json"))
    for figures in (printed["pooled"], *printed["sites"].values()):
        for name in ("auc", "pr_auc", "sensitivity", "specificity"):
            assert figures["intervals"][name][0] < figures[name] < figures["intervals"][name][1]
    assert (
        "Bath" in run("evaluate", made.folder, data_file(made, "a"), "--by", "town") and made.log() == before
    )
    out = tmp_path / "out.csv"
    traced = json.loads(run("predict", made.folder, data_file(made, "a"), "--out", out, "--trace", "--json"))
    assert (traced["version"], traced["model"]) == (1, printed["model"]) == pl.read_csv(out).row(0)[-2:]


@pytest.mark.slow
def test_sites_in_other_processes_give_the_same_figures(made, result):
    apart = Project(made.folder, engine=ProcessEngine).evaluate(by="age")
    assert apart.pooled.intervals["auc"] == pytest.approx(result.pooled.intervals["auc"], abs=1e-3)
    assert apart.groups["age"].keys() == result.groups["age"].keys()


def test_behind_its_gate_a_site_names_no_id_and_no_rare_value(tmp_path, result):
    replies = []

    class Tapped(Gated):
        def run(self, asked):
            for site, reply in super().run(asked):
                replies.append(wire.encode(reply))
                yield site, reply

    made = project(
        tmp_path / "p", FRAMES, Tapped, data__exclude=EXTRAS, data__positive="c1", audit__min_group=1
    )
    made.train()
    gated = made.evaluate(by=["sex", "town"])
    assert gated.pooled.auc == pytest.approx(result.pooled.auc, abs=1e-3)
    assert [group.rows for group in gated.groups["sex"].values()] == [
        g.rows for g in result.groups["sex"].values()
    ]
    assert not any(text in b"".join(replies) for text in (b"rare-", b"-person-"))

    with made._query() as session:
        view, ask = session.view(), session.federation
        assert ask.each({"a": DescribeColumn(view, "PERSON")})["a"].kind == "personal"
        for column, value in (("town", "rare-town"), ("visit_id", "a0"), ("person", HOLDOUT["person"][0])):
            task = TallyGroups(
                view, (made.model(),), Rows("holdout"), np.zeros((2, 1)), Grouping(column, (value,))
            )
            assert ask.sum(dict.fromkeys("ab", task))["extent"][:-1, 0].tolist() == [0, 0]
        other = replace(view, schema=view.schema.model_copy(update={"holdout_column": "sex"}))
        assert "another holdout" in ask.each({"a": GetStatus(other)})["a"].problem


def test_several_classes_of_images(tmp_path):
    made = image_project(tmp_path / "p", "a", training__rounds=1, model__kind="closed-form")
    figures = made.train().test
    result = made.evaluate()
    assert (
        result.test.accuracy
        == figures.accuracy
        == made.evaluate(tmp_path / "p-data" / "test.npz").pooled.accuracy
    )
    assert result.pooled.auc == pytest.approx(np.mean([one.auc for one in result.pooled.classes.values()]))
    assert [*result.stability.inputs] == ["image brightness"] and result.threshold is None


def test_several_labels_each_count_their_assessed_rows_and_follow_the_rule(tmp_path):
    def labelled(frame):
        high = pl.when(pl.col("age") > 30).then((pl.col("y") + pl.col("noise").fill_null(0) > 0).cast(int))
        return frame.with_columns(one=(pl.col("label") == "c1").cast(int), high=high).drop("label")

    frames = {name: labelled(frame) for name, frame in FRAMES.items()}
    settings = QUICK | {"decision.sensitivity": 0.8, "data.blank_labels": "unknown"}
    made = Project.init(
        tmp_path, frames, label=["one", "high"], id="person", exclude=EXTRAS, settings=settings
    )
    made.train()
    result, rows = made.evaluate(by="age"), labelled(HOLDOUT).drop_nulls("high")
    high = result.pooled.classes["high"]
    assert high.auc == pytest.approx(
        metrics.roc_auc_score(rows["high"], made.predict(rows)["p_high"]), abs=1e-3
    )
    assert high.true_positives + high.false_negatives == rows["high"].sum() and result.pooled.confusion == {}
    on_validation = made.evaluate(pl.concat([part(frame, "validation") for frame in frames.values()]))
    assert all(0.8 <= one.sensitivity < 0.85 for one in on_validation.pooled.classes.values())
    assert made.forget(classes="one", method="retrain").flips.rows == len(HOLDOUT)


# A holdout of the sites' own


def test_a_site_marks_its_own_holdout_rows_and_they_never_train(tmp_path):
    marked = FRAMES["a"].with_columns(split=np.where(np.arange(900) < 100, "test", ""))
    flipped = marked.with_columns(
        label=pl.when(split="test").then(pl.col("label").reverse()).otherwise("label")
    )
    made, other = (
        study(tmp_path / name, FRAMES | {"a": frame}, data__holdout_column="split")
        for name, frame in (("p", marked), ("q", flipped))
    )
    result = made.evaluate()
    agrees(result.sites["a"], made, marked.head(100))
    agrees(result.sites["b"], made, part(FRAMES["b"], "holdout"))
    assert same(made, other) and "split" not in made.settings.data.categories

    marked[500, "split"] = "yes"
    marked.write_csv(data_file(made, "a"))
    with pytest.raises(RefusedError, match="no longer what was trained on"):
        made.train()
    marked[500, "split"] = "secret"
    marked.write_csv(data_file(made, "a"))
    with pytest.raises(InputError, match="row 502, column 'split'"):
        made.train()


def test_the_holdout_can_be_all_rows_after_a_day(tmp_path):
    made = study(
        tmp_path / "p", engine=Gated, data__holdout_column="seen", data__holdout_after=date(2024, 9, 30)
    )
    result, everyone = made.evaluate(), pl.concat(FRAMES.values())
    earlier = everyone.filter(pl.col("seen") <= "2024-09-30")
    agrees(result.pooled, made, everyone.filter(pl.col("seen") > "2024-09-30"))
    assert result.stability.training_rows == len(earlier) - len(part(earlier, "validation"))
    with pytest.raises(InputError, match=r"needs data\.holdout_column"):
        project(tmp_path / "q", data__holdout_after="2024-09-30")


# The decision rule


@pytest.mark.parametrize(("kind", "positive"), [("mlp", "c0"), ("closed-form", "c1"), ("trees", "c1")])
def test_a_sensitivity_is_met_on_validation_rows_and_hardly_exceeded(tmp_path, kind, positive):
    made = study(tmp_path / "p", model__kind=kind, data__positive=positive, decision__sensitivity=0.9)
    rows = pl.concat([part(frame, "validation") for frame in FRAMES.values()]).filter(label=positive)
    assert 0.9 <= (made.predict(rows)["prediction"] == positive).mean() <= 0.9 + 4 / len(rows)
    if positive == "c1":
        agrees(made.evaluate().pooled, made, HOLDOUT)


def test_another_rule_needs_no_rounds_and_no_erasure_takes_it_up(tmp_path):
    frames = FRAMES | {"c": visits("c", 300)}
    made, fixed = study(tmp_path / "p", frames), study(tmp_path / "q", frames, decision__threshold=0.2)
    with (made.folder / "unfed.toml").open("a") as file:
        file.write("[decision]\nthreshold = 0.2\n")
    with pytest.raises(RefusedError, match="Run `unfed train`"):
        made.predict(HOLDOUT)
    assert made.evaluate().pooled == fixed.evaluate().pooled
    made.forget(ids=["a-person-0003"])
    assert made.model().threshold != 0.2
    assert made.train().new_rounds == 0 and made.model().threshold == 0.2
    fixed.forget(ids=["a-person-0003"])
    assert same(made, fixed)
    made.train(settings={"decision.threshold": 0.7})
    assert made.forget(sites="c").method == "standby" and made.model().threshold == 0.7 and made.verify().ok


def test_a_refresh_takes_up_the_rule_and_counts_its_flips(tmp_path):
    made = study(tmp_path / "p", FRAMES | {"a": FRAMES["a"].head(500)}, model__kind="closed-form")
    trained_on, before = made.evaluate().stability.training_rows, made.predict(HOLDOUT)["prediction"]
    FRAMES["a"].write_csv(data_file(made, "a"))
    grown = made.evaluate()
    assert (grown.pooled.rows, grown.stability.training_rows) == (len(HOLDOUT), trained_on)
    flips = made.refresh(settings={"decision.sensitivity": 0.99}).flips
    assert flips.flipped == (made.predict(HOLDOUT)["prediction"] != before).sum() > 0
    assert same(made, study(tmp_path / "q", model__kind="closed-form", decision__sensitivity=0.99))
    assert entries(made, "version")[-1]["decision"] == {"sensitivity": 0.99}


def test_a_rule_that_cannot_apply_is_refused_at_init(tmp_path):
    with pytest.raises(InputError, match="not both"):
        project(tmp_path / "p", decision__threshold=0.2, decision__sensitivity=0.9)
    with pytest.raises(InputError, match="needs two classes"):
        project(tmp_path / "p", {"a": table("a", classes=3)}, decision__threshold=0.2)


@pytest.mark.parametrize("classes", [2, 3])
def test_an_erasure_counts_the_holdout_decisions_that_it_flips(tmp_path, classes):
    frames = {name: visits(name, classes=classes) for name in "ab"}
    made = trained(tmp_path / "p", frames, data__exclude=EXTRAS)
    rows = pl.concat([part(frame, "holdout") for frame in frames.values()])
    rows, request = (
        (rows.filter(pl.col("person") < "b"), {"sites": "b"})
        if classes == 2
        else (rows.filter(pl.col("label") != "c0"), {"classes": "c0", "method": "retrain"})
    )
    before, erasure = made.predict(rows)["prediction"], made.forget(**request)
    after = made.predict(rows)["prediction"]
    changed = after.filter(after != before)
    expected = {"rows": len(rows), "flipped": len(changed), "to": dict(changed.value_counts().iter_rows())}
    assert len(changed) and vars(erasure.flips) == expected
    assert json.loads((made.folder / erasure.receipt).read_text())["receipt"]["audit"]["flips"] == expected
