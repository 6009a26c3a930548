"""Made-up cases: a scan, a report and two columns, each of which says something about the label."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl
from consortium import Consortium
from made_up import dotted
from PIL import Image

from unfed import Project

INPUTS = ("scan", "report", "age", "sex")
_FILLER = ["seen", "today", "with", "mild", "pain", "since", "last", "week", "after", "fall", "left", "right"]


def cases(folder, site, rows=70, classes=2):
    """The report gives the label away. Every seventh row has no scan, and every ninth no report."""
    random = np.random.default_rng([*site.encode()])
    (folder / site).mkdir(parents=True, exist_ok=True)
    labels, table = random.permutation(rows) % classes, []
    for at, label in enumerate(labels):
        pixels = random.integers(0, 90, (20, 30), np.uint8)
        pixels[:, 10 * label : 10 * label + 10] += 140
        Image.fromarray(pixels).save(folder / site / f"{at}.png")
        words = " ".join(random.choice(_FILLER, 6))
        table.append(
            {
                "person": f"{site}-{at}",
                "scan": None if at % 7 == 3 else f"{site}/{at}.png",
                "report": None
                if at % 9 == 4
                else f"{words}, finding{label} sign{label} grade{label}\nby {site}{at}",
                "age": round(50 + 5 * label + random.normal(0, 12), 1),
                "sex": random.choice(["f", "m"]),
                "ward": random.choice(["east", "west"]),
                "label": f"c{label}",
            }
        )
    pl.DataFrame(table).write_csv(folder / f"{site}.csv")
    return folder / f"{site}.csv"


def study(folder, sites="ab", inputs=INPUTS, engine=None, rows=70, classes=2, **settings):
    """The data lies beside the project, in `<folder>-data`."""
    paths = {site: cases(folder.with_name(f"{folder.name}-data"), site, rows, classes) for site in sites}
    chosen = {
        "training.rounds": 8,
        "training.lr": 0.15,
        "audit.min_group": 5,
        "erasure.standbys": False,
    } | dotted(settings)
    return Project.init(
        folder, paths, label="label", id="person", inputs=inputs, settings=chosen, engine=engine
    )


def cache_file(project, site):
    """A site with an operator keeps its state outside the project."""
    outside = project.folder.with_name(f"{project.folder.name}-sites")
    return (outside if outside.exists() else project.folder / "state" / "sites") / site / "features.sqlite"


def cached(project, site):
    with closing(sqlite3.connect(cache_file(project, site))) as database:
        return {floats for (floats,) in database.execute("SELECT floats FROM features")}


class Operators(Consortium):
    """Sites that get only bytes, mask their sums and have those encoders approved."""

    def __init__(self, *encoders):
        super().__init__()
        self.encoders = encoders

    def start(self, name):
        self.setups[name] = replace(self.setups[name], encoders=self.encoders)
        return super().start(name)
