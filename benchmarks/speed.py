"""Table training, standbys and the audit against a plain PyTorch loop. Run it on a quiet machine.

python benchmarks/speed.py [training] [standbys] [audit] [commands]
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import plain_loop
import polars as pl
import torch
from setups import CREDIT, CREDIT_COLUMNS, banks, run, scratch, table
from sklearn.metrics import roc_auc_score

from unfed import Project

REPEATS = 3
FEDAVG = {"training.strategy": "fedavg"}


def sized(folder: Path, sizes: list[int]) -> Project:
    """Banks of given sizes. Past the file's 30,000 rows they are drawn with repeats, under new ids."""
    rows = pl.read_csv(CREDIT, infer_schema_length=None)
    rows = rows.sample(sum(sizes), with_replacement=sum(sizes) > len(rows), shuffle=True, seed=0)
    rows, paths = rows.with_columns(ID=pl.int_range(len(rows))), {}
    for at, size in enumerate(sizes):
        paths[f"bank-{at + 1}"] = folder / f"bank-{at + 1}.csv"
        rows.slice(sum(sizes[:at]), size).write_csv(paths[f"bank-{at + 1}"])
    return Project.init(folder / "project", paths, **CREDIT_COLUMNS, settings=FEDAVG)


def race(project: Project, **variants: dict) -> tuple[float, dict[str, float], float, float]:
    """Median seconds of the loop and of each variant, taking turns; then the holdout AUC of both sides."""
    ours, theirs, data = {name: [] for name in variants}, [], None
    for _ in range(REPEATS):
        for name, settings in variants.items():
            shutil.rmtree(project.folder / "state")
            trained = Project(project.folder).train(settings=settings)
            ours[name].append(trained.seconds)
        data = data or plain_loop.preload(project)
        seconds, module = plain_loop.timed(project, data)
        theirs.append(seconds)
    inputs, targets = map(torch.cat, zip(*plain_loop.preload(project, "holdout").values(), strict=True))
    auc = roc_auc_score(targets, module(inputs).softmax(1)[:, 1].detach())
    return median(theirs), {name: median(times) for name, times in ours.items()}, auc, trained.holdout.auc


def training() -> None:
    cases = {
        "4 × 7,500": [7500] * 4,
        "1,400 to 14,000": [1400, 5600, 9000, 14000],
        "100 × 300": [300] * 100,
        "100 × 1,500": [1500] * 100,
    }
    rows, alone = [], {"erasure.standbys": False}
    for name, sizes in cases.items():
        with scratch() as folder:
            loop, ours, *aucs = race(
                sized(folder, sizes), plain=alone | {"training.track": False}, tracked=alone
            )
        rows.append([name, f"{loop:.2f}", *(f"{s:.2f} ({loop / s:.1f}×)" for s in ours.values()), *aucs])
    headings = ["Sites and rows", "Loop, s", "unfed, s", "With per-round metrics, s", "Loop's AUC", "Our AUC"]
    table(f"30 rounds of FedAvg with the ledger and footprints on, median of {REPEATS}", headings, rows)


def standbys() -> None:
    rows = []
    for name, sizes in {
        "4 × 7,500": [7500] * 4,
        "3, 5, 9 and 13 thousand": [3000, 5000, 9000, 13000],
    }.items():
        with scratch() as folder:
            project = sized(folder, sizes)
            loop, ours, *_ = race(project, standbys={"erasure.standbys": True})
            remaining = {site: data for site, data in plain_loop.preload(project).items() if site != "bank-3"}
            retrain, _ = plain_loop.timed(project, remaining)
            began: list[float] = []
            erasure = project.forget(
                sites="bank-3", confirm=lambda plan, began=began: not began.append(time.perf_counter())
            )
            whole = time.perf_counter() - began[0]
        promotion = [
            f"{1000 * seconds:.1f} ms (1/{retrain / seconds:,.0f})" for seconds in (erasure.seconds, whole)
        ]
        rows.append([name, f"{ours['standbys']:.2f} s ({ours['standbys'] / loop:.2f})", *promotion])
    headings = ["Rows", "Model and 4 standbys", "Promotion", "With audit, commit, purge and receipt"]
    table("In brackets: as a share of the loop's time for one model", headings, rows)


def audit() -> None:
    with scratch() as folder:
        project = banks(folder, 0, FEDAVG)
        project.train()
        remaining = {site: data for site, data in plain_loop.preload(project).items() if site != "site-3"}
        retrain = median(plain_loop.timed(project, remaining)[0] for _ in range(REPEATS))
        began = time.perf_counter()
        references = project.forget(sites="site-3", audit="full").evidence.references
        seconds = time.perf_counter() - began
    row = [references, f"{seconds:.2f}", f"{retrain:.2f}", f"{seconds / retrain:.2f}"]
    table(
        "A whole `forget --audit full`",
        ["References", "Seconds", "One retrain in the loop, s", "In retrains"],
        [row],
    )


def commands() -> None:
    def seconds(*command: object) -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True)
        return time.perf_counter() - began

    with scratch() as folder:
        banks(folder / "trained", 0).train()
        times: dict[str, list[float]] = {}
        for repeat in range(5):
            copy = shutil.copytree(folder / "trained", folder / str(repeat))
            for name, command in {
                "import torch": ["-c", "import torch"],
                "unfed --help": ["-m", "unfed", "--help"],
                "unfed log": ["-m", "unfed", "log", copy],
                "unfed verify": ["-m", "unfed", "verify", copy],
                "unfed predict": ["-m", "unfed", "predict", copy, CREDIT, "--out", folder / "out.csv"],
                "unfed forget --site": ["-m", "unfed", "forget", copy, "--site", "site-3", "--yes"],
            }.items():
                times.setdefault(name, []).append(seconds(*command))
    unit = median(times["import torch"])
    rows = [
        [f"`{name}`", f"{median(found):.2f}", f"{median(found) / unit:.2f}"] for name, found in times.items()
    ]
    table(
        "Whole processes on the credit project, median of 5",
        ["Command", "Seconds", "In imports of torch"],
        rows,
    )


if __name__ == "__main__":
    run(training, standbys, audit, commands)
