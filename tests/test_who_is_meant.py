"""An erasure of people misses nobody and takes no stranger; doubt stops it before anything is recorded."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import data_file, entries, project, same, table, tables, trained, write

from unfed import InputError, RefusedError
from unfed.site.hashing import hash_ids, hash_rows
from unfed.site.id_hashes import loose_form

LONGER = {"settings": {"training.rounds": 6}}
IDS = [str(number) for number in range(1, 31)]
ROW = pl.int_range(pl.len())


def numbered(name):
    return table(name).with_columns(person=(ROW + 1).cast(pl.String))


def banks(without_at=""):
    return {name: numbered(name)[30 * (name in without_at) :] for name in "ab"}


def renamed(frame, row, id):
    return frame.with_columns(person=pl.when(row == ROW).then(pl.lit(id, pl.String)).otherwise("person"))


def receipt(erasure):
    return json.loads(Path(erasure.receipt).read_text())["receipt"]


def nothing_was_recorded(made):
    return not entries(made, "request") and not [*made.folder.glob("state/sites/*/listed-*")]


@pytest.mark.parametrize("setting", [{}, {"data__ids": "local"}])
def test_an_id_at_two_banks_is_doubt_until_the_bank_is_named(tmp_path, setting):
    made = trained(tmp_path / "p", banks(), **setting)
    with pytest.raises(RefusedError, match=r"30 of the ids .* several sites \(a, b\)(.|\n)*--at SITE"):
        made.forget(ids=IDS)
    assert nothing_was_recorded(made)

    erasure = made.forget(ids=IDS, at="a")
    assert erasure.scope == "30 people at a" and erasure.people.still_in_files == {"a": 30}
    never = trained(tmp_path / "never", banks(without_at="a"), **setting)
    assert same(made, never)
    with pytest.raises(RefusedError, match="several sites"):  # run twice, it must not move on to b's people
        made.forget(ids=IDS)
    for one in (made, never):
        one.join(write(tmp_path / "late", {"c": numbered("c")}))
        one.train(**LONGER)
    assert same(made, never)


def test_naming_both_banks_erases_a_person_at_each(tmp_path):
    made = trained(tmp_path / "p", banks())
    assert made.forget(ids=IDS, at=["a", "b"]).scope == "60 people at a, b"
    assert same(made, trained(tmp_path / "never", banks(without_at="ab")))


def test_shared_ids_go_everywhere_and_count_once(tmp_path):
    made = trained(tmp_path / "p", banks())
    erasure = made.forget(ids=IDS, settings={"data.ids": "shared"})
    never = trained(tmp_path / "never", banks(without_at="ab"))
    assert erasure.scope == "30 people" and same(made, never)
    made.join(write(tmp_path / "late", {"c": numbered("c")}))
    never.join(write(tmp_path / "later", {"c": numbered("c")[30:]}))
    for one in (made, never):
        one.train(**LONGER)
    assert same(made, never)
    with pytest.raises(RefusedError, match="30 of them are already erased"):
        made.forget(ids=IDS)
    with pytest.raises(InputError, match=r"erased under data\.ids = 'shared'"):
        made.train(settings={"data.ids": "local"})


def test_naming_a_site_under_shared_ids_says_that_rows_stay_elsewhere(tmp_path):
    made = trained(tmp_path / "p", banks(), data__ids="shared")
    assert "30 of the ids also occur at sites" in " ".join(
        receipt(made.forget(ids=IDS, at="b"))["statements"]
    )
    assert made.forget(ids=IDS).people.still_in_files == {"a": 30}
    assert same(made, trained(tmp_path / "never", banks(without_at="ab")))


@pytest.mark.parametrize("meaning", ["shared", "local"])
def test_an_erased_id_at_a_later_join_is_doubt_until_the_setting_settles_it(tmp_path, meaning):
    made = trained(tmp_path / "p", {"a": numbered("a"), "b": table("b")})
    made.forget(ids=IDS)
    late = write(tmp_path / "late", {"c": numbered("c")})
    with pytest.raises(RefusedError, match=r'30 new row.*erased at another site.*ids = "shared"'):
        made.join(late)
    toml = made.folder / "unfed.toml"
    toml.write_text(toml.read_text().replace("[data]\n", f'[data]\nids = "{meaning}"\n'))
    made.join(late)
    made.train(**LONGER)
    assert entries(made, "join")[-1]["sites"] == {"c": 270 if meaning == "shared" else 300}


@pytest.mark.parametrize(("here", "there"), [("00125", "125"), ("ab12", "AB12"), ("12-345", "12345")])
def test_another_spelling_is_doubt(tmp_path, here, there):
    frames = {"a": renamed(table("a"), 0, here), "b": renamed(table("b"), 0, there)}
    made = trained(tmp_path / "p", frames)
    with pytest.raises(RefusedError, match=r"no\. 2 on the list.*site b has an id that differs") as caught:
        made.forget(ids=["a-person-0007", here])
    assert nothing_was_recorded(made) and "345" not in str(caught.value)
    erasure = made.forget(ids=[here, there])
    assert erasure.scope == "1 person" and erasure.people.still_in_files == {"a": 1, "b": 1}


def test_another_spelling_is_doubt_after_its_rows_were_deleted(tmp_path):
    made = trained(tmp_path / "p", {"a": renamed(table("a"), 0, "0125"), "b": table("b")})
    table("a")[1:].write_csv(data_file(made, "a"))
    with pytest.raises(RefusedError, match="site a has an id that differs"):
        made.forget(ids=["125"])


def test_people_whose_ids_are_alike_can_be_told_apart(tmp_path):
    frame = renamed(renamed(table("a"), 0, "007"), 1, "7")
    made = trained(tmp_path / "p", {"a": frame, "b": table("b")})
    assert made.forget(ids=["7"], settings={"data.exact_ids": True}).people.still_in_files == {"a": 1}
    assert made.train(**LONGER).new_rounds == 2
    assert made.forget(ids=["007"]).scope == "1 person"


def test_an_erased_person_does_not_come_back_under_another_spelling(tmp_path):
    made = trained(tmp_path / "p", {"a": renamed(table("a"), 0, "00125"), "b": table("b")})
    made.forget(ids=["00125"])
    renamed(table("a"), 0, "125").write_csv(data_file(made, "a"))
    with pytest.raises(RefusedError, match="first data row 1, with an id that differs from an erased one"):
        made.train(**LONGER, accept_changed=True, accept_missing=True)
    made.forget(ids=["125"])
    assert made.train(**LONGER).new_rounds == 2 and not entries(made, "acceptance")


def test_an_id_that_matched_nobody_bars_nobody_and_the_receipt_says_so(tmp_path):
    made = trained(tmp_path / "p", data__ids="shared")
    stated = receipt(made.forget(ids=["a-person-0003", "d-person-0001", "a-person-0004"]))
    assert stated["scope"]["people"] == 2 and stated["ids"]["unmatched_places"] == [2]
    assert "1 of the 3 ids matched nobody (in the list's order, no. 2)" in stated["statements"][0]
    assert (
        "erased rows (2) will never train again, but remain in the sites' own files"
        in stated["statements"][-1]
    )
    made.join(write(tmp_path / "late", {"d": table("d")}))
    made.train(**LONGER)
    assert entries(made, "join")[-1]["sites"] == {"d": 300}


def test_rows_without_an_id_train_only_if_asked(tmp_path):
    frames = tables()
    gaps = frames | {"a": frames["a"].with_columns(person=pl.when(ROW >= 40).then("person"))}
    made = project(tmp_path / "p", gaps)
    assert "At a, 40 row(s) without an id sat out" in " ".join(made.train().notes)
    assert same(made, trained(tmp_path / "q", frames | {"a": frames["a"][40:]}))
    assert not same(made, trained(tmp_path / "r", gaps, data__train_without_id=True))


def test_at_goes_with_ids_and_names_a_site(tmp_path):
    made = trained(tmp_path / "p")
    with pytest.raises(InputError, match="--at says whose"):
        made.forget(sites="a", at="a")
    with pytest.raises(InputError, match="no site 'z'"):
        made.forget(ids=["1"], at="z")
    assert "Nobody matched at b:" in made.forget(ids=["a-person-0001"], at="b").notes[0]


@given(
    st.from_regex(r"[a-z]{0,3}", fullmatch=True),
    st.integers(0, 10**9),
    st.integers(0, 4),
    st.sampled_from("-_ /"),
)
def test_spellings_share_a_loose_form_and_other_numbers_do_not(prefix, number, zeros, mark):
    padded = f"{prefix.upper()}{mark}{'0' * zeros}{number}"
    one, spelled, other = loose_form(pl.Series([f"{prefix}{number}", padded, f"{prefix}{number + 1}"]))
    assert one == spelled != other


@given(st.lists(st.text(st.characters(codec="utf-8"), min_size=1, max_size=300), min_size=1, max_size=20))
def test_an_ids_hash_does_not_depend_on_the_others(ids):
    alone = [hash_rows(np.frombuffer(id.encode(), np.uint8)[None])[0] for id in ids]
    assert hash_ids(pl.Series(ids)).tolist() == alone


@given(st.lists(st.text(st.characters(codec="ascii")), min_size=1, max_size=10))
def test_an_ids_loose_form_does_not_depend_on_the_others(ids):
    assert loose_form(pl.Series(ids)).to_list() == loose_form(pl.Series([*ids, "é"])).to_list()[:-1]


def test_one_long_id_does_not_widen_the_rest():
    ids = pl.Series([*map(str, range(30_000)), "x" * 300_000])
    tracemalloc.start()
    hash_ids(ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 2**20
