"""`unfed deploy`: the coordinator's commands. A site's are in `cli/station.py`."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from unfed.cli import options, station
from unfed.cli.command import command
from unfed.cli.options import Folder, Id, Positive
from unfed.cli.preparing import show_understood
from unfed.cli.terminal import Terminal
from unfed.deploy import require_nvflare
from unfed.errors import RefusedError
from unfed.project import Project

if TYPE_CHECKING:
    from unfed.deploy.coordinator import Deployment, Status

Names = Annotated[list[str], Option("--site", metavar="NAME", help="A site to make a kit for. Repeat it.")]
_RARE_LABELS = (
    "A site does not name a label that fewer rows hold than its minimum group. Rows with such a label "
    "are counted here as having none, but they do train."
)


@command
def init(
    screen: Terminal,
    folder: Folder,
    sites: Names,
    host: Annotated[
        str, Option(help="The name under which sites reach this machine. localhost keeps all others out.")
    ] = "localhost",
    port: Annotated[int, Option(help="The port that the server listens on.")] = 8002,
) -> None:
    """Coordinator: start a deployment, with a kit for each site."""
    screen.result({"kits": _deployment(folder).create(sites, host, port)}, _kits_then("server", folder))


@command
def server(screen: Terminal, folder: Folder) -> None:
    """Coordinator: run the server, until it is stopped."""
    deployment = _deployment(folder)
    from unfed.deploy.process import exit_on_terminate

    exit_on_terminate()
    address = deployment.home.roll().address
    deployment.serve(lambda: screen.say(f"The server is up at {address}."))


@command
def agree(
    screen: Terminal,
    folder: Folder,
    label: options.Labels = None,
    id: Id = None,
    exclude: options.Exclude = None,
    positive: Positive = None,
    test: options.TestSet = None,
    changes: options.SetToWrite = None,
) -> None:
    """Coordinator: agree on the schema with the sites and write unfed.toml; later, take in new sites."""
    invited = _deployment(folder).home.roll().sites
    if not (folder / "unfed.toml").exists():
        sites, settings = dict.fromkeys(invited), options.settings(changes)
        understood = Project.init(
            folder,
            sites,
            label=label,
            id=id,
            exclude=exclude or (),
            positive=positive,
            test=test,
            settings=settings,
        ).understood
    elif label or id or exclude or positive or test or changes:
        raise RefusedError("The schema is already agreed. Settings are changed in unfed.toml.")
    elif new := [site for site in invited if site not in Project(folder).settings.sites]:
        understood = Project(folder).join(dict.fromkeys(new))
    else:
        raise RefusedError("Every site has agreed already. `unfed deploy add` invites another.")
    if not understood.schema.multi_label and any(
        sum(site["labels"].values()) < site["rows"] for site in understood.sites.values()
    ):
        understood = replace(understood, notes=[*understood.notes, _RARE_LABELS])
    screen.result(understood, show_understood)
    screen.hint(f"Next: unfed train {shlex.quote(str(folder))}")


@command
def status(screen: Terminal, folder: Folder) -> None:
    """Coordinator: show who is connected, and who has yet to confirm a purge."""
    screen.result(_deployment(folder).status(), _show_status)


@command
def add(screen: Terminal, folder: Folder, sites: Names) -> None:
    """Coordinator: make a kit for another site. Once it runs, `agree` takes it in."""
    screen.result({"kits": _deployment(folder).add(sites)}, _kits_then("agree", folder))


@command
def remove(
    screen: Terminal,
    folder: Folder,
    site: Annotated[str, Option(metavar="NAME", help="The site to lock out.")],
    yes: options.Yes = False,
) -> None:
    """Coordinator: lock a site out for good. To erase its data from the model, use `unfed forget`."""
    deployment = _deployment(folder)
    if not screen.confirm(f"Site {site} will never connect again, not even to purge. Go ahead?", yes):
        raise RefusedError("Nothing was changed.")
    screen.result({"site": site, "still_in_model": deployment.remove(site)}, _show_removed)


@command
def renew(screen: Terminal, folder: Folder) -> None:
    """Coordinator: with the server stopped, replace every certificate. Earlier kits stop working."""
    screen.result({"kits": _deployment(folder).renew()}, _kits_then("server", folder))


def _deployment(folder: Path) -> Deployment:
    require_nvflare()
    from unfed.deploy.coordinator import Deployment

    return Deployment(folder)


def _kits_then(next_command: str, folder: Path) -> Callable[[Terminal, dict[str, dict[str, Path]]], None]:
    def show(screen: Terminal, issued: dict[str, dict[str, Path]]) -> None:
        screen.table(["site", "kit"], issued["kits"].items())
        screen.say("A kit holds a private key. Send each to its own site, by a channel that you trust.")
        screen.say("There: unfed deploy site FOLDER --kit KIT --data PATH")
        screen.say(f"Here:  unfed deploy {next_command} {shlex.quote(str(folder))}")

    return show


def _show_status(screen: Terminal, status: Status) -> None:
    screen.say(f"The server at {status.address} is {'running' if status.running else 'not running'}.")
    rows = [
        [site, one.role, one.connected, "unconfirmed" if one.purge_unconfirmed else None]
        for site, one in status.sites.items()
    ]
    screen.table(["site", "role", "connected", "purge"], rows)
    if status.expired:
        screen.say(f"The certificates expired on {status.expires}. Run `unfed deploy renew`.")
    else:
        screen.say(f"The certificates expire on {status.expires}. Run `unfed deploy renew` before then.")


def _show_removed(screen: Terminal, removal: dict[str, Any]) -> None:
    screen.say(f"Site {removal['site']} is locked out.")
    if removal["still_in_model"]:
        screen.notes(
            [f"The model still descends from its data. `unfed forget --site {removal['site']}` erases it."]
        )


app = typer.Typer(help="Run each site on its own machine.", no_args_is_help=True, rich_markup_mode=None)
for function in (init, server, agree, status, add, remove, renew, *station.COMMANDS):
    app.command()(function)
