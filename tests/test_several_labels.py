"""Several labels a record."""

import json

import made_up
import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import f1_score, roc_auc_score

from unfed import Project
from unfed.config.schema import Schema
from unfed.data.read import read
from unfed.errors import InputError, RefusedError
from unfed.families.closed_form.family import ClosedForm
from unfed.families.closed_form.labels import discriminants, without_small_groups
from unfed.models.model import Model
from unfed.protocol.messages import GetStatus
from unfed.protocol.view import View
from unfed.site import blurring
from unfed.site.guard import Guard
from unfed.site.site import SiteSetup
from unfed.site.state.site_state import SiteState
from unfed.targets.choice import MULTI_LABEL

LABELS = ["east", "north", "rare"]
CLOSED = {"model__kind": "closed-form"}
FAMILIES = pytest.mark.parametrize("settings", [{}, CLOSED], ids=["mlp", "closed-form"])


def site(name, rows=300):
    """Labels that overlap. Some rows were not assessed for north, and some are twins but for their labels."""
    random = np.random.default_rng([*name.encode()])
    x, y = random.normal(size=(2, rows)).round(2)
    people = np.arange(rows)
    for values in (x, y, people):
        values[-20:] = values[:20]
    noise = random.normal(0, 0.5, (3, rows))
    north = pl.Series(y + noise[1] > 0).cast(pl.Int8).set(pl.Series(random.random(rows) < 0.2), None)
    return pl.DataFrame(
        {
            "person": [f"{name}-{at:04}" for at in people],
            "x": x,
            "y": y,
            "east": np.where(x + noise[0] > 0, "yes", "no"),
            "north": north,
            "rare": x + y + noise[2] > 1.5,
        }
    )


def sites(change=lambda frame: frame, names="abc"):
    return {name: change(site(name)) for name in names}


def as_lists(frame, labels=LABELS):
    has = {"east": pl.col("east") == "yes", "north": pl.col("north") == 1, "rare": pl.col("rare")}
    named = [pl.when(has[name]).then(pl.lit(name)) for name in labels]
    return frame.with_columns(findings=pl.concat_str(named, separator="|", ignore_nulls=True)).drop(LABELS)


def project(folder, frames=None, label=LABELS, **settings):
    paths = made_up.write(folder.with_name(f"{folder.name}-data"), frames or sites())
    chosen = made_up.QUICK | {"erasure.standbys": False} | made_up.dotted(settings)
    return Project.init(folder, paths, label=label, id="person", settings=chosen)


def trained(folder, *data, **settings):
    started = project(folder, *data, **settings)
    started.train()
    return started


answers = st.integers(1, 4).flatmap(lambda labels: arrays(np.int8, (30, labels), elements=st.integers(-1, 1)))


@given(answers)
def test_the_loss_is_binary_cross_entropy_on_the_assessed_answers(targets):
    logits = torch.randn(targets.shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 9
    logits.requires_grad_()
    truth, labels = torch.tensor(targets, dtype=torch.float64), MULTI_LABEL.encode(targets, targets.shape[1])
    expected = torch.nn.functional.binary_cross_entropy_with_logits(
        logits, truth, (truth >= 0).double(), reduction="sum"
    )
    loss = MULTI_LABEL.loss(MULTI_LABEL.log_probabilities(logits), torch.tensor(labels))
    derivatives = MULTI_LABEL.derivatives(logits.detach().numpy(), labels)
    assert loss.item() == pytest.approx(expected.item()) == derivatives.loss
    assert np.allclose(derivatives.gradient, torch.autograd.grad(expected, logits)[0])


def test_each_labels_figures_are_scikit_learns_on_its_assessed_rows():
    random = np.random.default_rng(0)
    targets = random.integers(-1, 2, (2000, 2)).astype(np.int8)
    logits = targets + random.normal(size=targets.shape)
    model = Model(np.zeros(1), np.zeros((2, 0)), ("a", "b"), multi_label=True, thresholds=(0.3, 0.8))
    figures = MULTI_LABEL.figures(model, MULTI_LABEL.measure(model, logits, targets))
    decided = model.decide(model.probabilities(logits))
    for at, label in enumerate(figures.labels.values()):
        known = targets[:, at] >= 0
        assert label.rows == known.sum()
        assert label.auc == pytest.approx(roc_auc_score(targets[known, at], logits[known, at]), abs=1e-3)
        assert label.f1 == pytest.approx(f1_score(targets[known, at], decided[known, at]))
    assert (figures.rows, figures.positive) == (2000, None)
    assert figures.accuracy == pytest.approx((decided == targets)[targets >= 0].mean())
    assert Model.from_bytes(model.to_bytes()).label_thresholds == {"a": 0.3, "b": 0.8}


def test_one_covariance_gives_each_label_its_own_linear_discriminant():
    random = np.random.default_rng(0)
    rows = random.normal(size=(500, 4))
    targets = (rows[:, :2] + random.normal(size=(500, 2)) > [0, 1]).astype(np.int8)
    sums = (MULTI_LABEL.encode(targets, 2).T @ np.column_stack([np.ones(500), rows])).reshape(2, 2, 5)
    weights, _ = discriminants(lambda gaps: np.linalg.solve(np.cov(rows.T, bias=True), gaps.T).T, sums)
    for weight, label in zip(weights, targets.T, strict=True):
        assert np.allclose(
            weight, LinearDiscriminantAnalysis(solver="lsqr").fit(rows, label).coef_[0], atol=1e-5
        )


@given(answers, st.integers(0, 31))
def test_no_sum_and_no_difference_from_all_rows_is_of_a_small_group(targets, min_group):
    for before, after in zip(targets.T, without_small_groups(targets, min_group).T, strict=True):
        assert all(rows == 0 or rows >= min(30, min_group) for rows in np.bincount(after + 1))
        common = (np.bincount(before + 1) >= min_group)[before + 1]
        assert (before == after)[common].all()


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["1", "0.0", " Yes", "FALSE", "", None, "NA"], {}, [1, 0, 1, 0, -1, -1, -1]),
        (["1", " ", None, "?"], {"blank_labels": "no"}, [1, 0, 0, -1]),
        (["seen", "-1", "absent"], {"labels": {"seen": "yes"}, "missing": ["-1"]}, [1, -1, 0]),
    ],
)
def test_what_a_label_columns_cells_mean(cells, settings, expected):
    schema = Schema(kind="table", classes=("a",), label_columns=("a",), numbers=("x",), **settings)
    assert read(pl.DataFrame({"x": 1.0, "a": cells}), schema, "site").labels[:, 0].tolist() == expected


@pytest.mark.parametrize(("blank", "empty"), [(None, [0, 0]), ("unknown", [-1, -1])])
def test_what_a_list_of_labels_means(blank, empty):
    schema = Schema(
        kind="table", classes=("a", "b"), label="l", label_separator="|", numbers=("x",), blank_labels=blank
    )
    records = read(pl.DataFrame({"x": 1.0, "l": ["B | a", "b|b|", None, "NA", "a|?"]}), schema, "site")
    assert records.labels[:, :2].tolist() == [[1, 1], [0, 1], empty, [-1, -1], [1, -1]]


def test_a_cell_that_is_no_answer_is_named_by_its_place(tmp_path):
    frames = sites(lambda frame: frame.with_columns(frame["east"].scatter(4, "see Ms Okafor")))
    with pytest.raises(InputError, match="row 6, column 'east'") as error:
        project(tmp_path / "p", frames)
    assert "Okafor" not in str(error.value)


def test_ticks_and_blanks_are_not_guessed_at(tmp_path):
    ticks = sites(
        lambda frame: frame.with_columns(pl.col("east").replace("no", None), pl.col("north").fill_null(0))
    )
    with pytest.raises(InputError, match=r"'east' has yeses and empty cells.*data\.blank_labels=no"):
        project(tmp_path / "p", ticks)
    lists = trained(tmp_path / "lists", sites(as_lists), "findings")
    assert made_up.same(trained(tmp_path / "ticks", ticks, data__blank_labels="no"), lists)


@pytest.mark.parametrize(
    "settings",
    [{}, {"training__strategy": "fedkper"}, {"training__strategy": "fedkper-prior"}, CLOSED],
    ids=["fedavg", "fedkper", "fedkper-prior", "closed-form"],
)
def test_erasing_a_label_gives_the_project_that_never_had_it(tmp_path, settings):
    erased = project(tmp_path / "erased", **settings)
    figures = erased.train().holdout
    assert min(label.auc for label in figures.labels.values()) > 0.85
    # One site deletes the column before the request is met, and another shuffles its file.
    site("a").drop("east").write_csv(made_up.data_file(erased, "a"))
    site("b").reverse().write_csv(made_up.data_file(erased, "b"))
    result = Project(erased.folder).forget(classes="east")
    never = trained(tmp_path / "never", sites(lambda frame: frame.drop("east")), LABELS[1:], **settings)
    assert result.exact
    assert made_up.same(erased, never)
    assert result.after.pooled.rows == figures.rows
    assert (result.forget_accuracy_before > 0.5, result.forget_accuracy) == (True, 0)
    manifest = SiteState("c", erased.folder / "state" / "sites" / "c").manifest()
    assert (manifest.label_names, manifest.labels.shape) == (("north", "rare"), (300, 3))
    assert any("The rows stay in training" in note for note in result.notes)
    assert erased.train().new_rounds == 0


@FAMILIES
def test_labels_in_a_list_can_be_erased_down_to_one(tmp_path, settings):
    erased = trained(tmp_path / "erased", sites(as_lists), "findings", **settings)
    erased.forget(classes=["east", "rare"])
    only = sites(lambda frame: as_lists(frame, ["north"]))
    assert made_up.same(
        erased, trained(tmp_path / "never", only, "findings", data__label_separator="|", **settings)
    )
    with pytest.raises(RefusedError, match="would leave no label"):
        erased.forget(classes="north")


@FAMILIES
def test_sites_and_people_are_erased_exactly(tmp_path, settings):
    erased, gone = trained(tmp_path / "erased", **settings, erasure__standbys=True), ["a-0003", "b-0100"]
    erased.forget(sites="c")
    erased.forget(ids=gone)
    left = sites(lambda frame: frame.filter(~pl.col("person").is_in(gone)), "ab")
    assert made_up.same(erased, trained(tmp_path / "never", left, **settings))


@pytest.mark.parametrize(
    "settings", [{"training__strategy": "fedkper-prior"}, CLOSED], ids=["mlp", "closed-form"]
)
def test_a_label_is_erased_exactly_under_masks(tmp_path, settings):
    def masked(name, labels):
        frames = sites(lambda frame: as_lists(frame, labels))
        return trained(tmp_path / name, frames, "findings", privacy__secure_sums=True, **settings)

    erased = masked("erased", LABELS)
    erased.forget(classes="east")
    assert made_up.same(erased, masked("never", LABELS[1:]))


def test_no_approximate_method_learns_from_the_label_that_it_erases(tmp_path):
    one, other = trained(tmp_path / "one"), trained(tmp_path / "other")
    for name, frame in sites(lambda frame: frame.with_columns(pl.col("east").reverse())).items():
        frame.write_csv(made_up.data_file(other, name))
    with pytest.raises(RefusedError, match="those rows stay for their other labels"):
        one.forget(classes="east", method="shapley")
    one.forget(classes="east", method="finetune")
    Project(other.folder).forget(classes="east", method="finetune")
    assert made_up.same(one, other)


def test_the_audit_finds_a_label_whose_output_alone_was_dropped(tmp_path):
    """Among many inputs, a narrow network has features only for the labels that it was trained on."""
    noise = pl.DataFrame(np.random.default_rng(0).normal(size=(300, 12)), [f"n{at}" for at in range(12)])
    frames = sites(lambda frame: frame.drop("rare").hstack(noise))
    started = trained(tmp_path / "p", frames, LABELS[:2], audit__references=5, model__hidden=[4])
    rows = started.compare(classes="east", methods=["drop-output"], audit="full").rows
    by_method = {row["method"]: row for row in rows}
    assert by_method["drop-output"]["probe_excess"] > 0.05
    assert (by_method["drop-output"]["verdict"], by_method["retrain"]["verdict"]) == ("residue", "clear")
    ran = {test.name for test in by_method["retrain"]["evidence"].tests if test.result is not None}
    assert {"linear probe", "relearning"} <= ran


@FAMILIES
def test_rename_merge_and_add_give_the_project_that_began_so(tmp_path, settings):
    changed = trained(tmp_path / "changed", label=LABELS[:2], data__exclude=["rare"], **settings)
    before = changed.model()
    changed.redefine(rename={"east": "x"})  # an input's name, which must not be read as the label
    assert changed.model().label_thresholds == dict(zip(("x", "north"), before.thresholds, strict=True))
    assert changed.redefine(add=["rare"]).after.pooled.labels["rare"].auc > 0.85
    changed.redefine(merge={"either": ["x", "north"]}, retrain=True)
    either = (pl.col("east") == "yes") | (pl.col("north") == 1)  # unknown, where only north could say yes
    frames = sites(lambda frame: frame.with_columns(either=either).drop("east", "north"))
    assert made_up.same(changed, trained(tmp_path / "began", frames, ["either", "rare"], **settings))


def test_a_label_that_a_site_assessed_on_too_few_rows_teaches_nothing_there(tmp_path):
    def with_answers_at_a(name, rows):
        north = pl.when(pl.int_range(pl.len()) < rows).then("north")
        return trained(tmp_path / name, sites() | {"a": site("a").with_columns(north)})

    assert made_up.same(with_answers_at_a("few", 9), none := with_answers_at_a("none", 0))
    assert not made_up.same(with_answers_at_a("enough", 40), none)


def test_a_changed_answer_is_changed_data(tmp_path):
    started = trained(tmp_path / "p")
    site("a").with_columns(pl.col("north").fill_null(0)).write_csv(made_up.data_file(started, "a"))
    with pytest.raises(RefusedError, match="The data of a is no longer"):
        Project(started.folder).train()


def test_what_has_no_meaning_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="yes is each label's positive"):
        project(tmp_path / "p", data__positive="east")
    with pytest.raises(InputError, match="named twice"):
        project(tmp_path / "p", label=["east", "East"])
    monkeypatch.setattr(ClosedForm, "takes_several_labels", False)
    with pytest.raises(InputError, match="predicts one class a row"):
        project(tmp_path / "p", **CLOSED)
    started = trained(tmp_path / "p")
    with pytest.raises(RefusedError, match="Add the new labels"):
        started.redefine(split={"east": ["near", "far"]})
    with pytest.raises(InputError, match="'x' is the id or an input"):
        started.redefine(add=["x"])
    with pytest.raises(RefusedError, match="No site has training rows labelled 'west'"):
        started.redefine(add=["west"])
    site("a").with_columns(west=pl.when(pl.col("x") < 0).then(1)).write_csv(made_up.data_file(started, "a"))
    with pytest.raises(RefusedError, match="At a, 'west' has yeses and empty cells"):
        Project(started.folder).redefine(add=["west"])


def test_a_bar_joins_labels_unless_the_cell_is_mapped_or_the_project_has_one_class_a_row(tmp_path):
    lists = sites(lambda frame: as_lists(frame, LABELS[:2]))
    mapped = project(tmp_path / "p", lists, "findings", data__labels={"east|north": "both"})
    assert (mapped.settings.data.classes, mapped.settings.data.multi_label) == (
        ("both", "east", "north"),
        False,
    )
    with pytest.raises(InputError, match="d has several labels in a cell"):
        mapped.join(made_up.write(tmp_path, sites(as_lists, "d")))


def test_predictions_the_export_and_the_report_agree(tmp_path):
    started, rows = trained(tmp_path / "p"), site("new")
    frame, thresholds = started.predict(rows.drop(LABELS)), started.model().label_thresholds
    assert len({*thresholds.values()}) == 3
    for name in LABELS:
        assert (frame[f"is_{name}"] == (frame[f"p_{name}"] >= thresholds[name])).all()
        assert (frame[f"is_{name}"] == frame["prediction"].str.contains(name)).all()
    started.export(tmp_path / "out")
    assert json.loads((tmp_path / "out" / "model.json").read_text())["thresholds"] == thresholds
    graph = onnxruntime.InferenceSession(tmp_path / "out" / "model.onnx")
    cells = {"numbers": rows["x", "y"].to_numpy().astype(np.float32)}
    probabilities, decisions = graph.run(["probabilities", "decisions"], cells)
    assert np.allclose(probabilities, frame.select("^p_.*$"), atol=1e-5)
    assert (decisions == frame.select("^is_.*$").to_numpy()).all()
    page = started.report(tmp_path / "report.html", gains=False).path.read_text()
    assert f"<td>{thresholds['rare']:.3f}</td>" in page


def test_a_network_learns_several_labels_of_images(tmp_path):
    random = np.random.default_rng(0)
    bands = random.integers(2, size=(200, 2))
    for at, lit in enumerate(bands):
        pixels = random.integers(0, 100, (8, 8, 3)) + 150 * np.append(lit, 0)
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{at}.png")
    known = pl.Series(bands[:, 0]).scatter(range(0, 200, 4), None)
    frame = pl.DataFrame({"image": [f"{at}.png" for at in range(200)], "red": known})
    frame = frame.with_columns(green=pl.when(known.is_not_null()).then(pl.Series(bands[:, 1])))
    paths = made_up.write(tmp_path, {"a": frame[:100], "b": frame[100:]})
    settings = {"training.rounds": 6, "training.batch_size": 8, "erasure.standbys": False}
    started = Project.init(tmp_path / "p", paths, label=["red", "green"], settings=settings)
    started.train()
    assert (
        roc_auc_score(
            bands, started.predict(paths["a"]).vstack(started.predict(paths["b"]))[:, ["p_red", "p_green"]]
        )
        > 0.95
    )


def test_a_deployed_site_keeps_to_its_label_columns_and_its_minimum_group(tmp_path):
    started = project(tmp_path / "p", label=LABELS[:2], data__exclude=["rare"])
    schema, model = started.settings.data, started.settings.model

    def task(*columns):
        asked = schema.model_copy(update={"label_columns": columns})
        return GetStatus(View(asked, model, 1, {name: name for name in columns}))

    def guard(**choices):
        source = made_up.data_file(started, "a")
        return Guard(SiteSetup("a", source, tmp_path / "site", min_group=10, independent=True, **choices))

    with pytest.raises(RefusedError, match="fewer than 10 share"):
        guard().admit(task("east", "person"))
    with pytest.raises(RefusedError, match="allows only 'east', 'north'"):
        guard(label=("east", "north")).admit(task("east", "rare"))
    guard().site.keep_terms(task("east", "north").view)
    guard().admit(task("north"))
    with pytest.raises(RefusedError, match="agreed to other label columns"):
        guard().admit(task(*LABELS))
    guard(label=tuple(LABELS)).admit(task(*LABELS))
    told = {blurring._blurred_answers(100 - few, few, 10, 5) for few in range(10)}
    assert told == {(95, 5)}
