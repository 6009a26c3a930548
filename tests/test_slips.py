"""Slips that real users make, which must neither mislead them nor cost them anything."""

import pandas as pd
import polars as pl
import pytest
from made_up import data_file, entries, id_list, project, same, table, tables, trained

from unfed import InputError


@pytest.mark.parametrize("ending", [".0", ",0", ".00"])
@pytest.mark.parametrize("listed", [[1, 2], [1.0, None, 2.0], "file"])
def test_a_person_goes_from_a_site_that_saved_its_ids_as_floats(tmp_path, listed, ending):
    clean = {name: table(name).with_columns(person=pl.int_range(300).cast(pl.String)) for name in "ab"}
    floats = clean | {"b": clean["b"].with_columns(pl.col("person") + ending)}
    made = trained(tmp_path / "p", floats, data__ids="shared")
    expected = trained(tmp_path / "q", clean, data__ids="shared")
    erasure = made.forget(ids=id_list(tmp_path, ["1.0", "2", "2.0"]) if listed == "file" else listed)
    expected.forget(ids=[1, 2])
    assert erasure.scope == "2 people" and erasure.people.still_in_files == {"a": 2, "b": 2}
    assert same(made, expected)
    assert made.predict(data_file(made, "b"))["person"][0] == "0" + ending


@pytest.mark.parametrize("ids", [pd.DataFrame([5, 6]), pl.DataFrame({"0": [5]}), {0: 5}, "5"])
def test_a_table_or_a_bare_id_is_not_taken_for_a_list(tmp_path, ids):
    made = trained(tmp_path / "p", {"a": table("a").with_columns(person=pl.int_range(300))})
    with pytest.raises(InputError, match="a list"):
        made.forget(ids=ids)
    assert not entries(made, "request")


def test_a_mapping_added_after_init_leaves_no_empty_class(tmp_path):
    made = project(tmp_path / "p", tables(classes=3))
    toml = made.folder / "unfed.toml"
    toml.write_text(toml.read_text() + '\n[data.labels]\nc2 = "c1"\n')
    with pytest.raises(InputError, match=r"classes c2 to others.*out of data.classes"):
        made.train()
    toml.write_text(toml.read_text().replace(', "c2"]', "]"))
    assert made.train().threshold is not None


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    made = trained(tmp_path / "p", training__rounds=1)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    predicted = made.predict("~/p-data/a.csv", out="~/predicted.csv")
    assert pl.read_csv(tmp_path / "predicted.csv")["prediction"].equals(predicted["prediction"])


def test_predictions_replace_only_predictions(tmp_path):
    made, notes = trained(tmp_path / "p"), tmp_path / "notes.csv"
    notes.write_text("a,b\n1,2\n")
    for out, message in ((notes, "other than predictions"), (tmp_path / "scores.xlsx", "written as CSV")):
        with pytest.raises(InputError, match=message):
            made.predict(data_file(made, "a"), out=out)
    assert notes.read_text() == "a,b\n1,2\n"
    for site in "ab":
        made.predict(data_file(made, site), out=tmp_path / "scores.csv")
    assert pl.read_csv(tmp_path / "scores.csv")["person"][0] == "b-person-0000"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": "a,b"}, "once for each"),
        ({"sites": "a", "settings": {"rounds": 5}}, "training.rounds"),
        ({"sites": "a", "audit": True}, "quick, full"),
        ({"sites": "a", "override": True}, "needs a reason"),
    ],
)
def test_a_wrong_argument_names_the_right_one(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        trained(tmp_path / "p").forget(**options)
