"""The manual's examples run, and its references match the code."""

import dataclasses
import inspect
import math
import re
import runpy
import shlex
from importlib import import_module
from pathlib import Path

import pytest
import typer
from made_up import entries, table, tables, trained, write
from torch import nn
from typer.testing import CliRunner

from unfed import Project
from unfed.api.validation import validate
from unfed.cli import app
from unfed.config import file as config_file
from unfed.config.defaults import BUILT_IN_NETWORKS
from unfed.config.settings import Settings
from unfed.coordinator.private import require_private_form
from unfed.erasure.methods import METHODS
from unfed.errors import InputError
from unfed.families.base import family_of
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


def own_module(input_shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), classes))


KINDS = {
    "`mlp`": ["mlp"],
    "Image networks": [kind for kind in BUILT_IN_NETWORKS if kind != "mlp"],
    "Own module": [f"{__name__}:own_module"],
    "`closed-form`": ["closed-form"],
    "`trees`": ["trees"],
}
TABLE, IMAGES = (
    {"kind": "table", "numbers": ["x"]},
    {"kind": "images", "height": 16, "width": 16, "channels": 1},
)
# For each row that the validator decides, the settings that use its feature.
FEATURES = {
    "Tables": {"data": TABLE},
    "Images": {"data": IMAGES},
    "Several inputs": {"data": TABLE | {"inputs": ["x", "note"], "texts": ["note"]}},
    "Several labels": {"data": {"label_columns": ["a", "b"]}},
    "Own encoder": {"model": {"encoder": "own_models:batch_encoder"}},
    "Monotone columns": {"data": TABLE, "model": {"monotone": {"x": 1}}},
    "Differential privacy": {"privacy": {"epsilon": 3}},
}
WITH_NOISE = FEATURES | {
    "Strategies": {"training": {"strategy": "fedprox"}},
    "Sampled sites": {"training": {"sites_per_round": 1}},
    "Standbys": {"erasure": {"standbys": True}},
    "Masked sums": {"privacy": {"secure_sums": True}},
}


def combination(row, column):
    lines = (ROOT / "docs" / "combinations.md").read_text().splitlines()
    head, *rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[:2] == "| "]
    [cells] = [cells for cells in rows if cells[0].lstrip("[").startswith(row)]
    cell = cells[head.index(column)]
    assert re.match(r"Yes|No: \w|$", cell)
    return cell


def settings_of(kind, feature, **privacy):
    data = feature.get("data", {})
    usual = {} if "kind" in data else IMAGES if kind in KINDS["Image networks"] else TABLE
    return Settings.model_validate(
        feature
        | {
            "sites": {"a": "a.csv", "b": "b.csv"},
            "data": {"classes": ["a", "b"]} | usual | data,
            "model": {"kind": kind} | feature.get("model", {}),
            "privacy": privacy | feature.get("privacy", {}),
        }
    )


def accepted(settings):
    try:
        validate(settings)
        require_private_form(family_of(settings.model, settings.data), settings)
    except InputError:
        return False
    return True


@pytest.mark.parametrize("column", KINDS)
def test_the_combinations_are_what_the_validator_and_the_families_say(column):
    for kind in KINDS[column]:
        for row, feature in FEATURES.items():
            cell = combination(row, column)
            allowed = cell.startswith("Yes") and f"not `{kind}`" not in cell
            assert accepted(settings_of(kind, feature)) == allowed, (kind, row)
        settings = settings_of(kind, {})
        family = family_of(settings.model, settings.data)
        facts = dict.fromkeys(["Strategies", "Sampled sites", "Checkpoints"], family.incremental) | {
            "Standbys": "standbys" in family.offers,
            "Approximate methods": "gradients" in family.offers,
            "Solved head": family.incremental and bool(family.network(["a", "b"]).solvable),
            "GPU": family.device("cuda") == "cuda",
        }
        assert {row: combination(row, column).startswith("Yes") for row in facts} == facts, kind
        assert (combination("GPU", column) == "Yes") == (family.device("auto") == "auto")


def test_the_combinations_with_noise_are_what_the_validator_says():
    for row, feature in WITH_NOISE.items():
        if cell := combination(row, "With differential privacy"):
            kinds = [kind for kind in ("mlp", "closed-form", "trees") if accepted(settings_of(kind, feature))]
            private = [accepted(settings_of(kind, feature, epsilon=3)) for kind in kinds]
            assert kinds and any(private) == cell.startswith("Yes"), row


def test_every_setting_and_erasure_method_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    names = [name.rpartition(".")[2] for name in config_file._setting_names()]
    assert [name for name in (*names, *METHODS) if not re.search(rf"[`.]{name}[`.]", manual)] == []
