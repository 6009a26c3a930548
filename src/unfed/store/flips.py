"""The one wording of flipped decisions, for the screen, the receipts and the report."""

from collections.abc import Mapping
from typing import Any

_MOST_CLASSES = 3


def flips_in_words(flips: Mapping[str, Any]) -> str:
    """`flips` is a `Flips` as the ledger holds it."""
    rows, flipped, to = flips["rows"], flips["flipped"], flips["to"]
    if not flipped:
        return f"None of {rows:,} holdout decisions flipped."
    where = ", ".join(f"{count:,} to {name!r}" for name, count in sorted(to.items()))
    detail = f": {where}" if 0 < len(to) <= _MOST_CLASSES else ""
    return f"{flipped:,} of {rows:,} holdout decisions flipped ({flipped / rows:.1%}){detail}."
