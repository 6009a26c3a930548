"""Commands that reach outside the project: `report`, `export` and `data get`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from unfed.cli.command import command
from unfed.cli.evaluating import By
from unfed.cli.options import Folder
from unfed.cli.terminal import Terminal, nearby
from unfed.project import Project

if TYPE_CHECKING:
    from unfed.data.tools.public import Fetched
    from unfed.export.bundle import Export
    from unfed.report.page import Report

data = Typer(help="Public data sets.", no_args_is_help=True, rich_markup_mode=None)


@command
def report(
    screen: Terminal,
    folder: Folder,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="Default: DIR/report.html.")] = None,
    comparison: Annotated[
        list[Path] | None, Option(metavar="FILE.json", help="What `compare --json` printed. Repeat it.")
    ] = None,
    by: By = None,
    gains: Annotated[
        bool | None,
        Option(
            "--gains/--no-gains", help="Train each site alone, to show its gain. Default: if that is quick."
        ),
    ] = None,
    gradcam: Annotated[bool, Option(help="Show where the model looks in public test images.")] = True,
) -> None:
    """Write one HTML file that says what was asked, what was done and what is known."""
    project = Project(folder, progress=screen.progress)
    screen.result(
        project.report(out, comparisons=comparison or (), by=by or (), gains=gains, gradcam=gradcam),
        show_report,
    )


@command
def export(
    screen: Terminal,
    folder: Folder,
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write the model's files.")],
    format: Annotated[
        str,
        Option(
            metavar="NAME",
            help="safetensors, onnx, or all for both; the last two need the `onnx` extra. "
            "Or xgboost for trees, and scorecard for a closed-form model's points table.",
        ),
    ] = "all",
    to: Annotated[
        str | None, Option(metavar="LABEL", help="Who gets it, for the ledger. Default: the folder's name.")
    ] = None,
) -> None:
    """Write the model in forms that work without unfed. The ledger records the copy."""
    screen.result(Project(folder).export(out, format=format, to=to), _show_export)


@data.command()
@command
def get(
    screen: Terminal,
    name: Annotated[
        str,
        Argument(
            metavar="NAME", help="credit-default, or a MedMNIST set such as pathmnist or bloodmnist_64."
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to put it in.")] = Path(),
) -> None:
    """Fetch a public data set from its publisher, and check its checksum."""
    from unfed.data.tools import public

    screen.result(public.get(name, out, screen.progress), _show_fetched)


def show_report(screen: Terminal, written: Report) -> None:
    screen.notes(written.left_out)
    screen.say(f"Report: {nearby(written.path)}")


def _show_export(screen: Terminal, done: Export) -> None:
    screen.say(f"Wrote model version {done.version} to {done.folder}: {', '.join(done.files)}.")
    screen.say(f"No erasure can reach this copy. Later receipts will list it for recall, as {done.to!r}.")
    screen.notes(done.notes)


def _show_fetched(screen: Terminal, fetched: Fetched) -> None:
    screen.say(
        f"{'Fetched' if fetched.downloaded else 'Already there:'} {fetched.path}. Its checksum is right."
    )
    screen.say(f"{fetched.source.credit}\nLicence: {fetched.source.licence}")
    arguments = shlex.join([str(fetched.path), *fetched.source.split_flags])
    screen.say(f"Next: unfed split {arguments} --out sites --sites 4")
