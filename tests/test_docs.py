"""The manual's examples run, and its references match the code."""

import dataclasses
import inspect
import re
import runpy
import shlex
from importlib import import_module
from pathlib import Path

import pytest
import typer
from made_up import entries, table, tables, trained, write
from typer.testing import CliRunner

from unfed import Project
from unfed.cli import app
from unfed.config import file as config_file
from unfed.erasure.methods import METHODS
from unfed.families.neural.strategies import STRATEGIES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    return [
        shlex.split(line.partition(" > ")[0], comments=True)[1:]
        for line in lines
        if line.startswith("unfed ")
    ]


@pytest.fixture
def study(tmp_path, monkeypatch):
    names = ("north", "south", "west", "applicants")
    write(tmp_path, {name: table(name).rename({"label": "default", "person": "ID"}) for name in names})
    (tmp_path / "people.txt").write_text("north-person-0001\n")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/closed-form.md", "docs/trees.md"])
def test_the_walk_throughs_run(study, page):
    for words in commands(page):
        result = CliRunner().invoke(app, words + ["--yes"] * (words[0] == "forget"))
        assert result.exit_code == 0, result.output
    assert Project("study").verify().receipts


def test_the_python_example_runs(study, capsys):
    exec(blocks("docs/python.md", "python")[0])
    assert "standby True clear" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for words in commands(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        command.make_context("unfed", words)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_example_method_erases_a_site(tmp_path, monkeypatch):
    (tmp_path / "shrink.py").write_text(blocks("docs/architecture.md", "python")[0])
    monkeypatch.setitem(METHODS, "shrink", runpy.run_path(tmp_path / "shrink.py")["METHOD"])
    erasure = trained(tmp_path / "p", tables()).forget(sites="c", method="shrink")
    assert (erasure.status, erasure.method, erasure.exact) == ("done", "shrink", False)


def test_the_example_strategy_weighs_every_site_alike(tmp_path, monkeypatch):
    (tmp_path / "equal.py").write_text(blocks("docs/architecture.md", "python")[1])
    monkeypatch.setitem(STRATEGIES, "equal", runpy.run_path(tmp_path / "equal.py")["STRATEGY"])
    last = entries(trained(tmp_path / "p", training__strategy="equal"), "round")[-1]
    assert last["lanes"]["model"]["weights"] == pytest.approx(dict.fromkeys("abc", 1 / 3))


def test_the_reference_has_every_method_argument_and_field():
    page = (ROOT / "docs" / "python.md").read_text()
    for name, method in inspect.getmembers(Project, lambda one: callable(one) and inspect.isroutine(one)):
        if not name.startswith("_"):
            assert f"{name}(" in page
            assert [
                p
                for p in inspect.signature(method).parameters
                if p not in (*re.findall(r"\w+", page), "self", "options", "engine")
            ] == []
    homes = "api.founding training.run training.tracking erasure.request erasure.redefine erasure.compare"
    homes += " targets.metrics erasure.people erasure.repair report.page export.bundle store.verification"
    homes += " erasure.refresh store.due protocol.messages validation.results"
    modules = [import_module(f"unfed.{name}") for name in homes.split()]
    results = re.findall(r"^\| `([A-Z]\w+)` \| (.*)", page.partition("## Errors")[0], re.MULTILINE)
    assert len(results) > 10
    for name, listed in results:
        kind = next(getattr(module, name) for module in modules if hasattr(module, name))
        assert {field.name for field in dataclasses.fields(kind)} <= set(re.findall(r"`(\w+)`", listed)), name


def test_every_setting_and_erasure_method_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    names = [name.rpartition(".")[2] for name in config_file._setting_names()]
    assert [name for name in (*names, *METHODS) if not re.search(rf"[`.]{name}[`.]", manual)] == []
