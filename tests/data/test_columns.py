"""A column is judged by its values, and a label must be a class."""

import numpy as np
import polars as pl
import pytest
from made_up import profile_of

from unfed import Project
from unfed.config.schema import ERASED_CATEGORY, Schema
from unfed.data.read import read
from unfed.data.schema.agree import agree, check_fits
from unfed.errors import InputError
from unfed.site import blurring as disclosure

ROWS = 120


def site(**columns):
    repeated = {name: (list(cells) * ROWS)[:ROWS] for name, cells in columns.items()}
    return pl.DataFrame({"x": np.arange(ROWS) % 50 / 4, "label": ["ill", "well"] * (ROWS // 2)} | repeated)


def agreed(*frames, **settings):
    return agree({f"s{at}": profile_of(frame, **settings) for at, frame in enumerate(frames)})


def matches(schema, name, cells):
    """The category that each cell is read as."""
    alone = schema.model_copy(
        update={"numbers": (), "gaps": (), "categories": {name: schema.categories[name]}}
    )
    flags = read(pl.DataFrame({name: cells}), alone, "predict").inputs["columns"]
    return [schema.categories[name][row.argmax()] if row.any() else None for row in flags]


def test_values_come_before_the_name():
    frame = site(
        product_id=[7, 3],
        notes=["called", "wrote"],
        phone=["yes", "no"],
        index=np.linspace(0, 1, 70),
        visit_id=range(1000, 9000, 37),
        patient_id=range(10),
        address=[f"{n} High Street" for n in range(10)],
    )
    agreement = agreed(frame)
    assert agreement.schema.categories == {
        "notes": ("called", "wrote"),
        "phone": ("no", "yes"),
        "product_id": ("3", "7"),
    }
    assert agreement.schema.numbers == ("index", "x")
    assert set(agreement.left_out) == {"visit_id", "patient_id", "address"}


def test_a_set_of_codes_is_not_taken_for_the_people():
    assert agreed(site(product_id=[7, 3], ward="abc")).schema.categories["ward"] == ("a", "b", "c")


def test_diagnosis_codes_are_categories_though_a_site_has_only_numbers():
    numbers = ["428", "250.83"] * 20 + [str(code) for code in range(700, 730)]
    schema = agreed(site(code=["V57"] * 5 + numbers), site(code=numbers)).schema
    assert matches(schema, "code", ["428.0", "250.83", "v57", "1"]) == ["428", "250.83", "V57", None]


def test_words_among_measurements_do_not_make_them_codes():
    schema = agreed(site(dose=["see chart"] * 5 + ["10"] * 10 + [str(n) for n in range(40)])).schema
    assert "dose" in schema.numbers


def test_leading_zeros_tell_codes_apart_unless_they_are_padding():
    schema = agreed(site(code=["0414", "414", "0250"], month=["01", "12"], ward=["01", "02", "xx"])).schema
    assert matches(schema, "code", ["0414", "414", "414.0", "250"]) == ["0414", "414", "414", None]
    assert matches(schema, "ward", ["1"]) == ["01"] and "month" in schema.numbers


def test_a_schema_without_the_newer_keys_matches_as_it_did():
    schema = Schema(kind="table", classes=(), categories={"code": ("0414", "428", "V57")})
    assert matches(schema, "code", ["414", "0428", "NA"]) == ["0414", "428", None]


def test_na_is_a_category_only_where_it_is_one():
    frame = site(
        region=["Europe", "Asia", "NA"],
        country=["DE", "FR"] * 10 + ["NA"],
        job=["clerk", "nurse"] * 10 + ["NA"],
        smoker=["yes", "no", "NA"],
        age=["30", "41", "NA"],
    )
    schema = agreed(frame).schema
    assert [name for name, values in schema.categories.items() if "NA" in values] == ["country", "region"]
    assert matches(schema, "region", ["NA", "", "N/A"]) == ["NA", None, None]
    assert schema.gaps == ("age",)
    assert agreed(frame, missing=("NA",)).schema.categories["region"] == ("Asia", "Europe")


SPELLINGS = [["Yes", "No"], [True, False], [1, 0], ["y", "n"], ["t", "f"]]


@pytest.mark.parametrize("sites", [SPELLINGS, *([one] for one in SPELLINGS)])
def test_yes_and_no_are_the_same_however_they_are_spelled(sites):
    agreement = agreed(*(site(smoker=cells) for cells in sites))
    schema = agreement.schema
    first, *others = (read(site(smoker=cells), schema, "site").inputs["columns"] for cells in SPELLINGS)
    assert schema.input_shape[0] <= 3 and not agreement.notes
    assert all(np.array_equal(first, other) for other in others)
    assert np.unique(first[np.arange(ROWS) % 50 == 0], axis=0).shape[0] == 1  # these rows all say yes
    assert not np.array_equal(first, read(site(smoker=["no", "yes"]), schema, "site").inputs["columns"])
    assert not any(check_fits(profile_of(site(smoker=cells)), schema, "new") for cells in SPELLINGS)


def test_letters_that_mean_something_else_stay_apart():
    schema = agreed(site(tissue="TN", veil="fn", sex="F")).schema
    assert schema.categories == {"sex": ("F",), "tissue": ("N", "T"), "veil": ("f", "n")}
    assert matches(schema, "sex", ["no"]) == [None]


def test_labels_that_spell_yes_and_no_differently_are_two_classes():
    frames = site(label=["no", "yes"]), site(label=["no", "yes"]), site(label=[False, True])
    schema = agreed(*frames).schema
    assert schema.classes == read(frames[2], schema, "site").label_names == ("no", "yes")


@pytest.mark.parametrize("values", [["no", "yes"], ["maybe", "no", "yes"], ["N", "S"], ["0414", "414", "5"]])
def test_an_erased_category_matches_nothing_and_moves_nothing(values):
    schema = agreed(site(answer=values)).schema
    cells = [*values, "TRUE", "0", "n", ERASED_CATEGORY]
    before = matches(schema, "answer", cells)
    for gone in (*([value] for value in values), values[:2]):
        left = tuple(ERASED_CATEGORY if name in gone else name for name in schema.categories["answer"])
        after = matches(schema.model_copy(update={"categories": {"answer": left}}), "answer", cells)
        assert after == [None if name in gone else name for name in before]


def test_an_excluded_column_is_not_read_then_or_on_joining(tmp_path):
    frame = site(born=["25/03/2024", "03/25/2024"], race=["Secret", "Other"])
    project = Project.init(tmp_path / "project", {"a": frame, "b": site()}, exclude=["Born", "race"])
    assert project.understood.left_out == {"born": "it is excluded", "race": "it is excluded"}
    assert project.settings.data.input_shape == (1,)
    assert not project.join({"c": frame}).notes
    assert "Secret" not in profile_of(frame, exclude=("born", "race")).model_dump_json()
    with pytest.raises(InputError, match=r"--exclude: There is no column 'rase'\. Did you mean 'race'"):
        Project.init(tmp_path / "other", {"a": frame}, exclude=["born", "rase"])
    with pytest.raises(InputError, match="is the label or the id"):
        Project.init(tmp_path / "other", {"a": site()}, exclude="label")


def with_label(label, rows, **columns):
    return site(label=(["ill", "well"] * ROWS)[: ROWS - rows] + [label] * rows, **columns)


@pytest.mark.parametrize("rows", [1, 12])
def test_one_persons_label_stops_init_and_join_unquoted(tmp_path, rows):
    frame = with_label("see Jane Roe letter", rows, person=[f"p{min(n, 100)}" for n in range(ROWS)])
    profile = profile_of(frame, id="person")
    assert "jane" not in profile.model_dump_json().lower()
    assert not disclosure.of_profile(profile, 10).rare_labels
    good = site(person=range(ROWS))
    project = Project.init(tmp_path / "good", {"a": good}, id="person")
    for attempt in (
        lambda: Project.init(tmp_path / "bad", {"a": good, "b": frame}, id="person"),
        lambda: project.join({"b": frame}),
    ):
        with pytest.raises(InputError, match=f"site b, The frame, row {ROWS - rows + 1},") as caught:
            attempt()
        assert "jane" not in str(caught.value).lower()


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        ((2, 3), {}),
        ((1, 5), {}),
        ((1, 0), {"data.labels.rare": "rare"}),
        ((1, 0), {"data.classes": ["ill", "rare", "well"]}),
    ],
)
def test_a_label_is_a_class_with_five_people_over_all_sites_or_on_purpose(tmp_path, rows, settings):
    sites = {"a": with_label("rare", rows[0]), "b": with_label("rare", rows[1])}
    project = Project.init(tmp_path / "project", sites, settings=settings)
    assert project.settings.data.classes == ("ill", "rare", "well")
    assert project.understood.sites["a"]["labels"]["rare"] == rows[0]
    assert not project.join({"c": with_label("rare", 1)}).notes


def test_a_label_named_like_an_id_is_not_taken_for_the_people():
    frame = site(kind_id=range(24), ward="abc").drop("label")
    schema = agreed(frame, label="kind_id").schema
    assert len(schema.classes) == 24 and "ward" in schema.categories


def test_four_people_over_all_sites_are_too_few(tmp_path):
    with pytest.raises(InputError, match="Fewer than 5 people"):
        Project.init(tmp_path / "project", {"a": with_label("1", 2), "b": with_label("1", 2)})


@pytest.mark.parametrize("label", ["ill, well", "['ill', 'well']"])
def test_labels_joined_by_other_than_a_bar_are_refused_unless_mapped(label):
    with pytest.raises(InputError, match=r"row 111.*this looks like several labels"):
        profile_of(with_label(label, 10))
    assert agreed(with_label(label, 10), labels={label: "both"}).schema.classes == ("both", "ill", "well")


def test_a_comma_in_a_label_does_not_make_it_two():
    assert agreed(with_label("ill, badly", 10)).schema.classes == ("ill", "ill, badly", "well")


@pytest.mark.parametrize(("asked", "fate"), [(False, "sit out of training"), (True, "train all the same")])
def test_the_note_on_rows_without_id_says_whether_they_train(asked, fate):
    [note] = agreed(site(person=[None, *range(ROWS)]), id="person", train_without_id=asked).notes
    assert fate in note and "data.train_without_id" in note


def test_hospital_stays_need_no_edit(shared_data, tmp_path):
    with (shared_data / "diabetes_readmission" / "diabetic_data.csv").open() as file:
        (tmp_path / "stays.csv").write_text("".join(next(file) for _ in range(3000)))
    project = Project.init(
        tmp_path / "p", {"a": tmp_path / "stays.csv"}, label="readmitted", id="patient_nbr"
    )
    categories = project.settings.data.categories
    assert {"428", "250.8", "V57"} <= {*categories["diag_1"]}
    assert {"diag_2", "diag_3", "admission_type_id", "discharge_disposition_id"} <= categories.keys()
    assert "encounter_id" in project.understood.left_out and "admission_source_id" in categories


@pytest.mark.parametrize("purpose", ["site", "predict"])
@pytest.mark.parametrize("error", ["#REF!", " #VALUE!", "Err:502"])
def test_a_spreadsheets_error_among_categories_is_an_error(purpose, error):
    frame = site(ward=["east", "west", error])
    schema = agreed(frame).schema
    assert schema.categories == {"ward": ("east", "west")}
    with pytest.raises(InputError, match=r"row 3, column 'ward'.*spreadsheet's error"):
        read(frame, schema, purpose)
    listed = schema.model_copy(update={"missing": (error,)})
    assert matches(listed, "ward", [error, "east"]) == [None, "east"]


@pytest.mark.parametrize(
    "cells",
    [
        ["#REF!"],
        ["#REF!"] * 60 + [str(n / 8) for n in range(40)],
        ["#REF!", *"012012012"],
        ["#REF!"] * 60 + [f"2024-01-{day:02}" for day in range(1, 30)],
        ["E01"] * 12 + [str(n / 8) for n in range(ROWS)],
    ],
    ids=["all", "most", "small integers", "dates", "stray codes"],
)
def test_errors_and_stray_codes_do_not_turn_numbers_into_categories(tmp_path, cells):
    with pytest.raises(InputError, match=r"row 1, column 'dose': the cell is not a (number|date)"):
        Project.init(tmp_path / "project", {"a": site(dose=cells)})


def test_numbers_that_become_categories_are_pointed_out():
    [note] = agreed(site(children=["refused", *"012012012"])).notes
    assert "'children' is read as categories" in note and "data.missing" in note


def test_trailing_zeros_tell_codes_apart_where_a_site_has_both():
    schema = agreed(site(code=["250.1", "250.10", "428", "V57"])).schema
    assert matches(schema, "code", ["250.1", "250.10", "428.0"]) == ["250.1", "250.10", "428"]
    schema = agreed(site(code=["250.10", "428", "V57"])).schema
    assert None not in matches(schema, "code", ["250.1", "250.10"])


@pytest.mark.parametrize("positive", ["1", "yes"])
def test_mixed_spellings_of_yes_and_no_give_one_pair(tmp_path, positive):
    words, digits = ["Yes"] * 2 + ["No"] * 4, [1, 0, 0, 0, 0, 0]
    sites = {"a": site(label=words, smoker=words), "b": site(label=digits, smoker=digits)}
    schema = Project.init(tmp_path / "project", sites, positive=positive).settings.data
    assert schema.classes == schema.categories["smoker"] == ("No", "Yes") and schema.positive == "Yes"


def test_a_small_sites_codes_are_categories_though_few_repeat():
    cells = ["428"] * 10 + ["V57", "V58", "E878"] * 2 + [str(code) for code in range(500, 604)]
    assert agreed(site(code=cells)).schema.categories == {"code": ("428",)}
