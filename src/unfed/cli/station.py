"""`unfed deploy`: the commands of a site's operator."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from unfed.cli.command import command
from unfed.cli.options import AcceptBlanks, Ids, Inputs, Predictions
from unfed.cli.terminal import Terminal, timestamp
from unfed.cli.training import predicted, show_predicted
from unfed.deploy import require_nvflare
from unfed.errors import InputError

if TYPE_CHECKING:
    from unfed.deploy.station import Station

SiteFolder = Annotated[Path, Argument(metavar="FOLDER", help="Where the site keeps its keys, state and log.")]


@command
def site(
    screen: Terminal,
    folder: SiteFolder,
    kit: Annotated[Path | None, Option(metavar="FILE", help="The kit from the coordinator.")] = None,
    data: Annotated[Path | None, Option(metavar="PATH", help="This site's data.")] = None,
    label: Annotated[
        list[str] | None, Option(metavar="COL", help="Allow only this column as a label. Repeat it.")
    ] = None,
    id: Annotated[str | None, Option(metavar="COL", help="Allow only this column as the id.")] = None,
    min_group: Annotated[
        int | None, Option(metavar="N", help="Train on and report on no fewer rows. At first, 10.")
    ] = None,
    standbys: Annotated[
        bool | None, Option("--standbys/--no-standbys", help="Agree to standbys. At first, no.")
    ] = None,
    statistics: Annotated[
        bool | None,
        Option(
            "--statistics/--no-statistics",
            help="Agree to send a closed-form model's statistics. At first, no.",
        ),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION", help="The one custom model or encoder to run here.")
    ] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")] = None,
    proxy: Annotated[
        str | None, Option(metavar="URL", help='Connect through this HTTP proxy. "" connects directly again.')
    ] = None,
) -> None:
    """Site: connect and answer tasks, until stopped. The options are kept for next time."""
    require_nvflare()
    from unfed.deploy.client import serve
    from unfed.deploy.process import exit_on_terminate

    station = _station(folder)
    station.configure(
        kit,
        data=data,
        label=label or None,
        id=id,
        min_group=min_group,
        standbys=standbys,
        statistics=statistics,
        model=model,
        device=device,
        proxy=proxy,
    )
    exit_on_terminate()
    serve(station, screen.say)
    screen.result({"erased": True}, lambda *_: None)


@command
def erase(
    screen: Terminal,
    folder: SiteFolder,
    ids: Ids = None,
    clear: Annotated[bool, Option("--clear", help="Take back all who are waiting.")] = False,
) -> None:
    """Site: enter people for erasure. Their ids stay here."""
    if clear == (ids is not None):
        raise InputError("Give one of --ids FILE and --clear.")
    screen.result(_station(folder).erase(ids), _show_waiting)


@command
def predict(
    screen: Terminal, folder: SiteFolder, file: Inputs, out: Predictions, accept_missing: AcceptBlanks = False
) -> None:
    """Site: classify rows or images with this site's personal model."""
    notes: list[str] = []
    frame = _station(folder).predict(file, out, notes.append, accept_missing=accept_missing)
    screen.result(predicted(frame, out, notes), show_predicted)


@command
def log(
    screen: Terminal,
    folder: SiteFolder,
    last: Annotated[int, Option(min=0, metavar="N", help="How many entries to show. 0 shows all.")] = 50,
) -> None:
    """Site: show what this site was asked, and what it sent."""
    station = _station(folder)
    screen.result({"public_key": station.public_key(), "entries": station.log()[-last:]}, _show_log)


def _station(folder: Path) -> Station:
    from unfed.deploy.station import Station

    return Station(folder)


def _show_waiting(screen: Terminal, counts: dict[str, int]) -> None:
    screen.say(f"Ids of people trained on here: {counts['known']:,}. Waiting in all: {counts['waiting']:,}.")
    if counts["waiting"]:
        screen.say("They are erased when the coordinator runs `unfed forget DIR --waiting`.")


def _show_log(screen: Terminal, site_log: dict[str, Any]) -> None:
    rows = [
        [
            timestamp(entry),
            entry["task"],
            ", ".join(f"{name} {value}" for name, value in entry.get("asked", {}).items()),
            entry["sent"],
            entry["bytes"],
            entry.get("problem", ""),
        ]
        for entry in site_log["entries"]
    ]
    screen.table(["time (UTC)", "task", "with", "sent", "bytes", "problem"], rows)
    if site_log["public_key"]:
        screen.say(f"This site signs its updates with the key {site_log['public_key']}.")


COMMANDS = (site, erase, predict, log)
