"""What a queue of requests costs, and a consortium's year. Both use the diabetes data, as five hospitals.

python benchmarks/request_queue.py [cost] [year]
"""

import json
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from setups import DATA, FEDAVG, run, scratch, table
from typer.testing import CliRunner

from unfed import Project
from unfed.cli import app

ID, LABEL, SITES = "patient_nbr", "readmitted", ("north", "south", "east", "west", "late")
REQUESTS, REPEATS = 50, 3


def hospitals() -> dict[str, pl.DataFrame]:
    """A third of the patients: each hospital's stays in the order of admission, labelled by readmission in 30 days."""
    stays = pl.read_csv(DATA / "diabetes_readmission" / "diabetic_data.csv", infer_schema=False)
    stays = stays.filter(pl.col(ID).cast(int) // 45 % 3 == 0)
    stays = stays.sort(pl.col("encounter_id").cast(int)).drop("encounter_id")
    stays = stays.with_columns(pl.when(pl.col(LABEL) == "<30").then(1).otherwise(0).alias(LABEL))
    # The data set's patient numbers are nearly all multiples of 9.
    return {site: stays.filter(pl.col(ID).cast(int) // 9 % len(SITES) == at) for at, site in enumerate(SITES)}


def write(folder: Path, frames: dict[str, pl.DataFrame]) -> dict[str, Path]:
    folder.mkdir(exist_ok=True)
    for site, frame in frames.items():
        frame.write_csv(folder / f"{site}.csv")
    return {site: folder / f"{site}.csv" for site in frames}


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of the CPU."""
    began = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - began[0], time.process_time() - began[1]


def cost() -> None:
    frames, rows = hospitals(), []
    people = pl.concat(frames.values())[ID].unique(maintain_order=True).sample(REQUESTS, seed=0).to_list()
    for kind in ("mlp", "closed-form"):
        with scratch() as folder:
            settings = FEDAVG | {"model.kind": kind, "erasure.standbys": False}
            project = Project.init(
                folder / "trained", write(folder, frames), label=LABEL, id=ID, settings=settings
            )
            project.train()
            queued = Project(shutil.copytree(project.folder, folder / "queued"))
            recording = [timed(partial(queued.forget, ids=[person], later=True)) for person in people]
            one, many = [], []
            for at in range(REPEATS):
                alone = Project(shutil.copytree(project.folder, folder / f"one-{at}"))
                together = Project(shutil.copytree(queued.folder, folder / f"many-{at}"))
                one.append(timed(partial(alone.forget, ids=people[:1])))
                many.append(timed(partial(together.forget, pending=True)))
            assert together.verify().receipts == REQUESTS
            for at, clock in enumerate(("clock", "CPU")):
                each, single, whole = (median(times[at] for times in runs) for runs in (recording, one, many))
                rows.append([kind, clock, each, single, whole, whole / single])
    headings = [
        "Model",
        "Seconds of",
        "`--later`, each",
        "One request",
        f"`--pending`, {REQUESTS}",
        "Retrains",
    ]
    table(f"{REQUESTS} queued requests against one", headings, rows)


def cli(*arguments: object) -> dict:
    """In this process, which saves starting Python for each command."""
    done = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    if done.exit_code:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def year() -> None:
    """Files grow monthly and labels get corrected. 100 people ask to be erased, west leaves and late joins."""
    whole, random, rows, erased = hospitals(), np.random.default_rng(0), [], []
    members = [site for site in SITES if site != "late"]

    def files(month: int) -> dict[str, pl.DataFrame]:
        return {site: whole[site].head(len(whole[site]) * (12 + month) // 24) for site in members}

    with scratch() as folder:
        study, ids = folder / "study", folder / "ids.txt"
        sites = [
            word for site, path in write(folder, files(0)).items() for word in ("--site", f"{site}={path}")
        ]
        cli(
            "init",
            study,
            *sites,
            "--label",
            LABEL,
            "--id",
            ID,
            "--set",
            "training.rounds=5",
            "--set",
            "training.strategy=fedavg",
        )
        cli("train", study)
        for month in range(1, 13):
            known = pl.concat(files(month - 1).values()).filter(~pl.col(ID).is_in(erased))[ID]
            for person in known.unique(maintain_order=True).sample(8 + (month <= 4), seed=month):
                erased.append(person)
                ids.write_text(f"{person}\n")
                cli("forget", study, "--ids", ids, "--later", "--reference", f"CASE-{len(erased)}")
            if month == 5:
                cli("forget", study, "--site", "west", "--later")
                members.remove("west")
            wrong = pl.int_range(pl.len()).is_in(random.choice(len(files(0)["north"]), 50, replace=False))
            whole["north"] = whole["north"].with_columns(
                pl.when(wrong).then(1 - pl.col(LABEL)).otherwise(LABEL).alias(LABEL)
            )
            members += ["late"] * (month == 8)
            paths = write(folder, files(month))
            receipts = cli("forget", study, "--pending", "--yes")["receipts"]
            if month == 8:
                cli("join", study, "--site", f"late={paths['late']}")
            done = cli("refresh", study, "--yes")
            counts = (sum(one[how] for one in done["changes"].values()) for how in ("added", "corrected"))
            aucs = (done[when]["pooled"]["auc"] for when in ("before", "after"))
            rows.append([month, len(receipts), *counts, sum(done["rows"].values()), *aucs])

        # The new project knows of no erasure, so its files lack those people.
        fresh = folder / "fresh"
        final = write(
            fresh, {site: frame.filter(~pl.col(ID).is_in(erased)) for site, frame in files(12).items()}
        )
        text = (study / "unfed.toml").read_text()
        listed = "".join(f'{site} = "{path.name}"\n' for site, path in final.items())
        (fresh / "unfed.toml").write_text(f"format = 2\n[sites]\n{listed}{text[text.index('[data]') :]}")
        cli("train", fresh)
        table("A year", ["Month", "Receipts", "Added", "Corrected", "Rows", "AUC before", "AUC after"], rows)
        equal = Project(study).model().to_bytes() == Project(fresh).model().to_bytes()
        print(f"\nEqual to a new project, bit for bit: {equal}. Verified: {cli('verify', study)['ok']}.")


if __name__ == "__main__":
    run(cost, year)
