"""The report's charts, each as an SVG document."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unfed.report.style import BLUE, CLASS_COLOURS, GREY, INK, MUTED, ORANGE, short, styled, svg
from unfed.runtime.words import count
from unfed.training.tracking import History

_SHARED_MODEL_ON = {
    "test": ("on the test set", BLUE),
    "holdout": ("on all sites' holdout rows", CLASS_COLOURS[2]),
    None: ("on the test set if any, else on holdout rows", INK),
}
_LOCAL_CURVES = {
    "mean_local_accuracy": ("mean", MUTED, "--"),
    "worst_local_accuracy": ("worst site", GREY, ":"),
}
# Beyond this many, labels would cover the curve or crowd it out. The lineage names them all.
_MOST_LABELS = 8
_Z_95 = 1.96


def training(history: History, marks: Mapping[int, str], narrow: bool) -> bytes:
    """Panels over one axis of rounds, since the shared and the local models are measured on different rows.

    A narrow page gets a chart of its own, since a wide one would shrink past reading.
    """
    panels = [(_shared_model, 2.6)]
    if any(row["mean_local_accuracy"] is not None for row in history.rounds):
        panels.append((_local_models, 1.8))
    if history.missed:
        panels.append((_missed_rounds, 0.4 + 0.16 * min(len(history.missed), _MOST_LABELS)))
    heights = [height for _, height in panels]
    with styled():
        figure = Figure((3.9 if narrow else 9.0, 0.6 + sum(heights)), layout="constrained")
        column = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        for (draw, _), axes in zip(panels, column, strict=True):
            draw(axes, history, narrow)
        _mark(column[0], marks)
        column[-1].set(xlabel="round")
        column[-1].xaxis.set_major_locator(
            MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        )
        return svg(column[0])


def _shared_model(axes: Axes, history: History, narrow: bool) -> None:
    for source, (label, colour) in _SHARED_MODEL_ON.items():
        rows = [row for row in history.rounds if history.measured_on.get(row["round"], "") == source]
        _curve(axes, rows, "global_accuracy", color=colour, linewidth=2, label=label)
    for at, dip in enumerate(history.dips):
        label = "" if at else "recovery interval"
        axes.axvspan(dip.peak_round, dip.last_round, fc="#f9e6d6", ec="white", zorder=0, label=label)
    _heading(axes, "Shared model", 1 if narrow else 4)


def _local_models(axes: Axes, history: History, narrow: bool) -> None:
    for key, (label, colour, dashes) in _LOCAL_CURVES.items():
        _curve(axes, history.rounds, key, color=colour, linestyle=dashes, linewidth=1.2, label=label)
    _heading(axes, "Local models, each on its site's holdout rows", 2)


def _missed_rounds(axes: Axes, history: History, narrow: bool) -> None:
    sites = sorted(history.missed, key=lambda site: -len(history.missed[site]))[:_MOST_LABELS]
    for line, site in enumerate(sites):
        axes.broken_barh(
            [(number - 0.5, 1) for number in history.missed[site]], (line - 0.3, 0.6), color=ORANGE
        )
    axes.set_yticks(range(len(sites)), [short(site, 12 if narrow else 20) for site in sites])
    axes.set_ylim(len(sites) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    part = f", {len(sites)} of {len(history.missed)} sites" if len(sites) < len(history.missed) else ""
    axes.set_title(f"Missed rounds{part}", loc="left", size=9, weight="bold")


def _curve(axes: Axes, rows: Sequence[Mapping[str, Any]], key: str, **style: Any) -> None:
    if rows:
        values = np.array([row[key] for row in rows], float)
        axes.plot([row["round"] for row in rows], values, marker="o" if len(rows) < 3 else "", **style)


def _heading(axes: Axes, title: str, columns: int) -> None:
    axes.set(ylabel="accuracy")
    axes.grid(axis="y")
    place: dict[str, Any] = {
        "loc": "lower left",
        "bbox_to_anchor": (0, 1),
        "borderaxespad": 0,
        "borderpad": 0.1,
    }
    axes.legend(
        title=title, title_fontproperties={"weight": "bold"}, alignment="left", ncols=columns, **place
    )


def audit(test: Mapping[str, Any]) -> bytes:
    """One test: the untouched model and the result, over the retrains and the band that they span."""
    with styled():
        axes = Figure((4.1, 1.75), layout="constrained").add_subplot()
        retrains, error = np.sort(test["retrains"]), test["standard_error"]
        axes.axvspan(retrains[0], retrains[-1], color="#e9edf2", linewidth=0)
        staggered = (np.arange(len(retrains)) % 3 - 1) * 0.14
        axes.plot(retrains, staggered, "o", color=MUTED, markersize=3.5, markeredgewidth=0)
        for height, key, colour, marker in ((2, "untouched", ORANGE, "s"), (1, "result", BLUE, "o")):
            reach = None if error is None else _Z_95 * error
            axes.errorbar(test[key], height, xerr=reach, fmt=marker, color=colour, capsize=3, elinewidth=1)
            place = (test[key], height)
            axes.annotate(f"{test[key]:.3f}", place, (0, 6), textcoords="offset points", ha="center", size=8)
        axes.set_yticks([0, 1, 2], [count(len(retrains), "retrain"), "result", "untouched"], color=INK)
        axes.set(ylim=(-0.6, 2.8))
        axes.margins(x=0.1)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        return svg(axes)


def _mark(axes: Axes, marks: Mapping[int, str]) -> None:
    for after, label in marks.items():
        axes.axvline(after, color=INK, linewidth=0.8)
        if len(marks) <= _MOST_LABELS:
            axes.annotate(
                label,
                (after, 0.03),
                (-3, 0),
                xycoords=("data", "axes fraction"),
                textcoords="offset points",
                rotation=90,
                ha="right",
                size=8,
                in_layout=False,
            )
