"""What one column is to the model, judged from all the sites' profiles of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from unfed.data import limits
from unfed.data.labels import merge_spellings, natural_order
from unfed.data.profile import COMMON, ColumnProfile

_MOST_TYPOS = 0.05
_REASONS = {
    "id": "it looks like an id",
    "text": "it looks like names or free text",
    "nested": "it holds neither numbers nor text",
}


@dataclass(frozen=True)
class Verdict:
    use: Literal["number", "date", "category", "id", "none"]
    categories: tuple[str, ...] = ()
    reason: str = ""


def judge(by_site: Mapping[str, ColumnProfile]) -> Verdict:
    columns = [column for column in by_site.values() if column.filled]
    filled = sum(column.filled for column in columns)
    if not filled:
        return Verdict("none", reason="it is empty")
    for kind, reason in _REASONS.items():
        if 2 * sum(column.filled for column in columns if column.looks_like == kind) >= filled:
            return Verdict("id" if kind == "id" else "none", reason=reason)
    numbers, dates = sum(column.numbers for column in columns), sum(column.dates for column in columns)
    if 2 * dates > filled or (dates and dates + numbers == filled):
        return Verdict("date")
    words = filled - numbers
    mistyped = words <= max(_MOST_TYPOS * filled, 1) or any(column.varied for column in columns)
    if numbers >= words and mistyped:
        return Verdict("number")
    counts = merge_spellings(column.categories for column in columns)
    if not counts:
        return Verdict("none", reason=f"none of its values is shared by {COMMON} rows of a site")
    constant = all(list(column.categories.values()) == [column.filled] for column in columns)
    if constant and len(counts) == len(by_site) > 1:
        return Verdict("none", reason="it only tells the sites apart")
    commonest = sorted(counts, key=lambda name: -counts[name])[: limits.CATEGORIES]
    return Verdict("category", natural_order(commonest))


def mismatch(column: ColumnProfile, use: str, site: str) -> str | None:
    """What is wrong, if a site's column holds quite another kind of value than `use`."""
    counts = {"number": column.numbers, "date": column.dates, "text": column.words}
    held = max(counts, key=lambda kind: counts[kind])
    if use == "category":
        fits = held == "text" or (held == "number" and not column.varied)
    else:
        fits = counts[use] == counts[held] or (held == "text" and column.words == 1)
    if fits or not column.filled:
        return None
    words = {"number": "numbers", "date": "dates", "text": "text", "category": "categories"}
    return (
        f"Column {column.name!r} holds {words[held]} at {site}, but {words[use]} elsewhere. "
        "Write it the same way at every site, or delete it."
    )
