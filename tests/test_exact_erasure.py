"""An exact erasure equals never having joined, to the last bit."""

import hashlib

import polars as pl
import pytest
from made_up import data_file, entries, id_list, project, same, table, tables, trained, write

from unfed import InputError, RefusedError

STRATEGIES = ["fedavg", "fedprox", "fedkper", "fedkper-prior"]
PEOPLE = [f"{site}-person-{at:04}" for site in "ab" for at in range(15)]


def without_people(frames):
    return {name: frame.filter(~pl.col("person").is_in(PEOPLE)) for name, frame in frames.items()}


def everything_stored(project):
    return b"".join(path.read_bytes() for path in project.folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("method", ["standby", "retrain"])
def test_a_site_leaves_under_partial_participation_and_resumed_training(tmp_path, strategy, method):
    settings = {"training__strategy": strategy, "training__sites_per_round": 2}
    made = trained(tmp_path / "p", tables("abcd"), training__rounds=2, **settings)
    made.train(settings={"training.rounds": 4})
    data_file(made, "b").unlink()
    erasure = made.forget(sites="b", method=method)
    assert (erasure.method, erasure.exact) == (method, True)
    assert same(made, trained(tmp_path / "never", tables("acd"), **settings))


@pytest.mark.parametrize("strategy", ["fedavg", "fedkper-prior"])
def test_a_standby_owes_nothing_to_the_leavers_values(tmp_path, strategy):
    wild = table("b", 777, seed=5).with_columns(pl.col("x") * 1e30, y=None, label=pl.lit("c1"))
    projects = [project(tmp_path / name, training__strategy=strategy) for name in ("tame", "wild")]
    wild.write_csv(data_file(projects[1], "b"))
    for made in projects:
        made.train()
    assert not same(*projects)
    assert [made.forget(sites="b").method for made in projects] == ["standby"] * 2
    assert same(*projects)


def test_requests_follow_one_another_with_training_and_a_join_between(tmp_path):
    def grow(made):
        made.join(write(tmp_path / "late", tables("e")))
        made.train(settings={"training.rounds": 6, "training.lr": 0.02})

    made, never = trained(tmp_path / "p", tables("abcd")), trained(tmp_path / "never", tables("ac"))
    assert made.forget(sites="b").method == "standby"
    grow(made)
    assert made.forget(sites="d").method == "standby"
    grow(never)
    assert same(made, never)
    assert made.forget(sites="e").method == "retrain"
    assert made.verify().ok


def test_several_sites_leave_at_once(tmp_path):
    made = trained(tmp_path / "p", tables("abcd"))
    assert made.forget(sites=["b", "d"]).method == "retrain"
    assert same(made, trained(tmp_path / "never", tables("ac")))


def test_the_only_founder_leaves_and_the_latecomer_starts_afresh(tmp_path):
    models = []
    for method in ("standby", "retrain"):
        made = trained(tmp_path / method, tables("a"), training__rounds=2)
        made.join(write(tmp_path / "late", tables("b")))
        made.train(settings={"training.rounds": 5})
        made.forget(sites="a", method=method)
        models.append(made)
    assert same(*models) and same(made, trained(tmp_path / "afresh", tables("b"), training__rounds=5))


def test_a_site_that_never_trained_leaves_the_model_as_it_is(tmp_path):
    made = trained(tmp_path / "p")
    before = made.model().to_bytes()
    made.join(write(tmp_path / "late", tables("d")))
    made.train()
    assert made.forget(sites="d").exact
    assert made.model().to_bytes() == before
    assert made.forget(sites="b").method == "standby"


def test_a_retrain_replays_an_absence(tmp_path):
    models = []
    for method in ("standby", "retrain"):
        made = trained(tmp_path / method, training__rounds=2)
        path = data_file(made, "a")
        away = path.rename(path.with_suffix(".away"))
        with pytest.raises(InputError, match="Site a can't take part"):
            made.train(settings={"training.rounds": 4})
        made.train(settings={"training.rounds": 4}, accept_missing=True)
        away.rename(path)
        made.forget(sites="c", method=method)
        models.append(made)
    assert same(*models)
    assert not same(models[0], trained(tmp_path / "always-there", tables("ab")))


def test_a_retrain_stops_at_a_missing_site_but_a_standby_does_not(tmp_path):
    made = trained(tmp_path / "p")
    data_file(made, "a").unlink()
    with pytest.raises(InputError, match="accept-missing"):
        made.forget(sites="b", method="retrain")
    assert not entries(made, "request")
    assert "leave out a" in made.forget(sites="b").notes[0]


def test_a_class_is_erased_for_good(tmp_path):
    frames = tables(classes=4) | {"d": table("d", classes=4).filter(label="c1")}
    made = trained(tmp_path / "p", frames)
    assert made.forget(classes=["c1", "c3"]).method == "retrain"
    others = {
        name: frame.filter(pl.col("label").is_in(["c0", "c2"])) for name, frame in tables(classes=4).items()
    }
    never = trained(tmp_path / "never", others)
    assert same(made, never)
    others["a"].write_csv(data_file(made, "a"))  # deleting erased rows is no change
    for one in (made, never):
        one.train(settings={"training.rounds": 6})
    assert same(made, never)
    assert made.predict(frames["a"]).columns[2:] == ["p_c0", "p_c2"]
    with pytest.raises(RefusedError, match="fewer than two"):
        made.forget(classes="c0")


@pytest.mark.parametrize("deleted_first", [False, True])
def test_people_are_erased_whether_or_not_their_rows_are_still_there(tmp_path, deleted_first):
    made, never = (
        trained(tmp_path / "p", data__ids="shared"),
        trained(tmp_path / "never", without_people(tables())),
    )
    if deleted_first:
        write(tmp_path / "p-data", without_people(tables()))
    erasure = made.forget(ids=id_list(tmp_path, [*PEOPLE, "nobody"]))
    assert (erasure.method, erasure.people.unmatched) == ("retrain", 1)
    assert erasure.people.still_in_files == ({} if deleted_first else {"a": 15, "b": 15})
    assert same(made, never)

    # A restored backup brings their rows back, and one of them turns up at another site.
    write(tmp_path / "p-data", tables() | {"c": pl.concat([tables()["c"], tables()["a"][:1]])})
    for one in (made, never):
        one.train(settings={"training.rounds": 6})
    assert same(made, never)


def test_no_id_and_no_plain_hash_of_one_is_stored(tmp_path):
    made = trained(tmp_path / "p")
    made.forget(ids=id_list(tmp_path, PEOPLE), audit="full")
    stored = everything_stored(made)
    assert b"-person-" not in stored
    for name in ("md5", "sha1", "sha256", "blake2b"):
        digest = hashlib.new(name, PEOPLE[0].encode())
        assert digest.digest()[:8] not in stored and digest.hexdigest()[:16].encode() not in stored


def test_ids_that_match_nobody_change_nothing(tmp_path):
    made = trained(tmp_path / "p")
    before = {path: path.read_bytes() for path in made.folder.rglob("*.safetensors")}
    assert made.forget(ids=id_list(tmp_path, ["x", "y"])).people.unmatched == 2
    assert {path: path.read_bytes() for path in made.folder.rglob("*.safetensors")} == before


def test_erasing_everyone_at_a_site_or_everywhere(tmp_path):
    made = trained(tmp_path / "p")
    with pytest.raises(RefusedError, match="no site has rows"):
        made.forget(ids=id_list(tmp_path, pl.concat(tables().values())["person"]))
    assert not entries(made, "request")
    made.forget(ids=id_list(tmp_path, tables()["b"]["person"]))
    assert same(made, trained(tmp_path / "never", tables("ac")))


def test_an_erased_site_cannot_come_back(tmp_path):
    made = trained(tmp_path / "p")
    made.forget(sites="b")
    for name, path in (("B", data_file(made, "a")), ("renamed", data_file(made, "b"))):
        with pytest.raises((RefusedError, InputError), match=r"was erased|letter case"):
            made.join({name: path})
    made.train(settings={"training.rounds": 5})
    assert list(entries(made, "round")[-1]["lanes"]["model"]["weights"]) == ["a", "c"]
    with pytest.raises(RefusedError, match="already erased"):
        made.forget(sites="b")


def test_an_exact_erasure_clears_the_residue_of_an_approximate_one(tmp_path):
    made = trained(tmp_path / "p", tables("abcd"))
    made.forget(sites="b", method="finetune")
    assert entries(made, "version")[-1]["model"]["residue"] == [1]
    made.train()
    assert made.forget(sites="d").method == "standby"
    assert entries(made, "version")[-1]["model"]["residue"] == []
    assert same(made, trained(tmp_path / "never", tables("ac")))


def test_ids_given_in_python_erase_as_a_file_of_them_does(tmp_path):
    ids = [f"a-person-{at:04}" for at in range(20)]
    by_file, by_list = trained(tmp_path / "file"), trained(tmp_path / "list")
    by_file.forget(ids=id_list(tmp_path, ids))
    assert by_list.forget(ids=[*ids, f" {ids[0]} ", ""]).people.listed == 20
    assert same(by_file, by_list)
    with pytest.raises(InputError, match="no ids"):
        by_list.forget(ids=[])
