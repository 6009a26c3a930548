"""Small made-up consortia."""

import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from unfed import Project
from unfed.config.schema import Schema
from unfed.data.schema.describe import describe
from unfed.protocol.messages import Describe

QUICK = {"training.rounds": 4, "training.local_epochs": 1, "training.batch_size": 32, "model.hidden": [16]}


def table(name, rows=300, classes=2, shift=0.0, seed=0):
    """Two informative numbers, one with gaps, a category, and ids that start with the site's name."""
    random = np.random.default_rng([seed, *name.encode()])
    label = random.integers(classes, size=rows)
    angle = 2 * np.pi * label / classes
    return pl.DataFrame(
        {
            "person": [f"{name}-person-{at:04}" for at in range(rows)],
            "x": (2 * np.cos(angle) + random.normal(shift, 1, rows)).round(4),
            "y": (2 * np.sin(angle) + random.normal(size=rows)).round(4),
            "noise": pl.Series(
                np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows).round(4))
            ).fill_nan(None),
            "colour": random.choice(["red", "green"], rows),
            "label": [f"c{code}" for code in label],
        }
    )


def tables(names="abc", classes=2):
    """Sites of unequal size, whose x is shifted more and more."""
    shifts = {name: 0.4 * (ord(name) - ord("a")) for name in names}
    return {name: table(name, 240 + round(100 * shift), classes, shift) for name, shift in shifts.items()}


def write(folder, frames):
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in frames.items():
        frame.write_csv(folder / f"{name}.csv")
    return {name: folder / f"{name}.csv" for name in frames}


def project(folder, frames=None, engine=None, **settings):
    """Settings are given as `training__rounds=2`. The data lies beside the project, in `<folder>-data`."""
    paths = write(folder.with_name(f"{folder.name}-data"), frames or tables())
    chosen = QUICK | dotted(settings)
    own, sampled = ":" in chosen.get("model.kind", ""), chosen.get("training.sites_per_round")
    if chosen.get("training.strategy", "fedavg" if own or sampled else "fast") != "fast":
        chosen.setdefault("training.lr", 0.2)  # or SGD would learn little in so few rounds
    elif chosen.get("model.kind", "mlp") == "mlp" and not {"privacy.epsilon", "training.lr"} & {*chosen}:
        chosen.setdefault("training.solve_head", True)  # as images have it, whose tests are fewer and slower
    return Project.init(folder, paths, label="label", id="person", settings=chosen, engine=engine)


def trained(folder, frames=None, **settings):
    made = project(folder, frames, **settings)
    made.train()
    return made


def release_0_1(folder, name):
    """One of the projects that release 0.1 stored. `stored/make_release_0_1.py` says what each holds."""
    with zipfile.ZipFile(Path(__file__).parent / "stored" / "release-0.1.zip") as archive:
        archive.extractall(folder, [member for member in archive.namelist() if member.startswith(f"{name}/")])
    return Project(folder / name)


def describing(label=None, id=None, labels=None, **settings):
    return Describe(Schema(kind="table", classes=(), label=label, id=id, labels=labels or {}, **settings))


def profile_of(source, *columns, **settings):
    return describe(source, describing(*columns, **settings).draft)


def dotted(settings):
    return {key.replace("__", "."): value for key, value in settings.items()}


def data_file(project, site):
    return project.folder / project.settings.sites[site]


def id_list(folder, ids):
    (folder / "ids.txt").write_text("\n".join(ids) + "\n")
    return folder / "ids.txt"


def images(name, rows=120, classes=3, size=16):
    """Noise, with a bright band whose place is the class."""
    random = np.random.default_rng([*name.encode()])
    labels = random.integers(classes, size=rows)
    pixels = random.integers(0, 120, (rows, size, size, 3)).astype(np.uint8)
    for image, label in zip(pixels, labels, strict=True):
        image[label * size // classes : (label + 1) * size // classes] += 120
    return pixels, labels


def image_project(folder, names="ab", engine=None, rows=160, **settings):
    data = folder.with_name(f"{folder.name}-data")
    data.mkdir()
    for name, part in [*((name, "train") for name in names), ("test", "test")]:
        pixels, labels = images(name, rows)
        np.savez(data / f"{name}.npz", **{f"{part}_images": pixels, f"{part}_labels": labels})
    paths, chosen = {name: data / f"{name}.npz" for name in names}, {"training.rounds": 3} | dotted(settings)
    return Project.init(folder, paths, test=data / "test.npz", settings=chosen, engine=engine)


def same(one, other):
    """Whether two projects hold the same model, to the last bit: weights, scaler, classes and threshold."""
    return one.model().to_bytes() == other.model().to_bytes()


def entries(project, kind):
    return [entry for entry in project.log() if entry["kind"] == kind]


def interrupt(what, done, total):
    raise KeyboardInterrupt


def interrupted(made, engine=None, **request):
    """Leaves the request pending."""
    with pytest.raises(KeyboardInterrupt):
        Project(made.folder, engine=engine, progress=interrupt).forget(method="retrain", **request)
