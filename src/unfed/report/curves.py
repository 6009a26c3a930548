"""The validator's charts, each as an SVG document."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unfed.report.style import CLASS_COLOURS, GREY, styled, svg
from unfed.validation.results import Evaluated


def drawn(result: Evaluated) -> dict[str, str]:
    """The classes that get a curve, each with its colour."""
    names = [name for name in result.curves if result.positive in (None, name)]
    return dict(zip(names, CLASS_COLOURS, strict=False))


def roc(result: Evaluated) -> bytes:
    with styled():
        axes = _square("1 − specificity", "sensitivity")
        _guide(axes, [0, 1], [0, 1])
        for name, colour in drawn(result).items():
            curve, own = result.curves[name], result.pooled.classes[name]
            axes.plot([0, *(1 - share for share in curve.specificity)], [0, *curve.sensitivity], color=colour)
            if own.specificity is not None:
                _decision(axes, 1 - own.specificity, own.sensitivity, colour)
        return svg(axes)


def precision_recall(result: Evaluated) -> bytes:
    with styled():
        axes = _square("sensitivity (recall)", "positive predictive value")
        for name, colour in drawn(result).items():
            curve, own = result.curves[name], result.pooled.classes[name]
            if result.positive is not None:
                _guide(axes, [0, 1], [curve.ppv[-1]] * 2)
            axes.plot(
                [0, *curve.sensitivity], [curve.ppv[0], *curve.ppv], color=colour, drawstyle="steps-pre"
            )
            _decision(axes, own.sensitivity, own.ppv, colour)
        return svg(axes)


def calibration(result: Evaluated) -> bytes:
    with styled():
        # A rare class's probabilities are all small, and would crowd into one corner.
        axes, reach = _square("mean probability", "true rate"), 0.0
        _guide(axes, [0, 1], [0, 1])
        for name, colour in drawn(result).items():
            table = result.pooled.classes[name].calibration
            given, true = [one.mean_probability for one in table], [one.positive_rate for one in table]
            axes.plot(given, true, "o-", color=colour, markersize=3.5, linewidth=1.2)
            reach = max(reach, *given, *true)
        reach = min(1, 1.1 * reach) or 1
        axes.set(xlim=(-0.02 * reach, 1.02 * reach), ylim=(-0.02 * reach, 1.02 * reach))
        return svg(axes)


def _square(across: str, up: str) -> Axes:
    axes = Figure((3.0, 2.9), layout="constrained").add_subplot()
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    axes.grid()
    return axes


def _guide(axes: Axes, across: list[float], up: list[float]) -> None:
    axes.plot(across, up, "--", color=GREY, linewidth=0.9)


def _decision(axes: Axes, across: float | None, up: float | None, colour: str) -> None:
    if across is not None and up is not None:
        axes.plot(across, up, "o", color=colour, markersize=7, markeredgecolor="white", zorder=3)
