"""`unfed evaluate`, and how its result is printed."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from unfed.cli import options
from unfed.cli.command import command
from unfed.cli.options import Folder, Set
from unfed.cli.terminal import Terminal
from unfed.cli.training import MOST_SITES_SHOWN
from unfed.project import Project
from unfed.runtime.words import count

if TYPE_CHECKING:
    from unfed.validation.results import Evaluated, Measures, Performance, Stability

By = Annotated[
    list[str] | None, Option(metavar="COL", help="Also give figures by this column's values. Repeat it.")
]

_FIGURES = {
    "auc": "AUC",
    "pr_auc": "PR-AUC",
    "ks": "KS",
    "brier": "Brier score",
    "accuracy": "accuracy",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "ppv": "positive predictive value",
    "npv": "negative predictive value",
    "f1": "F1",
}
_MOST_CLASSES_IN_A_MATRIX, _INPUTS_SHOWN = 12, 5


@command
def evaluate(
    screen: Terminal,
    folder: Folder,
    file: Annotated[
        Path | None, Argument(help="Labelled rows or images. Default: the sites' holdout rows.")
    ] = None,
    by: By = None,
    changes: Set = None,
) -> None:
    """Measure the current model, with 95% intervals: pooled, by class, by site and by any column."""
    project = Project(folder, progress=screen.progress)
    screen.result(project.evaluate(file, by=by or (), settings=options.settings(changes)), show_evaluated)


def show_evaluated(screen: Terminal, result: Evaluated) -> None:
    pooled, positive = result.pooled, result.positive
    noun = "labels" if result.thresholds else "classes"
    people = f" of {pooled.people:,} people" if pooled.people < pooled.rows else ""
    rows = f"{count(pooled.rows, 'row')}{people} in {result.source or 'the holdout'}"
    screen.say(f"Model version {result.version} ({result.model[:12]}) on {rows}.", "bold")
    if positive is not None:
        screen.say(f"Class {positive} is predicted from a probability of {result.threshold:.3f} on.")
    screen.table(
        [f"mean over {noun}" if positive is None else f"for class {positive}", "value", "95% interval"],
        [[title, getattr(pooled, name), _interval(pooled, name)] for name, title in _FIGURES.items()],
    )
    if 0 < len(pooled.confusion) <= _MOST_CLASSES_IN_A_MATRIX:
        matrix = [[true, *line.values()] for true, line in pooled.confusion.items()]
        screen.table(["true class, predicted →", *pooled.confusion], matrix)
    if positive is None:
        _compare(screen, "label" if result.thresholds else "class", pooled.classes)
    else:
        table = pooled.classes[positive].calibration
        lines = [[str(at), b.rows, b.mean_probability, b.positive_rate] for at, b in enumerate(table, 1)]
        screen.table(["calibration: bin", "rows", "mean probability", "true rate"], lines)
    sites = result.sites if len(result.sites) <= MOST_SITES_SHOWN else {}
    if sites or result.test:
        _compare(screen, "site", sites | ({"test set": result.test} if result.test else {}))
    for column, groups in result.groups.items():
        _compare(screen, column, groups)
    if result.stability is not None:
        _show_stability(screen, result.stability)
    if None in sites.values():
        screen.say("A site with only dashes has fewer people in its holdout than audit.min_group.")
    screen.notes(result.notes)
    screen.hint("--json has every figure for each class, site and group. `unfed report` draws the curves.")


def _compare(screen: Terminal, heading: str, groups: Mapping[str, Measures | None]) -> None:
    """Each interval stands under its figure, so that the table fits a terminal."""
    columns = {"auc": "AUC", "sensitivity": "sensitivity", "specificity": "specificity"}
    if any(group and group.decision_rate is not None for group in groups.values()):
        columns |= {"positive_rate": "true rate", "decision_rate": "predicted"}
    lines = [[name, _rows(group), *(_cell(group, key) for key in columns)] for name, group in groups.items()]
    screen.table([heading, "rows", *columns.values()], lines)


def _rows(group: Measures | Performance | None) -> int | None:
    from unfed.validation.results import ClassPerformance

    if isinstance(group, ClassPerformance):
        return group.true_positives + group.false_negatives
    return getattr(group, "rows", None)


def _cell(group: Measures | None, name: str) -> str | None:
    if group is None or (ends := group.intervals[name]) is None:
        return None
    return f"{getattr(group, name):.3f}\n{ends[0]:.2f}–{ends[1]:.2f}"


def _interval(group: Measures, name: str) -> str | None:
    return None if (ends := group.intervals[name]) is None else f"{ends[0]:.3f} to {ends[1]:.3f}"


def _show_stability(screen: Terminal, stability: Stability) -> None:
    """Whatever has shifted, and the largest few in any case."""
    scores = {f"score of {name}": shift for name, shift in stability.scores.items()}
    lines = [
        [name, shift.psi, shift.chance, shift.verdict]
        for shifts in (scores, stability.inputs)
        for at, (name, shift) in enumerate(shifts.items())
        if at < _INPUTS_SHOWN or shift.verdict != "stable"
    ]
    screen.table(["against training", "PSI", "chance reaches", ""], lines)
    if hidden := len(scores) + len(stability.inputs) - len(lines):
        screen.say(f"Not shown, since stable with a lower PSI: {hidden:,} more.")
