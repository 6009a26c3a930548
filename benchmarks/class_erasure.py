"""Erasing each class of the two image sets by every method; merges and splits; and the large models.

python benchmarks/class_erasure.py [blood] [chest] [seeds] [unbalanced] [redefine] [default_strategy]
    [resnet] [vit] [figure]
"""

import shutil
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from setups import CLASSES, FEDAVG, IMAGES, clinics, run, scratch, table

from unfed import Project

FIGURE = Path(__file__).parents[1] / "docs" / "images" / "gradcam.png"


def summary(title: str, rows: list[dict], cases: str = "class") -> None:
    """One line a method, over all cases."""
    retrain = {row[cases]: row for row in rows if row["method"] == "retrain"}
    lines = []
    for name in dict.fromkeys(row["method"] for row in rows):
        own = [row for row in rows if row["method"] == name]
        gaps = [100 * (row["retain_accuracy"] - retrain[row[cases]]["retain_accuracy"]) for row in own]
        forget = [100 * row["forget_accuracy"] for row in own]
        lines.append(
            [
                f"`{name}`",
                f"{fmean(forget):.1f} ({max(forget):.1f})",
                f"{100 * fmean(row['retain_accuracy'] for row in own):.1f}",
                f"{fmean(gaps):+.1f} ({min(gaps):+.1f})",
                f"{fmean(row['probe_excess'] for row in own):+.3f}",
                own[0]["rounds"],
                f"{fmean(row['seconds'] for row in own):.1f}",
                f"{fmean(row['seconds'] / retrain[row[cases]]['seconds'] for row in own):.2f}",
            ]
        )
    headings = [
        "Method",
        "Forget % (worst)",
        "Retain %",
        "Against retrain (worst)",
        "Probe excess",
        "Rounds",
        "Seconds",
    ]
    table(title, [*headings, "Of retrain's time"], lines)


def _every_class(name: str) -> None:
    with scratch() as folder:
        project = clinics(folder, name, 0, FEDAVG)
        trained = project.train()
        rows = project.compare_classes().rows
    summary(
        f"{name}: test accuracy {trained.test.accuracy:.3f} after {trained.seconds:.0f} s of training", rows
    )
    by = {(row["method"], row["class"]): row for row in rows}
    lines = [
        [
            f"`{method}`",
            *(
                f"{100 * by[method, c]['forget_accuracy']:.1f} / {100 * by[method, c]['retain_accuracy']:.1f}"
                for c in CLASSES[name]
            ),
        ]
        for method in ("none", "retrain", "shapley")
    ]
    table("Forget % / retain %, by class", ["Method", *CLASSES[name]], lines)


def blood() -> None:
    _every_class("blood_cells")


def chest() -> None:
    _every_class("chest_xray")


def seeds() -> None:
    """Two more seeds, for the first class of each set."""
    for name in IMAGES:
        rows, erased = [], CLASSES[name][0]
        for seed in (1, 2):
            with scratch() as folder:
                project = clinics(folder, name, seed, FEDAVG | {"training.track": False})
                project.train()
                found = project.compare(classes=erased, methods=["shapley", "drop-output"]).rows
                rows += [row | {"seed": seed} for row in found]
        summary(f"{name}: seeds 1 and 2, class {erased}", rows, "seed")


def unbalanced() -> None:
    """Seven of the blood cell classes, thinned until one has two thirds of the images. That one is erased."""
    whole, names = np.load(IMAGES["blood_cells"]), CLASSES["blood_cells"][:7]
    images, labels = (
        np.concatenate([whole[f"train_{what}"], whole[f"val_{what}"]]) for what in ("images", "labels")
    )
    tested = whole["test_labels"].ravel() < len(names)
    test = {f"test_{what}": whole[f"test_{what}"][tested] for what in ("images", "labels")}
    for strategy in ("fast", "fedavg"):
        rows = []
        for seed, common in enumerate(("neutrophil", "eosinophil", "ig") * 2):
            random, of = (
                np.random.default_rng(seed),
                [np.flatnonzero(labels == at) for at in range(len(names))],
            )
            few = len(of[names.index(common)]) // 12
            picks = np.concatenate(
                [
                    own if name == common else random.choice(own, few, False)
                    for name, own in zip(names, of, strict=True)
                ]
            )
            with scratch() as folder:
                np.savez(
                    folder / "thinned.npz", train_images=images[picks], train_labels=labels[picks], **test
                )
                settings = {"training.strategy": strategy, "training.track": False, "data.classes": names}
                project = clinics(folder, "blood_cells", seed, settings, file=folder / "thinned.npz")
                project.train()
                found = project.compare(classes=common, methods=["shapley", "drop-output"]).rows
            rows += [row | {"seed": seed} for row in found]
        summary(f"`{strategy}`: six splits", rows, "seed")
        print([(row["method"], round(row["retain_accuracy"], 3)) for row in rows])


def redefine() -> None:
    """Merge two classes. Then, for the split, train with the two under one label and let the sites relabel."""
    lines = []
    for name, pair in (("blood_cells", ["ig", "neutrophil"]), ("chest_xray", ["COVID", "Lung_Opacity"])):
        with scratch() as folder:
            apart = clinics(folder / "apart", name, 0, FEDAVG)
            apart.train()
            lines.append([name, "merge", *_both_ways(apart, merge={"both": pair})])

            together = clinics(folder / "together", name, 0, FEDAVG)
            settings = folder / "together" / "unfed.toml"
            agreed = settings.read_text()
            files = sorted((folder / "together" / "sites").glob("*.npz"))
            originals = {path: dict(np.load(path)) for path in files}
            coarse = [*(c for c in CLASSES[name] if c not in pair), "both"]
            _relabel(originals, [coarse.index(c if c in coarse else "both") for c in CLASSES[name]])
            settings.write_text(
                agreed.replace(
                    ", ".join(f'"{c}"' for c in CLASSES[name]), ", ".join(f'"{c}"' for c in coarse)
                )
            )
            together.train()
            _relabel(originals, [[*coarse, *pair].index(c) for c in CLASSES[name]])
            new = "".join(f'"{len(coarse) + at}" = "{c}"\n' for at, c in enumerate(pair))
            settings.write_text(f"{settings.read_text()}\n[data.labels]\n{new}")
            lines.append([name, "split", *_both_ways(together, split={"both": pair})])
    table(
        "Test accuracy on the new classes",
        ["Data", "Change", "Adapted", "Rounds", "Retrained", "Rounds"],
        lines,
    )


def _relabel(originals: dict[Path, dict], codes: list[int]) -> None:
    for path, arrays in originals.items():
        np.savez(
            path,
            **{
                key: np.array(codes)[value] if key.endswith("labels") else value
                for key, value in arrays.items()
            },
        )


def _both_ways(project: Project, **change) -> list:
    cells = []
    for retrain in (False, True):
        copy = Project(
            shutil.copytree(project.folder, project.folder.with_name(f"{project.folder.name}-{retrain}"))
        )
        done = copy.redefine(**change, retrain=retrain)
        cells += [done.after.test.accuracy, f"{done.rounds} ({done.seconds:.1f} s)"]
    return cells


def _large(kind: str, images: int, settings: dict) -> None:
    """One class. Without a GPU it takes only so many images, at 4 sites: a round over all would take minutes."""
    with scratch() as folder:
        file, sites = IMAGES["blood_cells"], 10
        if not torch.cuda.is_available():
            whole, file, sites, subset = np.load(file), folder / "subset.npz", 4, {}
            for part, size in {"train": images, "test": 800}.items():
                picks = np.random.default_rng(0).permutation(len(whole[f"{part}_labels"]))[:size]
                subset |= {f"{part}_{what}": whole[f"{part}_{what}"][picks] for what in ("images", "labels")}
            np.savez(file, **subset)
        settings = settings | {"model.kind": kind, "erasure.keep": "aggregates", "training.track": False}
        project = clinics(folder, "blood_cells", 0, settings, sites=sites, file=file)
        trained = project.train()
        print(f"{kind}: test accuracy {trained.test.accuracy:.3f} after {trained.seconds:.0f} s", flush=True)
        rows = project.compare(classes="eosinophil", methods=["shapley", "drop-output"]).rows
    summary(f"{kind} at {sites} sites, class eosinophil", [row | {"class": ""} for row in rows])


def resnet() -> None:
    _large("resnet18", 1200, {})


def vit() -> None:
    _large("vit", 6000, {})


def default_strategy() -> None:
    """Every method under `fast`, for the first class of each set."""
    for name in IMAGES:
        with scratch() as folder:
            (project := clinics(folder, name, 0)).train()
            rows = project.compare(classes=CLASSES[name][0]).rows
        summary(f"{name}: class {CLASSES[name][0]}", [row | {"class": ""} for row in rows])


def figure() -> None:
    with scratch() as folder:
        project = clinics(folder, "chest_xray", 0, FEDAVG)
        project.train()
        methods = ["finetune", "retrain", "de-un", "tfidf", "salun", "shapley"]
        project.compare(classes="COVID", methods=methods, gradcam=FIGURE)


if __name__ == "__main__":
    run(blood, chest, seeds, unbalanced, redefine, default_strategy, resnet, vit, figure)
