"""Outliers, what a scaler gives away, and whether probabilities are true."""

from pathlib import Path

import numpy as np
import polars as pl
from setups import DATA, FEDAVG, banks, hospitals, run, scratch, sized, table

from unfed import Project
from unfed.data.read import read
from unfed.data.split import split
from unfed.site import hashing

LEAN = FEDAVG | {"erasure.standbys": False, "training.track": False}
PLAIN = {"model.scaling": "standard", "model.calibrate": False}
CLOSED = {"model.kind": "closed-form"}
BORROWER_RATES, LATE = (0.01, 0.03, 0.07, 0.157), "SeriousDlqin2yrs"
BORROWERS = DATA / "give_me_some_credit" / "gmsc.csv"


def borrowers(folder: Path, seed: int, settings: dict) -> Project:
    """Give Me Some Credit, as four banks with default rates of 1, 3, 7 and 16%."""
    parts = split(BORROWERS, folder / "sites", 4, label=LATE, rates=BORROWER_RATES, seed=seed)
    paths = {name: part.path for name, part in parts.sites.items()}
    return Project.init(folder, paths, label=LATE, settings={"training.seed": seed, **settings})


def lenders(folder: Path, seed: int, settings: dict) -> Project:
    paths = {path.stem: path for path in (DATA / "lending_club" / "backwards").glob("*.csv")}
    return Project.init(folder, paths, label="bad", id="cid", settings={"training.seed": seed, **settings})


def made_up(folder: Path, seed: int, settings: dict, wild: bool) -> Project:
    random = np.random.default_rng(seed)
    x, other = random.normal(size=(2, 2000))
    rows = pl.DataFrame({"x": x, "other": other, "y": 3 * x + random.logistic(size=2000) > 0})
    rows = rows.with_columns(id=pl.int_range(2000).cast(pl.String))
    if wild:
        rows[int(np.argmax(in_part(rows["id"], "train"))), "x"] = 99999
    sites = {"a": rows[:1000], "b": rows[1000:]}
    return Project.init(folder, sites, label="y", id="id", settings={"training.seed": seed, **settings})


def in_part(ids: pl.Series, part: str) -> np.ndarray:
    return hashing.parts(hashing.hash_ids(ids)) == hashing.PARTS.index(part)


def outliers() -> None:
    makers = {
        "Made up, 2,000 rows": (lambda *how: made_up(*how, wild=False), 3),
        "The same with one 99999": (lambda *how: made_up(*how, wild=True), 3),
        "Give Me Some Credit": (borrowers, 1),
        "Credit": (banks, 3),
        "Heart": (hospitals, 3),
    }

    def auc(make, seed: int, settings: dict) -> float:
        with scratch() as folder:
            return make(folder, seed, LEAN | settings).train().holdout.auc

    rows = (
        [name, seeds, *(np.mean([auc(make, seed, how) for seed in range(seeds)]) for how in (PLAIN, {}))]
        for name, (make, seeds) in makers.items()
    )
    table("Holdout AUC of the default network", ["Data", "Seeds", "Standard scaling", "Default"], rows)


def probabilities() -> None:
    def row(name: str, settings: dict) -> list:
        with scratch() as folder:
            project = borrowers(folder, 0, LEAN | settings)
            figures, rows = project.train().holdout, pl.read_csv(BORROWERS, infer_schema_length=None)
            features = read(BORROWERS, project.settings.data, "site").inputs["columns"]
            rows = rows.filter(hashing.parts(hashing.hash_rows(features)) == hashing.PARTS.index("holdout"))
            risks = project.predict(rows)["p_1"].to_numpy()
            safest = np.argsort(risks)[: len(risks) // 10]
            by_use = [
                project.predict(rows.with_columns(RevolvingUtilizationOfUnsecuredLines=use))["p_1"].mean()
                for use in (0.0, 0.5, 1.0)
            ]
        return [
            name,
            figures.auc,
            figures.mean_probability / figures.positive_rate,
            f"{risks[safest].mean():.2%}, {rows[LATE].to_numpy()[safest].mean():.2%}",
            figures.calibration_error,
            ", ".join(f"{risk:.3f}" for risk in by_use),
        ]

    models = {
        "Network, standard scaling, uncalibrated": PLAIN,
        "Network": {},
        "Closed-form, with no curve": CLOSED | PLAIN,
        "Closed-form": CLOSED,
    }
    headings = [
        "Model",
        "AUC",
        "Mean risk / true rate",
        "Safest decile: risk, true rate",
        "Calibration error",
    ]
    table(
        "Give Me Some Credit at four banks, on holdout rows",
        [*headings, "Mean risk at 0, 50 and 100% utilisation"],
        (row(name, settings) for name, settings in models.items()),
    )


def rare_class() -> None:
    def row(name: str, settings: dict) -> list:
        with scratch() as folder:
            figures = lenders(folder, 0, LEAN | settings).train().holdout
        return [name, figures.auc, figures.chance_auc]

    table(
        "Lending Club at six banks, with 10 bad loans among the validation rows",
        ["Model", "Holdout AUC", "Guessing reaches"],
        [row("Network", {}), row("Closed-form", CLOSED)],
    )


def scaler_leak(erasures: int = 200) -> None:
    def row(size: int) -> list:
        with scratch() as folder:
            once = {"training.rounds": 1, "training.local_epochs": 1, "training.batch_size": 1024}
            project = sized(folder, [size // 2] * 2, LEAN | once)
            project.train()
            ids = pl.int_range(size, eager=True).cast(pl.String)
            people, scalers = ids.filter(in_part(ids, "train")), [project.model().scaler]
            for person in people[:erasures]:
                project.forget(ids=[person])
                scalers.append(project.model().scaler)
        changed = (np.diff(scalers, axis=0) != 0).any(1).sum(1)
        return [len(people), f"{(changed > 0).sum()} of {erasures}", changed.max()]

    table(
        "People erased one after another from the credit data's 23 columns",
        ["Training rows", "Erasures that changed the scaler", "Most columns changed at once"],
        map(row, (1_500, 30_000)),
    )


if __name__ == "__main__":
    run(outliers, probabilities, rare_class, scaler_leak)
