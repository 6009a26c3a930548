"""What one column is to the model, judged from all the sites' profiles of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from unfed.data import limits
from unfed.data.parsing.labels import (
    code_key,
    is_yes_or_no,
    label_key,
    merge_answers,
    merge_spellings,
    natural_order,
)
from unfed.data.schema.profile import COMMON, ColumnProfile
from unfed.errors import InputError

_MOST_TYPOS = 0.05
_MANY_CODES = 10
_NA_SHARE = 0.2
_REASONS = {
    "id": "it looks like an id",
    "text": "it looks like names or free text",
    "nested": "it holds neither numbers nor text",
}


@dataclass(frozen=True)
class ColumnUse:
    kind: Literal["number", "date", "category", "image", "text", "id", "none"]
    categories: tuple[str, ...] = ()
    reason: str = ""
    yes_no: bool = False
    exact_codes: bool = False
    codes: bool = False
    """Whether numbers among the categories are known to be names, however many there are."""


def judge(by_site: Mapping[str, ColumnProfile], *, named: bool = False) -> ColumnUse:
    """`named` says that the user asked for it as an input."""
    columns = [column for column in by_site.values() if column.filled]
    filled = sum(column.filled for column in columns)
    if not filled:
        broken = any(column.sheet_errors for column in by_site.values())  # reading it will name the cell
        return ColumnUse("number") if broken else ColumnUse("none", reason="it is empty")
    for kind, reason in _REASONS.items():
        if 2 * sum(column.filled for column in columns if column.looks_like == kind) >= filled:
            return ColumnUse("id" if kind == "id" else "none", reason=reason)
    numbers, dates = sum(column.numbers for column in columns), sum(column.dates for column in columns)
    if 2 * dates > filled or (dates and dates + numbers == filled):
        return ColumnUse("date")
    exact = any(column.zeros_count for column in columns)
    counts = merge_spellings((column.categories for column in columns), code_key if exact else label_key)
    words, varied = filled - numbers, any(column.varied for column in columns)
    yes_no = not varied and is_yes_or_no(counts) and not any(map(_mixes_letters, columns))
    if yes_no and all(label_key(name).isdigit() for name in counts):
        return ColumnUse("number", yes_no=True)
    mistyped = words <= max(_MOST_TYPOS * filled, 1) or varied
    codes = bool(counts) and numbers >= words and _are_codes(columns)
    if numbers >= words and mistyped and not (yes_no or codes):
        return ColumnUse("number")
    if not counts:
        return ColumnUse("none", reason=f"none of its values is shared by {COMMON} rows of a site")
    na = sum(column.na for column in by_site.values())
    if yes_no:
        counts = {name: counts[name] for name in merge_answers(counts).values()}
    elif na and (na >= _NA_SHARE * (filled + na) or all(map(_is_abbreviation, counts))):
        counts["NA"] = na
    constant = all(c.filled + c.na in (*c.categories.values(), c.na or None) for c in by_site.values())
    if constant and len(counts) == len(by_site) > 1 and not named:
        return ColumnUse("none", reason="it only tells the sites apart")
    commonest = sorted(counts, key=lambda name: -counts[name])[: limits.CATEGORIES]
    return ColumnUse("category", natural_order(commonest), yes_no=yes_no, exact_codes=exact, codes=codes)


def _are_codes(columns: list[ColumnProfile]) -> bool:
    """Whether numbers name things: by what most of the sites see, or since V57 and its like stand among them."""
    if 2 * sum(c.filled for c in columns if c.numbers_are_names) >= sum(c.filled for c in columns):
        return True
    coded = [column for column in columns if column.codes]
    # Measurements rarely repeat, so a few stray codes among them would leave most rows without a category.
    repeating = 2 * sum(sum(c.categories.values()) for c in coded) >= sum(c.filled for c in coded)
    codes = sum(column.codes for column in coded)
    plausible = repeating or any(column.varied_codes for column in coded)
    return plausible and codes >= COMMON and 2 * codes > sum(column.words for column in columns)


def _mixes_letters(column: ColumnProfile) -> bool:
    """One file that has both T and N uses them for something else than yes and no."""
    keys = set(map(label_key, column.categories))
    return bool(keys & {"t", "f"} and keys & {"y", "n"})


def _is_abbreviation(name: str) -> bool:
    return 2 <= len(name) <= 5 and name.isalpha() and name.isupper()


def check_use(column: ColumnProfile, use: ColumnUse, site: str) -> list[str]:
    """A note on a site's mistyped cells. An InputError if its column holds quite another kind of value."""
    counts = {"number": column.numbers, "date": column.dates, "text": column.words}
    held = max(counts, key=lambda kind: counts[kind])
    if use.kind == "category":
        numbered = sum(name.replace(".", "", 1).isdigit() for name in use.categories) > _MANY_CODES
        named = use.codes or numbered or column.codes or column.numbers_are_names
        fits = held == "text" or (held == "number" and (not column.varied or bool(named)))
    else:
        fits = counts[use.kind] == counts[held] or (held == "text" and column.words == 1)
        fits |= use.yes_no and is_yes_or_no(column.categories)
    if column.filled and not fits:
        words = {"number": "numbers", "date": "dates", "text": "text", "category": "categories"}
        raise InputError(
            f"Column {column.name!r} holds {words[held]} at {site}, but {words[use.kind]} elsewhere. "
            "Write it the same way at every site, or delete it."
        )
    if use.kind == "category" or use.yes_no or not column.words:
        return []
    where = f", first in row {column.first_word_row}" if column.first_word_row else ""
    return [
        f"At {site}, {column.words:,} cell(s) of {column.name!r} are not a {use.kind}{where}. "
        "Correct or empty them, or list them under data.missing. Until then the file cannot be read."
    ]
