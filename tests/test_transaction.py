"""Requests, the check that can stop them, and the purge."""

import hashlib
import json
import sqlite3

import numpy as np
import pytest
import safetensors.numpy
from made_up import entries, id_list, same, tables, trained

from unfed import InputError, Project, RefusedError, StoppedError
from unfed.erasure import purge
from unfed.store.events import PurgeDone

STRICT = {"audit.utility_budget": 0.0, "erasure.recovery_rounds": 1}
# Under the default strategy, a solved head would mend the wreck.
SGD = {"training__strategy": "fedavg"}
WRECKING = {"method": "negate", "settings": STRICT}


def files(project):
    return {path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file()}


def tensors(project):
    return [path for path in files(project) if path.suffix == ".safetensors"]


def participants(project):
    return list(entries(project, "round")[-1]["lanes"]["model"]["weights"])


def test_a_dry_run_a_refusal_and_a_rehearsal_change_nothing(tmp_path):
    made = trained(tmp_path / "p")
    before, ids = files(made), id_list(tmp_path, tables()["a"]["person"][:40])
    plan = made.forget(sites="b", dry_run=True)
    assert plan.status == "planned" and "the standbys for a, c" in plan.purged
    with pytest.raises(RefusedError):
        made.forget(ids=ids, confirm=lambda plan: False)
    made.compare(sites="b", seeds=2)
    made.compare(ids=ids)
    made.compare_strategies()
    assert files(made) == before


def test_auto_is_exact_within_the_budget_and_always_for_people(tmp_path):
    made = trained(tmp_path / "p", tables(classes=3), erasure__standbys=False)
    requests = [{"sites": "b"}, {"classes": "c1"}, {"ids": id_list(tmp_path, ["a-person-0001"])}]
    assert [made.forget(**one, dry_run=True).method for one in requests] == ["retrain"] * 3
    specs = [made.forget(**one, dry_run=True, settings={"erasure.exact_budget": 0}) for one in requests]
    assert [plan.exact for plan in specs] == [False, False, True]
    assert specs[1].method == "shapley" and "past erasure.exact_budget" in specs[1].reason


@pytest.mark.parametrize("method", ["standby", "retrain", "llmu-c"])
def test_nothing_that_descends_from_the_leaver_is_left(tmp_path, method):
    made = trained(tmp_path / "p", erasure__keep="updates", training__strategy="fedkper")
    old, version = made.model().weights, entries(made, "version")[-1]
    personal = made.model("a").weights
    logged = safetensors.numpy.load_file(
        made.folder / "state/tensors" / f"{version['kept']['files'][0]}.safetensors"
    )
    footprints = [vector for name, vector in logged.items() if name.startswith("footprint/")]
    start = old - sum(footprints)
    assert np.abs(start).max() < 0.5 < np.abs(old).max()  # together they do rebuild the old model

    made.forget(sites="b", method=method)
    remains = b"".join(files(made).values())
    # The others' first updates owe nothing to b where the rounded scaler is the same without it.
    owing = [vector for name, vector in logged.items() if name not in ("update/1/a", "update/1/c")]
    for vector in (old, personal, *owing):
        assert vector[:16].tobytes() not in remains
    vectors = [
        v
        for path in tensors(made)
        for v in safetensors.numpy.load_file(path).values()
        if v.shape == old.shape
    ]
    basis = np.stack([start, *vectors], 1)
    assert np.linalg.norm(basis @ np.linalg.lstsq(basis, old)[0] - old) > 1e-3
    assert not (made.folder / "state/sites/b").exists()
    assert len(list(made.folder.glob("state/sites/*/personal-*"))) == 2
    assert made.verify().ok


def test_the_next_command_finishes_a_purge_that_a_crash_cut_short(tmp_path, monkeypatch):
    made = trained(tmp_path / "p")
    finish = purge.finish
    monkeypatch.setattr(purge, "finish", lambda session: 1 / 0 if session.state.requests else finish(session))
    with pytest.raises(ZeroDivisionError):
        made.forget(sites="b")
    monkeypatch.undo()
    assert (made.folder / "state/sites/b").exists()
    assert made.log()[-1]["kind"] == "purge"
    assert not (made.folder / "state/sites/b").exists() and made.verify().receipts == 1


def test_a_stopped_request_stays_pending_and_its_data_sits_out(tmp_path):
    made = trained(tmp_path / "p", **SGD)
    before = made.model().to_bytes()
    with pytest.raises(StoppedError, match=r"past the budget[\s\S]*--method retrain") as stop:
        made.forget(sites="b", **WRECKING)
    assert stop.value.erasure.status == "stopped" and made.model().to_bytes() == before
    assert "pending" in made.train(settings={"training.rounds": 5}).notes[0]
    assert participants(made) == ["a", "c"]
    assert made.forget(sites="b").request == 1
    assert same(made, trained(tmp_path / "never", tables("ac"), training__rounds=5, **SGD))


def test_a_withdrawn_request_lets_the_data_train_again(tmp_path):
    made, undisturbed = trained(tmp_path / "p", **SGD), trained(tmp_path / "q", **SGD)
    for _ in range(2):  # the same list takes up the same request
        with pytest.raises(StoppedError):
            made.forget(ids=id_list(tmp_path, tables()["a"]["person"][:50]), **WRECKING)
    assert len(entries(made, "request")) == 1
    assert made.withdraw(1) == "50 people"
    assert not list(made.folder.glob("state/sites/*/listed-*"))
    for one in (made, undisturbed):
        one.train(settings={"training.rounds": 5})
    assert same(made, undisturbed)
    with pytest.raises(RefusedError, match="not pending"):
        made.withdraw(1)


def test_an_override_is_recorded_and_the_policy_comes_first(tmp_path):
    made = trained(tmp_path / "p", **SGD)
    made.forget(sites="b", override="the board agreed", **WRECKING)
    kinds = [entry["kind"] for entry in made.log()]
    assert kinds.index("policy") < kinds.index("erasure")
    assert entries(made, "policy")[0]["policy"]["utility_budget"] == 0
    assert entries(made, "erasure")[0]["override"] == "the board agreed"


def test_the_fallback_is_exact_and_nothing_stops_that(tmp_path):
    made = trained(tmp_path / "p", **SGD)
    erasure = made.forget(sites="b", fallback=True, **WRECKING)
    assert (erasure.method, erasure.objections) == ("retrain", [])
    assert same(made, trained(tmp_path / "never", tables("ac"), **SGD))


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"sites": "bb"}, "Did you mean 'b'"),
        ({"classes": "cc1"}, "Did you mean 'c1'"),
        ({"sites": "b", "method": "lmuc"}, "Did you mean 'llmu-c'"),
        ({"sites": "b", "settings": {"erasure.standby": True}}, "Did you mean 'erasure.standbys'"),
        ({"sites": "b", "classes": "c1"}, "one of --site"),
    ],
)
def test_a_mistyped_name_gets_the_nearest(tmp_path, request_, message):
    with pytest.raises(InputError, match=message):
        trained(tmp_path / "p", training__rounds=1).forget(**request_)


def test_verify_finds_a_changed_entry_or_tensor_file(tmp_path):
    made = trained(tmp_path / "p")
    assert made.verify().ok
    for path in (made.folder / "state/tensors").iterdir():
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        assert path.name in made.verify().problems[0]
        path.write_bytes(content)
    with sqlite3.connect(made.folder / "state/ledger.sqlite") as database:
        database.execute(
            "UPDATE entries SET body = replace(body, '\"number\":2', '\"number\":3') WHERE number = 6"
        )
    assert made.verify().problems[0].startswith("Ledger entry 6 (round) was changed after it was written.")
    with pytest.raises(RefusedError, match="entry 6"):
        made.train()


def test_a_receipt_exposes_a_ledger_cut_short_or_rewritten(tmp_path):
    made = trained(tmp_path / "p")
    receipt = made.forget(sites="b", reference="CASE-17").receipt
    kept = tmp_path / "kept.json"
    kept.write_bytes((made.folder / receipt).read_bytes())
    stated = json.loads(kept.read_text())["receipt"]
    assert stated["reference"] == "CASE-17" and stated["purge"]["confirmed_by"] == ["a", "b", "c"]
    assert stated["model"]["after"] == hashlib.sha256(made.model().to_bytes()).hexdigest()
    assert made.verify([kept]).ok

    (made.folder / receipt).unlink()
    with sqlite3.connect(made.folder / "state/ledger.sqlite") as database:
        database.execute("DELETE FROM entries WHERE kind = 'purge'")
    assert "cut short" in made.verify([kept]).problems[0]
    made._store.ledger.append([PurgeDone(1, [])])
    assert "rewritten" in made.verify([kept]).problems[0]


def test_a_ledger_cut_short_does_not_cost_the_model(tmp_path):
    made = trained(tmp_path / "p")
    made.train(settings={"training.rounds": 5})
    stored = tensors(made)
    with sqlite3.connect(made.folder / "state/ledger.sqlite") as database:
        database.execute("DELETE FROM entries WHERE number > 9")
    with pytest.raises(RefusedError, match="backup"):
        made.train()
    assert tensors(made) == stored


def test_a_ledger_of_a_later_format_is_refused(tmp_path):
    made = trained(tmp_path / "p", training__rounds=1)
    with sqlite3.connect(made.folder / "state/ledger.sqlite") as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(RefusedError, match="Upgrade unfed"):
        Project(made.folder).log()
