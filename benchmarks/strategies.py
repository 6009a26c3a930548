"""FedKPer, its ablation and our variant on skewed blood cells.

python benchmarks/strategies.py [skewed] [protocol]
"""

from statistics import fmean

from setups import FEDAVG, clinics, run, scratch, table

PAPER = FEDAVG | {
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


if __name__ == "__main__":
    run(skewed, protocol)
