"""Several labels a row, from yes-or-no columns or from one cell that lists them.

They are read as [row, label + 1] answers: 1 for yes, 0 for no, and −1 where the row was not assessed. The last
answer of a row holds for any label that the file does not name.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.config.schema import Schema
from unfed.data.parsing.cells import resolve_labels, spellings
from unfed.data.parsing.labels import NO, YES, label_key, resolve
from unfed.data.readers.table import Table
from unfed.errors import InputError

type Answers = NDArray[np.int8]
NOT_ASSESSED = -1

_ANSWERS = dict.fromkeys((*YES, "positive", "present"), 1) | dict.fromkeys((*NO, "negative", "absent"), 0)


def read_answers(table: Table, schema: Schema) -> tuple[Answers, tuple[str, ...]]:
    """The answers, and the labels that they are for. A label column that the table lacks was not assessed."""
    if not schema.label_columns:
        return _from_lists(table.column(schema.label or ""), schema, table.file)
    answers = np.full((len(table), len(schema.label_columns) + 1), NOT_ASSESSED, np.int8)
    for at, name in enumerate(schema.label_columns):
        if table.has(name):
            answers[:, at] = _from_column(table, table.column(name), schema)
    return answers, schema.label_columns


def _from_column(table: Table, column: pl.Series, schema: Schema) -> NDArray[np.int32]:
    cells, blank = spellings(column), 0 if schema.blank_labels == "no" else NOT_ASSESSED
    texts = [text.strip() for text in cells.cells]
    meanings = resolve(texts, schema.model_copy(update={"classes": ()}))
    codes = [
        blank if not text else NOT_ASSESSED if meaning is None else _ANSWERS.get(label_key(meaning))
        for text, meaning in zip(texts, meanings, strict=True)
    ]
    if None in codes:
        raise InputError(
            f"{table.place(column, cells.first_row(pl.Series([code is None for code in codes])))}: with several "
            "label columns, each cell is yes or no, such as 1 or 0. Correct it, map it with "
            "--set data.labels.CELL=yes, or list it under data.missing if it means not assessed."
        )
    return np.asarray(np.array([*codes, blank], np.int32)[cells.positions])


def _from_lists(column: pl.Series, schema: Schema, file: str) -> tuple[Answers, tuple[str, ...]]:
    cells = spellings(column)
    # The last list is for the rows without any text.
    lists = [[*filter(None, map(str.strip, text.split(schema.label_separator)))] for text in cells.cells]
    lists.append([])
    written = {part for parts in lists for part in parts}
    resolved, names = resolve_labels(written, schema, f"{file}: the label {column.name!r}")
    position = {name: at for at, name in enumerate(names)}
    answers = np.zeros((len(lists), len(names) + 1), np.int8)
    for line, parts in zip(answers, lists, strict=True):
        labels = [resolved[part] for part in parts]
        if None in labels or (not parts and schema.blank_labels == "unknown"):
            line[:] = NOT_ASSESSED
        line[[position[label] for label in labels if label is not None]] = 1
    return answers[cells.positions], names
