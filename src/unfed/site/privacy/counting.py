"""The noisy counts from which a schema is agreed.

Each person gives one random row, and each cell is judged by itself. So a person adds 1 to the number of people,
to one kind of cell and one value in each column, and to each of two votes on how the file spells things.
"""

import math
from typing import Any

import numpy as np
import polars as pl

from unfed.config.budget import Plan
from unfed.config.schema import Schema
from unfed.data.dataset import Dataset
from unfed.data.parsing.cells import as_text, is_readable, present
from unfed.data.parsing.dates import are_dates, day_before_month
from unfed.data.parsing.labels import NO_NUMBER, NO_VALUE
from unfed.data.parsing.names import column_key
from unfed.data.parsing.numbers import as_numbers
from unfed.data.readers.table import Table
from unfed.data.schema import octaves
from unfed.data.schema.profile import LONGEST_VALUE
from unfed.data.schema.profiling import CODE
from unfed.runtime.tensors import Array
from unfed.site.privacy import accounting
from unfed.site.privacy.noise import Noise, People

OTHER_KINDS = ("missing", "dates", "codes", "words")
"""They follow the octaves of a column's numbers."""
LABEL = "(label)"
"""The name under which the labels of images are counted."""


def noisy_counts(dataset: Dataset, draft: Schema, plan: Plan, noise: Noise) -> dict[str, Any]:
    """It does not depend on which column is the label, so a second try at `init` needs no new release."""
    ids, labels = dataset.ids, dataset.labels
    assert labels is not None
    numbered = np.zeros(len(labels), np.int64) if ids is None else ids.rank("dense").fill_null(0).to_numpy()
    rows = People(numbered).one_row_each(noise)
    if ids is not None and not draft.train_without_id:  # such rows never train, and may all be one person's
        rows = rows[numbered[rows] > 0]
    columns = {LABEL: labels}
    if isinstance(table := dataset.examples, Table):
        skipped = {column_key(name) for name in (draft.id, *draft.exclude) if name}
        columns = {name: table.column(name) for name in table.names if column_key(name) not in skipped}
        columns = {name: column for name, column in columns.items() if is_readable(column)}
    sigma = accounting.schema_noise(plan.epsilon, plan.delta) * math.sqrt(3 + 2 * len(columns))
    threshold = accounting.naming_threshold(sigma, plan.delta, len(columns))

    def noisy(counts: Array) -> list[int]:
        return [*map(int, np.rint(counts + sigma * noise.normal(len(counts))))]

    counted, commas, days_first = {}, np.zeros(len(rows)), np.zeros(len(rows))
    for name, column in columns.items():
        cells = as_text(column.gather(rows))
        text = present(cells, NO_NUMBER, draft)
        point, comma = (as_numbers(text, mark).to_numpy() for mark in ".,")
        commas += np.isnan(point) * 1.0 - np.isnan(comma)
        days_first += day_before_month(text)
        first, second = (comma, point) if draft.decimal == "," else (point, comma)
        numbers = np.where(np.isnan(first), second, first)
        unread = np.isnan(numbers)
        others = [
            present(cells, NO_VALUE, draft).is_null().to_numpy(),
            unread & are_dates(text).to_numpy(),
            unread & text.str.contains(CODE).fill_null(False).to_numpy(),
            unread,
        ]
        kinds = np.select(others, octaves.BINS + np.arange(len(others)), octaves.bins(np.nan_to_num(numbers)))
        values = _value_counts(cells)
        named = zip(values["cell"], noisy(values["count"].to_numpy()), strict=True)
        counted[name] = {
            "kinds": noisy(np.bincount(kinds, minlength=octaves.BINS + len(OTHER_KINDS))),
            # Half a count more, since they were rounded.
            "values": {value: count for value, count in named if count >= threshold + 0.5},
        }
    people, comma_votes, day_votes = noisy(
        np.array([len(rows), np.sign(commas).sum(), np.sign(days_first).sum()])
    )
    votes = {"comma": comma_votes, "day first": day_votes}
    return {
        "id": draft.id,
        "sigma": sigma,
        "threshold": threshold,
        "people": max(1, people),
        "votes": votes,
        "columns": counted,
    }


def _value_counts(cells: pl.Series) -> pl.DataFrame:
    """In an order that does not depend on the rows'."""
    cells = cells.drop_nulls()
    return cells.filter(cells.str.len_chars() <= LONGEST_VALUE).alias("cell").value_counts().sort("cell")
