"""Real processes that die, lie or don't belong. The tests share one consortium, and each leaves it whole."""

import json
import os
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from deployment.harness import eventually, kill, paused
from made_up import entries, same, tables, write

from unfed import InputError, Project
from unfed.deploy.engine import FlareEngine
from unfed.deploy.station import Station
from unfed.protocol.messages import CheckLists
from unfed.store.state import State

pytestmark = pytest.mark.deployment
HERE = Path(__file__).parent
SETTINGS = {"model.kind": "moody:build", "training.batch_size": 512, "training.local_epochs": 1}
QUORUM = "--set=deployment.quorum=0.5"


@pytest.fixture(scope="module")
def three(consortium):
    for folder in (consortium.project, *(consortium.folder / name for name in "abc")):
        folder.mkdir()
        shutil.copy(HERE / "moody.py", folder)
    consortium.start("proxy", HERE / "outgoing_proxy.py")
    data = write(consortium.folder / "data", tables())
    proxies = {"c": "http://ward:p%40ss@127.0.0.1:3128"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(HERE / "meddling"), prepend=os.pathsep)
        consortium.launch(data, "--model", "moody:build", "--allow=absences", proxies=proxies, own_keys="b")
    changes = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    consortium.unfed("deploy", "agree", consortium.project, "--label=label", "--id=person", *changes)
    return consortium


def begin_training(three, more, *options):
    """Returns how many rounds there were before."""
    done = len(entries(Project(three.project), "round"))
    three.begin("train", "train", three.project, f"--set=training.rounds={done + more}", *options)
    return done


def rounds_since(three, done):
    return entries(Project(three.project), "round")[done:]


def test_neither_end_answers_nvflares_own_requests(three):
    """Jobs, shell commands and the order to stop would come that way."""
    for workspace in (three.deployment.home.server, Station(three.folder / "a").workspace):
        (workspace / "ask").touch()
        eventually((outcomes := workspace / "outcomes").exists, "the outcomes")
        assert json.loads(outcomes.read_text()) == {"admin": "timeout", "network": "timeout"}


def test_nvflare_listens_on_no_port_but_the_servers(three):
    listening = subprocess.check_output([*three.namespace.enter, "ss", "-Hltnp"], text=True).splitlines()
    family = [
        child
        for name in ("server", *"abc")
        for child in psutil.Process(three.processes[name].pid).children(recursive=True)
    ]
    own = [line for line in listening if any(f"pid={child.pid}," in line for child in family)]
    assert {line.split()[3].rpartition(":")[2] for line in own} == {"8002"}


def test_a_site_killed_mid_round_is_waited_for_and_the_model_keeps_every_bit(three):
    (reached := three.folder / "b" / "reached").unlink(missing_ok=True)
    (hang := three.folder / "b" / "hang").touch()
    begin_training(three, 3, "--set=deployment.timeout=120")
    eventually(reached.exists, "b to be in its round")
    kill(three.processes["b"])
    hang.unlink()
    eventually(lambda: "Waiting for b" in three.said("train"), "the command to say so", 10)
    assert three.connected() == {"a", "c"}
    three.start_site("b")
    assert three.result("train")["privacy"]["secure_sums"] and "b is back" in three.said("train")

    (folder := three.folder / "undisturbed").mkdir()
    shutil.copy(HERE / "moody.py", folder)
    data = {site: three.folder / "data" / f"{site}.csv" for site in "abc"}
    local = Project.init(folder, data, label="label", id="person", settings=SETTINGS | {"training.rounds": 3})
    local.train()
    assert same(Project(three.project), local)

    [fingerprint] = {Station(three.folder / site).roster()["fingerprint"] for site in "abc"}
    eventually(lambda: f"a, b, c, with the fingerprint {fingerprint}" in three.said("a"), "the console", 5)
    assert three.unfed("deploy", "roster", three.folder / "b")["fingerprint"] == fingerprint


def test_a_site_that_sends_nan_is_dropped_from_those_rounds(three):
    (mood := three.folder / "c" / "nan").touch()
    done = begin_training(three, 2, QUORUM)
    trained = three.result("train")
    mood.unlink()
    assert not any("c" in (one["lanes"]["model"].get("weights") or ()) for one in rounds_since(three, done))
    assert np.isfinite(Project(three.project).model().weights).all()
    assert any("not finite" in note for note in trained["notes"]) and not trained["standbys"]


def test_a_site_behind_a_proxy_connects_through_it_or_says_why_not(three):
    """Site c is behind it in every test. It takes a tunnel each to check the server and to connect."""
    assert (three.folder / "proxy.out").read_text().count("localhost:8002") >= 2
    station, kit, data = (
        Station(three.folder / "barred"),
        three.folder / "c" / "site.kit",
        three.folder / "data",
    )
    with pytest.raises(InputError, match="http://HOST:PORT"):
        station.configure(kit, data=data, proxy="127.0.0.1:3128")
    station.configure(kit, data=data, proxy="http://127.0.0.1:3128")
    barred, said = three.start_site("barred"), three.folder / "barred.err"
    eventually(lambda: "Waiting" in said.read_text(), "it to try")
    kill(barred)
    assert "407 Proxy Authentication Required" in said.read_text()


def test_under_a_quorum_training_goes_on_when_a_site_is_killed_mid_round_and_the_site_rejoins(three):
    (reached := three.folder / "b" / "reached").unlink(missing_ok=True)
    (hang := three.folder / "b" / "hang").touch()
    (slow := three.folder / "a" / "slow").touch()
    done = begin_training(three, 30, QUORUM)
    eventually(reached.exists, "b to be in its round")
    kill(three.processes["b"])
    hang.unlink(), reached.unlink()

    def without_b():
        latest = [entry["asked"] for entry in Station(three.folder / "a").log() if entry["task"] == "Train"][
            -1
        ]
        return latest["round"] > done and latest["summed with"] == [["a", "c"]]

    eventually(without_b, "a round without b")
    three.start_site("b")
    eventually(lambda: reached.exists() or three.processes["train"].poll() is not None, "b to train again")
    slow.unlink()
    three.result("train")
    first, second, *_, last = rounds_since(three, done)
    assert (first["silent"], first["absent"], second["absent"], last["absent"]) == (["b"], [], ["b"], [])
    assert [[*one["lanes"]["model"]["weights"]] for one in (second, last)] == [["a", "c"], ["a", "b", "c"]]


def test_the_same_command_resumes_after_the_server_is_killed_and_outlasts_a_pause(three):
    (reached := three.folder / "a" / "reached").unlink(missing_ok=True)
    (hang := three.folder / "a" / "hang").touch()
    done = begin_training(three, 3)
    eventually(reached.exists, "a to be in its round")
    kill(three.processes["server"])
    hang.unlink()
    assert "The server has stopped" in three.result("train", status=1)["error"]
    three.start_server()
    three.await_sites("abc")
    reached.unlink(), hang.touch()
    begin_training(three, 3, "--set=deployment.timeout=60")
    eventually(lambda: reached.exists() or three.processes["train"].poll() is not None, "a to train again")
    with paused(three.processes["server"]):
        hang.unlink()
        time.sleep(7)
    assert three.result("train")["rounds"] == done + 3
    assert [[*one["lanes"]["model"]["weights"]] for one in rounds_since(three, done)] == [["a", "b", "c"]] * 3
    assert Project(three.project).verify().ok and not any((three.project / "deployment" / "spool").iterdir())


def test_a_cut_line_shows_within_seconds_and_the_engine_waits_for_the_site(three):
    ask = dict.fromkeys("abc", CheckLists((), (), 0))
    with closing(FlareEngine(three.deployment.home, [], 600, State())) as engine:
        assert [site for site, _ in engine.run(ask)] == ["a", "b", "c"]
        with paused(three.processes["proxy"]):
            began = time.monotonic()
            eventually(lambda: three.connected() == {"a", "b"}, "c to show as cut off", 5)
            assert [site for site, _ in engine.run(ask)] == ["a", "b"]
            assert time.monotonic() - began < 20 and "cut off" in three.said("c").splitlines()[-1]
            assert engine.wait_for("ab", 0) and not engine.wait_for("abc", 0.5)
        assert engine.wait_for("abc", 60)
        assert [site for site, _ in engine.run(ask)] == ["a", "b", "c"]
    eventually(lambda: "is connected" in three.said("c").splitlines()[-1], "c to say so")


def test_the_next_command_meets_new_options_and_a_new_worker(three):
    import psutil

    def workers():
        family = psutil.Process(three.processes["a"].pid).children(recursive=True)
        return {one.pid for one in family if one.ppid() != three.processes["a"].pid}

    site, before = three.folder / "a", eventually(workers, "a worker")
    three.unfed("deploy", "site", site, "--require-approval")
    begin_training(three, 1)
    assert "unfed deploy approve" in three.result("train", status=2)["error"]
    eventually(lambda: three.deployment.status().awaiting_approval == ["a"], "the status to show it", 5)
    eventually(lambda: "waits for your approval" in three.said("a"), "the console to show it", 5)
    eventually(lambda: not before & workers(), "the command's worker to end", 5)
    approved = three.unfed("deploy", "approve", site, "--yes")["approved"]
    assert {"setting": "model.kind", "approved": None, "asked": "moody:build"} in approved
    done = begin_training(three, 1)
    assert three.result("train")["rounds"] == done + 1


def test_a_kit_from_another_consortium_is_refused_at_both_ends(three):
    folder, data = three.folder, three.folder / "data" / "a.csv"
    foreign = Path(three.unfed("deploy", "init", folder / "other", "--site=d")["kits"]["d"])
    refusal = three.unfed("deploy", "site", folder / "d", "--kit", foreign, "--data", data, status=1)
    assert "another consortium's" in refusal["error"]

    ours = three.project / "deployment" / "kits" / "a.kit"
    three.start("knock", HERE / "visitors.py", ours, ours, foreign)
    assert three.result("knock") == [True, False]


def test_the_commands_of_nvflares_remote_shell_read_nothing_at_a_site(three):
    import psutil

    children = psutil.Process(three.processes["a"].pid).children()
    [client] = [child for child in children if "unfed.deploy.worker" not in child.cmdline()]
    for command in (["cat"], ["head"], ["tail"], ["grep", "person"], ["ls"]):
        found = subprocess.run(
            [*command, three.folder / "data" / "a.csv"], env=client.environ(), capture_output=True
        )
        assert found.stdout == b"unfed allows no shell commands.\n"
