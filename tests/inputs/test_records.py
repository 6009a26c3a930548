"""Records of images, texts and columns, on the features that need no download."""

import json
import re
from functools import partial

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from inputs.cases import Operators, cache_file, cached, cases, study
from made_up import data_file, image_project, same
from PIL import Image
from processes import ProcessEngine

from unfed import InputError, Project, RefusedError
from unfed.config.schema import Schema
from unfed.data.images.pixels import fit_within
from unfed.data.split import split
from unfed.encoders import joining
from unfed.encoders.words import hashed_words
from unfed.families.base import family_of
from unfed.families.closed_form.gram import GramMatrix
from unfed.models.feed import Feed
from unfed.report import inputs as input_scores

KINDS = ("closed-form", "mlp")
PEOPLE = [f"a-{at}" for at in range(12)]


@pytest.fixture(scope="module", params=KINDS)
def trained(request, tmp_path_factory):
    made = study(tmp_path_factory.mktemp("records") / "p", model__kind=request.param)
    assert made.train().holdout.accuracy > 0.9
    return made


@pytest.fixture
def no_encoding(monkeypatch):
    return partial(monkeypatch.setattr, joining._Encoding, "run", lambda *_: pytest.fail("it encoded again"))


def rows_of(project, site="a"):
    file = data_file(project, site)
    return pl.read_csv(file).with_columns(scan=f"{file.parent}/" + pl.col("scan"))


def test_exactly_the_named_columns_are_inputs(trained):
    data = trained.settings.data
    assert (data.images, data.texts, data.numbers, [*data.categories]) == (
        ("scan",),
        ("report",),
        ("age",),
        ["sex"],
    )
    assert data.input_shape == (1 + 2 + 1089 + 1025,)


def test_a_row_is_predicted_from_itself_alone_and_from_whatever_it_has(trained):
    rows, notes = rows_of(trained), []
    whole = trained.predict(rows, note=notes.append)
    assert (
        "60 image(s) in 'scan' are resized to 32 pixels" in notes[0] and "10 of 70 row(s) have no" in notes[1]
    )
    assert np.array_equal(trained.features(rows)[5:6], trained.features(rows[5]), equal_nan=True)
    assert trained.predict(rows[5], note=notes.append)["p_c0"][0] == pytest.approx(whole["p_c0"][5], abs=1e-5)
    for blank, other in (("scan", "report"), ("report", "scan")):
        some = rows.drop_nulls(other).with_columns(pl.lit(None).alias(blank))
        assert (trained.predict(some, note=notes.append)["prediction"] == some["label"]).mean() > 0.9


def test_each_input_is_scored_alone(trained):
    with trained._query() as session:
        scores = {score.name: score for score in input_scores.measure(session).alone}
    assert min(scores["scan"].figures.auc, scores["report"].figures.auc) > 0.95
    assert max(scores["age"].figures.auc, scores["sex"].figures.auc) < 0.85
    assert [name for name, score in scores.items() if score.may_leak] == ["report"]


@pytest.mark.parametrize("trained", ["mlp"], indirect=True)
def test_the_report_warns_of_a_leak_and_says_what_it_leaves_out(trained, tmp_path):
    report = trained.report(tmp_path / "report.html", gains=True)
    assert "“report” alone nearly tells the label" in report.path.read_text()
    assert any(line.startswith("Grad-CAM") and "fixed features" in line for line in report.left_out)


@pytest.mark.parametrize("trained", ["closed-form"], indirect=True)
def test_an_export_takes_the_features_and_says_so(trained, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    assert "leaves out the encoding of scan, report" in trained.export(tmp_path).notes[0]
    layout = json.loads((tmp_path / "model.json").read_text())["encoded"]
    assert layout["scan"] == {"parts": {"filters": [3, 1091]}, "missing": 1091}
    rows = rows_of(trained).head(14)
    given = {
        "numbers": rows.select(pl.col("age").cast(pl.Float32)).to_numpy(),
        "categories": rows.select("sex").to_numpy(),
        "encoded": trained.features(rows),
    }
    [exported] = runtime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], given)
    assert exported[:, 1] == pytest.approx(trained.predict(rows, note=len)["p_c1"].to_numpy(), abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_erasing_people_at_gated_sites_equals_never_having_held_them(tmp_path, kind, no_encoding):
    gated = Operators()
    made, never = (
        study(tmp_path / "p", engine=gated, model__kind=kind),
        study(tmp_path / "q", model__kind=kind),
    )
    pl.read_csv(file := data_file(never, "a")).filter(~pl.col("person").is_in(PEOPLE)).write_csv(file)
    no_encoding()
    made.train()
    never.train()
    theirs = cached(made, "a") - cached(never, "a")
    made.forget(ids=PEOPLE, at="a")
    assert same(made, never) and cached(made, "a") == cached(never, "a")
    stored = cache_file(made, "a").read_bytes()
    images = [floats for floats in theirs if len(floats) == 4 * 1088]
    assert len(theirs) == 10 + 11 and not any(floats[100:132] in stored for floats in images)
    assert not re.search(r"finding\d|\.png", repr(gated.replies))

    # Their files may go, and nothing brings their features back.
    for at in range(len(PEOPLE)):
        (data_file(made, "a").parent / "a" / f"{at}.png").unlink()
    made.train()
    assert cached(made, "a") == cached(never, "a")


@pytest.mark.slow
def test_a_site_in_another_process_gives_the_same_bits(tmp_path):
    here, there = (study(tmp_path / name, sites="a", training__rounds=2) for name in "pq")
    cache_file(there, "a").unlink()
    here.train()
    Project(there.folder, engine=ProcessEngine).train()
    assert same(here, there)


def test_erasing_a_class_or_a_site_purges_its_features(tmp_path):
    made = study(tmp_path / "p", inputs=("report", "age"), classes=3)
    made.train()
    made.forget(classes="c2", method="retrain")
    staying = rows_of(made).filter(pl.col("label") != "c2")["report"].drop_nulls()
    assert cached(made, "a") == {hashed_words(text).tobytes() for text in staying}
    made.forget(sites="b")
    assert not cache_file(made, "b").parent.exists()


def test_a_changed_image_is_changed_data_and_only_it_is_encoded(tmp_path):
    made = study(tmp_path / "p", sites="a", training__rounds=1)
    made.train()
    before, steps = cached(made, "a"), []
    Image.new("L", (9, 9), 7).save(data_file(made, "a").parent / "a" / "0.png")
    with pytest.raises(RefusedError, match="no longer what was trained on"):
        Project(made.folder, progress=lambda *step: steps.append(step)).train(settings={"training.rounds": 2})
    assert steps[-1] == ("encoding scan", 1, 1) and len(before ^ cached(made, "a")) == 2


def test_an_input_that_was_never_missing_counts_as_average_when_it_is(tmp_path):
    rows = pl.read_csv(cases(tmp_path, "a", 140)).drop_nulls("scan")
    rows.write_csv(tmp_path / "a.csv")
    settings = {"model.kind": "closed-form", "model.calibrate": False}
    made = Project.init(tmp_path / "p", {"a": tmp_path / "a.csv"}, inputs=("scan", "sex"), settings=settings)
    made.train()
    encoded = made.features(tmp_path / "a.csv")
    encoded[0] = made.features(rows.with_columns(scan=None))[0]
    joined = torch.from_numpy(np.pad(encoded, ((0, 0), (2, 0))))
    family = family_of(made.settings.model, made.settings.data)
    [logits] = family.logits([made.model()], Feed(joined, np.arange(len(rows))))
    blank, *others = logits[:, 1] - logits[:, 0]
    assert blank == pytest.approx(np.mean(others), abs=0.2 * np.std(others))


def test_a_site_joins_with_no_images_at_all(tmp_path):
    made = study(tmp_path / "p", sites="a", training__rounds=1)
    pl.read_csv(file := cases(tmp_path, "c")).with_columns(scan=None).write_csv(file)
    made.join({"c": file})
    assert set(made.train().sites) == {"a", "c"}


def test_one_named_image_is_an_ordinary_image_project(tmp_path):
    rows = pl.read_csv(file := cases(tmp_path, "a")).drop_nulls("scan")
    rows.select(pl.lit("gone.png").alias("photo"), pl.all()).write_csv(file)
    settings = Project.init(tmp_path / "p", {"a": file}, inputs="Scan").settings
    assert (settings.model.kind, settings.data.input_shape) == ("cnn", (1, 20, 30))


def test_predict_says_when_it_stretched_images(tmp_path):
    made, notes = image_project(tmp_path / "p", rows=40, training__rounds=1), []
    made.train()
    for side in (16, 24):
        made.predict(np.zeros((3, side, 16, made.settings.data.channels), np.uint8), note=notes.append)
    assert notes == ["The array: 3 image(s) are resized to the model's 16×16."]


def test_init_gives_the_size_that_was_stated(tmp_path):
    notes = image_project(tmp_path / "p", rows=40, data__height=12).understood.notes
    assert any(note.startswith("Images are resized to 12×16.") for note in notes)


def test_copies_of_one_picture_can_be_solved(tmp_path):
    pictures = np.tile(np.random.default_rng(1).integers(0, 256, (16, 16), np.uint8), (60, 1, 1))
    Image.fromarray(pictures[0]).save(tmp_path / "a.png")
    rows = pl.DataFrame(
        {"image": "a.png", "person": [f"p{at}" for at in range(60)], "label": ["x", "y"] * 30}
    )
    rows.write_csv(tmp_path / "a.csv")
    settings = {"model.kind": "closed-form"}
    made = Project.init(tmp_path / "p", {"a": tmp_path / "a.csv"}, id="person", settings=settings)
    made.train()
    assert made.predict(pictures[0])["p_x"][0] == pytest.approx(0.5, abs=0.25)


def test_several_labels_are_learned_from_several_inputs(tmp_path):
    rows = pl.read_csv(file := cases(tmp_path, "a", 120, classes=3))
    rows.with_columns(low=pl.col("label") != "c2", high=pl.col("label") != "c0").write_csv(file)
    chosen = {
        "label": ["low", "high"],
        "inputs": ("report", "age"),
        "settings": {"model.kind": "closed-form"},
    }
    made = Project.init(tmp_path / "p", {"a": file}, id="person", **chosen)
    assert made.train().holdout.auc > 0.9
    with made._query() as session:
        assert [score.name for score in input_scores.measure(session).alone] == ["report", "age"]


def test_a_text_that_gives_away_one_label_of_several_may_leak(tmp_path):
    rows = pl.read_csv(file := cases(tmp_path, "a", 120))
    chance = pl.Series(np.random.default_rng(0).random(120) < 0.5)
    rows.with_columns(told=pl.col("label") == "c1", chance=chance).drop_nulls("report").write_csv(file)
    settings = {"model.kind": "closed-form"}
    made = Project.init(
        tmp_path / "p", {"a": file}, label=["told", "chance"], inputs=("report", "age"), settings=settings
    )
    made.train()
    with made._query() as session:
        [leaking] = [score for score in input_scores.measure(session).alone if score.may_leak]
    assert leaking.name == "report"
    assert leaking.figures.auc < 0.9


def test_a_split_moves_every_column_of_paths(tmp_path):
    rows = pl.read_csv(file := cases(tmp_path, "a"))
    rows.with_columns(other=pl.col("scan").reverse()).write_csv(file)
    parts = {name: part.path for name, part in split(file, tmp_path / "out", 2).sites.items()}
    made = Project.init(tmp_path / "p", parts, inputs=("scan", "other"))
    assert made.settings.data.images == ("other", "scan")


def test_stock_phrases_among_rarer_ones_are_a_text_and_a_leaking_category_shows(tmp_path):
    rows = pl.read_csv(file := cases(tmp_path, "a", 120))
    phrases = [f"finding {at % 12 if at < 110 else at}" for at in range(120)]
    rows.with_columns(phrase=pl.Series(phrases), code=pl.col("label")).write_csv(file)
    assert Project.init(tmp_path / "p", {"a": file}, inputs="phrase").settings.data.texts == ("phrase",)
    settings = {"model.kind": "closed-form"}
    made = Project.init(tmp_path / "q", {"a": file}, inputs=("code", "age"), settings=settings)
    made.train()
    with made._query() as session:
        assert [score.name for score in input_scores.measure(session).alone if score.may_leak] == ["code"]


def test_a_few_stock_phrases_among_many_rare_ones_are_a_text(tmp_path):
    rows = pl.read_csv(file := cases(tmp_path, "a", 60))
    phrases = {
        name: pl.Series([f"finding {at % 4 if at < stock else at}" for at in range(60)])
        for name, stock in {"phrase": 40, "unit": 56}.items()
    }
    rows.with_columns(**phrases).write_csv(file)
    data = Project.init(tmp_path / "p", {"a": file}, inputs=[*phrases]).settings.data
    assert (data.texts, [*data.categories]) == (("phrase",), ["unit"])


@pytest.mark.parametrize("cell", ["elsewhere/IM{:05}", "series\\{}\\", "notes/{}.txt"])
def test_paths_that_lead_to_no_image_are_not_learned_as_words(tmp_path, cell):
    rows = pl.read_csv(file := cases(tmp_path, "a", 28))
    days = [f"{day}/Jan/2020" for day in range(1, 29)]
    rows.with_columns(scan=pl.Series(map(cell.format, range(28))), seen=pl.Series(days)).write_csv(file)
    with pytest.raises(InputError, match=r"'scan' holds paths, but they lead to no image"):
        Project.init(tmp_path / "p", {"a": file}, inputs=("scan", "age"))
    stated = Project.init(
        tmp_path / "p", {"a": file}, inputs=("scan", "seen"), settings={"data.texts": ["scan"]}
    )
    assert stated.settings.data.texts[0] == "scan"


def test_a_folder_in_place_of_an_image_is_called_one(tmp_path):
    file = cases(tmp_path, "a", 28)
    file.write_text(file.read_text().replace("a/0.png", "a"))
    with pytest.raises(InputError, match="row 2, column 'scan': the image is a folder"):
        Project.init(tmp_path / "p", {"a": file}, inputs=("scan", "age"))


def test_trees_take_named_columns_and_sit_out_of_a_comparison_on_texts(tmp_path):
    made = study(tmp_path / "p", sites="a", inputs=("age", "sex"), model__kind="trees", training__rounds=1)
    made.train()
    assert made.settings.data.input_shape == (3,)
    comparison = study(
        tmp_path / "q", sites="a", inputs=("age", "report"), training__rounds=1
    ).compare_strategies()
    assert "no image, text or encoder" in comparison.skipped["trees"]


def test_a_column_can_be_declared_a_text(tmp_path):
    assert study(tmp_path / "p", inputs=("ward", "age"), data__texts=["Ward"]).settings.data.texts == (
        "ward",
    )


@pytest.mark.parametrize(
    ("inputs", "settings", "message"),
    [
        (("age", "label"), {}, "'label' cannot be an input"),
        (("age", "reprot"), {}, "report"),
        (("age", "report"), {"model__kind": "cnn"}, "does not work on encoded"),
        (("age",), {"data__texts": ["report"]}, "name it with --input too"),
        (("age",), {"model__text_encoder": "owner/model"}, "no input is a text"),
        (("report",), {"model__text_encoder": "./no/such/folder"}, "neither a folder nor"),
        (("scan", "age"), {"model__image_side": 64}, "goes with model.image_encoder"),
    ],
)
def test_init_refuses(tmp_path, inputs, settings, message):
    with pytest.raises(InputError, match=message):
        study(tmp_path / "p", sites="a", inputs=inputs, rows=30, **settings)
    assert not (tmp_path / "p").exists()


def test_a_damaged_image_is_named_by_its_row_and_leaves_no_features_behind(tmp_path):
    paths = {site: cases(tmp_path, site) for site in "ab"}
    image = tmp_path / "b" / "5.png"
    image.write_bytes(image.read_bytes()[:200])
    with pytest.raises(InputError, match=r"b\.csv, row 7, column 'scan': the image is damaged") as refusal:
        Project.init(tmp_path / "p", paths, inputs=("scan", "age"))
    assert "5.png" not in str(refusal.value) and not [*tmp_path.rglob("features.sqlite")]


@given(st.integers(1, 300), st.integers(1, 300), st.integers(16, 64))
def test_an_image_keeps_its_shape_and_all_of_itself(width, height, side):
    lit = fit_within(Image.new("L", (width, height), 255), side)[..., 0] > 0
    shown, longer = (lit.any(0).sum(), lit.any(1).sum()), max(width, height)
    assert max(shown) == side and shown == pytest.approx(
        (width * side / longer, height * side / longer), abs=1
    )


@given(st.lists(st.text("abé肺", min_size=1, max_size=4), min_size=1, max_size=20))
def test_hashed_words_ignore_order_case_and_punctuation(words):
    features = hashed_words(" ".join(words))
    assert np.array_equal(features, hashed_words(", ".join(reversed(words)).upper()))
    assert np.mean(features**2) == pytest.approx(1, rel=1e-4)


@given(st.integers(0, 3), st.integers(0, 3), st.integers(0, 3))
def test_the_inputs_tile_a_row(images, texts, numbers):
    names = [
        [f"{kind}{at}" for at in range(count)]
        for kind, count in zip("itn", (images, texts, numbers), strict=True)
    ]
    schema = Schema(kind="table", classes=(), images=names[0], texts=names[1], numbers=names[2])
    covered = [*range(numbers)]
    for name, span in schema.spans.items():
        covered += [at for part in schema.part_spans(name).values() for at in range(part.start, part.stop)]
        covered.append(span.stop)
    assert covered == [*range(*schema.input_shape)]


def test_a_feature_whose_values_cancel_stays_in_the_statistics():
    lines = np.array([[1, 2, 0, 1], [1, -2, 0, 1]], float)
    assert GramMatrix.of(np.arange(3), [lines.T @ lines]).narrowed().used.tolist() == [0, 2]
