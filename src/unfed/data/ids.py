"""A list of people to erase."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from unfed.data.cells import as_ids, as_text
from unfed.data.encoding import open_utf8
from unfed.data.names import column_key
from unfed.data.sources import file_errors, file_format, open_table
from unfed.data.table import TOTAL
from unfed.data.workbook import sheets
from unfed.errors import InputError

_ROUNDED = r"^[0-9][.,][0-9]+E\+[0-9]{2}$"
_NOT_IDS = ("sep=", "```")


def read_ids(path: Path, column: str | None = None) -> list[str]:
    """The ids in a file, once each and in order. `column` names the id column, which may head the list."""
    with file_errors():
        rows = _rows(path, column)
    filled = [
        (number, row) for number, row in enumerate(rows, 1) if any(row) and not row[0].startswith(_NOT_IDS)
    ]
    position = None
    for at, (_, row) in enumerate(filled):
        keys = [column_key(cell) for cell in row]
        if column and column_key(column) in keys:
            position = keys.index(column_key(column))
            # Lines above are a title, unless they could be ids: this header may be a second list's.
            spaced = any(" " in below[0] for _, below in filled[at + 1 :] if below != row)
            above = [entry for entry in filled[:at] if len(keys) == 1 and (spaced or " " not in entry[1][0])]
            filled = above + [entry for entry in filled[at:] if entry[1] != row]
            if len(keys) > 1 and position == 0 and filled and TOTAL.fullmatch(filled[-1][1][0]):
                filled.pop()
            break
    if position is None:
        used = {at for _, row in filled for at, cell in enumerate(row) if cell}
        if len(used) > 1:
            heading = f", or head their column with {column!r}" if column else ""
            raise InputError(f"{path.name} has several columns. Give one id a line{heading}.")
        position = min(used, default=0)
    ids = as_text(
        pl.Series([row[position] if position < len(row) else None for _, row in filled], dtype=pl.String)
    )
    rounded = ids.str.contains(_ROUNDED).arg_true()
    if len(rounded):
        raise InputError(
            f"{path.name}, line {filled[rounded[0]][0]}: a spreadsheet has rounded this id "
            "to a form like 1.2E+15. Format the column as text, and enter the ids again."
        )
    if not ids.count():
        raise InputError(f"{path.name} holds no ids. Give one id a line.")
    return _distinct(ids)


def given_ids(ids: Sequence[str]) -> list[str]:
    """The ids that a program passed, once each and in order."""
    if not (found := _distinct(pl.Series(ids, dtype=pl.String))):
        raise InputError("The list holds no ids.")
    return found


def _distinct(ids: pl.Series) -> list[str]:
    return as_ids(ids).drop_nulls().unique(maintain_order=True).to_list()


def _rows(path: Path, column: str | None) -> list[list[str]]:
    match file_format(path):
        case "parquet":
            table = open_table(path, None, ())
            cells = table.column(column) if column and len(table.names) > 1 else table.columns[0]
            return [[cell or ""] for cell in as_text(cells)]
        case "workbook":
            found = dict(sheets(path))
            if len(found) > 1:
                raise InputError(f"{path.name} has several sheets. Save the ids as a file of their own.")
            return [
                [(cell or "").strip() for cell in row] for sheet in found.values() for row in sheet.rows()
            ]
        case _:
            with open_utf8(path) as stream:
                text = stream.read().decode()
            lines = io.StringIO(text, newline=None)
            reader = csv.reader(lines, delimiter=max(",;\t", key=text.count), skipinitialspace=True)
            rows = []
            try:
                for row in reader:
                    if any("\n" in cell.strip() for cell in row):
                        raise csv.Error
                    rows.append([cell.strip() for cell in row])
            except csv.Error as error:
                raise InputError(
                    f"{path.name}, line {len(rows) + 1}: a quote is not closed. Delete it."
                ) from error
            return rows
