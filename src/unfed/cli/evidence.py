"""Commands that show and check the record: `log` and `verify`."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from unfed.cli.command import command
from unfed.cli.options import Folder
from unfed.cli.requests import show_queue
from unfed.cli.terminal import Terminal, timestamp
from unfed.config.budget import Spending
from unfed.errors import InputError
from unfed.project import Project
from unfed.runtime.words import count
from unfed.store.events import Round, Scope
from unfed.store.verification import Verification, verify_receipt
from unfed.training.absence import absences

type Entry = dict[str, Any]


@command
def log(screen: Terminal, folder: Folder) -> None:
    """Show the ledger. With --json, every entry in full."""
    project = Project(folder)
    screen.result({"entries": project.log(), "pending": project.queue()}, show_log)


@command
def verify(
    screen: Terminal,
    target: Annotated[Path, Argument(metavar="DIR|RECEIPT", help="A project's folder, or one receipt.")],
    receipt: Annotated[
        list[Path] | None, Option(help="A receipt that you kept, to hold the ledger against.")
    ] = None,
    key: Annotated[Path | None, Option(metavar="PEM", help="The public key that you trust.")] = None,
) -> None:
    """Check that the ledger, the tensor files and the receipts are as they were written."""
    if target.is_file() and key is None:
        raise InputError("To check a receipt alone, give the project's public key: --key public-key.pem")
    verification = (
        verify_receipt(target, key)
        if key and target.is_file()
        else Project(target).verify(receipt or (), key)
    )
    screen.result(verification, show_verification)
    raise typer.Exit(0 if verification.ok else 1)


def show_verification(screen: Terminal, verification: Verification) -> None:
    for problem in verification.problems:
        screen.say(problem)
    if verification.ok and not verification.entries:
        screen.say(f"The receipt is as that key signed it. It names the ledger head {verification.head}.")
    elif verification.ok:
        files, receipts = count(verification.files, "tensor file"), count(verification.receipts, "receipt")
        signed = f", {count(verification.signatures, 'signed update')}" if verification.signatures else ""
        screen.say(f"Intact: {verification.entries:,} ledger entries, {files}, {receipts}{signed}.")
        screen.say(f"Ledger head: {verification.head}")


def show_log(screen: Terminal, ledger: dict[str, Any]) -> None:
    for span, entry, text in _lines(ledger["entries"]):
        screen.say(f"{span:>9}  {timestamp(entry)}  {entry['kind']:<12}  {text}")
    show_queue(screen, ledger["pending"])


def _lines(entries: list[Entry]) -> Iterator[tuple[str, Entry, str]]:
    """A run of rounds, with the saves among them, takes one line."""
    following = [*entries[1:], {"kind": ""}]
    shown = [
        entry
        for entry, then in zip(entries, following, strict=True)
        if not (entry["kind"] == "version" and entry["reason"] == "train" == then.get("purpose"))
    ]
    settings = [entry for entry in entries if entry["kind"] == "settings"]
    changes = {new["entry"]: _changed_settings(old, new) for old, new in pairwise(settings)}
    for purpose, group in groupby(shown, lambda entry: entry.get("purpose")):
        run = list(group)
        if purpose is None:
            for entry in run:
                yield str(entry["entry"]), entry, changes.get(entry["entry"]) or _describe(entry)
        else:
            span = f"{run[0]['entry']}-{run[-1]['entry']}" if len(run) > 1 else str(run[0]["entry"])
            yield span, run[-1], _describe_rounds(run)


def _changed_settings(old: Entry, new: Entry) -> str:
    keys = [key for key in new if key not in ("entry", "time", "hash") and new[key] != old.get(key)]
    return ", ".join(f"{key} {old.get(key)} → {new[key]}" for key in keys)


def _describe_rounds(run: list[Entry]) -> str:
    last = run[-1]
    parts = [f"{last['purpose']}: {count(len(run), 'round')}, up to round {last['number']}"]
    if (accuracy := last.get("metrics", {}).get("global_accuracy")) is not None:
        parts.append(f"{last.get('measured_on', '')} accuracy {accuracy:.3f}".lstrip())
    return "; ".join(parts + absences(map(Round.from_body, run)))


def _describe(entry: Entry) -> str:
    request = f"request {entry.get('request')}"
    by = f", by {entry['account']}" if entry.get("account") else ""
    match entry["kind"]:
        case "init":
            return f"project {entry['project']}"
        case "terms":
            return f"model {entry['model']['kind']}; classes {', '.join(entry['data']['classes'])}"
        case "join":
            return ", ".join(entry["sites"])
        case "settings":
            return "[training] of unfed.toml; --json lists the values"
        case "acceptance":
            return "; ".join(
                f"{key}: {', '.join(entry[key])}" for key in ("changed", "missing") if entry[key]
            )
        case "version":
            residue = (
                f"; approximate for requests {entry['model']['residue']}" if entry["model"]["residue"] else ""
            )
            standbys = count(len(entry["standbys"]), "standby")
            return (
                f"{entry['number']} ({entry['reason']}): {entry['model']['file'][:12]}, {standbys}{residue}"
                + (f"; {spent}" if (spent := Spending.recorded(entry.get("details"))) else "")
            )
        case "request":
            reference = f" ({entry['reference']})" if entry["reference"] else ""
            return f"{request}: erase {Scope.from_body(entry['scope'])}{reference}{by}"
        case "withdrawal":
            return f"{request}{by}"
        case "no-erasure":
            return f"{request}: {'nobody matched' if entry['model'] else 'nothing was trained yet'}"
        case "refresh":
            changes = (
                f"{site}: {', '.join(f'{rows:,} {how}' for how, rows in counts.items() if rows)}"
                for site, counts in entry["changes"].items()
            )
            return "; ".join(changes) or "no row changed"
        case "policy":
            return f"{request}: {entry['sha256'][:12]}"
        case "stop":
            return f"{request}: {entry['method']}: {'; '.join(entry['objections'])}"
        case "erasure":
            override = f"; overridden: {entry['override']}" if entry["override"] else ""
            kind = "exact" if entry["exact"] else "approximate"
            return f"{request}: {entry['method']}, {kind}; verdict {entry['verdict']}{override}"
        case "purge":
            missed = f"; unconfirmed at {', '.join(entry['unconfirmed'])}" if entry.get("unconfirmed") else ""
            return f"{request}: confirmed by {count(len(entry['confirmed']), 'site')}{missed}"
        case "unreached":
            return f"purge unconfirmed at {', '.join(entry['sites'])}"
        case "confirmation":
            return f"purge confirmed by {', '.join(entry['sites'])}"
        case "redefinition":
            return "; ".join(
                f"{'+'.join(olds) or '(new)'} → {new}"
                for new, olds in entry["sources"].items()
                if olds != [new]
            )
        case "copies":
            return f"{request}: its list " + (
                "was entered again" if entry["unchecked"] else "is kept, encrypted"
            )
        case "restore":
            return f"{request}: a receipt from before a restore records it"
        case "ids":
            return f"ids are {entry['ids']}"
        case "categories":
            return (
                "; ".join(f"{column}: {len(places)} erased" for column, places in entry["erased"].items())
                or "none erased"
            )
        case "export":
            return f"{entry['model'][:12]} to {entry['to']}"
    return request
