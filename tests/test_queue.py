"""Requests that wait, requests that match nobody, and a deployed site's entries."""

import json
import shutil
from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest
from changing import (
    deployed,
    every_family,
    here_and_deployed,
    new_project,
    own_engines_are_deployments,  # noqa: F401
    receipts,
)
from made_up import data_file, entries, id_list, interrupt, project, same, table, tables, trained, write
from typer.testing import CliRunner

from unfed import InputError, Project, RefusedError, StoppedError
from unfed.cli import app
from unfed.site.entries import enter_people
from unfed.site.state.site_state import SiteState
from unfed.store.verification import verify_receipt


def days_ago(days):
    return date.today() - timedelta(days)


def enter(made, site, ids, **options):
    state = SiteState(site, made.folder / "state" / "sites" / site)
    return enter_people(state, id_list(made.folder.parent, ids), **options)[1]


def without(frames, ids):
    return {site: frame.filter(~pl.col("person").is_in(ids)) for site, frame in frames.items()}


@here_and_deployed
@every_family
def test_one_retrain_meets_the_queue_as_one_by_one_would(tmp_path, family, engine):
    frames = tables("abc", classes=3)
    made, one_by_one = (trained(tmp_path / name, frames, engine=engine, **family) for name in "pq")
    before = made.model().to_bytes()
    orders = [
        {"ids": ["a-person-0001"]},
        {"sites": "c"},
        {"classes": "c2"},
        {"ids": ["b-person-0002", "stranger"]},
    ]
    for at, order in enumerate(orders):
        queued = made.forget(**order, later=True, reference=f"CASE-{at}", received=days_ago(at))
        assert (queued.status, queued.request, queued.receipts) == ("queued", at + 1, [])
        one_by_one.forget(**order, method="retrain")
    assert made.model().to_bytes() == before
    with pytest.raises(RefusedError, match="finetune can't erase site c and class c2 and 2 people at once"):
        made.forget(pending=True, method="finetune")

    rounds, erasure = len(entries(made, "round")), made.forget(pending=True)
    assert same(made, one_by_one) and made.verify().ok and made.queue() == []
    assert len(entries(made, "round")) == 2 * rounds and len(entries(made, "version")) == 2
    stated = receipts(erasure)
    assert [(one["reference"], one["received"]) for one in stated] == [
        (f"CASE-{n}", str(days_ago(n))) for n in range(4)
    ]
    assert [one["scope"]["people"] for one in stated] == [1, 0, 0, 1]
    assert [one["ids"] and one["ids"]["unmatched"] for one in stated] == [0, None, None, 1]
    assert not (made.folder / "state" / "sites" / "c").exists()
    head = made.log()[-1]
    assert made.forget(pending=True).receipts == [] and made.log()[-1] == head


def test_queued_data_stops_training_at_once(tmp_path):
    frames, gone = tables("ab"), [f"a-person-{at:04}" for at in range(30)]
    made = trained(tmp_path / "p", frames, model__kind="closed-form")
    made.forget(ids=gone, later=True)
    assert "still pending" in " ".join(made.train().notes)
    assert same(made, new_project(made, tmp_path / "q", without(frames, gone)))


def test_a_list_that_now_matches_more_people_is_a_new_request(tmp_path):
    frames, ids = tables("ab"), ["a-person-0001", "new-person-0000"]
    made = trained(tmp_path / "p", frames, training__rounds=1)
    assert [made.forget(ids=ids, later=True).request for _ in range(2)] == [1, 1]
    pl.concat([frames["a"], table("new", 1)]).write_csv(data_file(made, "a"))
    assert made.forget(ids=ids, later=True).request == 2
    made.forget(pending=True)
    assert made.refresh(dry_run=True).rows["a"] == len(frames["a"]) - 1


@pytest.mark.parametrize("ids", ["shared", "local"])
def test_a_person_in_two_requests_counts_once(tmp_path, ids):
    frames = {site: table(site).with_columns(table("both")["person"]) for site in "ab"}
    made = trained(tmp_path / "p", frames, training__rounds=1, data__ids=ids)
    at = {"shared": (), "local": ("a", "b")}[ids]
    for numbers in ((1, 2), (2, 3), (2,)):
        made.forget(ids=[f"both-person-000{number}" for number in numbers], at=at, later=True)
    people = {"shared": "3 people", "local": "6 people"}[ids]
    assert made.forget(pending=True, dry_run=True).scope == made.forget(pending=True).scope == people


def test_a_stopped_queue_stays_pending_whole(tmp_path):
    made = trained(tmp_path / "p", tables("abc"))
    for site in "bc":
        made.forget(sites=site, later=True)
    with pytest.raises(StoppedError, match="requests 1, 2"):
        made.forget(
            pending=True, method="negate", settings={"erasure.recovery_rounds": 1, "audit.utility_budget": 0}
        )
    assert [due.request for due in made.queue()] == [1, 2] and len(entries(made, "stop")) == 2
    assert made.forget(pending=True).exact and same(made, new_project(made, tmp_path / "q", tables("a")))


def test_the_log_says_what_is_due(tmp_path):
    made = trained(tmp_path / "p", training__rounds=1)
    for at, days in enumerate((3, 31, 30)):
        made.forget(ids=[f"a-person-000{at}"], later=True, received=days_ago(days), reference=f"CASE-{days}")
    assert [(due.request, due.days_left, due.overdue) for due in made.queue()] == [
        (2, -1, True),
        (3, 0, False),
        (1, 27, False),
    ]
    shown = CliRunner().invoke(app, ["log", str(made.folder)]).output
    assert f"It is due {days_ago(1)}, overdue by 1 day (1 person, CASE-31" in shown
    settings = made.folder / "unfed.toml"
    settings.write_text(settings.read_text().replace("[erasure]", "[erasure]\ndue_days = 2"))
    pending = json.loads(CliRunner().invoke(app, ["log", str(made.folder), "--json"]).stdout)["pending"]
    assert [due["days_left"] for due in pending] == [-29, -28, -1]


@pytest.mark.parametrize(
    "order",
    [
        {"pending": True, "sites": "a"},
        {"pending": True, "later": True},
        {"pending": True, "reference": "CASE-1"},
        {"sites": "a", "later": True, "method": "retrain"},
        {"sites": "a", "in_advance": True},
    ],
)
def test_flags_that_would_be_ignored_are_refused(tmp_path, order):
    with pytest.raises(InputError):
        project(tmp_path / "p", tables("ab")).forget(**order)


def test_nobody_matched_gets_a_signed_receipt_and_bars_nobody(tmp_path):
    frames = tables("ab")
    made = trained(tmp_path / "p", frames, training__rounds=1)
    version = entries(made, "version")
    erasure = made.forget(ids=["new-person-0000"], reference="CASE-1")
    [stated] = receipts(erasure)
    assert verify_receipt(Path(erasure.receipt), made.folder / "receipts" / "public-key.pem").ok
    assert (stated["outcome"], stated["reference"], stated["model"]["changed"]) == (
        "nobody matched",
        "CASE-1",
        False,
    )
    assert entries(made, "version") == version and made.verify().ok and made.queue() == []
    pl.concat([frames["a"], table("new", 1)]).write_csv(data_file(made, "a"))
    assert made.refresh().changes["a"].added == 1

    made.forget(ids=["new-person-0000"], reference="CASE-2")
    with pytest.raises(RefusedError, match="1 of them are already erased"):
        made.forget(ids=["new-person-0000"], reference="CASE-2")
    assert receipts(made.forget(ids=["new-person-0000"], reference="CASE-3"))[0]["ids"]["already_erased"] == 1


@here_and_deployed
def test_people_listed_in_advance_never_train(tmp_path, engine):
    frames, new = tables("ab"), table("new", 12)
    made = project(tmp_path / "p", frames, engine)
    with pytest.raises(RefusedError, match="--in-advance"):
        made.forget(ids=["a-person-0001"])
    with pytest.raises(RefusedError, match="--at SITE"):
        made.forget(ids=["a-person-0001"], in_advance=True)
    [stated] = receipts(made.forget(ids=["a-person-0001"], at="a", in_advance=True))
    assert stated["outcome"] == "nothing trained yet"
    made.train()
    assert same(made, new_project(made, tmp_path / "q", without(frames, ["a-person-0001"])))

    [stated] = receipts(made.forget(ids=new["person"][:2], at="a", in_advance=True))
    assert stated["outcome"] == "nobody matched" and "barred in advance" in " ".join(stated["statements"])
    made.forget(ids=["a-person-0002", new["person"][2]], at="a", in_advance=True)
    for site in "ab":
        pl.concat([frames[site], new]).write_csv(data_file(made, site))
    assert {site: one.added for site, one in made.refresh().changes.items()} == {"a": 9, "b": 12}


def test_a_shared_id_listed_in_advance_is_barred_at_a_site_that_joins(tmp_path):
    made = trained(tmp_path / "p", tables("ab"), data__ids="shared", training__rounds=1)
    made.forget(ids=["c-person-0001"], in_advance=True)
    made.join(write(tmp_path / "later", tables("c")))
    assert made.refresh().rows["c"] == len(tables("c")["c"]) - 1


@every_family
def test_each_entry_at_a_site_gets_its_own_receipt(tmp_path, family):
    frames = tables("ab")
    made = trained(tmp_path / "p", frames, engine=deployed, **family)
    enter(made, "a", ["a-person-0001"], reference="A-1", received=days_ago(40))
    drawn = enter(made, "b", ["b-person-0001", "b-person-0002"], received=days_ago(3))
    enter(made, "a", ["stranger"], reference="A-2", received=days_ago(2))
    assert made.forget(waiting=True, dry_run=True).people.listed == 4 and not entries(made, "request")

    queued = made.forget(waiting=True, later=True)
    assert [(one["reference"], one["outcome"]) for one in receipts(queued)] == [("A-2", "nobody matched")]
    assert [(due.reference, due.overdue) for due in made.queue()] == [("A-1", True), (drawn, False)]
    enter(made, "a", ["a-person-0001"], reference="A-3")
    stated = receipts(made.forget(waiting=True))
    assert [(one["site_reference"], one["scope"]["people"]) for one in stated] == [
        ("A-1", 1),
        (drawn, 2),
        ("A-3", 1),
    ]
    gone = ["a-person-0001", "b-person-0001", "b-person-0002"]
    assert same(made, new_project(made, tmp_path / "q", without(frames, gone))) and made.verify().ok
    assert not list(made.folder.glob("state/sites/*/waiting-*"))

    enter(made, "a", ["a-person-0001"], reference="A-4")
    [again] = receipts(made.forget(waiting=True, pending=True))
    assert (again["reference"], again["ids"]["already_erased"]) == ("A-4", 1)
    assert len(list(made.folder.glob("state/sites/*/personal-*"))) == 2  # renewed after the purge


def test_an_entry_in_doubt_waits_and_holds_up_no_other(tmp_path):
    made = trained(tmp_path / "p", tables("ab"), engine=deployed, training__rounds=1)
    enter(made, "a", ["a-person-0001", "A-PERSON-2"], reference="unclear")
    with pytest.raises(RefusedError, match="Entry unclear stays waiting"):
        made.forget(waiting=True)
    enter(made, "b", ["b-person-0001"], reference="clear")
    assert [one["reference"] for one in receipts(made.forget(waiting=True))] == ["clear"]
    enter(made, "a", ["a-person-0002"], reference="spelling")
    assert {one["reference"] for one in receipts(made.forget(waiting=True))} == {"unclear", "spelling"}


def test_an_entry_at_a_site_that_has_not_trained_keeps_its_people_out_from_the_start(tmp_path):
    frames = tables("ab")
    made = project(tmp_path / "p", frames, deployed)
    with pytest.raises(RefusedError, match="--in-advance"):
        enter(made, "a", ["a-person-0001"])
    enter(made, "a", ["a-person-0001", "new-person-0000"], in_advance=True, reference="A-1")
    made.train()
    assert same(made, fresh := new_project(made, tmp_path / "q", without(frames, ["a-person-0001"])))
    assert receipts(made.forget(waiting=True))[0]["scope"]["people"] == 2
    pl.concat([frames["a"], table("new", 1)]).write_csv(data_file(made, "a"))
    made.refresh()
    assert same(made, fresh)


def test_an_entry_keeps_its_request_through_a_crash(tmp_path):
    made = trained(tmp_path / "p", tables("ab"), engine=deployed, training__rounds=1)
    enter(made, "a", ["a-person-0001"], reference="A-1")
    with pytest.raises(KeyboardInterrupt):
        Project(made.folder, engine=deployed, progress=interrupt).forget(waiting=True)
    assert [(one["request"], one["reference"]) for one in receipts(made.forget(waiting=True))] == [(1, "A-1")]


def test_a_repair_brings_back_every_kind_of_receipt_with_one_retrain(tmp_path):
    frames = tables("ab")
    made = trained(tmp_path / "p", frames)
    shutil.copytree(made.folder / "state", tmp_path / "backup")
    for stranger in ("nobody-1", "nobody-2"):
        made.forget(ids=[stranger])
    made.forget(ids=["new-person-0000"], at="a", in_advance=True)
    for site in "ab":
        made.forget(ids=[f"{site}-person-0001"], later=True)
    made.forget(pending=True)
    erased = made.model().to_bytes()
    shutil.rmtree(made.folder / "state")
    shutil.copytree(tmp_path / "backup", made.folder / "state")

    [erasure] = made.repair().erasures
    assert erasure.requests == [4, 5] and made.model().to_bytes() == erased
    assert made.verify().ok and made.verify().receipts == 5
    pl.concat([frames["a"], table("new", 1)]).write_csv(data_file(made, "a"))
    assert not made.refresh(dry_run=True).changes["a"]
