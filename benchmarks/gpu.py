"""Training on CUDA against a plain loop there, and the papers' full-size models.

python benchmarks/gpu.py [speed] [resnet] [fedkper]
"""

import time

import plain_loop
import torch
from class_erasure import summary
from setups import afresh, banks, clinics, run, scratch, table


def speed() -> None:
    rows, alone = [], {"training.rounds": 5, "training.track": False, "erasure.standbys": False}
    for kind in ("mlp", "cnn", "vit", "resnet18"):
        with scratch() as folder:
            settings = alone | {"model.kind": kind, "device": "cuda"}
            project = (
                banks(folder, 0, settings)
                if kind == "mlp"
                else clinics(folder, "blood_cells", 0, settings, test=False)
            )
            runs = [(afresh(project).train().seconds, project.model().to_bytes()) for _ in range(3)]
            data = {site: (x.cuda(), y.cuda()) for site, (x, y) in plain_loop.preload(project).items()}
            plain_loop.train(project, data, rounds=1)
            began = time.perf_counter()
            plain_loop.train(project, data)
            torch.cuda.synchronize()
            loop, ours = time.perf_counter() - began, min(seconds for seconds, _ in runs)
        same = len({model for _, model in runs}) == 1
        rows.append(
            [f"`{kind}`", f"{ours:.2f}", f"{loop:.2f}", f"{loop / ours:.1f}×", "yes" if same else "no"]
        )
    headings = ["Model", "unfed, s", "Loop, s", "As fast", "Three runs bit-identical"]
    table(f"5 rounds on {torch.cuda.get_device_name()}", headings, rows)


def resnet() -> None:
    """Kundalwal et al.'s set-up, on the blood cells: 10 sites, Dirichlet 0.1, 100 rounds."""
    settings = {
        "model.kind": "resnet18",
        "training.rounds": 100,
        "training.lr": 0.01,
        "training.lr_decay": 0.99,
    }
    with scratch() as folder:
        project = clinics(
            folder,
            "blood_cells",
            0,
            settings | {"erasure.keep": "aggregates", "training.track": False},
            alpha=0.1,
        )
        trained = project.train()
        methods = ["shapley", "shapley-paper", "tfidf", "de-un", "salun", "ssd", "finetune", "drop-output"]
        rows = project.compare(classes="eosinophil", methods=methods).rows
    title = (
        f"resnet18: test accuracy {trained.test.accuracy:.3f} after {trained.seconds:.0f} s; class eosinophil"
    )
    summary(title, [row | {"class": ""} for row in rows])


def fedkper() -> None:
    """Fowler and AlRegib's protocol and network, in full."""
    protocol = {"rounds": 100, "local_epochs": 5, "batch_size": 12, "lr": 0.01, "lr_decay": 0.99}
    protocol |= {"weight_decay": 1e-5, "sites_per_round": 2}
    settings = {"model.kind": "cnn-fedkper"} | {f"training.{name}": value for name, value in protocol.items()}
    with scratch() as folder:
        project = clinics(folder, "blood_cells", 0, settings, sites=20, alpha=0.1)
        found = project.compare_strategies(["fedavg", "fedkper", "fedkper-prior"]).rows
    columns = {
        "mean_global_accuracy": "Global, mean over rounds",
        "global_accuracy": "Last round",
        "mean_local_accuracy": "Local",
        "worst_local_accuracy": "Worst site",
        "consistency": "Consistency",
        "mean_backward_transfer": "Backward transfer",
    }
    rows = [[f"`{row['method']}`", *map(row.get, columns), f"{row['seconds']:.0f}"] for row in found]
    table("cnn-fedkper: 20 sites, 2 a round, Dirichlet 0.1", ["Strategy", *columns.values(), "Seconds"], rows)


if __name__ == "__main__":
    run(speed, resnet, fedkper)
