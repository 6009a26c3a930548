"""Boosted trees beside their peers. Run the timed parts on a quiet machine.

python benchmarks/trees.py [accuracy] [speed] [million] [deployed] [traffic]

XGBoost's federated mode is in the `xgboost` wheel and not in `xgboost-cpu`. Put that on PYTHONPATH for `speed`.
"""

import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
import tree_peers
from setups import CREDIT, CREDIT_COLUMNS, DATA, afresh, banks, process, run, scratch, table
from sklearn.metrics import roc_auc_score

from unfed import Project
from unfed.config.schema import COLUMNS
from unfed.data.packing import category_spans
from unfed.data.read import read
from unfed.federation.local import LocalEngine
from unfed.protocol import wire
from unfed.protocol.sums import SumTask
from unfed.runtime.threads import cores
from unfed.site import hashing

sys.path.append(str(Path(__file__).parents[1] / "tests" / "deployment"))
from harness import Consortium

TREES = {"model.kind": "trees"}
HUNDRED = TREES | {"model.trees": 100, "model.depth": 6}
SITE_SHARES = (0.33, 0.24, 0.16, 0.12, 0.09, 0.06)
LEAKS = ("balance", "paid_total", "paid_principal", "paid_interest", "paid_late_fees")
# The file, its label, the label's values that are positive, the person's column, and what else to leave out.
TABLES = {
    "Credit default": (CREDIT, CREDIT_COLUMNS["label"], {"1"}.__contains__, "ID", ()),
    "Give Me Some Credit": (
        "give_me_some_credit/gmsc.csv",
        "SeriousDlqin2yrs",
        {"1.0"}.__contains__,
        None,
        (),
    ),
    "Lending Club": (
        "lending_club/lending_club_2018q1.csv",
        "loan_status",
        lambda status: status not in ("Current", "Fully Paid"),
        None,
        LEAKS,
    ),
    "Vehicle fraud": (
        "vehicle_fraud/fraud_oracle.csv",
        "FraudFound_P",
        {"1"}.__contains__,
        "PolicyNumber",
        (),
    ),
    "Readmission": (
        "diabetes_readmission/diabetic_data.csv",
        "readmitted",
        {"<30"}.__contains__,
        "patient_nbr",
        ("encounter_id",),
    ),
    "Heart disease": ("heart_disease/heart_disease_uci.csv", "num", "0".__ne__, "id", ("dataset",)),
}


def labelled(name: str, split: int) -> pl.DataFrame:
    """With the columns `label` and `person`. A person's part follows from their id, so each split has its own ids."""
    file, label, is_positive, person, dropped = TABLES[name]
    rows = pl.read_csv(DATA / file, infer_schema=False)
    ids = rows[person] if person else pl.int_range(len(rows), eager=True).cast(pl.String)
    labels = pl.Series([int(is_positive(value)) for value in rows[label]])
    return rows.drop(label, *dropped, *filter(None, [person])).with_columns(
        label=labels, person=f"s{split}-" + ids
    )


def skewed(rows: pl.DataFrame, folder: Path, split: int) -> dict[str, Path]:
    """Sorted by the label plus noise, and cut unevenly, so that the smaller sites have more of the positive class."""
    rows = rows[np.argsort(rows["label"].to_numpy() + np.random.default_rng(split).normal(0, 2, len(rows)))]
    ends = (np.cumsum([0, *SITE_SHARES]) * len(rows)).round().astype(int)
    paths = {f"site-{at}": folder / f"{at}.csv" for at in range(len(SITE_SHARES))}
    for path, start, end in zip(paths.values(), ends, ends[1:], strict=False):
        rows[int(start) : int(end)].write_csv(path)
    return paths


def for_peers(project: Project, source: Path | pl.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells as unfed reads them, with categories as codes; which columns those are; and each row's part."""
    schema = project.settings.data
    records, spans = read(source, schema, "predict"), category_spans(schema)
    flags = np.split(records.inputs[COLUMNS], spans, axis=1)[1:-1]
    codes = [np.where(one.any(1), one.argmax(1), np.nan) for one in flags]
    cells = np.column_stack([records.inputs[COLUMNS][:, : len(schema.numbers)], *codes]).astype(np.float32)
    return (
        cells,
        np.arange(cells.shape[1]) >= len(schema.numbers),
        hashing.parts(hashing.hash_ids(records.ids)),
    )


def one_split(name: str, split: int) -> list[float]:
    with scratch() as folder:
        rows = labelled(name, split)
        sites = skewed(rows, folder, split)
        project = Project.init(
            folder / "p", sites, label="label", id="person", settings=TREES | {"data.ids": "shared"}
        )
        project.train()
        rows.write_csv(folder / "all.csv")
        cells, is_category, parts = for_peers(project, folder / "all.csv")
        labels, train, holdout = rows["label"].to_numpy(), parts == 0, parts == 2
        ours = project.predict(folder / "all.csv", note=lambda text: None)["p_1"].to_numpy()[holdout]
    peers = (tree_peers.default_boosting, tree_peers.woe_scorecard)
    scores = [ours, *(peer(cells[train], labels[train], is_category, cells[holdout]) for peer in peers)]
    return [roc_auc_score(labels[holdout], one) for one in scores]


def accuracy() -> None:
    means = {name: np.mean([one_split(name, split) for split in range(5)], 0) for name in TABLES}
    means["Mean"] = np.mean([*means.values()], 0)
    table(
        "Holdout AUC, mean of 5 splits",
        ["Table", "Trees, at six sites", "scikit-learn's boosting", "Scorecard", "Lead over the better"],
        [[name, *aucs, f"{aucs[0] - aucs[1:].max():+.3f}"] for name, aucs in means.items()],
    )


def fit_seconds(project: Project) -> float:
    """From the first count to the blended model. Reading the files and the final figures are not in it."""
    return next(entry["seconds"] for entry in reversed(project.log()) if entry["kind"] == "round")


def federated_xgboost(folder: Path, project: Project) -> float | None:
    import xgboost

    if not xgboost.build_info()["USE_FEDERATED"]:
        return None
    with closing(Consortium(folder)) as consortium:
        consortium.start("server", tree_peers.__file__, "server", 4)
        time.sleep(5)
        for rank, path in enumerate(project.settings.sites.values()):
            cells, _, parts = for_peers(project, project.folder / path)
            labels = pl.read_csv(project.folder / path, infer_schema_length=None)[
                CREDIT_COLUMNS["label"]
            ].to_numpy()
            np.savez(folder / f"{rank}.npz", train=cells[parts == 0], labels=labels[parts == 0])
            consortium.start(str(rank), tree_peers.__file__, rank, 4, folder / f"{rank}.npz")
        for rank in range(4):
            assert not consortium.processes[str(rank)].wait(150), (folder / f"{rank}.err").read_text()
    return float((folder / "0.seconds").read_text())


def speed() -> None:
    with scratch() as folder:
        rows = []
        for name, settings in (("100 trees of depth 6", HUNDRED), ("The default fit", TREES)):
            project, fits, wholes = banks(folder / name, 0, settings), [], []
            for _ in range(4):
                project, began = afresh(project), time.perf_counter()
                project.train()
                wholes.append(time.perf_counter() - began)
                fits.append(fit_seconds(project))
            rows.append([name, median(fits[1:]), median(wholes[1:])])
        rows.append(
            ["XGBoost's federated mode, 100 trees of depth 6", federated_xgboost(folder, project), None]
        )
    table("Credit at 4 sites, in seconds; medians of 3", ["", "Fit", "All of `train()`"], rows)


def made_up_loans(rows: int) -> pl.DataFrame:
    """20 numbers, some with gaps, and 6 categories of 3 to 50 values."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(20, rows)).astype(np.float32)
    codes = [random.integers(size, size=rows) for size in (3, 4, 6, 12, 25, 50)]
    risk = numbers[0] + np.sin(2 * numbers[1]) + numbers[2] * numbers[3] + 0.2 * numbers[4:12].sum(0) - 2
    risk += sum(random.normal(0, 0.4, code.max() + 1)[code] for code in codes)
    numbers[::4][random.random((5, rows)) < 0.1] = np.nan
    columns = {f"n{at}": pl.Series(values).fill_nan(None) for at, values in enumerate(numbers)}
    columns |= {f"c{at}": "kind " + pl.Series(code).cast(pl.String) for at, code in enumerate(codes)}
    labels = (random.logistic(size=rows) < risk).astype(np.int8)
    return pl.DataFrame(columns | {"label": labels, "person": np.arange(1, rows + 1)})


def million() -> None:
    with scratch() as folder:
        rows, sites = made_up_loans(10**6), {f"site-{at}": folder / f"{at}.parquet" for at in range(4)}
        for at, path in enumerate(sites.values()):
            rows[at::4].write_parquet(path)
        project = Project.init(folder / "p", sites, label="label", id="person", settings=HUNDRED)
        _, idle = process(
            "-c", "import numba, unfed.training.run, unfed.api.opening; numba.njit(lambda: 0)()"
        )
        seconds, peak = process("-m", "unfed", "train", project.folder)
        cells, is_category, parts = for_peers(project, rows)
        labels, train, holdout = rows["label"].to_numpy(), parts == 0, parts == 2
        auc = roc_auc_score(labels[holdout], project.predict(rows.filter(holdout))["p_1"])
        results = [["unfed, at 4 sites", fit_seconds(project), auc]]
        for library in ("XGBoost", "LightGBM"):
            fit, score = tree_peers.pooled(library, cells[train], labels[train], is_category, cores())
            results.append([f"{library}, pooled", fit, roc_auc_score(labels[holdout], score(cells[holdout]))])
    table("A million rows, 100 trees of depth 6", ["", "Seconds to fit", "Holdout AUC"], results)
    print(
        f"\nThe whole command took {seconds:.1f} s and {peak:.0f} MB, of which the libraries take {idle:.0f}. "
        f"The table has {rows.estimated_size('mb'):.0f} MB in Polars."
    )


def deployed() -> None:
    with scratch() as folder, closing(Consortium(folder)) as consortium:
        local = banks(folder / "local", 0, TREES)
        local.train()
        consortium.launch(
            {name: local.folder / path for name, path in local.settings.sites.items()}, "--statistics"
        )
        columns = [f"--{flag}={column}" for flag, column in CREDIT_COLUMNS.items()]
        consortium.unfed("deploy", "agree", consortium.project, *columns, "--set=model.kind=trees")
        began, masked = (
            time.perf_counter(),
            consortium.unfed("train", consortium.project)["privacy"]["secure_sums"],
        )
        seconds, there = time.perf_counter() - began, Project(consortium.project)
        row = [fit_seconds(there), seconds, masked, there.model().to_bytes() == local.model().to_bytes()]
    headings = ["Fit", "Whole command", "Masked", "The same bits as in one process"]
    table("The default fit on credit, deployed at 4 sites, in seconds", headings, [row])


def traffic() -> None:
    sizes = []

    class Measuring(LocalEngine):
        def run(self, tasks):
            replies = [*super().run(tasks)]
            if replies and isinstance(task := tasks[replies[0][0]], SumTask):
                sizes.append([len(wire.encode(message)) / 1e6 for message in (task, replies[0][1])])
            return iter(replies)

    with scratch() as folder:
        Project(
            banks(folder / "p", 0, TREES | {"privacy.secure_sums": True}).folder, engine=Measuring
        ).train()
    headings = ["Sums", "MB to a site", "MB from a site", "Largest reply, MB"]
    table(
        "The default fit on credit, with masks",
        headings,
        [[len(sizes), *np.sum(sizes, 0), np.max(sizes, 0)[1]]],
    )


if __name__ == "__main__":
    run(accuracy, speed, million, deployed, traffic)
