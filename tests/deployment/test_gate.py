"""What a site does with bytes from a coordinator that it does not trust. No process is started."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from made_up import data_file, id_list, tables, trained

from unfed import RefusedError, tasks
from unfed.config import ModelSettings
from unfed.federation import wire
from unfed.federation.gate import Gate
from unfed.federation.local import SiteSetup


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("gate") / "p", training__rounds=1)


@pytest.fixture
def view(made):
    return tasks.View(made.settings.data, made.settings.model, 1, {"c0": "c0", "c1": "c1"})


@pytest.fixture
def ask(made, tmp_path):
    def ask(task, source=None, **policy):
        setup = SiteSetup("a", source or data_file(made, "a"), tmp_path / "state", independent=True, **policy)
        gate = Gate(setup, tmp_path / "log", tmp_path / "erased")
        return wire.decode(gate.answer(task if isinstance(task, bytes) else wire.encode(task)))

    return ask


def test_the_sites_own_minimum_group_holds_whatever_the_task_says(made, view, ask):
    few = tasks.Evaluate(view, (made.model(),), tasks.Rows(limit=5))
    assert (ask(few).rows, ask(few, min_group=10).rows) == (5, 0)
    train = tasks.Train(view, (tasks.Lane(made.model(), tasks.Recipe(1, 32, 0.1), 0),))
    assert ask(train, min_group=10).lanes[0].rows > 100 and ask(train, min_group=500).lanes == (None,)
    assert isinstance(ask(tasks.Measure(view), min_group=500), RefusedError)


def test_a_model_that_the_site_has_not_named_is_not_imported(view, ask, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    reply = ask(
        tasks.Measure(replace(view, model=ModelSettings(kind="planted:build"))), own_model="ours:build"
    )
    assert "has not agreed to run planted:build" in str(reply) and not (tmp_path / "ran").exists()


def test_tokens_and_hashes_can_not_name_other_files(made, view, ask, tmp_path):
    lane = tasks.Lane(made.model(), tasks.Recipe(1, 32, 0.1), 0)
    for task in (
        tasks.FindPeople(view, "../out", True),
        tasks.Personalise(view, lane, "../out"),
        tasks.Purge(False, (), ("../out",), ()),
        tasks.Measure(replace(view, absent_people=("../out",))),
    ):
        assert "malformed" in str(ask(task))
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_what_is_no_task_is_refused(view, ask):
    mistyped = tasks.Measure(replace(view, min_group="1"))
    for content in (b"", b"not a message", tasks.Done(), tasks.Sums(1, (np.zeros(2),)), mistyped):
        assert "does not know that task" in str(ask(content))


def test_a_cell_in_an_error_stays_in_the_sites_log(view, ask, tmp_path):
    tables("a")["a"].with_columns(label=pl.lit("Jo-the-patient")).write_csv(source := tmp_path / "a.csv")
    replies = [ask(tasks.Survey(view), source).problem, str(ask(tasks.Measure(view), source))]
    assert all("stays at the site" in reply and "Jo-the" not in reply for reply in replies)
    log = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [(entry["task"], "Jo-the" in entry["problem"]) for entry in log] == [
        ("Survey", True),
        ("Measure", True),
    ]


def test_a_crash_crosses_without_its_traceback(made, view, ask):
    short = replace(made.model(), weights=np.zeros(3, np.float32))
    assert "stays at the site" in str(ask(tasks.Evaluate(view, (short,), tasks.Rows())))


def test_an_erased_site_only_confirms_its_erasure(view, ask, tmp_path):
    ask(tasks.Enrol(view))
    order = tasks.Purge(True, (), (), ())
    assert ask(order) == ask(order) == tasks.Done() and not (tmp_path / "state").exists()
    assert "was erased" in str(ask(tasks.Enrol(view)))


def test_no_task_brings_back_the_people_erased_at_a_site(made, view, ask, tmp_path):
    ids = id_list(tmp_path, tables()["a"]["person"][:100])
    ask(tasks.Enrol(view))
    ask(tasks.FindPeople(view, "a" * 16, True), id_list=ids)
    ask(tasks.Purge(False, (), ("a" * 16,), ()))
    ask(tasks.FindPeople(view, "a" * 16, True), id_list=id_list(tmp_path, ["nobody"]))
    ask(tasks.Purge(False, (), ("a" * 16,), ()))
    assert ask(tasks.Survey(view)).rows == 140
    without_ids = replace(view, schema=view.schema.model_copy(update={"id": None}))
    assert isinstance(ask(tasks.Enrol(without_ids)), RefusedError)
    assert isinstance(ask(tasks.Measure(without_ids)), RefusedError)
    assert isinstance(ask(tasks.Describe("person", None, {})), RefusedError)


def test_a_sparse_column_and_a_rare_class_give_away_no_single_row(made, view, ask, tmp_path):
    first = pl.int_range(pl.len()) < 5
    sparse = tables()["a"].with_columns(
        x=pl.when(first).then("x"), label=pl.when(first).then(pl.lit("c0")).otherwise(pl.lit("c1"))
    )
    sparse.write_csv(source := tmp_path / "sparse.csv")
    moments, x = ask(tasks.Measure(view), source, min_group=10), view.schema.numbers.index("x")
    assert (moments.counts[x], moments.means[x]) == (0, 0) and moments.counts[x + 1] > 100
    counts, sums = ask(tasks.Activations(view, made.model(), tasks.Rows()), source, min_group=10).arrays
    assert counts[0] == 0 and not sums[0].any() and sums[1].any()
