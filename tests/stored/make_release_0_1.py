"""Makes `release-0.1.zip`: projects as release 0.1 stored them, each with its data and its predictions.

It must run under that release (commit bf89b99), and the archive is never made again.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))
from made_up import images, table, tables

from unfed import Project

QUICK = {"training.rounds": 4, "training.local_epochs": 1, "training.lr": 0.2, "model.hidden": [16]}


def start(folder, frames, settings, separator=",", **columns):
    folder.mkdir()
    for name, frame in frames.items():
        frame.write_csv(folder / f"{name}.csv", separator=separator, decimal_comma=separator == ";")
    sites = {name: folder / f"{name}.csv" for name in frames}
    project = Project.init(folder, sites, label="label", settings=settings, **columns)
    project.train()
    return project


def network(folder):
    """Five people at b alone have the colour mauve, and three rows at c have no id. Two people are erased."""
    frames, row = tables("abcd"), pl.int_range(pl.len())
    frames["b"] = frames["b"].with_columns(colour=pl.when(row < 5).then(pl.lit("mauve")).otherwise("colour"))
    frames["c"] = frames["c"].with_columns(person=pl.when(row >= 3).then("person"))
    project = start(folder, frames, QUICK, id="person")
    project.export(folder.parent / "export", format="safetensors")
    shutil.rmtree(folder.parent / "export")
    project.forget(ids=["a-person-0000", "a-person-0001"], reference="CASE-1")
    project.train()
    return project


def closed_form(folder):
    """Site d is erased, and then class c3."""
    frames = {
        name: frame.with_columns(pl.col("x", "y", "noise").round())
        for name, frame in tables("abcd", 4).items()
    }
    project = start(folder, frames, {"model.kind": "closed-form"}, id="person")
    project.forget(sites="d")
    project.forget(classes="c3")
    return project


def without_ids(folder):
    """Decimal commas, dates with the day first, a yes-or-no column and codes."""
    row = pl.int_range(pl.len())
    frames = {
        name: table(name)
        .drop("person")
        .with_columns(
            seen=(pl.date(2024, 1, 1) + pl.duration(days=row % 200)).dt.strftime("%d/%m/%Y"),
            smoker=pl.when(row % 3 == 0).then(pl.lit("yes")).otherwise(pl.lit("no")),
            code=pl.Series(["V57", "0414", "E11", "NA", "250.0"] * 60),
        )
        for name in "abc"
    }
    return start(folder, frames, QUICK, separator=";")


def pictures(folder):
    folder.mkdir()
    for name in "abc":
        (folder / name).mkdir()
        pixels, labels = images(name, rows=60, size=9)
        paths = [f"{name}/{at}.png" for at in range(len(labels))]
        for path, image in zip(paths, pixels, strict=True):
            Image.fromarray(np.uint8(image[..., 0] // 16 * 16)).save(folder / path)
        people = [f"{name}{at // 2}" for at in range(len(labels))]
        pl.DataFrame({"path": paths, "label": labels, "person": people}).write_csv(folder / f"{name}.csv")
    sites = {name: folder / f"{name}.csv" for name in "abc"}
    settings = {"training.rounds": 3, "erasure.keep": "aggregates"}
    project = Project.init(folder, sites, label="label", id="person", settings=settings)
    project.train()
    return project


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        for make in (network, closed_form, without_ids, pictures):
            made = make(Path(root, make.__name__))
            made.predict(made.folder / "a.csv", out=made.folder / "predicted.csv")
        shutil.make_archive(str(Path(__file__).with_name("release-0.1")), "zip", root)
