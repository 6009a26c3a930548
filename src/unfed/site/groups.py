"""A site's holdout rows in groups by a column. No value that few people share leaves it, and no id."""

import numpy as np
import polars as pl

from unfed.data.dataset import open_dataset
from unfed.data.grouping import BLANK, GroupColumn, read_column
from unfed.data.parsing.features import input_type
from unfed.data.parsing.labels import code_key
from unfed.data.readers.sources import file_errors
from unfed.data.records import Purpose
from unfed.errors import InputError
from unfed.performance import bands
from unfed.performance.minimum import headcounts, large_enough
from unfed.protocol.sums import Contribution
from unfed.protocol.validating import MOST_VALUES, ColumnValues, CountColumn, DescribeColumn, Grouping
from unfed.protocol.view import Rows, View
from unfed.runtime.tensors import Array
from unfed.site.handlers import answers
from unfed.site.site import Site

HOLDOUT = Rows("holdout")


@answers(DescribeColumn)
def _describe_column(site: Site, task: DescribeColumn) -> ColumnValues:
    column = _column(site, task.view, task.column)
    if column.codes is None:
        return ColumnValues(column.kind, varied=column.numbers is not None)
    rows = _holdout(site, task.view)
    people = headcounts(column.codes[rows] - BLANK, _people(column, rows), len(column.names) + 1)[1:]
    common = [at for at in np.argsort(-people, kind="stable") if people[at] >= max(1, task.view.min_group)]
    return ColumnValues(column.kind, common=tuple(column.names[at] for at in common[:MOST_VALUES]))


@answers(CountColumn)
def _count_column(site: Site, task: CountColumn) -> Contribution:
    column, least = _column(site, task.view, task.column), max(1, task.view.min_group)
    if column.numbers is None:
        return Contribution()
    rows = _holdout(site, task.view)
    rows = rows[np.isfinite(column.numbers[rows])]
    _, one_each = np.unique(_people(column, rows), return_index=True)
    places = np.sort(bands.places(column.numbers[rows[one_each]]))
    medians = places[: len(places) // least * least][least // 2 :: least]
    return Contribution({"counts": np.bincount(medians, minlength=bands.PLACES)})


def groups_of(site: Site, view: View, grouping: Grouping, rows: Array) -> Array:
    """For each of those rows of the site's dataset, its group."""
    column = _column(site, view, grouping.column)
    blank, rest = grouping.size - 2, grouping.size - 1
    if grouping.cuts is not None and column.numbers is not None:
        numbers = column.numbers[rows]
        band = np.searchsorted(sorted(grouping.cuts), bands.places(numbers), "right")
        groups = np.where(np.isfinite(numbers), band, blank)
    elif column.codes is not None:
        asked = {code_key(value): at for at, value in enumerate(grouping.values)}
        groups = np.array([*(asked.get(code_key(name), rest) for name in column.names), blank])[
            column.codes[rows]
        ]
    else:
        groups = np.full(len(rows), rest)
    return large_enough(groups, _people(column, rows), grouping.size, view.min_group)


def _holdout(site: Site, view: View) -> Array:
    return site.see(view).sample(HOLDOUT, ()).feed.rows


def _people(column: GroupColumn, rows: Array) -> Array:
    return rows if column.people is None else column.people[rows]


@file_errors()
def _column(site: Site, view: View, name: str) -> GroupColumn:
    """Read for the same rows as the site's dataset, which keeps only the inputs."""
    visible = site.see(view)
    dataset, cache, key = visible.dataset, visible.caches[HOLDOUT], f"groups by {name}"

    def skip(ids: pl.Series | None, labels: pl.Series) -> Array:
        if dataset.kept is None or len(dataset.kept) != len(labels):
            raise InputError("Its file changed while it was being read. Run the command again.")
        return ~dataset.kept

    if key not in cache:
        schema = view.schema.at(site.name)
        purpose: Purpose = "test" if dataset.never_trains else "site"
        opened = open_dataset(
            site.source, schema, purpose, number_type=input_type(schema), skip=skip, follow_paths=False
        )
        cache[key] = read_column(opened.table, opened.ids, name, schema)
    column: GroupColumn = cache[key]
    return column
