"""The part of a site's profile that is about several labels a row."""

from typing import Any

import numpy as np
import polars as pl

from unfed.config.schema import Schema
from unfed.data.parsing.cells import as_text
from unfed.data.parsing.label_sets import NOT_ASSESSED, read_answers
from unfed.data.parsing.labels import label_digest
from unfed.data.readers.table import Table
from unfed.data.schema.profile import COMMON, RareLabel
from unfed.data.schema.profiling import count_people
from unfed.errors import InputError


def count_answers(
    table: Table, people: pl.Series | None, draft: Schema, named: set[str]
) -> tuple[dict[str, Any], list[str]]:
    """The fields of a `Profile` on labels, and notes on how empty cells are read."""
    columns = [table.column(name) for name in draft.label_sources]
    answers, names = read_answers(table, draft)
    if not names or (answers == NOT_ASSESSED).all():
        raise InputError(f"{table.file}: no row has a label. Is --label right?")
    common, rare = {}, {}
    for at, name in enumerate(names):
        has = answers[:, at] == 1
        rows = int(has.sum())
        sharing = rows if people is None else count_people(pl.Series(has), people).get(True, 0)
        if draft.label_columns or sharing >= COMMON or label_digest(name) in named:
            common[name] = rows
        else:
            first = table.place(columns[0], int(has.argmax()))
            rare[label_digest(name)] = RareLabel(rows=rows, people=sharing, place=first)

    blanks = [as_text(column).null_count() for column in columns]
    if draft.label_columns and draft.blank_labels is None:
        for column, empty, given in zip(columns, blanks, answers.T, strict=False):
            if empty and np.any(given == 1) and not np.any(given == 0):
                raise InputError(
                    f"{table.file}: {column.name!r} has yeses and empty cells, but never a no. If an empty cell "
                    "means no, pass --set data.blank_labels=no. If it means not assessed, set that to unknown."
                )
    notes = []
    if sum(blanks) and draft.blank_labels is None:
        meaning, other = ("not assessed", "no") if draft.label_columns else ("no to every label", "unknown")
        notes = [
            f"{sum(blanks):,} empty label cell(s) mean {meaning}. data.blank_labels = {other!r} changes that."
        ]
    return {"label_counts": common, "rare_labels": rare}, notes
