"""The ledger, the log and the receipt say whose account recorded a request."""

import json

from made_up import entries, release_0_1, trained
from typer.testing import CliRunner

from unfed.cli import app


def test_a_request_names_the_account_that_made_it(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "unfed")
    monkeypatch.setenv("SUDO_USER", "privacy-office")
    project = trained(tmp_path / "p", training__rounds=1)
    project.forget(sites="a")
    monkeypatch.setenv("SUDO_USER", "another")
    (receipt := project.folder / "receipts" / "request-1.json").unlink()
    project.train()  # writes the receipt again
    assert [entry["account"] for entry in entries(project, "request")] == ["privacy-office as unfed"]
    assert json.loads(receipt.read_text())["receipt"]["account"] == "privacy-office as unfed"
    assert "by privacy-office as unfed" in CliRunner().invoke(app, ["log", str(project.folder)]).output


def test_a_request_of_release_0_1_names_nobody(tmp_path):
    project = release_0_1(tmp_path, "network")
    earlier = entries(project, "request")
    assert earlier and not any("account" in entry for entry in earlier)
    (receipt := project.folder / "receipts" / "request-1.json").unlink()
    project.train()
    assert json.loads(receipt.read_text())["receipt"]["account"] is None
    assert CliRunner().invoke(app, ["log", str(project.folder)]).exit_code == 0
