"""Each feature's time through the Python API and as a whole command, on small and large inputs.

python benchmarks/features.py [networks] [trees] [closed_form] [images] [variants]
"""

import shutil
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from setups import CLASSES, DATA, clinics, process, run, scratch, sized, table

from unfed import Project

STAYS = DATA / "diabetes_readmission" / "diabetic_data.csv"
LOANS = DATA / "give_me_some_credit" / "gmsc.csv"
CLOSED = {"model.kind": "closed-form"}
CLASS, OTHER, THIRD = CLASSES["chest_xray"][:3]
LONG = 3
"""Seconds. A longer call is not repeated as a command, which would add only its start."""

BY_FAMILY = ("predict", "evaluate", "forget --site", "forget --ids", "refresh", "report", "export")
EXPLAINED = (*BY_FAMILY, "predict --reasons")
IN_COMMON = ("init", "join", "forget --later", "forget --pending", "withdraw", "repair", "log", "verify")
WITHOUT_ROWS = ("export", "export xgboost", "export scorecard", "withdraw", "repair", "log", "verify")
"""These read no rows, and are timed in a table's last column alone."""


class Step(NamedTuple):
    call: Callable[[Project], object]
    command: list[object]
    """Without the project's folder."""
    before: Callable[[Project], object] = lambda project: None


def steps(project: Project, folder: Path) -> dict[str, Step]:
    settings, out, new = project.settings, folder / "out", folder / "new.csv"
    sites = {name: project.folder / path for name, path in settings.sites.items()}
    (site, data), csv, ids = next(iter(sites.items())), out / "p.csv", folder / "ids.txt"
    schema, by = settings.data, settings.data.numbers[-1:]
    if schema.id:
        rows = pl.read_csv(data, infer_schema=False)
        ids.write_text("\n".join(rows[schema.id].unique(maintain_order=True)[:100]))
        rows.with_columns(pl.col(schema.id) + "-new").write_csv(new)
    else:  # a site's file of images holds none to predict
        data = project.folder / settings.test

    def later(project: Project) -> None:
        project.forget(ids=ids, later=True)

    def grown(project: Project) -> None:
        """The first site's file with as many new people again."""
        pl.concat(pl.read_csv(file, infer_schema=False) for file in (data, new)).write_csv(out / "grown.csv")
        file = project.folder / "unfed.toml"
        file.write_text(file.read_text().replace(settings.sites[site], (out / "grown.csv").as_posix()))

    def export(format: str) -> Step:
        return Step(lambda p: p.export(out, format=format), ["export", "--out", out, "--format", format])

    given = {"label": schema.label, "id": schema.id}
    flags = [f"--site={name}={path}" for name, path in sites.items()] + [
        f"--{k}={v}" for k, v in given.items()
    ]
    return {
        "init": Step(lambda p: Project.init(out / "p", sites, **given), ["init", *flags]),
        "join": Step(lambda p: p.join({"new": new}), ["join", "--site", f"new={new}"]),
        "train": Step(lambda p: p.train(), ["train"]),
        "refresh": Step(lambda p: p.refresh(), ["refresh", "--yes"], grown),
        "predict": Step(lambda p: p.predict(data, out=csv, note=str), ["predict", data, "--out", csv]),
        "predict --reasons": Step(
            lambda p: p.predict(data, out=csv, note=str, reasons=3),
            ["predict", data, "--out", csv, "--reasons", 3],
        ),
        "evaluate": Step(lambda p: p.evaluate(), ["evaluate"]),
        "evaluate FILE --by": Step(lambda p: p.evaluate(new, by=by), ["evaluate", new, "--by", *by]),
        "forget --site": Step(lambda p: p.forget(sites=site), ["forget", "--site", site, "--yes"]),
        "forget --ids": Step(lambda p: p.forget(ids=ids), ["forget", "--ids", ids, "--yes"]),
        "forget --later": Step(later, ["forget", "--ids", ids, "--later", "--yes"]),
        "forget --pending": Step(lambda p: p.forget(pending=True), ["forget", "--pending", "--yes"], later),
        "forget --class": Step(lambda p: p.forget(classes=CLASS), ["forget", "--class", CLASS, "--yes"]),
        "withdraw": Step(lambda p: p.withdraw(1), ["withdraw", 1], later),
        "repair": Step(lambda p: p.repair(), ["repair"]),
        "redefine --merge": Step(
            lambda p: p.redefine(merge={"both": [OTHER, THIRD]}),
            ["redefine", "--merge", f"{OTHER},{THIRD}=both", "--yes"],
        ),
        "compare --site": Step(
            lambda p: p.compare(sites=site, methods="retrain"),
            ["compare", "--site", site, "--methods", "retrain"],
        ),
        "report": Step(lambda p: p.report(gains=False), ["report", "--no-gains"]),
        "export": export("onnx"),
        "export xgboost": export("xgboost"),
        "export scorecard": export("scorecard"),
        "log": Step(lambda p: p.log(), ["log"]),
        "verify": Step(lambda p: p.verify(), ["verify"]),
    }


def both_ways(project: Project, folder: Path, step: Step, *, keep: bool = False) -> str:
    """Each runs on a copy of the project. With `keep`, what the call leaves then takes the project's place."""
    seconds, (name, *arguments) = [], step.command
    for way in ("call", "command"):
        (folder / "out").mkdir()
        step.before(copy := Project(shutil.copytree(project.folder, project.folder.with_name(way))))
        began = time.perf_counter()
        if way == "call":
            step.call(copy)
        else:
            process("-m", "unfed", name, folder / "out" / "p" if name == "init" else copy.folder, *arguments)
        seconds.append(time.perf_counter() - began)
        shutil.rmtree(folder / "out")
        if seconds[0] > LONG:
            break
    if keep:
        shutil.rmtree(project.folder)
        project.folder.with_name("call").rename(project.folder)
    for way in ("call", "command"):
        shutil.rmtree(project.folder.with_name(way), ignore_errors=True)
    return " / ".join(f"{found:.2f}" if found < 10 else f"{found:.0f}" for found in seconds)


def measure(title: str, makers: dict[str, Callable[[Path], Project]], names: Collection[str]) -> None:
    columns = []
    for number, make in enumerate(makers.values(), 1):
        own = {*names} if number == len(makers) else {*names} - {*WITHOUT_ROWS}
        with scratch() as folder:
            known = steps(project := make(folder / "made"), folder)
            trained = {"train": both_ways(project, folder, known["train"], keep=True)}
            columns.append(trained | {n: both_ways(project, folder, known[n]) for n in known if n in own})
    rows = [[f"`{name}`", *(column.get(name) for column in columns)] for name in columns[-1]]
    table(f"{title}: seconds in Python / as a command", ["", *makers], rows)


def four_sites(folder: Path, rows: pl.DataFrame, settings: dict, **columns) -> Project:
    folder.mkdir()
    paths = {f"site-{at + 1}": folder / f"site-{at + 1}.csv" for at in range(4)}
    for at, path in enumerate(paths.values()):
        rows.filter(pl.col(columns["id"]).rank("dense") % 4 == at).write_csv(path)
    return Project.init(folder / "project", paths, **columns, settings=settings)


def stays(folder: Path, settings: dict, size: int = 2000, label: str | list[str] = "readmitted") -> Project:
    """Hospital stays, with 47 columns of which most are categories, and several rows for some people."""
    rows = pl.read_csv(STAYS, infer_schema=False).drop("encounter_id").sample(size, seed=0)
    rows = rows.with_columns(readmitted=pl.col("readmitted") == "<30", change=pl.col("change") == "Ch")
    return four_sites(folder, rows, settings, label=label, id="patient_nbr")


def loans(folder: Path, settings: dict) -> Project:
    rows = pl.read_csv(LOANS, infer_schema=False).head(80_000).with_row_index("id")
    return four_sites(folder, rows, settings, label="SeriousDlqin2yrs", id="id")


def wide(folder: Path) -> Project:
    """Unrounded numbers, which take the most knots."""
    values = np.random.default_rng(0).normal(size=(1500, 151))
    rows = pl.DataFrame(values[:, 1:]).with_row_index("id").with_columns(y=values[:, :9].sum(1) > 0)
    return four_sites(folder, rows, CLOSED, label="y", id="id")


def complaints(folder: Path) -> Project:
    rows = pl.read_csv(DATA / "cfpb" / "manifest.csv", infer_schema=False)
    return four_sites(folder, rows, {}, label="product", id="complaint_id", inputs=["narrative", "state"])


def by_size(title: str, settings: dict, *names: str) -> None:
    makers = {
        "2,000 stays": partial(stays, settings=settings),
        "80,000 loans": partial(loans, settings=settings),
    }
    measure(f"{title}, at 4 sites", makers, names)


def networks() -> None:
    by_size("The default network", {}, *BY_FAMILY)


def trees() -> None:
    by_size("Trees", {"model.kind": "trees"}, *EXPLAINED, "export xgboost")


def closed_form() -> None:
    """With the features that are the same for every family."""
    by_size(
        "Closed-form",
        CLOSED,
        *EXPLAINED,
        *IN_COMMON,
        "evaluate FILE --by",
        "compare --site",
        "export scorecard",
    )


def images() -> None:
    makers = {
        title: partial(clinics, name="chest_xray", seed=0, settings=settings, sites=4)
        for title, settings in (("The default network", {}), ("Closed-form", CLOSED))
    }
    measure("3,400 X-rays at 4 sites", makers, ("predict", "forget --class", "redefine --merge"))


def variants() -> None:
    makers = {
        "Secure sums": partial(stays, settings={"privacy.secure_sums": True}),
        "`privacy.epsilon`, 12,000 rows": partial(sized, sizes=[3000] * 4, settings={"privacy.epsilon": 3}),
        "Two labels": partial(stays, settings={}, label=["readmitted", "change"]),
        "Free text": complaints,
        "100 sites of 300 rows": partial(sized, sizes=[300] * 100),
        "Closed-form, 150 columns": wide,
        "Closed-form, 40,000 stays": partial(stays, settings=CLOSED, size=40_000),
    }
    measure("The default network, unless it says otherwise", makers, ["forget --site"])


if __name__ == "__main__":
    run(networks, trees, closed_form, images, variants)
