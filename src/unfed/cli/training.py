"""Commands that make and use the model: `train` and `predict`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from unfed.cli import options
from unfed.cli.command import command
from unfed.cli.options import AcceptChanged, AcceptMissing, Folder, Inputs, Predictions, Set
from unfed.cli.terminal import Terminal
from unfed.project import Project
from unfed.runtime.words import count

if TYPE_CHECKING:
    import polars as pl

    from unfed.api.predicting import ModelUsed
    from unfed.targets.metrics import Figures
    from unfed.training.run import Trained

MOST_SITES_SHOWN = 20


@command
def train(
    screen: Terminal,
    folder: Folder,
    changes: Set = None,
    accept_changed: AcceptChanged = False,
    accept_missing: AcceptMissing = False,
) -> None:
    """Train up to training.rounds, from wherever the project stands."""
    trained = Project(folder, progress=screen.progress).train(
        settings=options.settings(changes), accept_changed=accept_changed, accept_missing=accept_missing
    )
    screen.result(trained, show_trained)


@command
def predict(
    screen: Terminal,
    folder: Folder,
    file: Inputs,
    out: Predictions,
    site: Annotated[str | None, Option(metavar="NAME", help="Use this site's personal model.")] = None,
    accept_missing: options.AcceptBlanks = False,
    reasons: Annotated[
        int, Option(min=0, metavar="K", help="Name the K columns that raised each row's risk most.")
    ] = 0,
    trace: Annotated[bool, Option("--trace", help="Add the model's version and hash to each row.")] = False,
) -> None:
    """Classify rows or images with the current model."""
    notes: list[str] = []
    models: list[ModelUsed] = []
    frame = Project(folder).predict(
        file,
        site=site,
        out=out,
        note=notes.append,
        accept_missing=accept_missing,
        reasons=reasons,
        trace=trace,
        used=models.append,
    )
    screen.result(predicted(frame, out, notes) | vars(models[0]), show_predicted)


def predicted(frame: pl.DataFrame, out: Path, notes: list[str]) -> dict[str, Any]:
    counts = dict(frame["prediction"].value_counts().sort("prediction").iter_rows())
    if flags := [
        name for name in frame.columns if name.startswith("is_") and f"p_{name[3:]}" in frame.columns
    ]:
        counts = {name.removeprefix("is_"): frame[name].sum() for name in flags}
    return {"rows": len(frame), "out": out, "predicted": counts, "notes": notes}


def headings(figures: Figures | None) -> list[str]:
    f1 = f"F1 of {figures.positive}" if figures and figures.positive else "F1"
    return ["rows", "accuracy", f1, "AUC", "calibration error"]


def cells(figures: Figures | None) -> list[object]:
    if figures is None:
        return [None] * len(headings(None))
    return [figures.rows, figures.accuracy, figures.f1, figures.auc, figures.calibration_error]


def show_trained(screen: Terminal, trained: Trained) -> None:
    did = (
        f"Trained {count(trained.new_rounds, 'round')} in {trained.seconds:.1f} s. "
        if trained.new_rounds
        else ""
    )
    screen.say(f"{did}Model version {trained.version} has had {count(trained.rounds, 'round')}.", "bold")
    personal = ["personal accuracy"] if trained.personal_accuracy else []
    groups = list(trained.sites.items()) if len(trained.sites) <= MOST_SITES_SHOWN else []
    groups += [("all sites", trained.holdout), *([("test set", trained.test)] if trained.test else [])]
    rows = [
        [name, *cells(figures), *(trained.personal_accuracy.get(name) for _ in personal)]
        for name, figures in groups
    ]
    screen.table(["held out at", *headings(trained.holdout or trained.test), *personal], rows)
    if trained.privacy.epsilon is not None:
        screen.say(
            "The figures are from noisy counts." if trained.holdout else "The noise leaves no figures."
        )
    elif any(figures is None for _, figures in groups):
        screen.say("– is withheld: the group is smaller than audit.min_group.")
    if (pooled := trained.holdout) is not None and pooled.positive is not None:
        screen.say(
            f"Class {pooled.positive} has {pooled.positive_rate:.1%} of the held-out rows, "
            f"and a mean probability of {pooled.mean_probability:.1%}."
        )
    if trained.threshold is not None:
        screen.say(
            f"Decision threshold, {trained.threshold_origin}: {trained.threshold:.3f} "
            f"for the probability of the positive class, {trained.positive}."
        )
    if trained.thresholds:
        _show_labels(screen, trained)
    if trained.privacy.secure_sums:
        screen.say("Sums were masked: the coordinator saw totals over the sites.")
    if trained.standbys:
        screen.say(
            f"Standbys are ready, so any one of these can leave at once: {', '.join(trained.standbys)}"
        )
    screen.notes(trained.notes)


def _show_labels(screen: Terminal, trained: Trained) -> None:
    pooled = trained.holdout or trained.test
    by_label = pooled.labels if pooled and pooled.labels else {}
    screen.say(f"Those are means over these labels. Each threshold was {trained.threshold_origin}.")
    rows = [
        [name, *cells(label := by_label.get(name)), label and label.positive_rate, threshold]
        for name, threshold in trained.thresholds.items()
    ]
    screen.table(["label", *headings(None), "true rate", "threshold"], rows)


def show_predicted(screen: Terminal, summary: dict[str, Any]) -> None:
    screen.say(f"Wrote {count(summary['rows'], 'prediction')} to {summary['out']}.")
    which = f"version {summary['version']}, " if "version" in summary else ""
    whose = "The personal model descends from" if summary["personal_model"] else "They are by"
    screen.say(f"{whose} model {which}{summary['model']}.")
    screen.table(["class", "predicted"], summary["predicted"].items())
    screen.notes(summary["notes"])
