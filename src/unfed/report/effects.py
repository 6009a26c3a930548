"""The report's charts of what each column does, each as an SVG document."""

import math
from collections.abc import Sequence
from datetime import date
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unfed.families.explanations import Axis, Effect
from unfed.report.style import CLASS_COLOURS, GREY, short, styled, svg
from unfed.runtime.tensors import Array

_EPOCH = date(1970, 1, 1).toordinal()
_STRETCHES = 7
_BESIDE = 1.17
"""Where a missing value is drawn, on an axis whose numbers run from 0 to 1."""


def effect(column: Effect, reach: float) -> bytes:
    """One column. A number's axis is stretched where the rows lie, so that no rare extreme takes it over."""
    with styled():
        axes = Figure((2.75, 1.9), layout="constrained").add_subplot()
        axes.axhline(0, color=GREY, linewidth=0.8)
        if isinstance(column.axis, Axis):
            _numbers(axes, column, column.axis)
        else:
            _categories(axes, column, column.axis)
        axes.set_ylim(-reach, reach)
        axes.yaxis.set_major_locator(MaxNLocator(4, symmetric=True))
        axes.tick_params(labelsize=8)
        axes.grid(axis="y")
        return svg(axes)


def _categories(axes: Axes, column: Effect, names: Sequence[str]) -> None:
    labels, values = [short(name, 22) for name in names], column.values
    if column.missing is not None:
        labels, values = [*labels, "missing"], np.column_stack([values, column.missing])
    _dots(axes, np.arange(len(labels)), values, "o", 0.07)
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    crowded = len(labels) * max(map(len, labels), default=0) > 28
    axes.set_xticks(range(len(labels)), labels, **(slant if crowded else {}))
    axes.set_xlim(-0.5, max(1, len(labels)) - 0.5)


def _numbers(axes: Axes, column: Effect, axis: Axis) -> None:
    widths = np.sqrt(axis.shares) + 0.02
    ends = np.cumsum([0, *widths]) / widths.sum()
    places = ends[1:-1] if axis.steps else (ends[1:] + ends[:-1]) / 2
    for curve, colour in zip(column.values, CLASS_COLOURS, strict=False):
        if axis.steps:
            axes.stairs(curve, ends, baseline=None, color=colour, linewidth=1.3)
        else:
            axes.plot(places, curve, ".-", color=colour, linewidth=1.3, markersize=4.5)
    labels = ticks(axis, places, 1.0 if column.missing is None else 1.3)
    if column.missing is not None:
        _dots(axes, np.array([_BESIDE]), column.missing[:, None], "D", 0.023)
        labels[_BESIDE] = "missing"
    axes.set_xticks([*labels], [*labels.values()])
    axes.set_xlim(-0.02, 1.02 if column.missing is None else 1.3)


def _dots(axes: Axes, places: Array, values: Array, marker: str, gap: float) -> None:
    curves = values[: len(CLASS_COLOURS)]
    for at, curve in enumerate(curves):
        shift = gap * (at - (len(curves) - 1) / 2)  # so that one class's dot hides no other
        axes.plot(places + shift, curve, marker, color=CLASS_COLOURS[at], markersize=4.5)


def ticks(axis: Axis, places: Array, length: float) -> dict[float, str]:
    """By place, round values that fit side by side. `places` are those of the axis's points."""
    points = axis.points.astype(float)
    if not len(points):
        return {}
    stretches = [*pairwise(np.interp(np.linspace(places[0], places[-1], _STRETCHES + 1), places, points))]
    roundest, whole = _roundest_day if axis.is_date else _roundest, (points == points.round()).all()
    chosen = [roundest(low, high) for low, high in stretches]
    if whole:  # between whole numbers there may be no value at all
        small = [roundest(point, point) for point in points[np.abs(points) < 10]]
        chosen = small + [(value, label) for value, label in chosen if value == round(value)]
    chosen.sort(key=lambda tick: len(tick[1].strip("−0.kM")))
    shift = 0.0
    if whole and axis.steps:  # a count is labelled under its step, and not at the jump before it
        points, places, shift = np.append(points, points[-1] + 1), np.append(places, 1), 0.5
    wanted = [(float(np.interp(value + shift, points, places)), label) for value, label in chosen]
    if shift:
        wanted.append((places[0] / 2, f"< {roundest(points[0], points[0])[1]}"))

    kept: dict[float, tuple[str, float]] = {}
    for place, label in wanted:
        half = length * (0.02 * len(label) + 0.02)
        clear = all(abs(place - other) >= half + theirs for other, (_, theirs) in kept.items())
        if clear and (length == 1 or place + half < 1):  # beyond that stands "missing"
            kept[place] = label, half
    return {place: label for place, (label, _) in sorted(kept.items())}


def _roundest(low: float, high: float) -> tuple[float, str]:
    """The number with the fewest digits from `low` to `high`, and its label."""
    if low <= 0 <= high:
        return 0.0, "0"
    top, value = math.ceil(math.log10(max(abs(low), abs(high)))), low
    for step in (factor * 10.0**power for power in range(top, top - 8, -1) for factor in (1, 0.5)):
        if (
            low - 1e-7 * abs(low)
            <= (value := round((low + high) / 2 / step) * step)
            <= high + 1e-7 * abs(high)
        ):
            break
    unit, suffix = (
        (1e6, "M") if 1e6 <= abs(value) < 1e10 else (1e3, "k") if 1e4 <= abs(value) < 1e6 else (1, "")
    )
    return value, f"{value / unit:.7g}{suffix}".replace("-", "−")


def _roundest_day(low: float, high: float) -> tuple[float, str]:
    """The start of a year or a month if there is one from `low` to `high`, in days since 1970; or else a day."""
    day = date.fromordinal(int(np.clip(math.ceil(high - 1e-9) + _EPOCH, 1, date.max.toordinal())))
    for start, length in ((day.replace(month=1, day=1), 4), (day.replace(day=1), 7)):
        if (value := start.toordinal() - _EPOCH) >= low:
            return value, start.isoformat()[:length]
    return day.toordinal() - _EPOCH, day.isoformat()
