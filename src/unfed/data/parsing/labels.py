"""Which spellings are the same label or category, which mean "missing", and how classes are ordered."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal

from unfed.config.schema import ERASED_CATEGORY, Schema
from unfed.errors import unknown

NO_VALUE = frozenset({"", "?", "na", "n/a", "n.a.", "nan", "null", "#n/a", "#na", "<na>", "nat", "\\n"})
"""Keys that mean "missing" in a column of any kind."""

NO_NUMBER = NO_VALUE | {"none", "nil", "missing", "unknown", "-", "--", "–", "—", ".", "#div/0!", "#value!"}
"""The further keys could be categories, but mean "missing" among numbers, dates and ids."""

SHEET_ERROR = r"^(#(REF!|NAME\?|NUM!|NULL!|DIV/0!|VALUE!|SPILL!|CALC!)|Err:[0-9]{3})$"
MISSING, UNKNOWN = -1, -2
"""The codes of a cell that is no category."""

YES, NO = ("true", "yes", "y", "t", "1"), ("false", "no", "n", "f", "0")
"""Programs save a yes-or-no column as TRUE, yes or 1, as they please."""

_NUMBER = re.compile(
    r"[+-]?(\d{1,25}(\.\d{0,25})?|\.\d{1,25})(e[+-]\d{1,2})?|[+-]?\d{1,25},\d{1,2}", re.ASCII
)


def label_key(text: str) -> str:
    """The form under which `1` and `1.0`, or `Yes` and `yes `, are equal."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("−", "-").split())
    if not _NUMBER.fullmatch(key):
        return key
    plain = f"{Decimal(key.replace(',', '.')):f}"
    plain = plain.rstrip("0").rstrip(".") if "." in plain else plain
    return "0" if plain == "-0" else plain


def class_named(name: str, classes: Sequence[str], what: str = "class") -> str:
    """As `classes` spells it."""
    for known in classes:
        if label_key(known) == label_key(name):
            return known
    raise unknown(what, name, classes)


def code_key(text: str) -> str:
    """As `label_key`, but `0414` is not `414`, and `250.10` is not `250.1`."""
    code = re.fullmatch(r"([0-9]+)(?:([.,][0-9]*[1-9]0*)|[.,]0*)?", text.strip())
    return code[1] + (code[2] or "").replace(",", ".") if code else label_key(text)


def label_digest(text: str) -> str:
    """Stands for a label that is too rare to quote, so that its people can be counted over all sites."""
    return hashlib.sha256(label_key(text).encode()).hexdigest()[:16]


def is_yes_or_no(values: Iterable[str]) -> bool:
    """Whether all the values spell yes or no. F alone may be a sex and T alone a tumour, so those do not count."""
    keys = set(map(label_key, values))
    return keys <= {*YES, *NO} and keys not in (set(), {"f"}, {"t"})


def merge_answers(counts: Mapping[str, int]) -> dict[str, str]:
    """Each way to write yes or no, with the one that means the same in the commonest pair, such as true/false."""
    pair = {name: (YES + NO).index(label_key(name)) % len(YES) for name in counts}
    rows = {name: sum(counts[other] for other in counts if pair[other] == pair[name]) for name in counts}
    chosen = {label_key(name) in YES: name for name in sorted(counts, key=lambda n: (rows[n], -pair[n]))}
    return {name: chosen[label_key(name) in YES] for name in counts}


def natural_order(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers by value, then text with `stage 2` before `stage 10`."""

    def rank(name: str) -> tuple[bool, Decimal, list[str], str]:
        key = label_key(name)
        if _NUMBER.fullmatch(key):
            return (False, Decimal(key), [], name)
        parts = re.split(r"([0-9]+)", key)
        return (True, Decimal(0), [part.zfill(30) if i % 2 else part for i, part in enumerate(parts)], name)

    return tuple(sorted(names, key=rank))


def merge_spellings(
    all_counts: Iterable[Mapping[str, int]], key_of: Callable[[str], str] = label_key
) -> dict[str, int]:
    """Add up counts by key, each under its commonest spelling, in natural order."""
    spellings: dict[str, Counter[str]] = {}
    for counts_by_text in all_counts:
        for text, count in counts_by_text.items():
            spellings.setdefault(key_of(text), Counter())[text.strip()] += count
    merged = {}
    for key, counts in spellings.items():
        commonest = min(counts, key=lambda text: (-counts[text], text))
        # Leading zeros are part of a code such as 01, while 1.0 is how a program wrote 1.
        plain = _NUMBER.fullmatch(key) and not commonest.isdigit()
        merged[key if plain else commonest] = counts.total()
    return {name: merged[name] for name in natural_order(merged)}


def resolve(spellings: Sequence[str], schema: Schema, *, positions: bool = False) -> list[str | None]:
    """The class that each spelling stands for, or None where it means "missing".

    A spelling that matches no class is passed through. With `positions`, the spellings are an
    array's integers, which count into the classes once those have been given names.
    """
    mapped = {label_key(text): name for text, name in schema.labels.items()}
    known = {label_key(name): name for name in schema.classes}
    absent = NO_VALUE | {label_key(word) for word in schema.missing}
    if positions:
        known = _named_positions(schema) | known
    names: list[str | None] = []
    for text in spellings:
        name = mapped.get(label_key(text), text).strip()
        key = label_key(name)
        names.append(None if key in absent and key not in known else known.setdefault(key, name))
    return names


def category_coder(name: str, schema: Schema) -> Callable[[str], int]:
    """From a cell of the input `name` to its position among the categories, or to MISSING or UNKNOWN."""
    key_of = code_key if name in schema.exact_codes else label_key
    own = {
        key_of(value): code for code, value in enumerate(schema.categories[name]) if value != ERASED_CATEGORY
    }
    code_of = dict.fromkeys([*NO_VALUE, *map(key_of, schema.missing)], MISSING)
    if is_yes_or_no(own) if schema.yes_no is None else name in schema.yes_no:
        code_of |= {word: own[key] for words in (YES, NO) for key in words if key in own for word in words}
    code_of |= own
    return lambda cell: code_of.get(key_of(cell), UNKNOWN)


def _named_positions(schema: Schema) -> dict[str, str]:
    by_position = {str(position): name for position, name in enumerate(schema.classes)}
    digits = {position: name for position, name in by_position.items() if name.isdigit()}
    if not digits:
        return by_position
    if any(position != name for position, name in digits.items()):
        return {}
    return {position: name for position, name in by_position.items() if name not in schema.labels.values()}
