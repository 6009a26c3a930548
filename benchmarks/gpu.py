"""Training on CUDA against a plain loop there, and the class-unlearning paper's full-size model.

python benchmarks/gpu.py [speed] [resnet]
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


if __name__ == "__main__":
    run(speed, resnet)
