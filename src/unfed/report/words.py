"""Numbers and lists as the report words them."""

from collections.abc import Iterable, Sequence
from math import isfinite


def listed(names: Iterable[object], most: int = 12) -> str:
    shown = [str(name) for name in names]
    if len(shown) > most:
        shown[most - 1 :] = [f"{len(shown) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:]))) or "none"


def numbered(noun: str, numbers: Sequence[object], most: int) -> str:
    """Such as `requests 1 and 3`."""
    return f"{noun}{'s' * (len(numbers) > 1)} {listed(numbers, most)}"


def cell(value: object) -> str:
    """A dash stands for a figure that is missing. It is never shown as zero."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:z,.3f}".replace("-", "−") if isfinite(value) else "–"
    if isinstance(value, dict):
        return ", ".join(f"{name} {cell(item)}" for name, item in value.items())
    if isinstance(value, list):
        return listed(map(cell, value))
    return "–" if value is None else str(value)


def signed(value: float) -> str:
    return f"{value:+z.3f}".replace("-", "−")


def duration(seconds: float) -> str:
    if seconds < 0.01:
        return "under 0.01 s"
    if seconds < 120:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def moment(time: str) -> str:
    """One of the ledger's times, which are in UTC, or a date alone."""
    return f"{time[:10]} {time[11:16]} UTC" if "T" in time else time
