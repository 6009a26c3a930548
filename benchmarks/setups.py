"""The public data sets, cut into sites and made into projects."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import polars as pl
import torch

from unfed import Project
from unfed.coordinator.evaluation import evaluate
from unfed.coordinator.survey import members
from unfed.data.split import split
from unfed.protocol.view import Rows
from unfed.targets.metrics import Figures

DATA = Path(os.environ.get("UNFED_DATA", Path(__file__).parents[2] / "shared" / "data"))
CREDIT = DATA / "credit_default" / "UCI_Credit_Card.csv"
CREDIT_COLUMNS = {"label": "default_payment_next_month", "id": "ID"}
BANK_RATES = (0.10, 0.17, 0.39, 0.22)
FEDAVG = {"training.strategy": "fedavg"}
IMAGES = {
    "blood_cells": DATA / "blood_cells" / "blood_cells_28.npz",
    "chest_xray": DATA / "chest_xray" / "covid_radiography_4_64.npz",
}
CLASSES = {
    "blood_cells": "basophil,eosinophil,erythroblast,ig,lymphocyte,monocyte,neutrophil,platelet".split(","),  # noqa: SIM905
    "chest_xray": ["COVID", "Normal", "Lung_Opacity", "Viral Pneumonia"],
}


@contextmanager
def scratch() -> Iterator[Path]:
    if not DATA.is_dir():
        raise SystemExit(f"No public data sets in {DATA}. Set UNFED_DATA.")
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def banks(folder: Path, seed: int, settings: dict | None = None, sites: int = 4, **how) -> Project:
    """The credit data; by default as four banks with default rates of 10, 17, 39 and 22%."""
    parts = split(
        CREDIT, folder / "sites", sites, **CREDIT_COLUMNS, seed=seed, **(how or {"rates": BANK_RATES})
    )
    paths = {name: part.path for name, part in parts.sites.items()}
    return Project.init(folder, paths, **CREDIT_COLUMNS, settings={"training.seed": seed, **(settings or {})})


def sized(folder: Path, sizes: Sequence[int], settings: dict | None = None) -> Project:
    """Banks of given sizes. Past the file's 30,000 rows they are drawn with repeats, under new ids."""
    rows = pl.read_csv(CREDIT, infer_schema_length=None)
    rows = rows.sample(sum(sizes), with_replacement=sum(sizes) > len(rows), shuffle=True, seed=0)
    rows, paths = rows.with_columns(ID=pl.int_range(len(rows))), {}
    folder.mkdir(exist_ok=True)
    for at, size in enumerate(sizes):
        paths[f"site-{at + 1}"] = folder / f"site-{at + 1}.csv"
        rows.slice(sum(sizes[:at]), size).write_csv(paths[f"site-{at + 1}"])
    return Project.init(folder / "project", paths, **CREDIT_COLUMNS, settings=settings)


def afresh(project: Project) -> Project:
    shutil.rmtree(project.folder / "state")
    return Project(project.folder)


def process(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak memory in MB of one Python process."""
    # Started by a small process: a child's peak is never below that of the parent that it was forked from.
    script = (
        "import resource, subprocess, sys, time; began = time.perf_counter();"
        "subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    seconds, memory = map(float, done.stdout.split())
    return seconds, memory


def hospitals(folder: Path, seed: int, settings: dict | None = None) -> Project:
    """The four real hospitals of the heart data, predicting disease of any grade."""
    names = ("cleveland", "hungarian", "switzerland", "va")
    paths = {name: DATA / "heart_disease" / f"processed.{name}.data" for name in names}
    grades = {f"data.labels.{grade}": "1" for grade in (2, 3, 4)}
    return Project.init(
        folder, paths, label="target", settings={"training.seed": seed, **grades, **(settings or {})}
    )


def clinics(
    folder: Path,
    name: str,
    seed: int,
    settings: dict | None = None,
    sites: int = 10,
    alpha: float | None = 0.5,
    test: bool = True,
    file: Path | None = None,
) -> Project:
    """An image set, dealt by a Dirichlet draw, or evenly if `alpha` is None."""
    how = {} if alpha is None else {"by": "dirichlet", "alpha": alpha}
    parts = split(file or IMAGES[name], folder / "sites", sites, seed=seed, **how)
    paths = {site: part.path for site, part in parts.sites.items()}
    settings = {"training.seed": seed, "data.classes": CLASSES[name], **(settings or {})}
    return Project.init(folder, paths, test=parts.test if test else None, settings=settings)


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, as the docs hold it."""
    print(f"\n{title}\n")
    for row in chain([headings, ["---"] * len(headings)], rows):
        cells = (
            "–" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row
        )
        print("| " + " | ".join(cells) + " |", flush=True)


def validation(project: Project) -> Figures:
    """The model's figures on the sites' validation rows, which are the only ones to choose anything by."""
    with project._opener.session() as session:
        return evaluate(members(session), [project.model()], Rows("validation")).figures(0)


def run(*parts: Callable[[], None]) -> None:
    """Run the parts named on the command line, or all."""
    by_name = {part.__name__: part for part in parts}
    if strangers := set(sys.argv[1:]) - set(by_name):
        raise SystemExit(f"No part named {strangers.pop()}. Choose from: {', '.join(by_name)}.")
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, PyTorch {torch.__version__}"
    )
    for name in sys.argv[1:] or by_name:
        by_name[name]()
