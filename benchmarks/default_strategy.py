"""The default strategy against a tuned FedAvg loop: the time to its accuracy, and the accuracy under label skew.

python benchmarks/default_strategy.py [choice] [search] [images] [tables] [skew]

`search` finds the loop's rate and batch size, on the validation rows of a split that the other parts do not use.
"""

import os
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean

import calibration
import numpy as np
import plain_loop
import polars as pl
import torch
from setups import FEDAVG, IMAGES, afresh, banks, clinics, hospitals, run, scratch, table, validation
from sklearn.datasets import load_digits

from unfed import Project
from unfed.config.defaults import training_defaults
from unfed.config.settings import TrainingSettings
from unfed.data.split import split
from unfed.models.feed import Feed, gather
from unfed.targets.metrics import headline

SEEDS, SEARCH_SEED = range(3), 11
NO_HEAD = {"training.solve_head": False}
SETUPS: dict[str, Callable[..., Project]] = {
    "Blood cells": partial(clinics, name="blood_cells", test=False),
    "X-rays": partial(clinics, name="chest_xray", test=False),
    "Credit, 4 sites": partial(banks, by="iid"),
    "Credit, 100 sites": partial(banks, sites=100, by="iid"),
}
TEST_IMAGES = {"Blood cells": IMAGES["blood_cells"], "X-rays": IMAGES["chest_xray"]}
GRIDS = {"images": ((0.02, 0.04, 0.08), (32, 64)), "table": ((0.05, 0.15, 0.45), (32, 128))}
# What `search` found.
BEST = {
    "Blood cells": (0.02, 32),
    "X-rays": (0.04, 32),
    "Credit, 4 sites": (0.15, 32),
    "Credit, 100 sites": (0.45, 32),
}


def fedavg(project: Project, lr: float, batch_size: int) -> TrainingSettings:
    usual = training_defaults(project.settings.data.kind, "fedavg")
    return TrainingSettings(
        **usual | {"lr": lr, "batch_size": batch_size, "seed": project.settings.training.seed}
    )


def search() -> None:
    for name, make in SETUPS.items():
        with scratch() as folder:
            project = make(folder, seed=SEARCH_SEED)
            project.train(settings={"training.rounds": 1})  # for its scaler
            data, unseen = plain_loop.preload(project), plain_loop.preload(project, "validation")
            rows = (
                [*pair, plain_loop.score(plain_loop.train(project, data, fedavg(project, *pair)), unseen)]
                for pair in product(*GRIDS[project.settings.data.kind])
            )
            table(name, ["Rate", "Batch size", "On validation rows"], rows)


def digits(folder: Path, seed: int, **how) -> Project:
    data = load_digits()
    frame = pl.DataFrame(data.data, schema=list(data.feature_names)).with_columns(digit=data.target)
    frame.write_csv(folder / "digits.csv")
    parts = split(folder / "digits.csv", folder / "sites", label="digit", seed=seed, **how)
    return Project.init(
        folder,
        {name: part.path for name, part in parts.sites.items()},
        label="digit",
        settings={"training.seed": seed},
    )


def choice() -> None:
    """On validation rows, since the default is chosen by it."""
    blood, chest = SETUPS["Blood cells"], SETUPS["X-rays"]
    setups = {
        "Credit, 4 banks with 10 to 39% defaults": banks,
        "Credit, 8 uneven banks (Dirichlet 0.5)": partial(banks, sites=8, by="dirichlet", alpha=0.5),
        "Give Me Some Credit, 4 banks": partial(calibration.borrowers, settings={}),
        "Lending Club, 6 banks": partial(calibration.lenders, settings={}),
        "Heart, 4 real hospitals": hospitals,
        "Digits, 10 sites (Dirichlet 0.3)": partial(digits, sites=10, by="dirichlet", alpha=0.3),
        "Digits, one class at each site": partial(digits, sites=None, by="column", column="digit"),
        "Blood cells, 10 sites (Dirichlet 0.1)": partial(blood, alpha=0.1),
        "X-rays, 10 even sites": partial(chest, alpha=None),
        "X-rays, 10 sites (Dirichlet 0.1)": partial(chest, alpha=0.1),
    }

    def row(name: str) -> list:
        scores = []
        with scratch() as folder:
            project = setups[name](folder, seed=SEARCH_SEED)
            for settings in ({"training.solve_head": True}, NO_HEAD, FEDAVG):
                afresh(project).train(
                    settings=settings | {"erasure.standbys": False, "training.track": False}
                )
                scores.append(headline(validation(project), len(project.model().classes))[1])
        return [name, *scores]

    headings = ["Data", "`fast`, with a solved head", "Without", "`fedavg`"]
    table("Validation AUC (two classes) or accuracy", headings, map(row, setups))


def _test_images(file: Path) -> tuple[np.ndarray, np.ndarray]:
    arrays = np.load(file)
    return arrays["test_images"], arrays["test_labels"].ravel()


def _ours(name: str, project: Project, settings: dict | None = None) -> tuple[float, float]:
    """The whole seconds of `train`, and the accuracy on the test images or the AUC on the holdout rows."""
    trained = afresh(project).train(settings=settings)
    if name not in TEST_IMAGES:
        return trained.seconds, trained.holdout.auc
    images, labels = _test_images(TEST_IMAGES[name])
    right = project.predict(images)["prediction"].to_numpy() == np.array(project.model().classes)[labels]
    return trained.seconds, right.mean()


def _loops(name: str, project: Project, lr: float, batch_size: int) -> tuple[float, float]:
    seconds, module = plain_loop.timed(project, plain_loop.preload(project), fedavg(project, lr, batch_size))
    if name not in TEST_IMAGES:
        return seconds, plain_loop.score(module, plain_loop.preload(project, "holdout"))
    images, labels = _test_images(TEST_IMAGES[name])
    feed = Feed(torch.tensor(images.reshape(*images.shape[:3], -1)), np.arange(len(images)))
    inputs = gather([feed], [project.model().scaler], len(images))[0].movedim(-1, 1)
    return seconds, plain_loop.score(module, {"test": (inputs, torch.tensor(labels))})


def _race(name: str, runners: dict[str, Callable[[str, Project], tuple[float, float]]]) -> None:
    """They take turns, on each seed's split. The last is the tuned loop."""
    tuned = "The loop, at rate {} and batch size {}".format(*BEST[name])
    runners = runners | {tuned: lambda name, project: _loops(name, project, *BEST[name])}
    found: dict[str, list[tuple[float, float]]] = {title: [] for title in runners}
    for seed in SEEDS:
        with scratch() as folder:
            project = SETUPS[name](folder, seed=seed)
            project.train(settings={"training.rounds": 1})  # so that neither side's time has the imports
            for title, runner in runners.items():
                found[title].append(runner(name, project))
    means = {title: [*map(fmean, zip(*runs, strict=True))] for title, runs in found.items()}
    rows = (
        [title, f"{seconds:.2f}", f"{means[tuned][0] / seconds:.1f}×", f"{score:.4f}", _each(found[title])]
        for title, (seconds, score) in means.items()
    )
    table(name, ["Training", "Seconds", "As fast as the loop", "Score", "By seed"], rows)


def _each(runs: list[tuple[float, float]]) -> str:
    return ", ".join(f"{score:.3f}" for _, score in runs)


def images() -> None:
    for name in TEST_IMAGES:
        _race(name, {"Default": _ours, "Without a solved head": partial(_ours, settings=NO_HEAD)})


def tables() -> None:
    for name in [name for name in SETUPS if name not in TEST_IMAGES]:
        _race(
            name,
            {"Default": _ours, "The loop, at FedAvg's defaults": partial(_loops, lr=0.05, batch_size=32)},
        )


def skew() -> None:
    rows = []
    for name in TEST_IMAGES:
        found: dict[str, list[tuple[float, float]]] = {"Default": [], "Without a solved head": []}
        for seed in SEEDS:
            with scratch() as folder:
                project = SETUPS[name](folder, seed=seed, alpha=0.1)
                project.train(settings={"training.rounds": 1})
                for runs, settings in zip(found.values(), (None, NO_HEAD), strict=True):
                    runs.append(_ours(name, project, settings))
        rows += [
            [name, title, fmean(score for _, score in runs), _each(runs)] for title, runs in found.items()
        ]
    table("Test accuracy at Dirichlet 0.1", ["Data", "Training", "Mean", "By split"], rows)


if __name__ == "__main__":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the loop runs on the CPU, so we do too
    run(choice, search, images, tables, skew)
