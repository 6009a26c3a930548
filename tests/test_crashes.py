"""Die at any write, run the command again, and get the project of an undisturbed run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from made_up import data_file, id_list, same, table, tables, trained

from unfed import Project


def stored(project):
    """The files, but for the random tokens in their names."""
    paths = [path.relative_to(project.folder) for path in project.folder.rglob("*") if path.is_file()]
    return sorted(
        str(path.with_name("erased") if path.name.startswith("erased-") else path) for path in paths
    )


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    ("command", "how", "least"),
    [
        ("train", "kill", 20),
        ("forget-site", "kill", 25),
        ("forget-people", "kill", 25),
        ("forget-pending", "kill", 25),
        ("refresh", "kill", 15),
        ("redefine", "kill", 8),
        ("forget-site", "full-disk", 25),
        ("train", "ctrl-c", 20),
    ],
)
def test_every_point_of_failure(tmp_path, command, how, least):
    made = trained(tmp_path / "p", tables("ab", classes=3), training__rounds=3, training__strategy="fedavg")
    id_list(tmp_path, ["a-person-0001", "b-person-0002"])
    if command == "forget-pending":
        made.forget(ids=["a-person-0001"], later=True)
        made.forget(classes="c2", later=True)
    if command == "refresh":
        table("a", 260, classes=3).write_csv(data_file(made, "a"))
    program = [sys.executable, Path(__file__).with_name("crashing.py"), made.folder, command, how]
    points = int(subprocess.run(program, capture_output=True, check=True).stdout)
    assert points >= least

    undisturbed = Project(tmp_path / f"{how}-{points}")
    assert not same(made, undisturbed)
    for point in range(points):
        resumed = Project(tmp_path / f"{how}-{point}")
        assert stored(resumed) == stored(undisturbed), point
        assert same(resumed, undisturbed) and resumed.verify().ok, point
        assert not resumed._store.read().with_status("pending", "committed"), point
        assert command != "refresh" or not any(resumed.refresh(dry_run=True).changes.values()), point
