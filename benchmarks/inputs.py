"""Records of images, texts and columns: accuracy, erasure, the speed of encoding, and memory.

python benchmarks/inputs.py [constants] [medpix] [chest] [cfpb] [odir] [shapley] [erasing] [encoding] [memory]

Each data set is encoded once, which takes most of the time, and all of its splits share those features.
Set UNFED_FEATURES to a folder to keep them from one run to the next.
"""

import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from unittest import mock

import numpy as np
import polars as pl
import torch
from PIL import Image
from setups import CLASSES, DATA, FEDAVG, IMAGES, process, run, scratch, table

from unfed import Project
from unfed.encoders import pins
from unfed.families.closed_form.features import joined
from unfed.runtime.threads import cores
from unfed.site import hashing

DINO, MINILM = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"
IMAGE, TEXT = {"model.image_encoder": DINO}, {"model.text_encoder": MINILM}
EYE_LABELS = ["normal", "diabetes", "glaucoma", "cataract", "amd", "hypertension", "myopia", "other"]
MEDPIX = ["image", "history", "age", "sex", "scan"]
CFPB = ["narrative", "company", "state", "tags", "received"]
SPLITS, SITES = 5, 3

_for_this_run = tempfile.TemporaryDirectory()
KEPT = Path(os.environ.get("UNFED_FEATURES", _for_this_run.name))


class Study:
    """One data set, whose `person` column says whose row each is."""

    def __init__(
        self, name: str, rows: pl.DataFrame, label: str | list[str], inputs: list[str], encoders: dict
    ):
        self.name, self.rows, self.label, self.inputs, self.encoders = name, rows, label, inputs, encoders
        self.cache = KEPT / name / "state" / "sites" / "all" / "features.sqlite"
        if not (KEPT / name / "unfed.toml").exists():
            Project.init(
                KEPT / name, {"all": rows}, label=label, id="person", inputs=inputs, settings=encoders
            )

    def renamed(self, split: int) -> pl.DataFrame:
        """A person's site and part follow from their id, so each split gives everyone another."""
        return self.rows.with_columns(person=pl.format("{}-{}", pl.lit(split), "person"))

    def never_held_out(self) -> Study:
        """Of the people whom none of the benchmark's splits has in its holdout."""
        parts = [hashing.parts(hashing.hash_ids(self.renamed(split)["person"])) for split in range(SPLITS)]
        rows = self.rows.filter((np.array(parts) != hashing.PARTS.index("holdout")).all(0))
        return Study(self.name, rows, self.label, self.inputs, self.encoders)

    def sites(self, split: int) -> dict[str, pl.DataFrame]:
        rows = self.renamed(split)
        site = np.array([zlib.crc32(person.encode()) % SITES for person in rows["person"]])
        return {f"site-{at + 1}": rows.filter(site == at) for at in range(SITES)}

    def project(self, folder: Path, sites: dict, inputs: Sequence[str], settings: dict) -> Project:
        for site, rows in sites.items():
            (own := folder / "state" / "sites" / site).mkdir(parents=True)
            shutil.copy(self.cache, own)
            rows.write_csv(folder / f"{site}.csv")
        paths = {site: folder / f"{site}.csv" for site in sites}
        settings = FEDAVG | {"model.kind": "closed-form"} | settings
        return Project.init(folder, paths, label=self.label, id="person", inputs=inputs, settings=settings)

    def scores(self, title: str, variants: dict[str, tuple[Sequence[str], dict]]) -> None:
        lines = []
        for name, (inputs, settings) in variants.items():
            figures = []
            for split in range(SPLITS):
                with scratch() as folder:
                    figures.append(self.project(folder, self.sites(split), inputs, settings).train().holdout)
            lines.append(
                [name, *(_mean([getattr(one, key) for one in figures]) for key in ("accuracy", "auc"))]
            )
        table(title, ["Inputs", "Accuracy", "Macro AUC"], lines)


def _mean(values: list[float]) -> str:
    return f"{fmean(values):.3f} ± {stdev(values):.3f}"


def _manifest(name: str, person: str, images: Sequence[str] = ()) -> pl.DataFrame:
    rows = pl.read_csv(DATA / name / "manifest.csv", infer_schema=False)
    paths = [(f"{DATA / name}/" + pl.col(column)).alias(column) for column in images]
    return rows.with_columns(*paths, person=pl.col(person).rank("dense"))


def _medpix() -> Study:
    return Study("medpix", _manifest("medpix", "case_id", ["image"]), "region", MEDPIX, IMAGE | TEXT)


def medpix() -> None:
    variants = {
        "All five": (MEDPIX, IMAGE | TEXT),
        "`image`": (["image"], IMAGE),
        "`history`": (["history"], TEXT),
        "`age`, `sex`, `scan`": (MEDPIX[2:], {}),
        "All five, `mlp`": (MEDPIX, IMAGE | TEXT | {"model.kind": "mlp"}),
        "All five, no encoder": (MEDPIX, {}),
    }
    _medpix().scores("medpix: region", variants)


def _chest() -> Study:
    """The set has no ids, so each image counts as a person."""
    with np.load(IMAGES["chest_xray"]) as arrays:
        images, labels = (
            np.concatenate([arrays[f"{part}_{what}"] for part in ("train", "val", "test")])
            for what in ("images", "labels")
        )
    paths = [KEPT / "chest-images" / f"{at}.png" for at in range(len(images))]
    with suppress(FileExistsError):
        paths[0].parent.mkdir(parents=True)
        for path, pixels in zip(paths, images, strict=True):
            Image.fromarray(pixels).save(path)
    classes = np.array(CLASSES["chest_xray"])[labels.ravel()]
    rows = pl.DataFrame({"image": map(str, paths), "finding": classes}).with_row_index("person")
    return Study("chest", rows, "finding", ["image"], IMAGE)


def chest() -> None:
    variants = {"Filters with DINOv2": (["image"], IMAGE), "Filters alone": (["image"], {})}
    _chest().scores("Chest X-rays", variants)


def _cfpb() -> Study:
    """Complaints with the same narrative count as one person."""
    return Study("cfpb", _manifest("cfpb", "narrative"), "product", CFPB, TEXT)


def cfpb() -> None:
    variants = {"All five": (CFPB, TEXT), "`narrative`": (CFPB[:1], TEXT), "All five, no encoder": (CFPB, {})}
    _cfpb().scores("cfpb: product", variants)


def constants() -> None:
    """The ridge's two constants, in turn. Each takes the value with the highest mean AUC, or the lower of equals."""
    scans, complaints, x_rays = (study().never_held_out() for study in (_medpix, _cfpb, _chest))
    encoded = [(study, study.encoders) for study in (scans, complaints, x_rays)]
    strength = _best("STRENGTH", (1.0, 10.0, 100.0), encoded)
    with mock.patch.object(joined, "STRENGTH", strength):
        _best("WORD_FLOOR", (0.01, 0.1, 1.0, 10.0), [(scans, {}), (complaints, {})])


def _best(constant: str, values: Sequence[float], studies: Sequence[tuple[Study, dict]]) -> float:
    aucs = np.empty((len(values), len(studies), SPLITS))
    for (column, (study, settings)), split in product(enumerate(studies), range(SPLITS)):
        with scratch() as folder:
            untrained = study.project(
                folder / "untrained", study.sites(SPLITS + split), study.inputs, settings
            )
            for row, value in enumerate(values):
                with mock.patch.object(joined, constant, value):
                    project = Project(shutil.copytree(untrained.folder, folder / str(value)))
                    aucs[row, column, split] = project.train().holdout.auc
    names = [f"{study.name}, {study.rows['person'].n_unique():,} people" for study, _ in studies]
    lines = [
        [value, *(f"{auc:.4f}" for auc in (*own, own.mean()))]
        for value, own in zip(values, aucs.mean(2), strict=True)
    ]
    best = values[aucs.mean((1, 2)).argmax()]
    table(f"Macro AUC by {constant}, which is best at {best:g}", ["Value", *names, "Mean"], lines)
    return best


def odir() -> None:
    inputs, small = ["left_image", "right_image", "age", "sex"], IMAGE | {"model.image_side": 112}
    study = Study("odir", _manifest("odir", "patient_id", inputs[:2]), EYE_LABELS, inputs, small)
    study.scores("odir: 8 labels", {"All four": (inputs, small), "All four, no encoder": (inputs, {})})


def shapley() -> None:
    """Each region is erased in turn, in each split."""
    study, rows = _medpix(), []
    for split in range(SPLITS):
        with scratch() as folder:
            project = study.project(folder, study.sites(split), MEDPIX, IMAGE | TEXT | {"model.kind": "mlp"})
            project.train()
            rows += project.compare_classes(methods=["shapley"]).rows
    lines = []
    for method in ("none", "retrain", "shapley"):
        forget, retain = (
            [100 * row[key] for row in rows if row["method"] == method]
            for key in ("forget_accuracy", "retain_accuracy")
        )
        lines.append([f"`{method}`", f"{fmean(forget):.1f} ({max(forget):.1f})", f"{fmean(retain):.1f}"])
    table("Erasing a region from the medpix network", ["Method", "Forget % (worst)", "Retain %"], lines)


def erasing() -> None:
    """Ten people. The project that never held them is given the same schema, which is an agreement."""
    study, lines = _medpix(), []
    for split in range(SPLITS):
        sites = study.sites(split)
        people = pl.concat(sites.values())["person"].unique().sort().sample(10, seed=split).to_list()
        with scratch() as folder, mock.patch.object(pins, "load", wraps=pins.load) as loading:
            project, never = (study.project(folder / name, sites, MEDPIX, IMAGE | TEXT) for name in "ab")
            for site, rows in sites.items():
                rows.filter(~pl.col("person").is_in(people)).write_csv(never.folder / f"{site}.csv")
            project.train()
            never.train()
            began = time.perf_counter()
            project.forget(ids=people)
            seconds, same = (
                time.perf_counter() - began,
                project.model().to_bytes() == never.model().to_bytes(),
            )
            lines.append([split, same, loading.call_count, f"{seconds:.1f}"])
    table("Erasing people from medpix", ["Split", "Same bits", "Encoders loaded", "Seconds"], lines)


def encoding() -> None:
    """Against batches of 32 on all cores, at the same size. Neither side's time includes loading the model."""
    from transformers import AutoModel, AutoTokenizer
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    scans = _manifest("medpix", "case_id", ["image"]).head(128)
    complaints = _manifest("cfpb", "narrative").unique("narrative", maintain_order=True).head(320)
    processor, tokenizer = AutoImageProcessor.from_pretrained(DINO), AutoTokenizer.from_pretrained(MINILM)

    def of_images(paths: list[str]) -> dict:
        return processor([Image.open(path).convert("RGB") for path in paths], return_tensors="pt")

    def of_texts(texts: list[str]) -> dict:
        return tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")

    lines = [
        _timed(scans, "image", "scan", IMAGE, of_images, AutoModel.from_pretrained(DINO)),
        _timed(complaints, "narrative", "split", TEXT, of_texts, AutoModel.from_pretrained(MINILM)),
    ]
    table(f"Milliseconds a record, on {cores()} cores", ["Input", "unfed", "Plain loop"], lines)


def _timed(rows: pl.DataFrame, column: str, label: str, encoder: dict, prepare: Callable, model) -> list[str]:
    with scratch() as folder:
        few = {"a": rows.head(20).with_columns(pl.Series(label, ["0", "1"] * 10))}
        project = Project.init(folder, few, label=label, inputs=column, settings=encoder)
        began = time.perf_counter()
        project.features(rows.select(column))
        ours, began = time.perf_counter() - began, time.perf_counter()
    with torch.inference_mode():
        for start in range(0, len(rows), 32):
            model(**prepare(rows[column].slice(start, 32).to_list()))
    return [column, *(f"{1000 * seconds / len(rows):.0f}" for seconds in (ours, time.perf_counter() - began))]


def memory() -> None:
    """`init`, which encodes every image, with the filters. Each file differs, so none is passed over."""
    lines = []
    for files, side in ((2_000, 64), (2_000, 1024), (100_000, 64)):
        with scratch() as folder:
            Image.radial_gradient("L").resize((side, side)).save(folder / "0.jpg")
            content = (folder / "0.jpg").read_bytes()
            for at in range(files):
                (folder / f"{at}.jpg").write_bytes(content + at.to_bytes(4))
            rows = {"image": [f"{at}.jpg" for at in range(files)], "age": np.arange(files) % 90}
            pl.DataFrame(rows | {"label": np.arange(files) % 2}).write_csv(folder / "a.csv")
            flags = f"--site=a={folder / 'a.csv'}", "--input=image", "--input=age"
            _, peak = process("-m", "unfed", "init", folder / "project", *flags)
        lines.append([f"{files:,}", f"{side}×{side}", f"{peak:.0f}"])
    table("Peak memory", ["Files", "Pixels", "MB"], lines)


if __name__ == "__main__":
    run(constants, medpix, chest, cfpb, odir, shapley, erasing, encoding, memory)
