"""Requests that are left pending while others go on."""

import json
from pathlib import Path

import pytest
from made_up import entries, interrupted, same, tables, trained

from unfed import RefusedError

PEOPLE = tables()["b"]["person"][:60].to_list()


def receipt(erasure):
    return json.loads(Path(erasure.receipt).read_text())["receipt"]


@pytest.mark.parametrize("kind", ["mlp", "closed-form"])
@pytest.mark.parametrize("waiting", [{"sites": "a"}, {"classes": "c0"}, {"ids": PEOPLE}])
def test_withdrawn_data_comes_back_into_a_model_retrained_meanwhile(tmp_path, waiting, kind):
    made, direct = (trained(tmp_path / n, tables("abcd", classes=3), model__kind=kind) for n in "pq")
    interrupted(made, **waiting)
    assert "is still pending" in " ".join(made.forget(sites="d", method="retrain").notes)
    direct.forget(sites="d", method="retrain")
    assert not same(made, direct)
    made.withdraw(1)
    made.train()
    assert same(made, direct)
    versions = len(entries(made, "version"))
    made.train()
    assert len(entries(made, "version")) == versions and made.verify().ok


def test_the_replay_waits_for_other_pending_requests_and_logs_afresh(tmp_path):
    made, direct = (trained(tmp_path / name, tables("abcde")) for name in "pq")
    interrupted(made, sites="a")
    interrupted(made, sites="b")
    for one in (made, direct):
        one.forget(sites="e", method="retrain")
    made.withdraw(1)
    assert "replays it once" in " ".join(made.train().notes)
    made.withdraw(2)
    for one in (made, direct):
        one.train(settings={"training.rounds": 6})
        one.forget(sites="a", method="fedmask", override="a test")
    assert same(made, direct)
    assert "Trained afresh" in Path(made.report(gains=False).path).read_text()


def test_pending_requests_count_towards_what_would_be_left(tmp_path):
    made = trained(tmp_path / "p", tables("ab", classes=3))
    interrupted(made, classes="c0")
    interrupted(made, sites="a")
    with pytest.raises(RefusedError, match="pending erasure of c0, that would leave fewer than two"):
        made.forget(classes="c1")
    with pytest.raises(RefusedError, match="pending erasure of a, that would leave no site"):
        made.forget(sites="b")


def test_a_rerun_keeps_or_replaces_the_reference_and_the_date(tmp_path):
    made = trained(tmp_path / "p")
    interrupted(made, sites="a", received="2026-12-01")
    stated = receipt(made.forget(sites="a", reference="CASE-7"))
    assert (stated["request"], stated["reference"], stated["received"][:10]) == (1, "CASE-7", "2026-12-01")


def test_a_receipt_counts_only_the_people_that_its_request_erased(tmp_path):
    made = trained(tmp_path / "p")
    made.forget(ids=PEOPLE[:3])
    assert receipt(made.forget(ids=PEOPLE[:5]))["scope"]["people"] == 2
