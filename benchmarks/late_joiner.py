"""A bank joins late and then leaves: with its checkpoint, and with every replay from round zero."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from unittest.mock import patch

from setups import BANK_RATES, CREDIT, CREDIT_COLUMNS, run, scratch, table

from unfed import Project
from unfed.data.split import split
from unfed.training import checkpoints

BEFORE, AFTER, REPEATS = 18, 2, 3


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def join_and_leave(folder: Path, site: str, path: Path) -> tuple[float, float, str, bytes]:
    project = Project(shutil.copytree(folder, folder.with_name("copy")))
    project.join({site: path})
    joining = timed(lambda: project.train(settings={"training.rounds": BEFORE + AFTER}))
    leaving = timed(lambda: project.forget(sites=site))
    [erasure] = (entry for entry in project.log() if entry["kind"] == "erasure")
    model = project.model().to_bytes()
    shutil.rmtree(project.folder)
    return joining, leaving, f"{erasure['method']}, {erasure['rounds']}", model


def late_joiner() -> None:
    rows, models = [], set()
    for standbys in (False, True):
        with scratch() as folder:
            parts = split(CREDIT, folder / "sites", 4, **CREDIT_COLUMNS, seed=0, rates=BANK_RATES)
            founders = {name: part.path for name, part in parts.sites.items()}
            joiner = founders.popitem()
            settings = {"model.kind": "mlp", "training.rounds": BEFORE, "erasure.standbys": standbys}
            Project.init(folder / "project", founders, **CREDIT_COLUMNS, settings=settings).train()
            runs: dict[str, list] = {"round zero": [], "checkpoint": []}
            for _ in range(REPEATS):
                with patch.object(checkpoints, "of", return_value=[]):
                    runs["round zero"].append(join_and_leave(folder / "project", *joiner))
                runs["checkpoint"].append(join_and_leave(folder / "project", *joiner))
        for start, results in runs.items():
            joining, leaving, how, ends = zip(*results, strict=True)
            seconds = f"{median(joining):.2f}", f"{median(leaving):.2f}"
            rows.append(["on" if standbys else "off", start, *seconds, how[0]])
            models |= {*ends}
    table(
        f"Seconds, median of {REPEATS}. The bank joins after round {BEFORE} of {BEFORE + AFTER}.",
        ["Standbys", "Replays start from", "`train` after the join", "`forget`", "Method, rounds"],
        rows,
    )
    print(f"\nDistinct models after the erasure: {len(models)}")


if __name__ == "__main__":
    run(late_joiner)
