"""Backups and damage: neither undoes an erasure, nor blocks work that does not need what was lost."""

import json
import os
import shutil
import sqlite3
from pathlib import Path

import polars as pl
import pytest
from made_up import data_file, entries, interrupt, project, release_0_1, same, table, tables, trained, write

from unfed import InputError, Project, RefusedError
from unfed.store.files import Files

PEOPLE = tables()["a"]["person"][:60].to_list()
LONGER = {"settings": {"training.rounds": 6}}
ANYTHING = {"accept_changed": True, "accept_missing": True}


def backup(made, part):
    """Returns the function that restores that part of the project's folder."""
    copy = shutil.copytree(made.folder / part, made.folder.parent / f"backup-{len(made.log())}")

    def restore():
        shutil.rmtree(made.folder / part)
        shutil.copytree(copy, made.folder / part)

    return restore


def twins(tmp_path, *frames, **settings):
    return [trained(tmp_path / name, *frames, **settings) for name in "pq"]


def test_one_sites_old_state_is_seen_by_verify_and_mended_from_the_ledger(tmp_path):
    made, undisturbed = twins(tmp_path)
    made.model("a")
    restore = backup(made, "state/sites/a")
    for one in (made, undisturbed):
        one.forget(ids=PEOPLE)
    restore()
    assert "Site a has lost its list" in made.verify().problems[0]
    for one in (made, undisturbed):
        one.train(**LONGER)
    assert same(made, undisturbed) and made.verify().ok
    assert not [*made.folder.glob("state/sites/a/personal-*")]


def test_a_personal_model_from_before_a_class_was_erased_is_purged_again(tmp_path):
    made = trained(tmp_path / "p", tables(classes=3))
    made.model("a")
    restore = backup(made, "state/sites/a")
    made.forget(classes="c2")
    restore()
    made.train()
    assert not [*made.folder.glob("state/sites/a/personal-*")]


def test_people_stay_out_if_their_rows_were_deleted_before_every_list_was_lost(tmp_path):
    made, undisturbed = twins(tmp_path)
    restore = backup(made, "state/sites")
    for one in (made, undisturbed):
        one.forget(ids=PEOPLE)
    tables()["a"][60:].write_csv(data_file(made, "a"))
    restore()
    assert made.repair().ok and made.verify().ok
    tables()["a"].write_csv(data_file(made, "a"))
    for one in (made, undisturbed):
        one.train(**LONGER)
    assert same(made, undisturbed)


@pytest.mark.parametrize("deleted", [False, True])
def test_with_every_key_lost_the_list_must_be_given_again(tmp_path, deleted):
    made, undisturbed = twins(tmp_path)
    for one in (made, undisturbed):
        one.forget(ids=PEOPLE, reference="CASE-1")
    tables()["a"][60 * deleted :].write_csv(data_file(made, "a"))
    shutil.rmtree(made.folder / "state/sites")
    for work in (made.train, lambda **flags: made.forget(sites="c", method="retrain", **flags)):
        with pytest.raises(RefusedError, match="does not know whom request 1 erased"):
            work(**ANYTHING)
    assert "request 1 (60 people, CASE-1)" in made.repair().needs[0]
    with pytest.raises(InputError, match="not the list of request 1"):
        made.repair(ids=[*PEOPLE, "one more"])
    with pytest.raises(RefusedError, match="Nothing was changed"):
        made.repair(ids=PEOPLE, confirm=lambda request: False)
    assert made.repair(ids=PEOPLE[::-1]).ok and made.verify().ok
    with pytest.raises(InputError, match="No list of people is lost"):
        made.repair(ids=PEOPLE)
    tables()["a"].write_csv(data_file(made, "a"))
    for one in (made, undisturbed):
        one.train(**LONGER, accept_changed=True)
    assert same(made, undisturbed)


def test_a_site_that_was_taken_out_and_joins_again_knows_every_erasure(tmp_path):
    made = trained(tmp_path / "p", data__ids="shared")
    made.forget(ids=PEOPLE[:1])
    late, before = write(tmp_path / "late", {"d": tables()["a"]}), (made.folder / "unfed.toml").read_text()
    made.join(late)
    (made.folder / "unfed.toml").write_text(before)
    made.forget(ids=PEOPLE[1:])
    made.join(late)
    made.train(**LONGER)
    assert entries(made, "join")[-1]["sites"] == {"d": 240 - 60}


def test_old_state_beside_newer_receipts_is_refused_until_the_erasures_are_redone(tmp_path):
    made, undisturbed = twins(tmp_path, tables("abcd", classes=3))
    restore = backup(made, "state")
    for one in (made, undisturbed):
        kept = shutil.copy(one.forget(sites="b").receipt, one.folder / "kept.json")
        one.forget(ids=PEOPLE)
        one.forget(classes="c2")
    restore()
    for work in (
        made.train,
        made.model,
        lambda: made.forget(sites="c"),
        lambda: made.export(tmp_path / "out"),
    ):
        with pytest.raises(RefusedError, match="restored from an older backup"):
            work()
    assert not made.verify().ok
    with pytest.raises(KeyboardInterrupt):
        Project(made.folder, progress=interrupt).repair()
    for work in (made.train, made.model, lambda: made.withdraw(2)):
        with pytest.raises(RefusedError, match="unfed repair"):
            work()
    restore()  # once more, with the receipts set aside by now
    assert not made.verify().ok

    repaired = made.repair()
    assert [erasure.scope for erasure in repaired.erasures] == ["site b and class c2 and 60 people"]
    assert same(made, undisturbed) and made.verify().ok and kept.exists()
    assert json.loads(Path(made.forget(sites="c").receipt).read_text())["receipt"]["scope"]["sites"] == ["c"]


def test_a_redone_erasure_takes_no_stranger_who_has_the_id_by_then(tmp_path):
    made = trained(tmp_path / "p", data__ids="local")
    restore = backup(made, "state")
    made.forget(ids=[*PEOPLE, "newcomer"])
    strangers = table("z")[:61].with_columns(person=pl.Series([*PEOPLE, "newcomer"]))
    pl.concat([tables()["b"], strangers]).write_csv(data_file(made, "b"))
    restore()
    assert made.repair(accept_changed=True).ok
    assert made.forget(ids=[*PEOPLE, "newcomer"], at="b", dry_run=True).people.still_in_files == {"b": 61}


def test_a_redone_erasure_finds_a_class_under_its_old_name_and_asks_for_no_erased_category(tmp_path):
    frames = tables(classes=3)
    frames["a"] = frames["a"].with_columns(
        colour=pl.when(label="c2").then(pl.lit("mauve")).otherwise("colour")
    )
    made = trained(tmp_path / "p", frames)
    restore = backup(made, "state")
    made.redefine(rename={"c2": "late"})
    made.forget(classes="late")
    before = made.model().to_bytes()
    restore()
    assert made.repair().erasures[0].scope == "class c2" and made.model().to_bytes() == before
    assert "mauve" not in made.settings.data.categories["colour"] and made.verify().ok


def test_a_backup_from_before_the_first_training_is_repaired_too(tmp_path):
    made = project(tmp_path / "p")
    restore = backup(made, "state")
    made.train()
    made.forget(sites="b")
    restore()
    assert made.repair().ok and same(made, trained(tmp_path / "never", tables("ac")))


def test_a_site_of_release_0_1_that_lost_a_list_gets_it_back(tmp_path):
    made, undisturbed = (release_0_1(tmp_path / name, "network") for name in "pq")
    [lost] = made.folder.glob("state/sites/a/erased-*")
    lost.unlink()
    with pytest.raises(RefusedError, match="does not know whom request 1 erased"):
        made.train(**ANYTHING)
    with pytest.raises(InputError, match="not the list"):
        made.repair(ids=["a-person-0002", "a-person-0003"])
    assert made.repair(ids=["a-person-0000", "a-person-0001"]).ok
    for one in (made, undisturbed):
        one.train(**LONGER)
    assert same(made, undisturbed)


@pytest.mark.parametrize(
    "spelling", ["dots", "relative", "symlink", "hard link", "copy", "a member's new path"]
)
def test_an_erased_sites_data_is_known_however_its_path_is_spelled(tmp_path, spelling):
    made = trained(tmp_path / "p")
    made.forget(sites="b")
    data, toml = data_file(made, "b"), made.folder / "unfed.toml"
    path = {
        "dots": data.parent / ".." / data.parent.name / "." / data.name,
        "relative": "../p-data/b.csv",
    }.get(spelling, tmp_path / "link.csv")
    {"hard link": os.link, "copy": shutil.copy}.get(spelling, os.symlink)(data, tmp_path / "link.csv")
    text = toml.read_text()
    if spelling == "a member's new path":
        text = text.replace(str(data_file(made, "c")), str(path))
    else:
        text = text.replace("[sites]\n", f'[sites]\nnew = "{path}"\n')
    toml.write_text(text if spelling == "hard link" else text.replace(f'b = "{data}"\n', ""))
    with pytest.raises(RefusedError, match="data of a site that was erased"):
        made.train(**LONGER, **ANYTHING)


@pytest.mark.parametrize("kind", ["mlp", "closed-form"])
def test_train_brings_back_a_site_that_an_erasure_had_to_do_without(tmp_path, kind):
    made, undisturbed = twins(tmp_path, model__kind=kind)
    away = data_file(made, "c").rename(tmp_path / "away.csv")
    made.forget(ids=PEOPLE, accept_missing=True)
    undisturbed.forget(ids=PEOPLE)
    assert not same(made, undisturbed)
    away.rename(data_file(made, "c"))
    made.train()
    assert same(made, undisturbed)


@pytest.mark.parametrize("kind", ["mlp", "closed-form"])
def test_only_the_models_own_file_is_needed(tmp_path, kind):
    made, undisturbed = twins(tmp_path, tables("abcd"), model__kind=kind)
    version, tensors = entries(made, "version")[-1], made.folder / "state/tensors"
    lost = [standby["file"] for standby in version["standbys"].values()] + version["kept"]["files"]
    for file in lost:
        (tensors / f"{file}.safetensors").unlink()
    assert lost and not made.verify().ok
    assert made.forget(sites="d", dry_run=True).exact
    made.train()
    assert made.verify().ok
    assert made.forget(sites="d").method == undisturbed.forget(sites="d").method and same(made, undisturbed)


def test_an_empty_personal_model_is_made_again(tmp_path):
    made = trained(tmp_path / "p")
    before = made.model("a").to_bytes()
    [path] = made.folder.glob("state/sites/a/personal-*")
    path.write_bytes(b"")
    assert made.verify().ok and made.model("a").to_bytes() == before


@pytest.mark.parametrize("key", ["state/sites/a/key", "state/signing.key"])
@pytest.mark.parametrize("damage", [lambda key: key[:9], lambda key: bytes([key[0] ^ 1]) + key[1:]])
def test_a_damaged_key_is_named_and_verify_sees_it(tmp_path, key, damage):
    made = trained(tmp_path / "p")
    made.forget(ids=PEOPLE)
    (path := made.folder / key).write_bytes(damage(path.read_bytes()))
    assert str(path) in made.verify().problems[0]
    with pytest.raises((InputError, RefusedError), match="damaged"):
        made.forget(sites="c", method="retrain", accept_changed=True)
    assert len(entries(made, "request")) == 1


def test_a_damaged_key_of_release_0_1_does_not_pass_for_changed_data(tmp_path):
    made = release_0_1(tmp_path, "network")
    (made.folder / "state/sites/a/key").write_bytes(bytes(32))
    with pytest.raises(InputError, match=r"key.* is lost or damaged"):
        made.train(**LONGER, accept_changed=True)


@pytest.mark.parametrize("reader", ["verify", "model"])
def test_a_commit_between_reading_the_ledger_and_the_files_is_no_damage(tmp_path, monkeypatch, reader):
    made, path = trained(tmp_path / "p"), Files.path

    def after_another_command(files, digest):
        monkeypatch.setattr(Files, "path", path)
        Project(made.folder).forget(sites="b")
        return path(files, digest)

    monkeypatch.setattr(Files, "path", after_another_command)
    assert made.verify().ok if reader == "verify" else made.model().to_bytes() == made.model().to_bytes()
    assert len(entries(made, "erasure")) == 1


def test_a_commit_reaches_the_disk_before_the_purge_begins(tmp_path, monkeypatch):
    made, connect, at_commit = trained(tmp_path / "p", {"a": table("a")}), sqlite3.connect, []

    class Connection(sqlite3.Connection):
        def execute(self, statement, *values):
            if statement == "COMMIT":
                at_commit.append(
                    [self.execute(f"PRAGMA {name}").fetchone()[0] for name in ("synchronous", "fullfsync")]
                )
            return super().execute(statement, *values)

    monkeypatch.setattr(
        sqlite3, "connect", lambda *given, **named: connect(*given, factory=Connection, **named)
    )
    made.train(**LONGER)
    assert at_commit and all(found == [3, 1] for found in at_commit)
