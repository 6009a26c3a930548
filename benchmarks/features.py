"""Each feature's time through the Python API and as a whole command, on small and large inputs.

python benchmarks/features.py [networks] [closed_form]
"""

import shutil
import time
from pathlib import Path

from setups import CLASSES, CREDIT_COLUMNS, clinics, process, run, scratch, sized, table

from unfed import Project

CLASS, OTHER, THIRD = CLASSES["chest_xray"][:3]


def steps(project: Project, folder: Path) -> dict[str, tuple]:
    """Each feature as a Python call and as a command. Both run on a copy of the trained project."""
    site, path = next(iter(project.settings.sites.items()))
    data, out, ids = project.folder / path, folder / "out", folder / "ids.txt"
    ids.write_text("\n".join(map(str, range(100))))
    found = {
        "predict": (lambda p: p.predict(data, out=out / "p.csv"), ["predict", data, "--out", out / "p.csv"]),
        "forget --site": (lambda p: p.forget(sites=site), ["forget", "--site", site, "--yes"]),
        "compare --site": (
            lambda p: p.compare(sites=site, methods="retrain"),
            ["compare", "--site", site, "--methods", "retrain"],
        ),
        "report --no-gains": (lambda p: p.report(gains=False), ["report", "--no-gains"]),
        "export": (lambda p: p.export(out), ["export", "--out", out]),
        "log": (lambda p: p.log(), ["log"]),
        "verify": (lambda p: p.verify(), ["verify"]),
    }
    if project.settings.data.kind == "table":
        return found | {"forget --ids": (lambda p: p.forget(ids=ids), ["forget", "--ids", ids, "--yes"])}
    data = project.folder / project.settings.test
    return found | {
        "forget --class": (lambda p: p.forget(classes=CLASS), ["forget", "--class", CLASS, "--yes"]),
        "redefine --merge": (
            lambda p: p.redefine(merge={"both": [OTHER, THIRD]}),
            ["redefine", "--merge", f"{OTHER},{THIRD}=both", "--yes"],
        ),
        "predict": (found["predict"][0], ["predict", data, "--out", out / "p.csv"]),
    }


def both_ways(project: Project, folder: Path, call, command: list) -> str:
    seconds = []
    for as_command in (False, True):
        copy = shutil.copytree(project.folder, folder / "copy")
        (folder / "out").mkdir()
        began = time.perf_counter()
        if as_command:
            process("-m", "unfed", command[0], copy, *command[1:])
        else:
            call(Project(copy))
        seconds.append(time.perf_counter() - began)
        shutil.rmtree(copy), shutil.rmtree(folder / "out")
    return " / ".join(f"{found:.2f}" if found < 10 else f"{found:.0f}" for found in seconds)


def initialising(project: Project, folder: Path, settings: dict) -> str:
    sites = {site: project.folder / path for site, path in project.settings.sites.items()}
    columns = CREDIT_COLUMNS if project.settings.data.kind == "table" else {}
    flags = [f"--site={site}={path}" for site, path in sites.items()] + [
        f"--{k}={v}" for k, v in columns.items()
    ]
    flags += [f"--set={key}={value}" for key, value in settings.items()]
    began = time.perf_counter()
    Project.init(folder / "by-call", sites, **columns, settings=settings)
    return f"{time.perf_counter() - began:.2f} / {process('-m', 'unfed', 'init', folder / 'by-command', *flags)[0]:.2f}"


def measure(title: str, settings: dict) -> None:
    makers = {
        "1,200 rows": lambda folder: sized(folder, [300] * 4, settings),
        "400,000 rows": lambda folder: sized(folder, [100_000] * 4, settings),
        "3,400 X-rays": lambda folder: clinics(folder, "chest_xray", 0, settings, sites=4),
    }
    columns = []
    for make in makers.values():
        with scratch() as folder:
            project = make(folder / "made")
            found = {"init": initialising(project, folder, settings)}
            found["train"] = both_ways(project, folder, lambda p: p.train(), ["train"])
            project.train()
            columns.append(
                found | {n: both_ways(project, folder, *step) for n, step in steps(project, folder).items()}
            )
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[f"`{name}`", *(column.get(name) for column in columns)] for name in names]
    table(f"{title}, at 4 sites: seconds in Python / as a command", ["", *makers], rows)


def networks() -> None:
    measure("The default networks, 5 rounds", {"training.rounds": 5})


def closed_form() -> None:
    measure("Closed-form", {"model.kind": "closed-form"})


if __name__ == "__main__":
    run(networks, closed_form)
