"""CSV and its relatives."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, zip_longest
from typing import BinaryIO

import polars as pl

from unfed.data import limits
from unfed.data.parsing.labels import NO_VALUE
from unfed.data.readers.blocks import Block, Dialect, block_of, parse_blocks
from unfed.data.readers.header import HEAD_ROWS, Header, Wanted, find_header
from unfed.data.readers.table import Table, from_sheet
from unfed.errors import InputError

type NumberType = Callable[[str, Sequence[str]], pl.DataType | None]
"""Given a column's name and first cells, the float type to hold it in, or None if its text is needed."""

_SEPARATORS = "\t;|,"  # a tie goes to the earlier, which is less likely to be part of a cell
_HEAD_BYTES = 2**21
_ONLY_AS_DECIMALS = r"(?m)^-?(\d*[MARK](\d\d?|\d{4,})|0[MARK]\d+)$"


def read_delimited(source: BinaryIO, file: str, wanted: Wanted, number_type: NumberType | None) -> Table:
    """Every cell as text, except that columns with a number type come parsed if all are plainly written."""
    stream = _as_utf8(source, file)
    if re.search(rb"\r[^\n]", _peek(stream)):
        stream = io.BytesIO(re.sub(rb"\r+\n|\r", b"\n", stream.read()))
    separator = _separator(_peek(stream)[: _HEAD_BYTES // 8].decode(errors="ignore"), wanted)
    if separator == " ":
        stream, separator = io.BytesIO(_with_commas(stream.read(), file)), ","
    header, first_rows = _pass_header(stream, separator, wanted, file)
    as_text, start = Dialect(separator, len(header.names)), stream.tell()
    typed = number_type and _with_numbers(as_text, header, first_rows, number_type)
    for dialect in (typed, as_text) if typed else (as_text,):
        if blocks := parse_blocks(stream, dialect):
            break
        stream.seek(start)
    else:
        blocks = [_parse_leniently(stream.read(), separator, header, file)]
    table = from_sheet(file, header, pl.concat(block.cells for block in blocks))
    table = replace(table, separator=separator, decimal=dialect.decimal)
    _check_short_rows(table, blocks, header)
    return table


def _as_utf8(stream: BinaryIO, file: str) -> BinaryIO:
    """Past any byte-order mark. A file that is UTF-8 already is not held in memory."""
    with suppress(UnicodeDecodeError):
        pieces = codecs.iterdecode(iter(lambda: stream.read(2**17), b""), "utf_8")
        if not any("\0" in piece for piece in pieces):
            stream.seek(0)
            stream.seek(3 if stream.read(3) == codecs.BOM_UTF8 else 0)
            return stream
    from charset_normalizer import from_bytes

    stream.seek(0)
    text = from_bytes(stream.read(), cp_isolation=["utf_16", "cp1252"], threshold=10).best()
    if text is None or "\0" in str(text):
        raise InputError(f"{file} holds bytes that are not text. Save it as CSV in UTF-8.")
    return io.BytesIO(str(text).encode())


def _peek(stream: BinaryIO) -> bytes:
    head = stream.read(_HEAD_BYTES)
    stream.seek(-len(head), io.SEEK_CUR)
    return head


def _pass_header(
    stream: BinaryIO, separator: str, wanted: Wanted, file: str
) -> tuple[Header, list[list[str]]]:
    """Move the stream to the first row of data. The first few such rows come with the header."""
    text = _peek(stream).decode(errors="ignore")
    lines = io.StringIO(text, newline="")
    head, starts = [], [0]
    for row in _head(lines, separator):
        head.append(row)
        starts.append(lines.tell())
    header = find_header(head, wanted)
    limits.at_most(len(header.names), limits.COLUMNS, file, "columns", "Keep those that the model needs.")
    stream.seek(len(text[: starts[header.first_row]].encode()), io.SEEK_CUR)
    if not header.names or not _peek(stream).strip():
        raise wanted.nothing_in(file)
    return header, head[header.first_row :]


def _head(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    with suppress(csv.Error):  # the full parse meets the same fault, and names its row
        yield from islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), HEAD_ROWS)


def _separator(text: str, wanted: Wanted) -> str:
    """The one under which most rows have the same number of cells. `csv.Sniffer` is misled by titles."""

    def agreeing_rows(separator: str) -> int:
        rows = _head(io.StringIO(text, newline=""), separator) if separator in text else ()
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    # In a list of ids, a bar or a space is part of an id.
    separators = _SEPARATORS.replace("|", "") if wanted.id_list else _SEPARATORS
    scores = {separator: agreeing_rows(separator) for separator in separators}
    best = max(scores, key=scores.__getitem__)
    needed = max(2 * scores[best], 1)
    may_be_spaced = needed < HEAD_ROWS and not wanted.id_list
    if may_be_spaced and agreeing_rows(" ") > needed and re.search(r"\d +[-+.]?\d+(?![\d:])", text):
        return " "
    return best if scores[best] else ","


def _with_commas(data: bytes, file: str) -> bytes:
    """Cells that are lined up with spaces, as CSV."""
    if re.search(rb"\d,\d", data):
        raise InputError(f"{file} has spaces between its cells and commas inside them. Save it as CSV.")
    trimmed = re.sub(rb"(?m)^ +| +(?=\r?$)", b"", data)
    return re.sub(rb'("[^"\n]*")| +', lambda match: match[1] or b",", trimmed)


def _with_numbers(
    dialect: Dialect, header: Header, first_rows: list[list[str]], number_type: NumberType
) -> Dialect | None:
    numbers, cells = {}, list[str]()
    columns = zip_longest(*first_rows, fillvalue="")
    for at, (name, column) in enumerate(zip(header.names, columns, strict=False)):
        if (dtype := number_type(name, column)) is not None:
            numbers[at] = dtype
            cells += column
    if not numbers:
        return None
    text = "\n".join(cells)
    marks = "." if dialect.separator == "," else ".,"
    shown = (m for m in marks if m in text and re.search(_ONLY_AS_DECIMALS.replace("MARK", m), text))
    words = re.findall(r"(?m)^[^-\d\n].*", text) if re.search(r"[^-\d\n.,]", text) else ()
    null = next((word for word in words if word.lower() in NO_VALUE), None)
    return replace(dialect, numbers=numbers, decimal=next(shown, None), null=null)


def _rows(data: bytes, separator: str, above: int, file: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with its number, when `above` rows come before."""
    text = re.sub(rf'" +(?=[\r\n{re.escape(separator)}]|$)', '"', data.decode())
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = above
    try:
        for number, row in enumerate(reader, above + 1):
            yield number, row
    except csv.Error as error:
        raise InputError(
            f"{file}, row {number + 1}: a cell opens a quote and does not close it at its end. "
            "Close or delete the quote."
        ) from error


def _parse_leniently(data: bytes, separator: str, header: Header, file: str) -> Block:
    width = len(header.names)
    regular = io.StringIO()
    writer = csv.writer(regular)
    for number, row in _rows(data, separator, header.first_row, file):
        if any(map(str.strip, row[width:])):
            raise InputError(
                f"{file}, row {number} has more cells than the {width} columns. "
                "Put quotes around a cell that holds the separator, or give every column a name."
            )
        writer.writerow(row[:width] + [""] * (width - len(row)))
    schema = {str(at): pl.String for at in range(width)}
    cells = pl.read_csv(regular.getvalue().encode(), has_header=False, schema=schema)
    return block_of(cells, data, separator)


def _check_short_rows(table: Table, blocks: list[Block], header: Header) -> None:
    """A lost separator shifts every later cell one column to the left, and a cut-off file ends mid-row."""
    if not any(block.text for block in blocks) or not table.columns or not table.columns[-1].has_nulls():
        return
    width = max(at + 1 for at, name in enumerate(header.names) if name)
    suspects = set(table.rows.filter(table.columns[-1].is_null()))
    above = header.first_row
    for cells, text in blocks:
        for number, row in _rows(text, table.separator, above, table.file):
            if len(row) < width and number in suspects:
                raise InputError(
                    f"{table.file}, row {number} has {len(row)} cell(s) for {width} columns. "
                    "Give each missing value an empty cell, or delete the row."
                )
        above += cells.height
