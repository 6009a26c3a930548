"""Where the queue, refreshes, receipts and evaluation meet."""

from dataclasses import replace

import polars as pl
import pytest
from changing import deployed, own_engines_are_deployments, receipts  # noqa: F401
from deployment.test_study import Refusing
from made_up import data_file, project, table, tables, trained
from test_queue import days_ago, enter
from typer.testing import CliRunner

from unfed import InputError, Project, RefusedError, UnfedError
from unfed.cli import app
from unfed.protocol.messages import GetStatus
from unfed.protocol.validating import CountColumn, Grouping, MeasureSpread, TallyGroups
from unfed.site.state.approvals import Approvals
from unfed.site.study import StudyCheck

CLOSED_FORM = {"model__kind": "closed-form"}


@pytest.mark.parametrize("order", [{"ids": ["a-person-0001"]}, {"sites": "c"}, {"classes": "c2"}])
def test_a_second_case_for_the_same_data_takes_nothing_from_the_first(tmp_path, order):
    made = trained(tmp_path / "p", tables("abc", classes=3), **CLOSED_FORM)
    cases = [("FIRST", 40), ("SECOND", 0), ("FIRST", 40), ("SECOND", 0)]
    queued = [made.forget(**order, later=True, reference=name, received=days_ago(n)) for name, n in cases]
    assert [one.request for one in queued] == [1, 2, 1, 2]
    assert [(due.reference, due.overdue) for due in made.queue()] == [("FIRST", True), ("SECOND", False)]
    assert [one["reference"] for one in receipts(made.forget(pending=True))] == ["FIRST", "SECOND"]
    assert made.verify().ok


def test_a_person_in_a_file_that_cannot_be_read_is_not_taken_for_nobody(tmp_path):
    frames = tables("ab")
    made = trained(tmp_path / "p", frames, **CLOSED_FORM)
    data_file(made, "a").unlink()
    for ids in (["new-person-0000"], ["new-person-0000", "b-person-0001"]):
        with pytest.raises(RefusedError, match="may be in the file of a"):
            made.forget(ids=ids, later=True)
    assert made.forget(ids=["a-person-0001"], later=True).request == 1
    assert made.forget(ids=["stranger"], at="b").status == "done"
    assert made.forget(ids=["stranger"], accept_missing=True).status == "done"

    pl.concat([frames["a"], table("new", 1)]).write_csv(data_file(made, "a"))
    assert made.forget(ids=["new-person-0000"], later=True).status == "queued"
    assert made.refresh().changes["a"].added == 0


def test_an_entry_waits_until_its_site_can_read_its_file(tmp_path):
    frames = tables("ab")
    made = trained(tmp_path / "p", frames, engine=deployed, **CLOSED_FORM)
    data_file(made, "a").unlink()
    enter(made, "a", ["new-person-0000"], reference="NEW")
    enter(made, "a", ["a-person-0001"], reference="OLD")
    assert "Entry NEW stays waiting" in " ".join(made.forget(waiting=True, later=True).notes)
    pl.concat([frames["a"], table("new", 1)]).write_csv(data_file(made, "a"))
    made.forget(waiting=True, later=True)
    assert [due.reference for due in made.queue()] == ["OLD", "NEW"]


def test_the_report_knows_that_a_fit_from_nothing_left_a_pending_request_out(tmp_path):
    made = trained(tmp_path / "p", tables("abc"), **CLOSED_FORM)
    made.forget(sites="c", later=True)
    made.train()
    assert "trained without the data of request 1," in made.report(gains=False).path.read_text()


def test_the_report_and_the_receipt_say_that_a_refresh_came_first(tmp_path):
    made = trained(tmp_path / "p", tables("abc"), **CLOSED_FORM)
    made.forget(sites="c", later=True)
    made.refresh()
    made.forget(ids=["a-person-0001"], later=True)
    page = made.report(gains=False).path.read_text()
    assert "trained without the data of request 1," in page and "not forgotten the data of request 2," in page
    made.forget(pending=True)
    made.refresh()
    said = [(made.folder / "receipts" / f"request-{number}.json").read_text() for number in (1, 2)]
    assert ["A refresh had already left" in text for text in said] == [True, False] and made.verify().ok


def test_a_mean_f1_is_not_shown_as_one_class_s(tmp_path):
    made = trained(tmp_path / "p", tables("ab", classes=3), **CLOSED_FORM)
    assert "F1→F1 of c" in CliRunner().invoke(app, ["forget", str(made.folder), "--class", "c2", "-y"]).output


def test_a_column_that_one_site_writes_otherwise(tmp_path):
    at = pl.int_range(pl.len())
    frames = {
        site: frame.with_columns(
            age=at % 70 if site == "a" else pl.lit(None, pl.String),
            ward=at % 70 if site == "a" else pl.lit("east"),
            seen=at % 70 if site == "a" else pl.date(2025, 1 + at % 12, 1),
        )
        for site, frame in tables("ab").items()
    }
    made = trained(tmp_path / "p", frames, data__exclude=["age", "ward", "seen"], **CLOSED_FORM)
    result = made.evaluate(by=["age", "ward"])
    assert result.groups["age"]["(missing)"].rows == result.sites["b"].rows
    assert any(name.endswith("or more") for name in result.groups["age"])
    assert result.groups["ward"]["(other)"].rows == result.sites["a"].rows
    assert any(note.startswith("At a, ward is") for note in result.notes)
    with pytest.raises(InputError, match="dates at some sites and numbers at others"):
        made.evaluate(by="seen")


def test_an_operator_approves_each_column_outside_the_study(tmp_path):
    frames = {
        site: frame.with_columns(sex=pl.lit("f"), town=pl.lit("Ayr")) for site, frame in tables("ab").items()
    }
    project(tmp_path / "p", frames, Refusing, data__exclude=["sex", "town"], training__rounds=1).train()
    made = Project(tmp_path / "p", engine=lambda setups: Refusing(setups, requires_approval=True))
    operators = [Approvals(made.folder / "state" / "sites" / site) for site in frames]

    def approve():
        for operator in operators:
            operator.approve(operator.asked())

    with pytest.raises(UnfedError):
        made.evaluate()
    approve()
    assert made.evaluate(by=["colour", "label"]).groups.keys() == {"colour", "label"}
    for column in ("sex", "town"):
        with pytest.raises(UnfedError, match=f"approve figures by the column '{column}'"):
            made.evaluate(by=column)
        approve()
    assert [*made.evaluate(by=["Sex", "town"]).groups["Sex"]] == ["f"]

    with made._query() as session:
        view = session.view()
    tally = TallyGroups(view, (), None, None, Grouping("faith"))
    for task in (CountColumn(view, "faith"), tally, MeasureSpread(view, (), None, None, tally.grouping, {})):
        check = StudyCheck("a", made.folder / "state" / "sites" / "a", required=True)
        check.admit(replace(tally, grouping=None))
        with pytest.raises(RefusedError, match="faith"):
            check.admit(task)
    StudyCheck("a", made.folder / "state" / "sites" / "a", required=True).admit(GetStatus(view))
    assert not operators[0].asked()
