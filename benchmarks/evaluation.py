"""`unfed evaluate` against scikit-learn on the pooled holdout rows, and its AUC's interval against a bootstrap."""

import time

import numpy as np
import polars as pl
from scipy.stats import ks_2samp
from setups import CREDIT, CREDIT_COLUMNS, DATA, FEDAVG, scratch, table
from sklearn import metrics

from unfed import Project
from unfed.site import hashing

DIABETES = DATA / "diabetes_readmission" / "diabetic_data.csv"
_RESAMPLES = 500


def credit():
    return pl.read_csv(CREDIT, infer_schema=False), CREDIT_COLUMNS, "SEX"


def diabetes():
    rows = pl.read_csv(DIABETES, infer_schema=False).drop("diag_1", "diag_2", "diag_3")
    rows = rows.with_columns(readmitted=(pl.col("readmitted") == "<30").cast(int).cast(str))
    return rows, {"label": "readmitted", "id": "patient_nbr"}, "race"


def bootstrap(truth, chances, people):
    """The middle 95% of the AUC, with people drawn anew."""
    random, count = np.random.default_rng(0), people.max() + 1
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
    aucs = [metrics.roc_auc_score(truth, chances, sample_weight=draw[people]) for draw in draws]
    return np.quantile(aucs, [0.025, 0.975])


def measure(folder, data, kind):
    rows, columns, by = data()
    hashes, sites = hashing.hash_ids(rows[columns["id"]]), {}
    for site in range(4):
        sites[f"site-{site}"] = folder / f"site-{site}.csv"
        rows.filter(hashes // 100 % 4 == site).write_csv(sites[f"site-{site}"])
    settings = FEDAVG | {"model.kind": kind, "training.rounds": 5, "erasure.standbys": False}
    project = Project.init(folder / f"{data.__name__}-{kind}", sites, **columns, settings=settings)
    project.train()
    began = time.perf_counter()
    pooled = project.evaluate(by=by).pooled
    seconds = time.perf_counter() - began

    holdout = rows.filter(hashing.parts(hashes) == hashing.PARTS.index("holdout"))
    chances = project.predict(holdout, note=lambda text: None)["p_1"].to_numpy()
    truth, people = (holdout[columns["label"]] == "1").to_numpy(), holdout[columns["id"]].rank("dense") - 1
    errors = (
        pooled.auc - metrics.roc_auc_score(truth, chances),
        pooled.pr_auc - metrics.average_precision_score(truth, chances),
        pooled.ks - ks_2samp(chances[truth], chances[~truth], method="asymp").statistic,
    )
    intervals = pooled.intervals["auc"], bootstrap(truth, chances, people.to_numpy())
    return [
        f"{data.__name__}, {kind}",
        f"{pooled.rows:,} of {pooled.people:,}",
        *(f"{abs(error):.6f}" for error in errors),
        *(f"{low:.3f} to {high:.3f}" for low, high in intervals),
        f"{seconds:.1f}",
    ]


if __name__ == "__main__":
    with scratch() as folder:
        cases = (credit, "mlp"), (credit, "closed-form"), (diabetes, "closed-form")
        headings = "Data", "Rows of people", "AUC", "PR-AUC", "KS", "AUC's interval", "Bootstrap", "Seconds"
        table("Distance from the pooled rows' figures", headings, [measure(folder, *case) for case in cases])
