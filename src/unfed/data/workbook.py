"""Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

import polars as pl

from unfed.data import limits
from unfed.data.header import HEAD_ROWS, find_header
from unfed.data.table import Table, from_sheet
from unfed.errors import InputError


def read_workbook(path: Path, expected: Collection[str]) -> Table:
    """The sheet that has most of the expected columns."""
    tables = []
    for name, cells in sheets(path):
        header = find_header([[cell or "" for cell in row] for row in cells.head(HEAD_ROWS).rows()], expected)
        tables.append((name, from_sheet(path.name, header, cells.slice(header.first_row))))
    fit = {
        name: (sum(map(table.has, expected)), len(table.names) > 1) for name, table in tables if len(table)
    }
    if not fit:
        raise InputError(f"{path.name} has no rows of data.")
    best = {name: table for name, table in tables if fit.get(name) == max(fit.values())}
    if len(best) > 1:
        raise InputError(
            f"{path.name} has several sheets that could be the data ({', '.join(best)}). "
            "Save the right one as a file of its own."
        )
    return next(iter(best.values()))


def sheets(path: Path) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each visible sheet that holds something, with its cells as text."""
    import fastexcel

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            limits.at_most(size, limits.WORKBOOK_BYTES, path.name, "bytes unpacked", "Save it as CSV.")
        book = fastexcel.read_excel(path.read_bytes())
        for name in book.sheet_names:
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible" and sheet.width and sheet.height:
                numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
                yield name, pl.DataFrame(list(map(_with_all_digits, sheet.to_polars(), numbers)))
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path.name} cannot be read as a workbook. If it is damaged or locked, save it as CSV."
        ) from error


def _with_all_digits(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel rounds a number when it gives it as text."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text).alias(text.name)
