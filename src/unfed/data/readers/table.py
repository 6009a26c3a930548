"""A table's cells as its source holds them, before any of them is given a meaning."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from unfed.data.parsing.names import column_key, positional_name
from unfed.data.readers.header import Header
from unfed.errors import InputError, unknown
from unfed.runtime.words import first_few

TOTAL = re.compile(r"(grand )?(totals?|sum)\s*:?", re.IGNORECASE)
NO_RESULT = "#NO RESULT!"
"""Stands in a workbook's cell whose formula has never been calculated."""


@dataclass(frozen=True)
class SheetView:
    """What a workbook shows its owner."""

    id_at: Callable[[int, int], tuple[str | None, str | None]]
    """Given a row and a column from 0: the text that the cell shows, and any reason not to trust it as an id."""
    hidden_rows: frozenset[int] | None
    """Row numbers, read for a list of ids alone. None where the kind of workbook does not tell."""


@dataclass(frozen=True)
class Table:
    file: str
    """What errors call the source."""
    names: tuple[str, ...]
    columns: tuple[pl.Series, ...]
    """From a CSV or a workbook, each is named after its position in the file."""
    rows: pl.Series
    """Each row's number, as a spreadsheet would show it."""
    separator: str = ","
    has_header: bool = True
    decimal: str | None = None
    """The decimal mark that columns which came parsed were seen to have."""
    skipped: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """The titles, notes and totals around the rows, by row number."""
    index_columns: tuple[str, ...] = ()
    """Row numbers that pandas saved, which are left out."""
    sheet: SheetView | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            positions.setdefault(column_key(name), []).append(position)
        return positions

    def has(self, name: str) -> bool:
        return column_key(name) in self._positions

    @property
    def notes(self) -> tuple[str, ...]:
        """What the source holds and the table does not."""
        notes = [f"{self.file}: {n!r} only numbers the rows, so it is no input." for n in self.index_columns]
        if self.skipped:
            rows = first_few(map(str, sorted(self.skipped)))
            notes.append(f"{self.file}: skipped row(s) {rows} as titles, headers, totals or notes.")
        return tuple(notes)

    def column(self, name: str) -> pl.Series:
        """The column of that name, whatever its case and spacing, under the name that the source gives it."""
        position = self.position(name)
        column = self.columns[position].alias(self.names[position])
        if self.sheet and column.dtype == pl.String:
            fault = "the formula has no stored result. Recalculate the workbook in a spreadsheet and save it."
            self.refuse(column, column == NO_RESULT, fault)
        return column

    def position(self, name: str) -> int:
        positions = self._positions.get(column_key(name), [])
        if len(positions) > 1:
            raise InputError(
                f"{self.file}: columns {positions[0] + 1} and {positions[1] + 1} are both named {name!r}, "
                "if case and spacing are set aside. Rename or delete one."
            )
        if positions and re.fullmatch(r"\^.*\$", self.names[positions[0]]):  # Polars takes it for a pattern
            raise InputError(
                f"{self.file}: a column's name cannot start with ^ and end with $. Rename {name!r}."
            )
        if positions:
            return positions[0]
        if not self.has_header:
            raise InputError(
                f"{self.file} has no column names, so {name!r} cannot be found. Add a header row; "
                f"without one, the columns are called {positional_name(0)} to {self.names[-1]}."
            )
        raise InputError(f"{self.file}: {unknown('column', name, self.names)}")

    def filter(self, kept: pl.Series) -> Table:
        return replace(self, columns=tuple(c.filter(kept) for c in self.columns), rows=self.rows.filter(kept))

    def place(self, column: pl.Series, position: int) -> str:
        """Where a cell is. Errors may leave the site, so they give this and not the cell's value."""
        return f"{self.file}, row {self.rows[position]}, column {column.name!r}"

    def refuse(self, column: pl.Series, faulty: pl.Series, fault: str) -> None:
        """An InputError at the first faulty row, if there is one."""
        if faulty.any():
            raise InputError(f"{self.place(column, faulty.arg_true()[0])}: {fault}")


def from_sheet(file: str, header: Header, body: pl.DataFrame) -> Table:
    """The rows under a header, without the empty rows and columns that people leave around them."""
    names = header.names + ("",) * (body.width - len(header.names))
    rows = pl.int_range(header.first_row + 1, header.first_row + 1 + body.height, dtype=pl.UInt32, eager=True)
    empty, repeated = _empty_rows(body), _repeated_headers(body, names)
    skipped = {**header.skipped, **dict.fromkeys(rows.filter(repeated), header.names)}
    if (filler := empty | repeated).any():
        body, rows = body.filter(~filler), rows.filter(~filler)
    end = _end_of_rows(body, rows) if sum(map(bool, names)) > 1 else body.height
    skipped |= {rows[at]: _texts(body, at) for at in range(end, body.height)}
    body, rows = body.head(end), rows.head(end)
    kept = {at: column for at, column in enumerate(body) if names[at] or not _is_blank(column).all()}
    names = tuple(names[at] or f"unnamed_{at + 1}" for at in kept)
    return Table(file, names, tuple(kept.values()), rows, has_header=header.present, skipped=skipped)


def _texts(body: pl.DataFrame, at: int) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in body.row(at)]


def _is_blank(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column.is_null()
    return (column.str.strip_chars() == "").fill_null(True)


def _empty_rows(body: pl.DataFrame) -> pl.Series:
    empty = pl.repeat(True, body.height, eager=True)
    for column in sorted(body, key=lambda column: column.dtype == pl.String):
        empty &= _is_blank(column)
        if not empty.any():
            break
    return empty


def _repeated_headers(body: pl.DataFrame, names: tuple[str, ...]) -> pl.Series:
    """Header rows among the data, as in files that were pasted together."""
    repeated = pl.repeat(any(names), body.height, eager=True)
    for name, column in zip(names, body, strict=False):
        if name and repeated.any():
            repeated &= column.str.strip_chars().eq_missing(name) if column.dtype == pl.String else False
    return repeated


def _end_of_rows(body: pl.DataFrame, rows: pl.Series) -> int:
    """How many rows there are above a closing row of totals and any notes under the table."""
    end = body.height
    for at in range(body.height - 1, max(0, body.height - 12), -1):
        cells = list(filter(None, _texts(body, at)))
        if _is_total(body, at, cells):
            return at
        if len(cells) > 1 or not re.search(r"[^\W\d]|[-=`]{3}", cells[0]):
            break
        set_apart = rows[at] - rows[at - 1] > 1
        sentence = body.width > 2 and len(cells[0].split()) > 3
        if set_apart or sentence or cells[0].startswith(("#", "```", "---", "===")):
            end = at
    return end


def _is_total(body: pl.DataFrame, at: int, cells: list[str]) -> bool:
    """It must hold the sum of a column, since "total" is also a kind of knee replacement."""
    word, *others = cells
    if at < 2 or not TOTAL.fullmatch(word) or any(re.fullmatch(r"[^\W\d_]{2,}", cell) for cell in others):
        return False
    above = body.head(at)
    if any((column == word).any() for column in above if column.dtype == pl.String):
        return False
    if set(others) == {NO_RESULT}:
        return True
    sums = sum(map(_ends_in_its_sum, body.head(at + 1)))
    return sums > 0 and (len(cells) < body.width or 2 * sums > len(others))


def _ends_in_its_sum(column: pl.Series) -> bool:
    readings = [column]
    if column.dtype == pl.String:  # with either decimal mark
        digits = column.str.replace_all(r"[\s'$€£¥]", "")
        readings = [digits.str.replace_all(",", ""), digits.str.replace_all(r"\.", "").str.replace(",", ".")]
    for reading in readings:
        numbers = reading.cast(pl.Float64, strict=False).fill_nan(None)
        last, above = numbers[-1], numbers.head(-1)
        if last and last not in above and math.isclose(above.sum(), last, rel_tol=1e-3):
            return True
    return False
