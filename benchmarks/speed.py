"""Speed at equal work, and of whole commands, as ratios from one run. Run it on a quiet machine.

python benchmarks/speed.py [tables] [images] [standbys] [audit] [commands] [files] [growth] [busy] [rate]
"""

import os
import shutil
import subprocess
import sys
import time
from statistics import median

import plain_loop
import reading
import torch
from setups import CREDIT, FEDAVG, afresh, banks, clinics, process, run, scratch, sized, table
from torch.utils.flop_counter import FlopCounterMode

from unfed import Project
from unfed.runtime.threads import cores
from unfed.targets.metrics import headline

REPEATS = 3
MODEL_ALONE = {"erasure.standbys": False, "training.track": False}
ROWS: list[list[str]] = []


def note(work: str, ours: float, peer: str, theirs: float, *, faster: bool, quality: str = "") -> None:
    ratio = (
        f"{theirs / ours:.1f}× as fast"
        if faster
        else f"{ours / theirs:.2g} of it"
        if ours < theirs
        else f"{ours / theirs:.2f}× it"
    )
    ROWS.append([work, f"{ours:.3g}", peer, f"{theirs:.3g}", ratio, quality])
    print(*ROWS[-1], sep=" | ", file=sys.stderr, flush=True)


def race(work: str, project: Project) -> None:
    """Medians, taking turns. Both sides are scored on the sites' holdout rows."""
    ours, alone, theirs = [], [], []
    for _ in range(REPEATS):
        alone.append(afresh(project).train(settings=MODEL_ALONE).seconds)
        ours.append((trained := afresh(project).train()).seconds)
        seconds, module = plain_loop.timed(project, plain_loop.preload(project))
        theirs.append(seconds)
    name, score = headline(trained.holdout, len(project.model().classes))
    quality = f"{name} {score:.3f}, {plain_loop.score(module, plain_loop.preload(project, 'holdout')):.3f}"
    note(work, median(ours), "loop", median(theirs), faster=True, quality=quality)
    note("The same, the model alone", median(alone), "loop", median(theirs), faster=True)


def tables() -> None:
    for name, sizes in (
        ("4 sites of 7,500 rows", [7500] * 4),
        ("100 sites of 300", [300] * 100),
    ):
        with scratch() as folder:
            race(f"Table, {name}, 10 rounds", sized(folder, sizes, FEDAVG | {"training.rounds": 10}))


def images() -> None:
    for name, strategy in (("FedAvg", "fedavg"), ("FedKPer", "fedkper")):
        with scratch() as folder:
            settings = {"training.strategy": strategy, "training.rounds": 3}
            race(f"CNN, {name}, 10 sites, 3 rounds", clinics(folder, "blood_cells", 0, settings, test=False))


def standbys() -> None:
    with scratch() as folder:
        project = sized(folder, [7500] * 4, FEDAVG)
        project.train()
        data = plain_loop.preload(project)
        del data["site-3"]
        began: list[float] = []
        project.forget(sites="site-3", confirm=lambda plan: not began.append(time.perf_counter()))
        whole = time.perf_counter() - began[0]
        work = "Promoting one, from confirmation to receipt"
        note(work, whole, "loop's retrain", plain_loop.timed(project, data)[0], faster=True)


def audit() -> None:
    with scratch() as folder:
        project = banks(folder, 0, FEDAVG)
        project.train()
        remaining = {site: data for site, data in plain_loop.preload(project).items() if site != "site-3"}
        retrain, began = plain_loop.timed(project, remaining)[0], time.perf_counter()
        references = project.forget(sites="site-3", audit="full").evidence.references
        work = f"`forget --audit full`, with {references} retrains"
        note(work, time.perf_counter() - began, "loop's retrain", retrain, faster=False)


def commands() -> None:
    with scratch() as folder:
        banks(folder / "trained", 0).train()
        times: dict[str, list[float]] = {}
        for repeat in range(7):
            copy = shutil.copytree(folder / "trained", folder / str(repeat))
            for name, command in {
                "import torch": ["-c", "import torch"],
                "predict": ["-m", "unfed", "predict", copy, CREDIT, "--out", folder / "out.csv"],
                "forget --site": ["-m", "unfed", "forget", copy, "--site", "site-3", "--yes"],
                "--help": ["-m", "unfed", "--help"],
                "log": ["-m", "unfed", "log", copy],
                "verify": ["-m", "unfed", "verify", copy],
            }.items():
                times.setdefault(name, []).append(process(*command)[0])
    unit = median(times.pop("import torch"))
    for name, found in times.items():
        note(f"`unfed {name}`, the whole process", median(found), "`import torch`", unit, faster=False)


def files() -> None:
    with scratch() as folder:
        for work, ours, theirs in reading.rows(folder):
            note(work, ours, "library alone", theirs, faster=False)


def growth() -> None:
    """The whole `unfed train`, reading included, with default settings but for the rounds."""

    def train(sizes: list[int], rounds: int) -> tuple[float, float]:
        with scratch() as folder:
            return process("-m", "unfed", "train", sized(folder, sizes, {"training.rounds": rounds}).folder)

    start, idle = min(train([100] * 4, 1) for _ in range(REPEATS))
    for work, small, large in (
        ("3 million rows, 2 rounds", ([75_000] * 4, 2), ([750_000] * 4, 2)),
        ("1,000 sites of 300 rows", ([300] * 100, 30), ([300] * 1000, 30)),
        ("300 rounds", ([7500] * 4, 30), ([7500] * 4, 300)),
    ):
        (before, _), (seconds, peak) = train(*small), train(*large)
        data = sum(large[0]) * 23 * 4 / 2**20
        memory = f"{peak - idle:,.0f} MB past start-up; data {data:,.0f} MB"
        note(
            f"`unfed train` less start-up: {work}",
            seconds - start,
            "a tenth of that",
            before - start,
            faster=False,
            quality=memory,
        )


def busy() -> None:
    spin = f"import os; os.sched_setaffinity(0, [{max(os.sched_getaffinity(0))}])\nwhile True: pass"
    with scratch() as folder:
        for name, project in {
            "Table, 4 sites": sized(folder / "few", [7500] * 4),
            "Table, 100 sites": sized(folder / "many", [1500] * 100, {"training.rounds": 10}),
            "CNN": clinics(folder / "cnn", "blood_cells", 0, {"training.rounds": 4}, test=False),
            "Closed-form": clinics(
                folder / "closed", "blood_cells", 0, {"model.kind": "closed-form"}, test=False
            ),
        }.items():
            quiet = median(afresh(project).train().seconds for _ in range(REPEATS))
            with subprocess.Popen([sys.executable, "-c", spin]) as other:
                try:
                    slowed = median(afresh(project).train().seconds for _ in range(REPEATS))
                finally:
                    other.kill()
            note(f"{name}, with one core busy", slowed, "quiet", quiet, faster=False)


def rate() -> None:
    """Training's own multiplications, forward and backward, against large matrix products on all cores."""
    square, peak = torch.randn(2048, 2048), 0.0
    torch.set_num_threads(cores())
    for _ in range(10):
        began = time.perf_counter()
        square @ square
        peak = max(peak, 2 * 2048**3 / (time.perf_counter() - began))
    with scratch() as folder:
        settings = FEDAVG | MODEL_ALONE | {"training.rounds": 5}
        for name, project in {
            "CNN": clinics(folder / "cnn", "blood_cells", 0, settings, alpha=None, test=False),
            "The widest stack, 128 sites": sized(folder / "wide", [1500] * 128, settings),
        }.items():
            seconds = min(afresh(project).train().seconds for _ in range(REPEATS))
            data = plain_loop.preload(project)
            with FlopCounterMode(display=False) as counter:
                plain_loop.template(project)(next(iter(data.values()))[0][:1]).sum().backward()
            rows = (
                sum(len(targets) for _, targets in data.values()) * 5 * project.settings.training.local_epochs
            )
            needed = rows * counter.get_total_flops() / peak
            note(name, seconds, f"its arithmetic at {peak / 1e9:.0f} GFLOP/s", needed, faster=False)


if __name__ == "__main__":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the peers run on the CPU, so we do too
    run(tables, images, standbys, audit, commands, files, growth, busy, rate)
    table("Seconds", ["Work", "unfed", "Against", "Its time", "unfed is", "Ours, theirs"], ROWS)
