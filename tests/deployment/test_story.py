"""Four hospitals over mutual TLS: train, erase, rehearse and redefine, and end where the in-process engine does."""

import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from deployment.harness import eventually
from made_up import id_list, tables, write

from unfed import Project
from unfed.site import hashing

pytestmark = pytest.mark.deployment
SETTINGS = {"training.rounds": 6, "training.sites_per_round": 3}


def hospitals():
    folder = Path(os.environ.get("UNFED_DATA", Path(__file__).parents[3] / "shared" / "data"))
    if not (path := folder / "heart_disease" / "heart_disease_uci.csv").exists():
        return tables("abcd")
    frame = pl.read_csv(path).with_columns(
        label=(pl.col("num") > 0).cast(int), person=pl.format("heart-person-{}", "id")
    )
    parts = frame.drop("id", "num").partition_by("dataset", as_dict=True, include_key=False)
    return {name.split()[0].lower(): part for (name,), part in sorted(parts.items())}


def assert_alike(model, expected):
    np.testing.assert_allclose(model.weights, expected.weights, rtol=0, atol=1e-5)
    np.testing.assert_allclose(model.scaler, expected.scaler, rtol=0, atol=1e-5)
    assert model.threshold == pytest.approx(expected.threshold, abs=1e-5)


def test_a_deployment_trains_and_erases_as_the_in_process_engine_does(consortium):
    frames, folder, project = hospitals(), consortium.folder, consortium.project
    data, (home, leaver, rival, _) = write(folder / "data", frames), frames
    consortium.launch(data, "--standbys", "--statistics", "--allow=sampling", "--allow=alone")
    changes = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    consortium.unfed("deploy", "agree", project, "--label=label", "--id=person", *changes)
    local, apart = (
        Project.init(folder / "local", data, label="label", id="person", settings=SETTINGS),
        Project(project),
    )
    assert apart.settings.data == local.settings.data and set(apart.settings.sites.values()) == {""}

    assert consortium.unfed("train", project)["standbys"] == local.train().standbys == sorted(frames)
    assert_alike(apart.model(), local.model())

    assert consortium.unfed("forget", project, "--site", leaver, "--yes")["method"] == "standby"
    local.forget(sites=leaver)
    assert_alike(apart.model(), before := local.model())
    assert consortium.result(leaver) == {"erased": True}
    assert not (folder / leaver / "state").exists() and not (folder / leaver / "flare").exists()
    assert consortium.status()[leaver] == {"connected": False, "role": "erased", "purge_unconfirmed": False}
    assert "taken" in consortium.unfed("deploy", "add", project, "--site", leaver, status=1)["error"]

    people = frames[home]["person"]
    person = people.filter(hashing.parts(hashing.hash_ids(people)) == hashing.PARTS.index("train"))[0]
    ids = id_list(folder, [person])
    entered = consortium.unfed("deploy", "erase", folder / home, "--ids", ids, "--reference", "CASE-1")
    assert entered == {"known": 1, "waiting": 1, "reference": "CASE-1"}
    eventually(lambda: consortium.deployment.status().waiting_people[home] == 1, "the status to show it", 5)
    erasure = consortium.unfed("forget", project, "--waiting", "--yes")
    eventually(lambda: not any(consortium.deployment.status().waiting_people.values()), "nobody to wait", 5)
    assert (erasure["scope"], erasure["exact"]) == ("1 person", True)
    local.forget(ids=ids)
    assert_alike(apart.model(), local.model())
    assert np.abs(apart.model().weights - before.weights).max() > 1e-4

    consortium.unfed("deploy", "predict", folder / home, data[home], "--out", folder / "found.csv")
    expected = local.predict(data[home], site=home, note=lambda text: None)
    np.testing.assert_allclose(pl.read_csv(folder / "found.csv")[:, -1], expected[:, -1], atol=1e-4)

    # What the site says that it signed is what the ledger holds, under the site's own key.
    log, checked = consortium.unfed("deploy", "log", folder / home, "--last=0"), apart.verify()
    [join] = [entry for entry in apart.log() if entry["kind"] == "join"]
    lanes = [lane for entry in apart.log() if entry["kind"] == "round" for lane in entry["lanes"].values()]
    assert join["keys"][home] == log["public_key"]
    assert {lane["signatures"][home] for lane in lanes if home in lane["hashes"]} == {
        signature for entry in log["entries"] for signature in entry.get("signatures", ())
    }
    assert checked.ok and checked.signatures == sum(len(lane["hashes"]) for lane in lanes) > 0

    rehearsal = consortium.unfed("compare", project, "--site", rival, "--methods=retrain,finetune")["rows"]
    expected = local.compare(sites=rival, methods=["retrain", "finetune"]).rows
    for found, row in zip(rehearsal, expected, strict=True):
        assert (found["method"], found["verdict"]) == (row["method"], row["verdict"])
        assert (found["keep_auc"], found["drift"]) == pytest.approx((row["keep_auc"], row["drift"]), abs=1e-4)

    [solved] = consortium.unfed("compare", project, "--strategies", "--methods=closed-form")["rows"]
    assert solved["global_auc"] == pytest.approx(
        local.compare_strategies("closed-form").rows[0]["global_auc"], abs=0.01
    )

    old = local.model().classes[0]
    consortium.unfed("redefine", project, f"--rename={old}=well", "--retrain", "--yes")
    local.redefine(rename={old: "well"}, retrain=True)
    assert apart.model().classes == local.model().classes and "well" in local.model().classes
    assert_alike(apart.model(), local.model())

    assert consortium.unfed("report", project, "--gains")["left_out"] == []
    page = (project / "report.html").read_text()
    assert all(word in page for word in (home, leaver, "well", "1 person"))

    assert not any((project / "deployment" / "spool").iterdir())
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in files if project in path.parents and b"-person-" in path.read_bytes()]
    secrets = [path for path in files if b"PRIVATE KEY" in path.read_bytes() or path.name == "key"]
    assert len(secrets) > 10 and {path.stat().st_mode & 0o077 for path in secrets} == {0}
