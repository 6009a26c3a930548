"""Closed-form models against the default networks and gradient boosting, and the time of their erasures.

python benchmarks/closed_form.py [images] [tables] [erasures]
"""

import shutil
import time
from pathlib import Path
from statistics import fmean, median

import numpy as np
import plain_loop
from setups import CLASSES, FEDAVG, afresh, banks, clinics, hospitals, run, scratch, table
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from unfed import Project

CLOSED = {"model.kind": "closed-form"}


def images() -> None:
    rows = []
    for name, alpha in (
        ("blood_cells", None),
        ("blood_cells", 0.1),
        ("chest_xray", None),
        ("chest_xray", 0.1),
    ):
        rows.append([name, "even" if alpha is None else f"Dirichlet {alpha}"])
        for settings in (CLOSED, FEDAVG):
            with scratch() as folder:
                trained = clinics(folder, name, 0, settings, alpha=alpha).train()
            rows[-1] += [trained.test.accuracy, trained.test.calibration_error, f"{trained.seconds:.1f}"]
    headings = [
        "Data",
        "10 sites",
        "Closed-form",
        "Calibration error",
        "Seconds",
        "`cnn`",
        "Calibration error",
        "Seconds",
    ]
    table("Test accuracy", headings, rows)


def boosting(project: Project) -> float:
    """scikit-learn's, at its defaults, on the pooled training and validation rows."""

    def pooled(*parts: str) -> list[np.ndarray]:
        sites = [site for part in parts for site in plain_loop.preload(project, part).values()]
        return [np.concatenate(arrays) for arrays in zip(*sites, strict=True)]

    inputs, targets = pooled("holdout")
    model = HistGradientBoostingClassifier(random_state=0).fit(*pooled("train", "validation"))
    return roc_auc_score(targets, model.predict_proba(inputs)[:, 1])


def tables() -> None:
    rows = []
    for name, make in (("credit_default", banks), ("heart_disease", hospitals)):
        with scratch() as folder:
            trained = (project := make(folder / "closed", 0, CLOSED)).train()
            network = make(folder / "network", 0, FEDAVG | {"erasure.standbys": False}).train()
            rows.append([name, trained.holdout.rows, trained.holdout.auc, trained.holdout.calibration_error])
            rows[-1] += [
                f"{trained.seconds:.2f}",
                network.holdout.auc,
                f"{network.seconds:.2f}",
                boosting(project),
            ]
    headings = [
        "Data",
        "Holdout rows",
        "Closed-form",
        "Calibration error",
        "Seconds",
        "`mlp`",
        "Seconds",
        "Pooled boosting",
    ]
    table("Holdout AUC, at 4 sites", headings, rows)


def timed(project: Project, requests: list[dict], folder: Path) -> list[str]:
    training, works, calls = median(afresh(project).train().seconds for _ in range(3)), [], []
    for request in requests:
        copy, began = Project(shutil.copytree(project.folder, folder / "copy")), time.perf_counter()
        works.append(copy.forget(**request).seconds)
        calls.append(time.perf_counter() - began)
        shutil.rmtree(copy.folder)
    work = f"{fmean(works):.2f} ({max(works):.2f})"
    return [
        f"{training:.2f}",
        work,
        f"{fmean(works) / training:.2f}",
        f"{fmean(calls):.2f} ({max(calls):.2f})",
    ]


def erasures() -> None:
    rows = []
    with scratch() as folder:
        credit = banks(folder / "credit", 0, CLOSED)
        rows.append(
            ["credit", "a bank", *timed(credit, [{"sites": s} for s in credit.settings.sites], folder)]
        )
        people = [{"ids": range(first, 30_001, 300)} for first in range(1, 5)]
        rows.append(["credit", "100 people", *timed(credit, people, folder)])
        for name, alpha in (("blood, even", None), ("blood, Dirichlet 0.1", 0.1)):
            blood = clinics(folder / name, "blood_cells", 0, CLOSED, alpha=alpha, test=False)
            rows.append(
                [name, "a class", *timed(blood, [{"classes": c} for c in CLASSES["blood_cells"]], folder)]
            )
            rows.append([name, "a site", *timed(blood, [{"sites": s} for s in blood.settings.sites], folder)])
    headings = [
        "Model",
        "Erased",
        "Training",
        "Erasure",
        "Of training",
        "With reading, audit, purge and receipt",
    ]
    table("Seconds: the mean over all banks, classes or sites, and in brackets the worst", headings, rows)


if __name__ == "__main__":
    run(images, tables, erasures)
