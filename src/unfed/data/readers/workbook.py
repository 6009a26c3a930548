"""Excel and OpenDocument workbooks, read as their owner sees them."""

import io
import zipfile
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import chain, product
from typing import TYPE_CHECKING, Any

import polars as pl

from unfed.data import limits
from unfed.data.readers.header import HEAD_ROWS, Wanted, find_header
from unfed.data.readers.layout import Cell, Layout, read_layout
from unfed.data.readers.number_formats import formatted
from unfed.data.readers.table import SheetView, Table, from_sheet
from unfed.errors import InputError

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

type _Grid = list[list[Any]]
_DAY_ZERO = datetime(1899, 12, 31)
_KEPT_DIGITS = 15  # a spreadsheet turns any further digit of a number into 0
_AS_TEXT = "Format the column as text, and enter or export the ids again."


def read_workbook(content: bytes, file: str, wanted: Wanted) -> Table:
    """The visible sheet that has most of the wanted columns."""
    tables = {name: _table(file, *sheet, wanted) for name, sheet in _sheets(content, file, wanted).items()}
    if wanted.id_list and len(tables) > 1:
        raise InputError(f"{file} has several sheets. Save the ids as a file of their own.")
    fit = {name: (sum(map(t.has, wanted.names)), len(t.names) > 1) for name, t in tables.items() if len(t)}
    if not fit:
        raise wanted.nothing_in(file)
    best = [name for name in fit if fit[name] == max(fit.values())]
    if len(best) > 1:
        raise InputError(
            f"{file} has several sheets that could be the data ({', '.join(best)}). "
            "Save the right one as a file of its own."
        )
    return tables[best[0]]


def _sheets(content: bytes, file: str, wanted: Wanted) -> dict[str, tuple[_Grid, Layout]]:
    """The visible sheets that are not empty, by name."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        if content.startswith(b"PK"):
            size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
            limits.at_most(size, limits.WORKBOOK_BYTES, file, "bytes unpacked", "Save it as CSV.")
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {}
        for entry in book.sheets_metadata:
            if entry.visible == SheetVisibleEnum.Visible and entry.typ == SheetTypeEnum.WorkSheet:
                layout = read_layout(content, entry.name, hidden_rows=wanted.id_list)
                sheets[entry.name] = _grid(book, entry.name, layout), layout
    except InputError, MemoryError:
        raise
    except Exception as error:  # three parsers, each with its own errors for a damaged file
        raise InputError(
            f"{file} cannot be read as a workbook. If it is damaged or locked, save it as CSV."
        ) from error
    return {name: sheet for name, sheet in sheets.items() if any(map(_text, chain(*sheet[0])))}


def _grid(book: CalamineWorkbook, name: str, layout: Layout) -> _Grid:
    """The values from A1 on, in rows that reach to the last merged or broken cell."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=layout.merged is None)
    if layout.merged is None:
        layout.merged = sheet.merged_cell_ranges
    grid: _Grid = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    if layout.errors:
        height, width = (max(positions) + 1 for positions in zip(*layout.errors, strict=True))
        width = max(width, len(grid[0]) if grid else 0)
        grid = [row + [None] * (width - len(row)) for row in grid + [[]] * (height - len(grid))]
        for (row, column), error in layout.errors.items():
            grid[row][column] = error
    return grid


def _table(file: str, grid: _Grid, layout: Layout, wanted: Wanted) -> Table:
    origins = {  # each cell that a merge covers, with the merge's first cell
        cell: first
        for first, last in layout.merged or ()
        for cell in product(
            range(first[0], min(last[0] + 1, len(grid))), range(first[1], min(last[1] + 1, len(grid[0])))
        )
        if cell != first
    }
    # Titles and notes are recognised by their few cells, so merges are filled in only after the rows are found.
    head = [[_text(cell) or "" for cell in row] for row in grid[:HEAD_ROWS]]
    for (row, column), (top, left) in origins.items():
        grid[row][column] = None
        if row < len(head):
            head[row][column] = head[top][left] if column == left else ""
    header = find_header(head, wanted)
    columns = zip(*grid[header.first_row :], strict=True)
    body = pl.DataFrame([_series(str(at), cells) for at, cells in enumerate(columns)])
    table = from_sheet(file, header, body)

    origins = {cell: origin for cell, origin in origins.items() if origin[0] >= header.first_row}
    for (row, column), (top, left) in origins.items():
        grid[row][column] = grid[top][left]
    merged = {str(column) for _, column in origins}
    filled = (
        _series(column.name, [grid[row - 1][int(column.name)] for row in table.rows])
        if column.name in merged
        else column
        for column in table.columns
    )
    hidden = frozenset(row + 1 for row in layout.hidden_rows) if layout.known else None
    view = SheetView(partial(_id_at, grid, layout, origins), hidden)
    return replace(table, columns=tuple(filled), sheet=view)


def _series(name: str, cells: Any) -> pl.Series:
    if set(map(type, cells)) <= {float, int, type(None)}:
        return pl.Series(name, cells, pl.Float64)
    return pl.Series(name, list(map(_text, cells)), pl.String)


def _text(cell: Any) -> str | None:
    """A cell as CSV would hold it. That goes for an error such as #REF! too."""
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, int | float):
        return str(cell).lower().removesuffix(".0")
    if isinstance(cell, time):
        cell = datetime.combine(_DAY_ZERO, cell)
    elif isinstance(cell, timedelta):
        cell = _DAY_ZERO + cell
    if isinstance(cell, datetime):
        return cell.isoformat(" ", "milliseconds").removesuffix(".000")
    return f"{cell} 00:00:00" if isinstance(cell, date) else str(cell.value)


def _id_at(
    grid: _Grid, layout: Layout, origins: dict[Cell, Cell], row: int, column: int
) -> tuple[str | None, str | None]:
    value, cell = grid[row][column], origins.get((row, column), (row, column))
    if isinstance(value, date | time | timedelta):
        return _text(value), f"the spreadsheet has turned the id into a date. {_AS_TEXT}"
    if type(value) in (int, float):
        if abs(value) >= 10**_KEPT_DIGITS:
            return f"{value:.0f}", f"a spreadsheet rounds a number of over {_KEPT_DIGITS} digits. {_AS_TEXT}"
        if not layout.known:
            return _text(value), "unfed cannot tell how an xlsb file shows a number. Save it as xlsx."
        value = int(value) if value == int(value) else value
    if cell in layout.formats and type(value) in (int, str):
        if (text := formatted(value, layout.formats[cell])) is None:
            return _text(value), "unfed cannot follow the cell's number format. Save the sheet as CSV."
        return text, None
    return layout.shown.get(cell) or _text(value), None
