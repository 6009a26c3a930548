"""Figures by the values of a column: agreeing on the groups, and naming them."""

from collections import Counter
from collections.abc import Iterable

from unfed.data.parsing.labels import code_key, natural_order
from unfed.data.parsing.names import column_key
from unfed.errors import InputError, unknown
from unfed.performance import bands
from unfed.protocol.validating import MOST_VALUES, ColumnValues, CountColumn, DescribeColumn, Grouping
from unfed.validation.measuring import Panel, measure
from unfed.validation.results import Performance

MISSING, OTHER = "(missing)", "(other)"


def by_column(panel: Panel, column: str) -> tuple[dict[str, Performance], list[str]]:
    """The figures of each group that has rows, and notes on them."""
    task = DescribeColumn(panel.view, column)
    replies = panel.federation.each(dict.fromkeys(panel.sites, task), everyone=True)
    grouping, names = _agree(panel, column, replies.values())
    measured = zip([*names, MISSING, OTHER], measure(panel, grouping).groups, strict=True)
    groups, notes = {name: group for name, group in measured if group is not None}, []
    if OTHER in groups:
        notes.append(
            f"{OTHER} has the rows of each group that fewer than {panel.view.min_group} people share at their site. "
            "Where those are too few as well, it is filled up from the largest group, "
            "so that subtraction can't show them."
        )
    if len(names) == MOST_VALUES:
        notes.append(f"Only the {MOST_VALUES} commonest values of {column} have groups of their own.")
    if lacking := [site for site, reply in replies.items() if not _fits(reply, grouping)]:
        notes.append(
            f"At {', '.join(lacking)}, {column} is absent, personal or of another kind than elsewhere. "
            f"Its values there count as {OTHER}."
        )
    return groups, notes


def _fits(reply: ColumnValues, grouping: Grouping) -> bool:
    if grouping.cuts is None:
        return reply.kind not in ("absent", "personal") and not reply.varied
    return reply.kind in ("number", "date")


def _agree(panel: Panel, column: str, replies: Iterable[ColumnValues]) -> tuple[Grouping, list[str]]:
    replies, schema = list(replies), panel.view.schema
    kinds = {reply.kind for reply in replies}
    if kinds == {"absent"}:
        known = [*schema.numbers, *schema.categories, *schema.exclude]
        if not known or column_key(column) in map(column_key, known):
            raise InputError(f"--by: the data has no column {column!r}.")
        raise InputError(f"--by: {unknown('column', column, known)}")
    if kinds <= {"absent", "personal"}:
        raise InputError(
            f"--by: {column!r} holds ids, names or free text, so its groups would be single people. "
            "Choose a column whose values many share."
        )
    # A site where the column is blank calls it a category, which must not cost the others their bands.
    if any(one.varied for one in replies) and not any(
        one.kind == "category" and one.common for one in replies
    ):
        if {"date", "number"} <= kinds:
            raise InputError(
                f"--by: {column!r} holds dates at some sites and numbers at others, so they share no bands. "
                "Write it the same way everywhere."
            )
        totals = panel.sum(CountColumn(panel.view, column))
        cuts = bands.cuts(totals["counts"], months="date" in kinds)
        return Grouping(column, cuts=cuts), bands.names(cuts, months="date" in kinds)
    spelled, votes = dict[str, str](), Counter[str]()
    for reply in replies:
        for place, value in enumerate(reply.common):
            if value not in (MISSING, OTHER):
                votes[spelled.setdefault(code_key(value), value)] += MOST_VALUES - place
    values = natural_order(value for value, _ in votes.most_common(MOST_VALUES))
    return Grouping(column, values), [*values]
