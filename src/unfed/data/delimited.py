"""CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np
import polars as pl

from unfed.data import limits
from unfed.data.header import HEAD_ROWS, Header, find_header
from unfed.data.labels import NO_VALUE
from unfed.data.names import column_key
from unfed.data.table import Table, from_sheet
from unfed.errors import InputError

_SEPARATORS = "\t;|,"  # a tie goes to the earlier, which is less likely to be part of a cell
_HEAD_BYTES = 2**21
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_utf8(path: Path) -> bytes:
    raw = path.read_bytes()
    readings = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, threshold=10)
    text = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    data = b"\0" if text is None else raw if text.encoding == "utf_8" else str(text).encode()
    if b"\0" in data:
        raise InputError(f"{path.name} holds bytes that are not text. Save it as CSV in UTF-8.")
    return data.removeprefix("\ufeff".encode())


def read_delimited(path: Path, expected: Collection[str], numbers: Collection[str]) -> Table:
    """Every cell as text, except that the columns in `numbers` come parsed where they are plainly written."""
    data = read_utf8(path)
    if re.search(rb"\r[^\n]", data[:_HEAD_BYTES]):
        data = re.sub(rb"\r+\n|\r", b"\n", data)
    separator = _separator(data[: _HEAD_BYTES // 8].decode(errors="ignore"))
    if separator == " ":
        data, separator = _with_commas(data, path.name), ","
    head, offsets = _head(data[:_HEAD_BYTES].decode(errors="ignore"), separator)
    header = find_header(head, expected)
    width = len(header.names)
    limits.at_most(width, limits.COLUMNS, path.name, "columns", "Keep the columns that the model needs.")
    start = offsets[header.first_row]
    if not width or not re.compile(rb"\S").search(data, start):
        raise InputError(f"{path.name} has no rows of data.")
    body = _parse_plain(data, start, separator, header, head[header.first_row :], numbers)
    if body is None:
        body = _parse_leniently(data[start:], separator, header, path.name)
    table = from_sheet(path.name, header, body, separator)
    if table.columns and table.columns[-1].has_nulls():
        _check_short_rows(table, body, data[start:], header)
    return table


def _head(text: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the byte at which each begins."""
    lines = io.StringIO(text, newline="")
    rows, offsets, position = [], [0], 0
    with suppress(csv.Error):  # the full parse meets the same fault, and names its row
        for row in islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), HEAD_ROWS):
            rows.append(row)
            offsets.append(offsets[-1] + len(text[position : lines.tell()].encode()))
            position = lines.tell()
    return rows, offsets


def _separator(text: str) -> str:
    """The one under which most rows have the same number of cells. `csv.Sniffer` is misled by titles."""

    def agreeing_rows(separator: str) -> int:
        widths = Counter(len(row) for row in _head(text, separator)[0] if len(row) > 1)
        return max(widths.values(), default=0)

    best = max(_SEPARATORS, key=agreeing_rows)
    score = agreeing_rows(best)
    if agreeing_rows(" ") > max(2 * score, 1) and re.search(r"\d +[-+.]?\d+(?![\d:])", text):
        return " "
    return best if score else ","


def _with_commas(data: bytes, file: str) -> bytes:
    """Cells that are lined up with spaces, as CSV."""
    if re.search(rb"\d,\d", data):
        raise InputError(f"{file} has spaces between its cells and commas inside them. Save it as CSV.")
    trimmed = re.sub(rb"(?m)^ +| +(?=\r?$)", b"", data)
    return re.sub(rb'("[^"\n]*")| +', lambda found: found[1] or b",", trimmed)


def _parse_plain(
    data: bytes, start: int, separator: str, header: Header, head: list[list[str]], numbers: Collection[str]
) -> pl.DataFrame | None:
    """Polars' reading, or None where the file needs more patience than it has."""
    if b'"' in data and not _quotes_are_regular(data, start, separator):
        return None
    text: dict[str, pl.DataType] = {str(at): pl.String() for at in range(len(header.names))}
    keys = set(map(column_key, numbers))
    positions = [at for at, name in enumerate(header.names) if column_key(name) in keys]
    attempts: list[tuple[dict[str, pl.DataType], dict[str, str]]] = [(text, {})]
    cells = [row[at] for row in head for at in positions if at < len(row)]
    # With another separator than the comma, 1.234 may be a thousand and more, which only the text shows.
    decimal_point = separator == "," or any(re.fullmatch(r"-?\d*\.(\d\d?|\d{4,})", cell) for cell in cells)
    if positions and (decimal_point or b"." not in data):
        word = next((cell for cell in cells if cell and cell.lower() in NO_VALUE), "NA")
        typed = {str(at): pl.Float64() for at in positions}
        attempts.insert(0, (text | typed, dict.fromkeys(typed, word)))
    for schema, null_values in attempts:
        with suppress(pl.exceptions.PolarsError):
            return pl.read_csv(
                data,
                has_header=False,
                skip_lines=data.count(b"\n", 0, start),
                separator=separator,
                schema=schema,
                null_values=null_values or None,
                missing_columns="insert",
            )
    return None


def _quotes_are_regular(data: bytes, start: int, separator: str) -> bool:
    """Whether quotes only ever enclose whole cells. Polars joins rows at others, as in 5'11"."""
    body = np.frombuffer(data, np.uint8)[start:]
    quotes = np.flatnonzero(body == ord('"'))
    edge = np.zeros(256, bool)
    edge[list(f'"\r\n{separator}'.encode())] = True
    before, after = body.take(quotes[::2] - 1, mode="clip"), body.take(quotes[1::2] + 1, mode="clip")
    return len(quotes) % 2 == 0 and bool(edge[before].all() and edge[after].all())


def _rows(data: bytes, separator: str, header: Header, file: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with its number."""
    text = re.sub(rf'" +(?=[\r\n{re.escape(separator)}]|$)', '"', data.decode())
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    number = header.first_row
    try:
        for number, row in enumerate(reader, header.first_row + 1):
            yield number, row
    except csv.Error as error:
        raise InputError(
            f"{file}, row {number + 1}: a cell opens a quote and does not close it at its end. "
            "Close or delete the quote."
        ) from error


def _parse_leniently(data: bytes, separator: str, header: Header, file: str) -> pl.DataFrame:
    width = len(header.names)
    regular = io.StringIO()
    writer = csv.writer(regular)
    for number, row in _rows(data, separator, header, file):
        if any(map(str.strip, row[width:])):
            raise InputError(
                f"{file}, row {number} has more cells than the {width} columns. "
                "Put quotes around a cell that holds the separator, or give every column a name."
            )
        writer.writerow(row[:width] + [""] * (width - len(row)))
    schema = {str(at): pl.String for at in range(width)}
    return pl.read_csv(regular.getvalue().encode(), has_header=False, schema=schema)


def _check_short_rows(table: Table, body: pl.DataFrame, data: bytes, header: Header) -> None:
    """A lost separator shifts every later cell one column to the left, and a cut-off file ends mid-row."""
    separator = table.separator
    inside = sum(c.str.count_matches(separator, literal=True).sum() for c in body if c.dtype == pl.String)
    if data.count(separator.encode()) - inside == body.height * (body.width - 1):
        return
    width = max(at + 1 for at, name in enumerate(header.names) if name)
    suspects = set(table.rows.filter(table.columns[-1].is_null()))
    for number, row in _rows(data, separator, header, table.file):
        if len(row) < width and number in suspects:
            raise InputError(
                f"{table.file}, row {number} has {len(row)} cell(s) for {width} columns. "
                "Give each missing value an empty cell, or delete the row."
            )
