"""The rows that a site's file itself sets aside as its holdout: by a mark, or by their date."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.config.schema import Schema
from unfed.data.parsing.cells import spellings
from unfed.data.parsing.conventions import DATE_ORDER, parse
from unfed.data.parsing.dates import EPOCH, read_dates
from unfed.data.parsing.labels import NO, NO_VALUE, YES, label_key
from unfed.data.parsing.names import column_key
from unfed.data.readers.table import Table
from unfed.errors import InputError

_MARKS = dict.fromkeys((*YES, "holdout", "test"), 1) | dict.fromkeys(
    (*NO, *NO_VALUE, "train", "val", "validation"), 0
)
_UNKNOWN_MARK = 2


def without_holdout_column(data: Mapping[str, Any]) -> dict[str, Any]:
    """A new project's `[data]` settings, with that column excluded: it tells the holdout from the other rows."""
    column, excluded = data.get("holdout_column"), data.get("exclude", ())
    if (
        not isinstance(column, str)
        or isinstance(excluded, str)
        or column in (*excluded, *data.get("inputs", ()))
    ):
        return dict(data)
    return {**data, "exclude": [*excluded, column]}


def objection_to_holdout(schema: Schema) -> str | None:
    if schema.holdout_column is None:
        return (
            None
            if schema.holdout_after is None
            else "data.holdout_after needs data.holdout_column, the column of the dates."
        )
    taken = [
        *schema.label_sources,
        schema.id,
        *(() if schema.holdout_after else (*schema.numbers, *schema.categories)),
    ]
    if column_key(schema.holdout_column) in (column_key(name) for name in taken if name):
        return (
            f"data.holdout_column can't be {schema.holdout_column!r}, which is the label, the id or an input. "
            "Set it at `init`, which leaves it out of the inputs."
        )
    return None


def held_out(table: Table | None, schema: Schema) -> NDArray[np.bool_] | None:
    """None where the file has no say, so that hashes choose the holdout."""
    if (name := schema.holdout_column) is None:
        return None
    if schema.holdout_after is None:
        return _marked(table, name) if table is not None and table.has(name) else None
    if table is None:
        raise InputError(
            f"data.holdout_after needs the column {name!r}. List the images in a CSV that has it."
        )
    column = table.column(name)
    [days] = parse(DATE_ORDER, [read_dates(table, column, schema)], schema.date_order)
    # A row of unknown date may lie after the cut, and training on it would flatter the model.
    table.refuse(column, ~days.is_finite().fill_null(False), "data.holdout_after needs a date in every row.")
    return (days.floor() > (schema.holdout_after - EPOCH).days).to_numpy()


def _marked(table: Table, name: str) -> NDArray[np.bool_]:
    cells = spellings(column := table.column(name))
    marks = cells.codes_by_row([_MARKS.get(label_key(cell), _UNKNOWN_MARK) for cell in cells.cells])
    fault = (
        "data.holdout_column takes yes, holdout or test for a holdout row, and no, train or nothing for another. "
        "For a column of dates, set data.holdout_after too."
    )
    table.refuse(column, pl.Series(marks == _UNKNOWN_MARK), fault)
    return np.asarray(marks == 1)
