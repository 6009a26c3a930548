"""What the tests of refreshes and of the queue share."""

import json
from functools import partial
from pathlib import Path

import pytest
from deployment.test_gate import Gated
from made_up import write

from unfed import Project
from unfed.api.opening import Opener

deployed = partial(Gated, allows=frozenset(), new_key=None)
"""Sites that get only bytes, have keys of their own, and allow nothing that would undo the masks."""

FAMILIES = {"mlp": {}, "closed-form": {}, "trees": {"model__trees": 3, "model__depth": 2}}
every_family = pytest.mark.parametrize(
    "family", [pytest.param({"model__kind": kind, **more}, id=kind) for kind, more in FAMILIES.items()]
)
here_and_deployed = pytest.mark.parametrize("engine", [None, deployed], ids=["here", "deployed"])


@pytest.fixture(autouse=True)
def own_engines_are_deployments(monkeypatch):
    """So their sites share no key, and each knows only the lists that it was asked for."""
    monkeypatch.setattr(Opener, "deployed", property(lambda opener: opener.engine is not None))


def new_project(made, folder, frames):
    """With the same schema and settings, trained on those rows."""
    paths = write(folder.with_name(f"{folder.name}-data"), frames)
    folder.mkdir()
    text = (made.folder / "unfed.toml").read_text()
    sites = "".join(f"{site} = {json.dumps(str(path))}\n" for site, path in paths.items())
    (folder / "unfed.toml").write_text(f"format = 2\n[sites]\n{sites}{text[text.index('[data]') :]}")
    (fresh := Project(folder)).train()
    return fresh


def receipts(erasure):
    return [json.loads(Path(path).read_text())["receipt"] for path in erasure.receipts]
