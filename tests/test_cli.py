import json
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import typer
from made_up import id_list, images, table, trained
from typer.testing import CliRunner

from unfed import Project, __version__
from unfed.cli import app


def unfed(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def answer(*words, status=0):
    return json.loads(unfed(*words, "--json", status=status).stdout)


@pytest.fixture
def folder(tmp_path):
    return trained(tmp_path / "p", {name: table(name, classes=3) for name in "abc"}).folder


def test_from_one_file_to_predictions(tmp_path):
    table("all", 900, classes=3).write_csv(file := tmp_path / "all.csv")
    parts = answer("split", file, "--out", tmp_path / "sites", "--sites", 3, "--label", "label")["sites"]
    unskewed = unfed("split", file, "--out", tmp_path / "other", "--sites", 3, "--alpha", 0.1, status=2)
    assert "goes with --by dirichlet" in unskewed.output
    sites = [f"--site={name}={part['path']}" for name, part in parts.items()]
    folder = tmp_path / "p"
    shown = unfed(
        "init", folder, *sites, "--id", "person", "--set", "training.rounds=5", "--set", "model.hidden=16,8"
    )
    assert "Categories (1): colour" in shown.stdout and "Often missing (1): noise" in shown.stdout
    assert "hidden = [16, 8]" in (folder / "unfed.toml").read_text()
    assert answer("train", folder)["rounds"] == 5

    rows = answer("compare", folder, "--site", "site-1", "--methods", "finetune")["rows"]
    assert [row["method"] for row in rows] == ["none", "finetune", "retrain"]
    assert {"seconds", "rounds", "verdict", "keep_f1", "keep_auc", "drift", "mia_auc"} <= rows[1].keys()
    erased = answer("forget", folder, "--site", "site-1", "--yes", "--received", "2026-03-01")
    assert (erased["method"], erased["exact"], erased["verdict"]) == ("standby", True, "clear")
    assert answer("redefine", folder, "--merge", "c0,c1=low", "--rename", "c2=high", "--yes")["classes"] == [
        "low",
        "high",
    ]

    assert answer("predict", folder, file, "--out", tmp_path / "out.csv")["rows"] == 900
    assert pl.read_csv(tmp_path / "out.csv").columns == ["person", "prediction", "p_low", "p_high"]
    assert answer("verify", folder)["ok"]
    log = unfed("log", folder).stdout
    assert "train: 5 rounds" in log and "request 1: standby, exact" in log and "c0+c1 → low" in log


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["compare", "--class", "c1"], "drop-output"),
        (["compare", "--each-class", "--methods", "shapley"], "each class in turn"),
        (["compare", "--strategies", "--seeds", 2], "alone"),
        (["compare", "--site", "a", "--seeds", 2], "with another seed"),
        (["forget", "--site", "a", "--dry-run"], "the standbys for b, c"),
        (["forget", "--site", "a", "--dry-run"], "nothing was recorded"),
        (["forget", "--class", "c1", "--audit", "full", "--yes"], "Not run: loss attack, calibrated attack."),
        (["forget", "--site", "a", "--audit", "full", "--yes"], "calibrated attack"),
        (["redefine", "--rename", "c0=[bold]x", "--yes"], "[bold]x"),
    ],
)
def test_summaries(folder, words, expected):
    assert expected in unfed(words[0], folder, *words[1:]).stdout


def test_without_a_terminal_forget_shows_the_purge_and_needs_yes(folder):
    result = unfed("forget", folder, "--site", "a", status=1)
    assert "This purges" in result.stdout and "--yes" in result.stderr
    assert "request" not in unfed("log", folder).stdout


def test_a_stopped_request_exits_with_1_and_can_be_withdrawn(folder):
    strict = ["--set", "audit.utility_budget=0", "--set", "erasure.recovery_rounds=1"]
    assert (
        answer("forget", folder, "--site", "a", "--method", "negate", "--yes", *strict, status=1)["status"]
        == "stopped"
    )
    assert "Request 1 is pending" in unfed("log", folder).stdout
    assert answer("withdraw", folder, 1)["scope"] == "site a"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "--set", "training.round=3"], "Did you mean 'training.rounds'"),
        (["train", "--set", "training.strategy=fedkpr"], "Did you mean 'fedkper'"),
        (["train", "--set", "training.lr=-1"], "greater than 0"),
        (["train", "--set", "rounds"], "KEY=VALUE"),
        (["forget", "--yes"], "one of --site"),
        (["forget", "--site", "a", "--audit", "ful"], "Did you mean 'full'"),
        (["forget", "--ids", "nowhere.txt", "--yes"], "nowhere.txt"),
        (["predict", "nowhere.csv", "--out", "x.csv"], "nowhere.csv"),
        (["join", "--site", "../up=x.csv"], "can't name a site"),
    ],
)
def test_bad_input_exits_with_2_and_says_what_is_wrong(folder, words, message):
    assert message in answer(words[0], folder, *words[1:], status=2)["error"]


def test_predictions_never_overwrite_a_sites_data(folder, tmp_path):
    data = tmp_path / "p-data"
    before = (data / "a.csv").read_bytes()
    unfed("predict", folder, data / "b.csv", "--out", data / "a.csv", status=2)
    assert (data / "a.csv").read_bytes() == before


def test_a_receipt_is_checked_with_only_the_public_key(folder):
    receipt = folder / answer("forget", folder, "--site", "a", "--yes")["receipt"]
    key = ["--key", folder / "receipts" / "public-key.pem"]
    assert answer("verify", receipt, *key)["ok"]
    text = receipt.read_text()
    assert "compliant" not in text and "anonymous" not in text
    receipt.write_text(text.replace('"standby"', '"retrain"'))
    assert "was changed" in answer("verify", receipt, *key, status=1)["problems"][0]
    assert not answer("verify", folder, status=1)["ok"]


def test_help_version_log_and_verify_do_without_torch(folder):
    unfed("forget", folder, "--site", "a", "--yes")
    for words in (["--help"], ["--version"], ["log", folder], ["verify", folder]):
        ran = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "unfed", *words], capture_output=True, text=True
        )
        assert ran.returncode == 0 and " typer\n" in ran.stderr and " torch\n" not in ran.stderr


def test_the_version():
    assert unfed("--version").stdout == f"unfed {__version__}\n"


def every_command(command):
    yield command
    for child in getattr(command, "commands", {}).values():
        yield from every_command(child)


def test_every_command_and_option_has_help_that_any_console_can_show():
    commands = list(every_command(typer.main.get_command(app)))
    texts = {(one.name, None): one.help for one in commands}
    texts |= {(one.name, option.name): option.help for one in commands for option in one.params}
    assert ("forget", "as_json") in texts and ("renew", "verbose") in texts
    assert [key for key, text in texts.items() if not (text and text.isascii())] == []


@pytest.mark.parametrize(("before", "after"), [(1, 0), (0, 1), (1, 1)])
def test_verbose_logs_once_to_standard_error_and_names_nobody(folder, tmp_path, before, after):
    ids = id_list(tmp_path, ["a-person-0001"])
    words = ["forget", folder, "--ids", ids, "--yes", "--json"]
    result = unfed(*["--verbose"] * before, *words, *["--verbose"] * after)
    assert json.loads(result.stdout)["status"] == "done"
    assert result.stderr.count(f"unfed {__version__} on Python") == 1 and "person-0" not in result.stderr
    assert unfed("log", folder).stderr == ""


def test_verbose_says_where_an_error_arose_without_its_values(folder):
    result = unfed("forget", folder, "--ids", "a-person-0001", "--verbose", status=2)
    *log, _ = result.stderr.splitlines()
    assert "InputError at" in log[-1] and "person" not in "".join(log)


def test_the_library_is_silent_until_logging_is_set_up(monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    logging.getLogger("unfed.anything").warning("unheard")
    assert capsys.readouterr().err == ""


def test_log_shows_which_training_settings_changed(folder):
    Project(folder).train(settings={"training.rounds": 5, "training.momentum": 0.5})
    assert "settings      rounds 4 → 5, momentum 0.9 → 0.5\n" in unfed("log", folder).stdout


def test_log_lists_no_sgd_settings_for_a_closed_form_model(tmp_path):
    log = unfed("log", trained(tmp_path / "p", model__kind="closed-form").folder).stdout
    assert "closed-form" in log and "batch_size" not in log


@pytest.mark.slow
@pytest.mark.parametrize(("encoding", "zurich"), [("cp1252", "Zürich"), ("ascii", r"Z\xfcrich")])
def test_output_survives_a_console_that_is_not_utf_8(tmp_path, encoding, zurich):
    folder = trained(tmp_path / "p", {name: table(name) for name in ("東京", "Zürich", "Αθήνα")}).folder

    def run(*words, status=0):
        ran = subprocess.run(
            [sys.executable, "-m", "unfed", *words],
            env=os.environ | {"PYTHONIOENCODING": encoding},
            capture_output=True,
            encoding=encoding,
        )
        assert ran.returncode == status and "Traceback" not in ran.stderr, ran.stderr
        return ran.stdout + ran.stderr

    rows = [line for line in run("forget", folder, "--site", "Αθήνα", "--yes").splitlines() if "->" in line]
    sites = [row for row in rows if row.lstrip("| ").startswith((r"\u6771\u4eac", zurich))]
    assert len(sites) == 2 and sites[0].index("->") == sites[1].index("->")
    assert r"erase site \u0391\u03b8" in run("log", folder)
    assert r"\u6771 is not a project" in run("log", tmp_path / "東", status=2)


def test_a_fallback_says_what_was_stopped_and_a_receipt_has_a_short_path(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    flags = ["--method", "drop-output", "--audit", "full", "--fallback", "--yes"]
    monkeypatch.setattr("unfed.audit.evidence._verdict", lambda *_: ("residue", "It stands out."))
    shown = unfed("forget", "p", "--class", "c1", *flags).stdout
    assert "The check stopped drop-output" in shown and "by retrain (exact)" in shown
    assert f"Receipt: {Path('p', 'receipts', 'request-1.json')}" in shown


def test_init_names_an_npzs_classes_and_tells_few_rows_from_none(tmp_path):
    pixels, labels = images("a", 400, classes=2)
    np.savez(tmp_path / "a.npz", train_images=pixels, train_labels=labels)
    np.savez(tmp_path / "b.npz", train_images=pixels[::-1], train_labels=np.r_[2, labels[1:]])
    sites = [f"--site={name}={tmp_path / name}.npz" for name in "ab"]
    lines = unfed("init", tmp_path / "p", *sites, "--set", "data.classes=x,y,z").stdout.splitlines()
    assert lines[1].split() == ["site", "rows", "x", "y", "z"]
    assert [line.split()[-1] for line in lines[3:5]] == ["0%", "<1%"]


def test_the_demo(tmp_path):
    found = answer("demo", tmp_path / "demo")
    assert found["train"]["holdout"]["accuracy"] > 0.9 and found["verify"]["ok"]
    site, people, digit = found["erasures"]
    assert (site["method"], people["method"], people["people"]["unmatched"]) == ("standby", "retrain", 0)
    assert digit["evidence"]["references"] == 19 and (digit["exact"] or digit["verdict"] != "residue")
    assert 7 not in pl.read_csv(tmp_path / "demo" / "predictions.csv")["prediction"]
    report = (tmp_path / "demo" / "report.html").read_text(encoding="utf-8")
    [(together, alone)] = re.findall(r"it has ([\d.]+), and the\s+lone models have ([\d.]+) on", report)
    assert float(together) > float(alone) + 0.03
    unfed("demo", tmp_path / "demo", status=1)
