"""A table's inputs with one number for each category column, in place of a flag for each category.

That number is the category's place counted from 1, or 0 where it is missing. Trees take their inputs so.
"""

from itertools import pairwise

import numpy as np

from unfed.config.schema import Schema
from unfed.runtime.tensors import Array


def category_spans(schema: Schema) -> Array:
    """Where each category column's flags begin among a row's inputs, and where the last one's end."""
    return np.cumsum([len(schema.numbers) + len(schema.gaps), *map(len, schema.categories.values())])


def category_flags(schema: Schema) -> dict[str, range]:
    """The same by column."""
    spans = pairwise(category_spans(schema).tolist())
    return {name: range(*span) for name, span in zip(schema.categories, spans, strict=True)}


def packed(flagged: Array, spans: Array) -> Array:
    places = [
        flagged[:, start:end] @ np.arange(1, 1 + end - start, dtype=np.float32)
        for start, end in pairwise(spans)
    ]
    return np.column_stack([flagged[:, : spans[0]], *places])


def unpacked(rows: Array, spans: Array) -> Array:
    # A missing category sets the spare flag at the end.
    flagged = np.zeros((len(rows), spans[-1] + 1), np.float32)
    flagged[:, : spans[0]] = rows[:, : spans[0]]
    places = rows[:, spans[0] :].astype(np.intp)
    np.put_along_axis(flagged, np.where(places, places + (spans[:-1] - 1), spans[-1]), 1, axis=1)
    return flagged[:, :-1]


def category_counts(rows: Array, spans: Array, chosen: Array) -> Array:
    """How many of the chosen rows have each category."""
    counts = [
        np.bincount(rows[chosen, at].astype(np.intp), minlength=1 + size)[1:]
        for at, size in enumerate(np.diff(spans), spans[0])
    ]
    return np.concatenate([np.zeros(0, np.int64), *counts])
