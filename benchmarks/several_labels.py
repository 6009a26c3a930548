"""Several labels a record, on the eight labels of ODIR-5K. Parts: columns, left_eye."""

from pathlib import Path

import numpy as np
import polars as pl
from setups import DATA, FEDAVG, run, scratch, table
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score

from unfed import Project

LABELS = ["normal", "diabetes", "glaucoma", "cataract", "amd", "hypertension", "myopia", "other"]
HEADINGS = ["Model", "Macro AUC", "Macro F1", "Largest gap of mean probability and rate", "Erasure exact"]
SITES = 4


def patients() -> tuple[pl.DataFrame, pl.DataFrame]:
    """Those for the sites, and those of the manifest's test split."""
    rows = pl.read_csv(DATA / "odir" / "manifest.csv")
    rows = rows.with_columns(image=f"{DATA / 'odir'}/" + pl.col("left_image"))
    return rows.filter(pl.col("split") != "test"), rows.filter(pl.col("split") == "test")


def trained(folder: Path, rows: pl.DataFrame, inputs: list[str], labels: list[str], kind: str) -> Project:
    rows = rows.select("patient_id", *inputs, *labels)
    sites = {f"site-{at + 1}": rows.gather_every(SITES, at) for at in range(SITES)}
    project = Project.init(
        folder, sites, label=labels, id="patient_id", settings=FEDAVG | {"model.kind": kind}
    )
    project.train()
    return project


def figures(rows: pl.DataFrame, test: pl.DataFrame, inputs: list[str], kind: str) -> list[object]:
    with scratch() as folder:
        project = trained(folder / "all", rows, inputs, LABELS, kind)
        predicted, truth = project.predict(test.select(inputs)), test.select(LABELS).to_numpy()
        chances, decisions = (predicted.select(f"^{prefix}_.*$").to_numpy() for prefix in ("p", "is"))
        project.forget(classes=LABELS[-1])
        never = trained(folder / "never", rows, inputs, LABELS[:-1], kind)
        return [
            kind,
            roc_auc_score(truth, chances),
            f1_score(truth, decisions, average="macro"),
            np.abs(chances.mean(0) - truth.mean(0)).max(),
            project.model().to_bytes() == never.model().to_bytes(),
        ]


def columns() -> None:
    rows, test = patients()
    inputs, test_inputs = (part.select("age", pl.col("sex") == "Male").to_numpy() for part in (rows, test))
    pooled = [LogisticRegression().fit(inputs, rows[name]).decision_function(test_inputs) for name in LABELS]
    results = [figures(rows, test, ["age", "sex"], kind) for kind in ("mlp", "closed-form")]
    baseline = ["pooled logistic regression", roc_auc_score(test.select(LABELS), np.transpose(pooled))]
    table("Age and sex", HEADINGS, [*results, [*baseline, None, None, None]])


def left_eye() -> None:
    rows, test = (part.drop_nulls("image") for part in patients())
    table("The left eye's image", HEADINGS, [figures(rows, test, ["image"], "closed-form")])


if __name__ == "__main__":
    run(columns, left_eye)
