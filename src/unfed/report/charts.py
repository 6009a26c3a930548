"""The report's charts, each as an SVG document."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unfed.report.effects import Effect
from unfed.report.style import BLUE, CLASS_COLOURS, GREY, INK, MUTED, ORANGE, rendered, short, styled
from unfed.report.words import count
from unfed.tensors import Array
from unfed.training.tracking import History

_CURVES = {
    "global_accuracy": ("shared model", BLUE, "-", 2.0),
    "mean_local_accuracy": ("local, mean", MUTED, "--", 1.0),
    "worst_local_accuracy": ("local, worst site", GREY, ":", 1.2),
}
# Beyond this many, labels would cover the curve. The lineage names them all.
_MOST_LABELS = 8
_Z_95 = 1.96


def training(history: History, marks: Mapping[int, str], narrow: bool) -> bytes:
    """A narrow page gets a chart of its own, since a wide one would shrink past reading."""
    with styled():
        axes = Figure((3.9, 3.4) if narrow else (9.0, 3.3), layout="constrained").add_subplot()
        rounds = [row["round"] for row in history.rounds]
        for key, (label, colour, dashes, width) in _CURVES.items():
            values = np.array([row.get(key) for row in history.rounds], float)
            if not np.isnan(values).all():
                marker = "o" if len(rounds) < 3 else ""
                axes.plot(rounds, values, dashes, color=colour, linewidth=width, marker=marker, label=label)
        for at, interval in enumerate(history.recovery_intervals):
            label = "" if at else "recovery interval"
            axes.axvspan(
                interval.peak_round, interval.last_round, fc="#f9e6d6", ec="white", zorder=0, label=label
            )
        _mark(axes, marks)
        axes.set(xlabel="round", ylabel="accuracy")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        axes.grid(axis="y")
        axes.legend(ncols=2 if narrow else 4, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.2)
        return _svg(axes)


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
        return _svg(axes)


def effect(found: Effect, reach: float) -> bytes:
    """One column. A number's axis is stretched where the rows lie, so that no rare extreme takes it over."""
    with styled():
        axes = Figure((2.75, 1.9), layout="constrained").add_subplot()
        axes.axhline(0, color=GREY, linewidth=0.8)
        if found.shares is None:
            places, ticks = np.arange(len(found.labels), dtype=float), dict(enumerate(found.labels))
            slanted = sum(map(len, found.labels)) > 24
            axes.set_xlim(-0.5, len(places) - 0.5)
        else:
            widths = np.sqrt(found.shares)
            places = (np.cumsum(widths) - widths / 2) / widths.sum()
            ticks, slanted = _spaced(places, found.labels), False
            axes.set_xlim(-0.02, 1.02 if found.missing is None else 1.3)
        for at, curve in enumerate(curves := found.values[: len(CLASS_COLOURS)]):
            style = "o" if found.shares is None else ".-"
            shift = 0.07 * (at - (len(curves) - 1) / 2)  # so that one class's dot hides no other
            beside = places + shift * (found.shares is None)
            axes.plot(beside, curve, style, color=CLASS_COLOURS[at], linewidth=1.3, markersize=4.5)
            if found.missing is not None:
                axes.plot(1.17 + shift / 3, found.missing[at], "D", color=CLASS_COLOURS[at], markersize=4)
        where, labels = [*places[[*ticks]]], [short(label, 14) for label in ticks.values()]
        if found.missing is not None:
            where, labels = [*where, 1.17], [*labels, "missing"]
        slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
        axes.set_xticks(where, labels, size=8, **slant)
        axes.set_ylim(-reach, reach)
        axes.yaxis.set_major_locator(MaxNLocator(4, symmetric=True))
        axes.tick_params(axis="y", labelsize=8)
        axes.grid(axis="y")
        return _svg(axes)


def _spaced(places: Array, labels: list[str]) -> dict[int, str]:
    """As many of the labels as fit side by side."""
    kept: dict[int, str] = {}
    edge = -np.inf
    for at, (place, label) in enumerate(zip(places, labels, strict=True)):
        if place - (half := 0.021 * len(label) + 0.02) >= edge:
            kept[at], edge = label, place + half
    return kept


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


def _svg(axes: Axes) -> bytes:
    assert isinstance(axes.figure, Figure)
    return rendered(axes.figure, "svg")
