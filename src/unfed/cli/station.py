"""`unfed deploy`: the commands of a site's operator."""

from __future__ import annotations

import json
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from unfed.cli.command import command
from unfed.cli.options import AcceptBlanks, Ids, Inputs, Predictions, Yes
from unfed.cli.terminal import Terminal, timestamp
from unfed.cli.training import predicted, show_predicted
from unfed.config.permissions import DISCLOSES
from unfed.deploy import require_nvflare
from unfed.errors import InputError

if TYPE_CHECKING:
    from unfed.deploy.station import Station
    from unfed.site.state.approvals import Change

SiteFolder = Annotated[Path, Argument(metavar="FOLDER", help="Where the site keeps its keys, state and log.")]
_PERMISSIONS = "; ".join(f"{name} ({what})" for name, what in DISCLOSES.items())
_NOTHING_ASKED = "Nothing waits for approval."
_PROFILE = (
    "To agree on a schema, the coordinator asks for a profile of this site's data: its row count, its columns' "
    "names, and its common categories and labels with their counts. The study will need an approval of its own."
)


@command
def request(
    screen: Terminal,
    folder: SiteFolder,
    name: Annotated[
        str, Option("--name", metavar="NAME", help="The site's name, as the coordinator gave it.")
    ],
) -> None:
    """Site: make this site's private key, and a request for the coordinator to sign."""
    require_nvflare()
    screen.result(_station(folder).request(name), _show_request)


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
    allow: Annotated[
        list[str] | None,
        Option(metavar="NAME", help=f"Agree to send, although it undoes the masks: {_PERMISSIONS}."),
    ] = None,
    disallow: Annotated[list[str] | None, Option(metavar="NAME", help="Take an --allow back.")] = None,
    statistics: Annotated[
        bool | None,
        Option(
            "--statistics/--no-statistics",
            help="Agree to send the statistics of a solved head or closed-form model, and trees' histograms. "
            "At first, no.",
        ),
    ] = None,
    require_approval: Annotated[
        bool | None,
        Option(
            "--require-approval/--no-require-approval",
            help="Run no study, and no change to one, before `unfed deploy approve`. At first, no.",
        ),
    ] = None,
    max_epsilon: Annotated[
        float | None,
        Option(metavar="ε", help="Answer only under differential privacy, with at most this budget."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION", help="The one custom model or encoder to run here.")
    ] = None,
    encoder: Annotated[
        list[str] | None,
        Option(
            metavar="NAME|FOLDER", help='A pretrained encoder to run here. Repeat it. "" allows none again.'
        ),
    ] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")] = None,
    proxy: Annotated[
        str | None, Option(metavar="URL", help='Connect through this HTTP proxy. "" connects directly again.')
    ] = None,
) -> None:
    """Site: connect and answer tasks, until stopped. The options are kept for next time."""
    require_nvflare()
    from unfed.deploy.client import serve
    from unfed.deploy.process import exit_on_terminate, is_held
    from unfed.deploy.signing import fingerprint

    station = _station(folder)
    choices = {
        "data": data,
        "label": label or None,
        "id": id,
        "min_group": min_group,
        "standbys": standbys,
        "statistics": statistics,
        "require_approval": require_approval,
        "max_epsilon": max_epsilon,
        "model": model,
        "encoders": encoder or None,
        "device": device,
    }
    station.configure(kit, proxy=proxy, allow=allow or (), disallow=disallow or (), **choices)
    if kit is not None:
        screen.say(f"The kit's authority has the fingerprint {fingerprint(station.kit.authority)}.")
    changed = allow or disallow or any(choice is not None for choice in choices.values())
    if changed and kit is None and proxy is None and is_held(station.lock):
        screen.result(
            {"erased": False}, "The site is running. The options hold from the coordinator's next command."
        )
        return
    exit_on_terminate()
    serve(station, screen.say)
    screen.result({"erased": True}, lambda *_: None)


@command
def approve(
    screen: Terminal,
    folder: SiteFolder,
    show: Annotated[bool, Option("--show", help="Only show what is asked.")] = False,
    withdraw: Annotated[bool, Option("--withdraw", help="Take back every approval.")] = False,
    yes: Yes = False,
) -> None:
    """Site: read the study, or the change to it, that the coordinator asks for, and approve it."""
    station = _station(folder)

    def confirm(changes: list[Change]) -> bool:
        _show_asked(screen, {"asked": changes})
        return screen.confirm("Approve this?", yes)

    if show and withdraw:
        raise InputError("Give only one of --show and --withdraw.")
    if show:
        screen.result({"asked": station.asked()}, _show_asked)
    elif withdraw:
        station.withdraw_approval()
        screen.result({"withdrawn": True}, "From the coordinator's next command on, nothing is approved.")
    else:
        approved = station.approve(confirm)
        said = "Approved. The coordinator can run its command again." if approved else _NOTHING_ASKED
        screen.result({"approved": approved}, said)
    if not station.policy.require_approval:
        screen.notes(
            ["This site runs tasks without approval. `unfed deploy site --require-approval` ends that."]
        )


@command
def roster(
    screen: Terminal,
    folder: SiteFolder,
    new_key: Annotated[
        str | None,
        Option(metavar="SITE", help="Accept the next key of that site, once its operator has confirmed it."),
    ] = None,
) -> None:
    """Site: show the members that this site masks its sums with, and the fingerprint to compare."""
    screen.result(_station(folder).roster(new_key), _show_roster)


@command
def erase(
    screen: Terminal,
    folder: SiteFolder,
    ids: Ids = None,
    clear: Annotated[bool, Option("--clear", help="Take back all who are waiting.")] = False,
    reference: Annotated[
        str | None, Option(help="Your case number, for this entry's receipt. No personal data.")
    ] = None,
    received: Annotated[
        datetime | None, Option(formats=["%Y-%m-%d"], help="When the request came in. By default today.")
    ] = None,
    in_advance: Annotated[
        bool, Option("--in-advance", help="Also bar the ids that match nobody yet.")
    ] = False,
) -> None:
    """Site: enter people for erasure. Their ids stay here."""
    if clear == (ids is not None):
        raise InputError("Give one of --ids FILE and --clear.")
    day = received.date() if received else None
    entered = _station(folder).erase(ids, reference=reference, received=day, in_advance=in_advance)
    screen.result(entered, _show_waiting)


@command
def predict(
    screen: Terminal, folder: SiteFolder, file: Inputs, out: Predictions, accept_missing: AcceptBlanks = False
) -> None:
    """Site: classify rows or images with this site's personal model."""
    notes: list[str] = []
    hashes: dict[str, str] = {}
    frame = _station(folder).predict(
        file, out, notes.append, accept_missing=accept_missing, used=hashes.update
    )
    screen.result(predicted(frame, out, notes) | hashes, show_predicted)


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


def _show_request(screen: Terminal, request: dict[str, Any]) -> None:
    screen.say(f"Send {request['request']} to the coordinator. It holds no secret.")
    screen.say(f"Tell them its fingerprint by another channel: {request['key']}")
    screen.say("When the kit comes back: unfed deploy site FOLDER --kit KIT --data PATH")


def _show_asked(screen: Terminal, study: dict[str, list[Change]]) -> None:
    if not (changes := study["asked"]):
        screen.say(_NOTHING_ASKED)
        return
    if all(change.setting.startswith("profile.") for change in changes):
        screen.say(_PROFILE)
    if all(change.approved is None for change in changes):
        screen.table(["setting", "asked"], [[one.setting, _spelled(one.asked)] for one in changes])
    else:
        rows = [[one.setting, _spelled(one.approved), _spelled(one.asked)] for one in changes]
        screen.table(["setting", "approved", "asked"], rows)


def _show_roster(screen: Terminal, roster: dict[str, Any]) -> None:
    if not roster["members"]:
        screen.say("This site has no roster yet. It gets one with its first masked sum.")
        return
    screen.table(
        ["member", "signing key"],
        [[site, key or "the next that is shown"] for site, key in roster["members"].items()],
    )
    screen.say(f"The roster's fingerprint is {roster['fingerprint']}. Every operator should see the same.")


def _spelled(value: object) -> str:
    """As JSON, so that no text of the coordinator's can pass for a row of the table."""
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


def _show_waiting(screen: Terminal, counts: dict[str, Any]) -> None:
    screen.say(f"Ids of people trained on here: {counts['known']:,}. Waiting in all: {counts['waiting']:,}.")
    if counts["reference"]:
        screen.say(f"This entry's receipt will bear the reference {counts['reference']}.")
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


COMMANDS = (request, site, approve, roster, erase, predict, log)
