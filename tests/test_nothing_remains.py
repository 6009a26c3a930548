"""Nothing that only erased rows had stays behind, they can't get in the way, and the receipt says what happened."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from made_up import data_file, entries, project, release_0_1, same, table, tables, trained, write

from unfed.site.hashing import hash_ids, parts

ROW = pl.int_range(pl.len())
FIVE = [f"b-person-{at:04}" for at in range(5)]
LONGER = {"settings": {"training.rounds": 6}}


def with_mauve(classes=2):
    frames = tables(classes=classes)
    mauve = pl.when(ROW < 5).then(pl.lit("mauve")).otherwise("colour")
    return frames | {"b": frames["b"].with_columns(colour=mauve)}


def holding(folder, word):
    return [path.name for path in folder.rglob("*") if path.is_file() and word.encode() in path.read_bytes()]


def receipt(erasure):
    return json.loads(Path(erasure.receipt).read_text())["receipt"]


@pytest.mark.parametrize("kind", ["mlp", "closed-form"])
@pytest.mark.parametrize("erased", [{"ids": FIVE}, {"sites": "b"}])
def test_a_category_that_only_erased_rows_had_loses_its_name_and_nothing_moves(tmp_path, kind, erased):
    made = trained(tmp_path / "p", with_mauve(), model__kind=kind)
    assert "ledger.sqlite" not in holding(made.folder, "mauve")
    old_settings = (made.folder / "unfed.toml").read_text()
    assert "1 of the categories of 'colour'" in made.forget(**erased, dry_run=True).notes[0]
    assert "their names were erased too" in " ".join(receipt(made.forget(**erased))["statements"])
    made.export(made.folder / "export", format="safetensors")
    assert made.settings.data.categories["colour"] == ("green", "(erased)", "red")
    assert holding(made.folder, "mauve") == [] and made.verify().ok

    (made.folder / "unfed.toml").write_text(old_settings)
    rows = table("x")[:50]
    as_mauve = made.predict(
        rows.with_columns(colour=pl.when(ROW > 0).then("colour").otherwise(pl.lit("mauve"))), note=print
    )
    assert as_mauve.equals(made.predict(rows.with_columns(colour=pl.when(ROW > 0).then("colour"))))
    made.train(**LONGER)
    assert holding(made.folder, "mauve") == [] and not entries(made, "acceptance")


def test_a_category_stays_while_one_row_has_it(tmp_path):
    made = trained(tmp_path / "p", with_mauve())
    made.forget(ids=FIVE[:4])
    assert "mauve" in made.settings.data.categories["colour"]
    made.forget(ids=FIVE[4:])
    assert holding(made.folder, "mauve") == []


def test_a_category_is_not_judged_while_a_site_is_away(tmp_path):
    made = trained(tmp_path / "p", with_mauve())
    away = data_file(made, "c").rename(tmp_path / "away.csv")
    assert "Not every site could be asked" in " ".join(made.forget(sites="b").notes)
    assert "mauve" in made.settings.data.categories["colour"]
    away.rename(data_file(made, "c"))
    made.train()
    assert holding(made.folder, "mauve") == []


def test_a_class_that_is_left_without_rows_is_pointed_out(tmp_path):
    frames = tables()
    frames["b"] = frames["b"].with_columns(label=pl.when(ROW < 12).then(pl.lit("rare")).otherwise("label"))
    made, people = trained(tmp_path / "p", frames), frames["b"]["person"][:12]
    assert "No remaining training row has the class rare" in made.forget(ids=people, dry_run=True).notes[0]
    stated = " ".join(receipt(made.forget(ids=people))["statements"])
    assert "1 of the classes. The ledger keeps every class's name" in stated and "rare" not in stated


def test_an_old_ledger_keeps_the_name_and_the_receipt_says_so(tmp_path):
    made = release_0_1(tmp_path, "network")
    assert "begun by release 0.1" in " ".join(receipt(made.forget(ids=FIVE))["statements"])
    assert sorted(holding(made.folder, "mauve")) == ["b.csv", "ledger.sqlite"]
    assert made.train(**LONGER).new_rounds == 2 and made.verify().ok


@pytest.mark.parametrize("kind", ["mlp", "closed-form"])
def test_a_site_below_the_minimum_group_has_no_part_in_the_model(tmp_path, kind):
    made = project(
        tmp_path / "p",
        tables() | {"tiny": table("tiny")[:30].with_columns(person=pl.format("t{}", ROW % 5))},
        model__kind=kind,
    )
    assert "fewer people to train on than audit.min_group, and sit out: tiny" in " ".join(made.train().notes)
    assert same(made, trained(tmp_path / "without", model__kind=kind))


@pytest.mark.parametrize("before", [False, True])
def test_an_erased_persons_cells_may_hold_anything(tmp_path, before):
    made, undisturbed = (trained(tmp_path / name) for name in "pq")
    blanked = {
        name: pl.when(ROW < 5).then(pl.lit("erased!")).otherwise(pl.col(name).cast(pl.String))
        for name in ("x", "label")
    }
    if not before:
        made.forget(ids=FIVE)
    tables()["b"].with_columns(**blanked).write_csv(data_file(made, "b"))
    if before:
        made.forget(ids=FIVE)
    undisturbed.forget(ids=FIVE)
    for one in (made, undisturbed):
        one.train(**LONGER)
    assert same(made, undisturbed)


@pytest.mark.parametrize("before", [False, True])
def test_an_erased_patients_images_may_be_deleted(tmp_path, before):
    made, undisturbed = (release_0_1(tmp_path / name, "pictures") for name in "pq")
    if not before:
        made.forget(ids=["a3"])
    for at in (6, 7):
        (made.folder / f"a/{at}.png").unlink()
    if before:
        made.forget(ids=["a3"])
    undisturbed.forget(ids=["a3"])
    for one in (made, undisturbed):
        one.train(settings={"training.rounds": 4})
    assert same(made, undisturbed)


@pytest.mark.parametrize("how", ["site", "its people"])
def test_erasing_the_founder_trains_the_latecomers_from_the_start(tmp_path, how):
    made = trained(tmp_path / "p", tables("a"), training__rounds=5, erasure__standbys=False)
    made.join(write(tmp_path / "late", tables("bc")))
    made.train(**LONGER)
    request = {"sites": "a"} if how == "site" else {"ids": tables("a")["a"]["person"]}
    assert "first 5 round(s). b, c will play those too" in made.forget(**request, dry_run=True).notes[0]
    made.forget(**request)
    assert same(made, trained(tmp_path / "afresh", tables("bc"), training__rounds=6))


def test_a_receipt_says_that_the_model_did_not_change_and_lists_only_what_was_purged(tmp_path):
    made, people = trained(tmp_path / "p", erasure__standbys=False), tables()["a"]["person"]
    held_out = people.filter(parts(hash_ids(people)) == 2)[0]
    stated = receipt(made.forget(ids=[held_out]))
    assert not stated["model"]["changed"] and "The model did not change" in stated["statements"][0]
    assert (
        stated["purge"]["what"] == ["the sites' own hashes of the erased rows"]
        and not stated["purge"]["files"]
    )

    made.model("c")
    stated = receipt(made.forget(ids=people.filter(parts(hash_ids(people)) == 0)[:9]))
    assert stated["model"]["changed"] and "the personal models of c" in stated["purge"]["what"]
    assert stated["purge"]["what"][0].startswith("model version 2")


def test_auto_does_not_count_the_standbys_time_as_a_retrains(tmp_path):
    made = trained(tmp_path / "p", tables("abcd", classes=3))
    took = sum(entry["seconds"] for entry in entries(made, "round"))
    assert made.forget(classes="c2", dry_run=True, settings={"erasure.exact_budget": took / 3}).exact
    assert not made.forget(classes="c2", dry_run=True, settings={"erasure.exact_budget": took / 5}).exact


@pytest.mark.parametrize(
    ("method", "erased"), [("federaser", {"sites": "c"}), ("shapley-paper", {"classes": "c2"})]
)
def test_methods_that_average_in_their_own_way_record_their_rounds(tmp_path, method, erased):
    made = trained(tmp_path / "p", tables(classes=3), erasure__keep="updates")
    erasure = made.forget(**erased, method=method, override="a test")
    rounds = [entry for entry in entries(made, "round") if entry["purpose"] != "train"]
    assert (
        len(rounds) == erasure.rounds == 1
        and np.isin(["a", "b"], [*rounds[0]["lanes"]["candidate 1"]["hashes"]]).all()
    )
