"""`unfed deploy`: the coordinator's commands. A site's are in `cli/station.py`."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from unfed.cli import options, station
from unfed.cli.command import command
from unfed.cli.options import Folder, Id, Positive
from unfed.cli.preparing import show_understood
from unfed.cli.terminal import Terminal
from unfed.deploy import require_nvflare
from unfed.errors import RefusedError
from unfed.project import Project
from unfed.runtime.words import count

if TYPE_CHECKING:
    from unfed.deploy.coordinator import Deployment, Signed, Status

Names = Annotated[list[str], Option("--site", metavar="NAME", help="A site to invite. Repeat it.")]
_SEND = "Send {} to its site. A kit holds no secret. The site will show the authority's fingerprint: {}"
_KEYS_HELD = (
    "The private keys of {} were made here. To replace them, have each site run `unfed deploy request`, "
    "and pass the files to `unfed deploy renew --request`."
)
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
    """Coordinator: start a deployment, and invite its sites."""
    deployment = _deployment(folder)
    screen.result(
        _issued(deployment, deployment.create(sites, host, port), sites), _kits_then("server", folder)
    )


@command
def sign(
    screen: Terminal,
    folder: Folder,
    request: Annotated[Path, Argument(metavar="REQUEST", help="The file that the site has sent.")],
    yes: options.Yes = False,
) -> None:
    """Coordinator: answer a site's signing request with a kit, which holds no secret."""
    screen.result(
        _deployment(folder).sign(request, lambda question: screen.confirm(question, yes)), _show_signed
    )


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
    inputs: options.InputColumns = None,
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
            inputs=inputs or (),
            exclude=exclude or (),
            positive=positive,
            test=test,
            settings=settings,
        ).understood
    elif label or id or inputs or exclude or positive or test or changes:
        raise RefusedError("The schema is already agreed. Settings are changed in unfed.toml.")
    elif new := [site for site in invited if site not in Project(folder).settings.sites]:
        understood = Project(folder).join(dict.fromkeys(new))
    else:
        raise RefusedError("Every site has agreed already. `unfed deploy add` invites another.")
    from unfed.data.schema.agree import NOISY

    if not (understood.schema.multi_label or NOISY in understood.notes) and any(
        sum(site["labels"].values()) < site["rows"] for site in understood.sites.values()
    ):
        understood = replace(understood, notes=[*understood.notes, _RARE_LABELS])
    screen.result(understood, show_understood)
    screen.hint(f"Next: unfed train {shlex.quote(str(folder))}")


@command
def status(screen: Terminal, folder: Folder) -> None:
    """Coordinator: show who is connected, who waits to be erased, and who has yet to confirm a purge."""
    screen.result(_deployment(folder).status(), _show_status)


@command
def add(screen: Terminal, folder: Folder, sites: Names) -> None:
    """Coordinator: invite another site. Once it runs, `agree` takes it in."""
    deployment = _deployment(folder)
    screen.result(_issued(deployment, deployment.add(sites), sites), _kits_then("agree", folder))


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
def renew(
    screen: Terminal,
    folder: Folder,
    requests: Annotated[
        list[Path] | None,
        Option("--request", metavar="FILE", help="A new request of a site whose key is to be replaced."),
    ] = None,
    yes: options.Yes = False,
) -> None:
    """Coordinator: with the server stopped, replace every certificate. Earlier kits stop working."""
    deployment = _deployment(folder)
    kits = deployment.renew(requests or (), lambda question: screen.confirm(question, yes))
    screen.result(_issued(deployment, kits, deployment.home.roll().sites), _kits_then("server", folder))


def _deployment(folder: Path) -> Deployment:
    require_nvflare()
    from unfed.deploy.coordinator import Deployment

    return Deployment(folder)


def _issued(deployment: Deployment, kits: dict[str, Path], sites: Sequence[str]) -> dict[str, Any]:
    from unfed.deploy.kit import Kit
    from unfed.deploy.signing import fingerprint

    return {
        "kits": kits,
        "with_private_key": [site for site, path in kits.items() if Kit.load(path).key],
        "without_kit": [site for site in sites if site not in kits],
        "authority": fingerprint(Kit.load(deployment.home.server_kit).authority),
    }


def _kits_then(next_command: str, folder: Path) -> Callable[[Terminal, dict[str, Any]], None]:
    def show(screen: Terminal, issued: dict[str, Any]) -> None:
        quoted = shlex.quote(str(folder))
        if issued["kits"]:
            screen.table(["site", "kit"], issued["kits"].items())
            if issued["with_private_key"]:
                screen.say("Only sites on this machine can connect, so their kits come with private keys.")
            else:
                screen.say(_SEND.format("each kit", issued["authority"]))
            screen.say("There: unfed deploy site FOLDER --kit KIT --data PATH")
        if issued["without_kit"]:
            screen.say("Each site makes its own key, and sends you a request to sign.")
            for site in issued["without_kit"]:
                screen.say(f"There: unfed deploy request FOLDER --name {site}")
            screen.say(f"Here:  unfed deploy sign {quoted} REQUEST")
        screen.say(f"Here:  unfed deploy {next_command} {quoted}")

    return show


def _show_signed(screen: Terminal, signed: Signed) -> None:
    screen.say(f"Signed the request of site {signed.site}, which has the fingerprint {signed.key}.")
    screen.say(_SEND.format(signed.kit, signed.authority))


def _show_status(screen: Terminal, status: Status) -> None:
    screen.say(f"The server at {status.address} is {'running' if status.running else 'not running'}.")
    rows = [
        [
            site,
            one.role,
            one.connected,
            status.waiting_people.get(site),
            "unconfirmed" if one.purge_unconfirmed else None,
        ]
        for site, one in status.sites.items()
    ]
    screen.table(["site", "role", "connected", "people waiting", "purge"], rows)
    if people := sum(status.waiting_people.values()):
        screen.say(f"The sites have entered {count(people, 'id')} for erasure. Run `unfed forget --waiting`.")
    for number, scope in status.pending_requests.items():
        screen.say(f"Request {number}, to erase {scope}, is pending.")
    for sites, sentence in (
        (status.awaiting_approval, "Waiting for the operator's `unfed deploy approve` at {}."),
        (status.without_kit, "No request is signed yet for {}. See `unfed deploy sign`."),
        (status.keys_held, _KEYS_HELD),
    ):
        if sites:
            screen.say(sentence.format(", ".join(sites)))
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
for function in (init, sign, server, agree, status, add, remove, renew, *station.COMMANDS):
    app.command()(function)
