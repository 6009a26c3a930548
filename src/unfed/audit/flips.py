"""How many holdout decisions change when one model takes another's place."""

from dataclasses import dataclass

from unfed.coordinator.cohort import Cohort
from unfed.models.model import Model
from unfed.protocol.validating import CountFlips
from unfed.protocol.view import Rows


@dataclass(frozen=True)
class Flips:
    rows: int
    """The retained holdout rows."""
    flipped: int
    to: dict[str, int]
    """By class, the rows that it is newly predicted for."""


def count_flips(cohort: Cohort, before: Model, after: Model) -> Flips | None:
    """Each model decides by its own threshold. None if no site has enough holdout rows, or that would cost budget."""
    if cohort.view.privacy is not None:
        return None
    rows = Rows("holdout")
    totals = cohort.sum(CountFlips(cohort.view, (before, after), rows), cohort.holding(rows))
    if not totals.rows:
        return None
    gained = zip(after.classes, totals["gained"].tolist(), strict=True)
    return Flips(totals.rows, int(totals["flipped"]), {name: int(count) for name, count in gained if count})
