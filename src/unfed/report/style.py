"""What all figures share: their colours, their type, and how they become bytes."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, MUTED, RULE = "#1c2530", "#5b6775", "#dde2e8"
BLUE, ORANGE, GREY = "#1f5fa8", "#c2571a", "#98a3b0"
CLASS_COLOURS = (BLUE, ORANGE, "#2e8b57", "#8e44ad", "#b8860b", "#17a2b8", "#c2185b", MUTED)

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_STYLE = {
    "text.parse_math": False,  # a class may be called $10-$20
    "svg.fonttype": "none",  # the browser has glyphs that Matplotlib's font lacks
    "svg.hashsalt": "unfed",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": RULE,
    "legend.frameon": False,
    "figure.constrained_layout.h_pad": 0.07,
}


@contextmanager
def styled() -> Iterator[None]:
    """Our style alone: the user's own may send text through LaTeX."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def short(name: str, most: int = 20) -> str:
    """A name from a user's file, cut in the middle: long names often differ only at their ends."""
    name = _UNPRINTABLE.sub(" ", name)
    return name if len(name) <= most else f"{name[: most - 7]}…{name[-6:]}"


def rendered(figure: Figure, kind: str) -> bytes:
    stream = io.BytesIO()
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
    figure.savefig(stream, format=kind, dpi=160, metadata=unsigned)
    return stream.getvalue()


def svg(axes: Axes) -> bytes:
    """Of the whole figure that those axes are in."""
    assert isinstance(axes.figure, Figure)
    return rendered(axes.figure, "svg")
