"""Commands that take something back, or rehearse it: `forget`, `withdraw`, `repair`, `redefine` and `compare`."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from unfed.api.arguments import depth
from unfed.cli import options, requests, results
from unfed.cli.command import command
from unfed.cli.options import AcceptChanged, AcceptMissing, DryRun, Folder, Ids, Set, Yes
from unfed.cli.terminal import Terminal
from unfed.errors import InputError, StoppedError
from unfed.project import Project

if TYPE_CHECKING:
    from unfed.erasure.redefine import Redefinition
    from unfed.erasure.request import Erasure

Sites = Annotated[list[str] | None, Option("--site", metavar="NAME", help="A site to erase. Repeat it.")]
Classes = Annotated[list[str] | None, Option("--class", metavar="NAME", help="A class to erase. Repeat it.")]
At = Annotated[list[str] | None, Option(metavar="SITE", help="With --ids: the site whose people are meant.")]
Waiting = Annotated[
    bool, Option("--waiting", help="In a deployment: the people whom the sites have entered for erasure.")
]
Audit = Annotated[
    str, Option(metavar="quick|full", help="full trains reference retrains and tests for residue.")
]


@command
def forget(
    screen: Terminal,
    folder: Folder,
    sites: Sites = None,
    classes: Classes = None,
    ids: Ids = None,
    at: At = None,
    waiting: Waiting = False,
    pending: Annotated[
        bool, Option("--pending", help="Meet all recorded requests at once, with a receipt for each.")
    ] = False,
    later: Annotated[
        bool, Option("--later", help="Only record the request. Its data stops training at once.")
    ] = False,
    in_advance: Annotated[
        bool, Option("--in-advance", help="With --ids: also bar those that match nobody yet.")
    ] = False,
    method: Annotated[
        str, Option(metavar="M", help="auto, standby, retrain, or an approximate method.")
    ] = "auto",
    audit: Audit = "quick",
    dry_run: DryRun = False,
    yes: Yes = False,
    reference: Annotated[
        str | None, Option(help="Your case number, for the receipt. No personal data.")
    ] = None,
    received: Annotated[
        datetime | None, Option(formats=["%Y-%m-%d"], help="When the request came in.")
    ] = None,
    override: Annotated[
        str | None, Option(metavar="REASON", help="Go ahead whatever the check says.")
    ] = None,
    fallback: Annotated[
        bool, Option("--fallback", help="If the check stops the result, retrain instead.")
    ] = False,
    changes: Set = None,
    accept_changed: AcceptChanged = False,
    accept_missing: AcceptMissing = False,
) -> None:
    """Erase sites, classes or people from the model, and purge all that descends from them."""

    def confirm(plan: Erasure) -> bool:
        requests.show_plan(screen, plan)
        return screen.confirm("This can't be undone. Go ahead?", yes)

    try:
        erasure = Project(folder, progress=screen.progress).forget(
            sites=sites or (),
            classes=classes or (),
            ids=ids,
            at=at or (),
            waiting=waiting,
            pending=pending,
            later=later,
            in_advance=in_advance,
            audit=depth(audit),
            method=method,
            dry_run=dry_run,
            confirm=confirm,
            reference=reference,
            received=received and received.date(),
            override=override,
            fallback=fallback,
            settings=options.settings(changes),
            accept_changed=accept_changed,
            accept_missing=accept_missing,
        )
    except StoppedError as stopped:
        if stopped.erasure.after is not None:
            results.show_figures(screen, stopped.erasure)
        raise
    screen.result(erasure, requests.show_plan if dry_run else requests.show_outcome)
    if dry_run:
        screen.hint("This was a dry run: nothing was recorded or erased.")


@command
def withdraw(
    screen: Terminal, folder: Folder, request: Annotated[int, Argument(help="The pending request's number.")]
) -> None:
    """Withdraw a pending request, so that its data trains again."""
    scope = Project(folder).withdraw(request)
    message = (
        f"Withdrew request {request} ({scope}). "
        "Its data takes part again in the next `unfed train`, unless another request covers it."
    )
    screen.result({"request": request, "scope": scope}, message)


@command
def repair(
    screen: Terminal,
    folder: Folder,
    ids: Annotated[
        Path | None, Option(metavar="FILE", help="The list of a request whose key is lost.")
    ] = None,
    waiting: Annotated[
        bool, Option("--waiting", help="In a deployment: the sites' operators have entered that list again.")
    ] = False,
    yes: Yes = False,
    accept_changed: AcceptChanged = False,
    accept_missing: AcceptMissing = False,
) -> None:
    """After a restore from an older backup, make every erasure hold again."""

    def confirm(request: str) -> bool:
        screen.say(f"unfed can't check that this is the list of {request}. A wrong one would bar strangers.")
        return screen.confirm("Is it that very list?", yes)

    repaired = Project(folder, progress=screen.progress).repair(
        ids=ids,
        waiting=waiting,
        accept_changed=accept_changed,
        accept_missing=accept_missing,
        confirm=confirm,
    )
    screen.result(repaired, results.show_repair)
    raise Exit(0 if repaired.ok else 1)


@command
def redefine(
    screen: Terminal,
    folder: Folder,
    merge: Annotated[list[str] | None, Option(metavar="A,B=C", help="A and B become one class, C.")] = None,
    split: Annotated[
        list[str] | None, Option(metavar="A=B,C", help="A becomes B and C, as relabelled.")
    ] = None,
    rename: Annotated[list[str] | None, Option(metavar="A=B", help="A is called B from now on.")] = None,
    add: Annotated[
        list[str] | None, Option(metavar="A", help="A new class, which sites have labelled.")
    ] = None,
    retrain: Annotated[bool, Option("--retrain", help="Train from round zero instead of adapting.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    changes: Set = None,
    accept_changed: AcceptChanged = False,
    accept_missing: AcceptMissing = False,
) -> None:
    """Rename, merge, split and add classes, as one recorded change."""

    def confirm(plan: Redefinition) -> bool:
        results.show_new_classes(screen, plan)
        return screen.confirm("The present model will be replaced. Go ahead?", yes)

    merges: dict[str, list[str]] = {}
    for olds, new in options.pairs(merge, "--merge", "A,B=C").items():
        merges.setdefault(new, []).extend(options.listed(olds))
    done = Project(folder, progress=screen.progress).redefine(
        merge=merges,
        split={old: options.listed(news) for old, news in options.pairs(split, "--split", "A=B,C").items()},
        rename=options.pairs(rename, "--rename", "A=B"),
        add=add or (),
        retrain=retrain,
        dry_run=dry_run,
        confirm=confirm,
        settings=options.settings(changes),
        accept_changed=accept_changed,
        accept_missing=accept_missing,
    )
    screen.result(done, results.show_new_classes if dry_run else results.show_redefinition)


@command
def compare(
    screen: Terminal,
    folder: Folder,
    sites: Sites = None,
    classes: Classes = None,
    ids: Ids = None,
    at: At = None,
    waiting: Waiting = False,
    each_class: Annotated[bool, Option("--each-class", help="Rehearse erasing each class in turn.")] = False,
    strategies: Annotated[bool, Option("--strategies", help="Compare training strategies instead.")] = False,
    methods: Annotated[str | None, Option(metavar="M,M", help="Methods or strategies. Default: all.")] = None,
    audit: Audit = "quick",
    seeds: Annotated[int, Option(metavar="N", help="Also train the project under N - 1 other seeds.")] = 1,
    gradcam: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw where each method's model looks.")
    ] = None,
    changes: Set = None,
    accept_changed: AcceptChanged = False,
    accept_missing: AcceptMissing = False,
) -> None:
    """Rehearse an erasure with several methods, or training with several strategies. Changes nothing."""
    if sum(map(bool, (sites, classes, ids or waiting, each_class, strategies))) != 1:
        raise InputError(
            "Say what to compare with one of --site, --class, --ids, --each-class and --strategies."
        )
    if gradcam and not classes:
        raise InputError("--gradcam goes with --class.")
    project, names = Project(folder, progress=screen.progress), options.listed(methods)
    shared: dict[str, Any] = {"seeds": seeds, "settings": options.settings(changes)}
    if strategies:
        return screen.result(project.compare_strategies(names, **shared), results.show_strategies)
    shared |= {"methods": names, "at": at or (), "audit": audit}
    shared |= {"accept_changed": accept_changed, "accept_missing": accept_missing}
    if each_class:
        return screen.result(project.compare_classes(**shared), results.show_each_class)
    comparison = project.compare(
        sites=sites or (), classes=classes or (), ids=ids, waiting=waiting, gradcam=gradcam, **shared
    )
    return screen.result(comparison, results.show_comparison)
