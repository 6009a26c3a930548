"""`unfed demo`: the whole job, on the handwritten digits that scikit-learn bundles."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from unfed.cli import evidence, preparing, results, training
from unfed.cli.command import command
from unfed.cli.terminal import Terminal, nearby
from unfed.errors import RefusedError
from unfed.project import Project

_CREDIT = "1,797 handwritten digits by E. Alpaydin and C. Kaynak (UCI, 1998)."
_SITES = 8


@command
def demo(
    screen: Terminal,
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="A new folder. Default: unfed-demo.")
    ] = None,
) -> None:
    """Train on real data, then erase a site, some records and a class."""
    names = (Path("unfed-demo" if at == 1 else f"unfed-demo-{at}") for at in range(1, 10**6))
    folder = folder or next(name for name in names if not name.exists())
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise RefusedError(f"{folder} is not empty. Give the demo a new folder.")
    summary = _run(screen, folder)
    screen.result(summary, f"The report is {nearby(summary['report'])}")


def _run(screen: Terminal, folder: Path) -> dict[str, Any]:
    from unfed.data.split import split

    def step(command: str) -> None:
        screen.say(f"\n$ unfed {command}", "bold cyan")

    screen.say(_CREDIT)
    table = _write_digits(folder / "data")
    screen.say(f"They are dealt at random to {_SITES} sites, so each has too few to learn well alone.")
    step(f"split {table} --out {folder / 'data' / 'sites'} --sites {_SITES} --label digit --id record")
    parts = split(table, folder / "data" / "sites", _SITES, label="digit", id="record")
    ids = _list_records(parts.sites["site-1"].path, folder / "data" / "erase-these.txt")
    step(f"init {folder} --site site-1=… --label digit --id record")
    sites = {name: part.path for name, part in parts.sites.items()}
    project = Project.init(folder, sites, label="digit", id="record", progress=screen.progress)
    preparing.show_understood(screen, project.understood)

    step(f"train {folder}")
    training.show_trained(screen, trained := project.train())

    requests: dict[str, dict[str, Any]] = {
        "--site site-3": {"sites": "site-3"},
        f"--ids {ids}": {"ids": ids},
        "--class 7 --method shapley --audit full --fallback": {
            "classes": "7",
            "method": "shapley",
            "audit": "full",
            "fallback": True,
        },
    }
    erasures = []
    for flags, request in requests.items():
        step(f"forget {folder} {flags}")
        erasures.append(project.forget(**request))
        results.show_erasure(screen, erasures[-1])

    step(f"predict {folder} {table} --out {folder / 'predictions.csv'}")
    predicted = project.predict(table, out=folder / "predictions.csv")["prediction"]
    screen.say(
        f"Digits predicted for all {len(predicted):,} records: {', '.join(sorted(predicted.unique()))}"
    )
    step(f"verify {folder}")
    evidence.show_verification(screen, verified := project.verify())
    step(f"report {folder}")
    report = project.report().path
    return {"project": folder, "report": report, "train": trained, "erasures": erasures, "verify": verified}


def _write_digits(folder: Path) -> Path:
    import polars as pl
    from sklearn.datasets import load_digits

    digits = load_digits()
    records = [f"R{at:04}" for at in range(len(digits.target))]
    table = pl.DataFrame(digits.data.astype(int), schema=list(digits.feature_names))
    folder.mkdir(parents=True)
    table.with_columns(record=pl.Series(records), digit=digits.target).write_csv(folder / "digits.csv")
    return folder / "digits.csv"


def _list_records(site: Path, out: Path) -> Path:
    """The ids of that site's first twenty."""
    import polars as pl

    out.write_text("\n".join(pl.read_csv(site)["record"][:20]) + "\n", encoding="utf-8")
    return out
