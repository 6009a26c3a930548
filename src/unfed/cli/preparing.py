"""Commands that get a project ready: `split`, `init` and `join`."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from unfed.cli import options
from unfed.cli.command import command
from unfed.cli.options import Folder, Id, Label, NewSites, Positive
from unfed.cli.terminal import Terminal
from unfed.errors import InputError
from unfed.project import Project
from unfed.runtime.words import count, first_few

if TYPE_CHECKING:
    from unfed.api.founding import Understood
    from unfed.data.split import SplitResult


@command
def split(
    screen: Terminal,
    file: Annotated[Path, Argument(help="A table, an npz, or a folder of images by class.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write the sites' files.")],
    sites: Annotated[int | None, Option(metavar="N", help="How many sites.")] = None,
    label: Label = None,
    id: Id = None,
    by: Annotated[str, Option(help="iid, dirichlet, label-quantile or column.")] = "iid",
    alpha: Annotated[float | None, Option(help="For dirichlet: the smaller, the more skewed.")] = None,
    column: Annotated[
        str | None, Option(metavar="COL", help="For column: one site for each of its values.")
    ] = None,
    noise: Annotated[float | None, Option(help="For label-quantile: the smaller, the more skewed.")] = None,
    rates: Annotated[
        str | None, Option(metavar="R,R", help="With two classes: each site's positive rate.")
    ] = None,
    seed: Annotated[int, Option(help="The same seed gives the same sites.")] = 0,
) -> None:
    """Cut one data set into sites, to try things out."""
    from unfed.data.split import split

    try:
        shares = [float(rate) for rate in options.listed(rates)] or None
    except ValueError:
        raise InputError(f"--rates takes numbers such as 0.1,0.4, not {rates!r}.") from None
    parts = split(
        file,
        out,
        sites,
        label=label,
        id=id,
        by=by,
        alpha=alpha,
        column=column,
        noise=noise,
        rates=shares,
        seed=seed,
    )
    screen.result(parts, show_split)
    flags = [f"--site={name}={part.path}" for name, part in parts.sites.items()]
    flags += [
        f"--{flag}={value}" for flag, value in (("label", label), ("id", id), ("test", parts.test)) if value
    ]
    screen.hint(f"Next: unfed init PROJECT {shlex.join(flags)}")


@command
def init(
    screen: Terminal,
    folder: Folder,
    site: NewSites,
    label: options.Labels = None,
    id: Id = None,
    inputs: options.InputColumns = None,
    exclude: options.Exclude = None,
    positive: Positive = None,
    test: options.TestSet = None,
    changes: options.SetToWrite = None,
) -> None:
    """Start a project: agree on what the sites' data means, and write unfed.toml."""
    sites = options.pairs(site, "--site", "NAME=PATH")
    project = Project.init(
        folder,
        sites,
        label=label,
        id=id,
        inputs=inputs or (),
        exclude=exclude or (),
        positive=positive,
        test=test,
        settings=options.settings(changes),
        progress=screen.progress,
    )
    screen.result(project.understood, show_understood)
    screen.hint(f"Wrote {folder / 'unfed.toml'}. Next: unfed train {shlex.quote(str(folder))}")


@command
def join(screen: Terminal, folder: Folder, site: NewSites) -> None:
    """Add a site. It takes part from the next round on."""
    screen.result(Project(folder).join(options.pairs(site, "--site", "NAME=PATH")), _show_joined)


def show_split(screen: Terminal, parts: SplitResult) -> None:
    _show_sites(
        screen, {name: {"rows": part.rows, "labels": part.label_counts} for name, part in parts.sites.items()}
    )


def show_understood(screen: Terminal, understood: Understood) -> None:
    schema = understood.schema
    _show_sites(screen, understood.sites, _numbered_classes(understood))
    what = "Labels, any number a record" if schema.multi_label else "Classes"
    screen.say(f"{what}{f' (column {schema.label})' if schema.label else ''}: {', '.join(schema.classes)}")
    if len(schema.classes) == 2 and not schema.multi_label:
        screen.say(
            f"Positive class, of which F1 and the threshold speak: {schema.positive} (--positive chooses it)"
        )
    screen.say(
        f"People: {f'known by column {schema.id}' if schema.id else 'no id column, so none can be erased singly'}"
    )
    if schema.kind == "images":
        screen.say(f"Images: {schema.width}×{schema.height}, {count(schema.channels, 'channel')}")
    for name, medium in schema.encoded.items():
        screen.say(f"{medium.title()} {name}: {schema.features_in_words(medium)}")
    for what, names in (
        ("Numbers", schema.numbers),
        ("Categories", [*schema.categories]),
        ("Often missing", schema.often_missing),
    ):
        if names:
            screen.say(f"{what} ({len(names)}): {first_few(names, 30)}")
    for column, reason in understood.left_out.items():
        screen.say(f"Left out {column}: {reason}")
    screen.notes(understood.notes)


def _show_joined(screen: Terminal, understood: Understood) -> None:
    _show_sites(screen, understood.sites, _numbered_classes(understood))
    screen.notes(understood.notes)
    screen.say(
        "It takes part from the next round on: run `unfed train`, for a network with more training.rounds."
    )


def _numbered_classes(understood: Understood) -> dict[str, str]:
    """An npz's labels are places in `data.classes`."""
    schema = understood.schema
    places = {str(at): name for at, name in enumerate(schema.classes)}
    labels = {label for site in understood.sites.values() for label in site["labels"]}
    renamed = schema.kind == "images" and not schema.labels and labels.isdisjoint(schema.classes)
    return places if renamed else {}


def _show_sites(
    screen: Terminal, sites: Mapping[str, Mapping[str, Any]], names: Mapping[str, str] | None = None
) -> None:
    labels = sorted({label for site in sites.values() for label in site["labels"]})
    shown = labels if len(labels) <= 12 else []
    rows = [
        [name, site["rows"], *(_share(site["labels"].get(label, 0), site["rows"]) for label in shown)]
        for name, site in sites.items()
    ]
    screen.table(["site", "rows", *((names or {}).get(label, label) for label in shown)], rows)


def _share(some: int, rows: int) -> str:
    """A site that has few rows of a class must not look like one that has none."""
    share = f"{some / max(rows, 1):4.0%}"
    return " <1%" if some and share == "  0%" else share
