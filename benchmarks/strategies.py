"""FedKPer, its ablation and our variant on skewed blood cells; and which strategy should be the default.

python benchmarks/strategies.py [skewed] [protocol] [default]
"""

from functools import partial
from pathlib import Path
from statistics import fmean

import polars as pl
from setups import banks, clinics, hospitals, run, scratch, table, validation
from sklearn.datasets import load_digits

from unfed import Project
from unfed.data.split import split
from unfed.targets.metrics import headline

PAPER = {
    "training.sites_per_round": 2,
    "training.batch_size": 12,
    "training.lr": 0.01,
    "training.lr_decay": 0.99,
    "training.weight_decay": 1e-5,
}
FIGURES = {
    "mean_global_accuracy": "Global, over rounds",
    "global_accuracy": "Global, last round",
    "mean_local_accuracy": "Local",
    "worst_local_accuracy": "Worst site",
    "aipfr": "AIPFR",
    "consistency": "Consistency",
    "mean_backward_transfer": "Backward transfer",
    "mean_negative_flip_rate": "Negative flips",
}
VARIANTS = {
    "`fedavg`": ("fedavg", {}),
    "`fedprox`": ("fedprox", {}),
    "`fedkper`": ("fedkper", {}),
    "`fedkper`, distillation only": ("fedkper", {"training.reweight": False}),
    "`fedkper`, weighting only": ("fedkper", {"training.distil": False}),
    "`fedkper-prior`": ("fedkper-prior", {}),
    "each site alone": ("alone", {}),
}


def _variants(title: str, names: list[str], seeds: range, settings: dict) -> None:
    found: dict[str, list[dict]] = {name: [] for name in names}
    for seed in seeds:
        with scratch() as folder:
            project = clinics(folder, "blood_cells", seed, PAPER | settings, sites=20, alpha=0.1)
            for name in names:
                strategy, changes = VARIANTS[name]
                found[name] += project.compare_strategies(strategy, settings=changes).rows
    rows = [
        [name, *(fmean(row[key] for row in rows) if key in rows[0] else None for key in FIGURES)]
        for name, rows in found.items()
    ]
    table(title, ["Strategy", *FIGURES.values()], rows)


def skewed() -> None:
    settings = {"training.rounds": 50, "training.local_epochs": 2}
    _variants("Small CNN, 50 rounds of 2 epochs, mean of 3 seeds", list(VARIANTS), range(3), settings)


def protocol() -> None:
    settings = {"model.kind": "cnn-fedkper", "training.rounds": 100, "training.local_epochs": 5}
    _variants(
        "The paper's network and protocol, 1 seed",
        ["`fedavg`", "`fedkper`", "`fedkper-prior`"],
        range(1),
        settings,
    )


def digits(folder: Path, seed: int, **how) -> Project:
    data = load_digits()
    frame = pl.DataFrame(data.data, schema=list(data.feature_names)).with_columns(digit=data.target)
    frame.write_csv(folder / "digits.csv")
    parts = split(folder / "digits.csv", folder / "sites", label="digit", seed=seed, **how)
    return Project.init(folder, {name: part.path for name, part in parts.sites.items()}, label="digit")


def default() -> None:
    """On validation rows, since a default is chosen by it. All other settings are the defaults."""
    strategies = ("fedavg", "fedprox", "fedkper", "fedkper-prior")
    blood, chest = (
        partial(clinics, name="blood_cells", test=False),
        partial(clinics, name="chest_xray", test=False),
    )
    setups = {
        "credit, 4 even banks": partial(banks, by="iid"),
        "credit, 4 banks with 10 to 39% defaults": banks,
        "credit, 8 uneven banks (Dirichlet 0.5)": partial(banks, sites=8, by="dirichlet", alpha=0.5),
        "heart, 4 real hospitals": hospitals,
        "digits, 10 sites (Dirichlet 0.3)": partial(digits, sites=10, by="dirichlet", alpha=0.3),
        "digits, one class at each site": partial(digits, sites=None, by="column", column="digit"),
        "blood, 10 even sites": partial(blood, alpha=None),
        "blood, 10 sites (Dirichlet 0.1)": partial(blood, alpha=0.1),
        "chest, 10 even sites": partial(chest, alpha=None),
        "chest, 10 sites (Dirichlet 0.1)": partial(chest, alpha=0.1),
    }
    rows = []
    for name, make in setups.items():
        rows.append([name])
        for strategy in strategies:
            with scratch() as folder:
                project = make(folder, seed=0)
                project.train(
                    settings={
                        "training.strategy": strategy,
                        "erasure.standbys": False,
                        "training.track": False,
                    }
                )
                rows[-1].append(headline(validation(project), len(project.model().classes))[1])
    rows.append(["Mean", *(fmean(column) for column in list(zip(*rows, strict=True))[1:])])
    table(
        "Validation AUC (two classes) or accuracy, 1 seed",
        ["Data", *(f"`{name}`" for name in strategies)],
        rows,
    )


if __name__ == "__main__":
    run(skewed, protocol, default)
