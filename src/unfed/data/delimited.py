"""CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path

import charset_normalizer
import polars as pl

from unfed.data import limits
from unfed.data.header import HEAD_ROWS, Header, find_header
from unfed.data.names import column_key
from unfed.data.table import Table, from_sheet
from unfed.errors import InputError

_SEPARATORS = "\t;|, "  # a tie goes to the earlier, which is less likely to be part of a cell
_HEAD_CHARACTERS = 2**21


def read_text(path: Path) -> str:
    text = charset_normalizer.from_path(
        path, cp_isolation=["ascii", "utf_8", "utf_16", "cp1252"], threshold=10, preemptive_behaviour=False
    ).best()
    if text is None or "\0" in str(text):
        raise InputError(f"{path.name} is not text that unfed can read. Save it as CSV in UTF-8.")
    return str(text)


def read_delimited(path: Path, expected: Collection[str], numbers: Collection[str]) -> Table:
    """Every cell as text, except that the columns in `numbers` come parsed where they are plainly written."""
    text = read_text(path)
    if re.search(r"\r(?!\n)", text[:_HEAD_CHARACTERS].rstrip("\r")):
        text = re.sub(r"\r+\n|\r", "\n", text)
    start = text[:_HEAD_CHARACTERS]
    separator = _separator(start)
    if separator == " ":
        text, separator = _with_tabs(text, path.name), "\t"
        start = text[:_HEAD_CHARACTERS]
    head, offsets = _head(start, separator)
    header = find_header(head, expected)
    width = max([len(header.names), *map(len, head[header.first_row :])])
    limits.at_most(width, limits.COLUMNS, path.name, "columns", "Keep the columns that the model needs.")
    data = text[offsets[header.first_row] :].encode()
    if not data or data.isspace():
        raise InputError(f"{path.name} has no rows of data.")
    body = _parse_plain(data, separator, header, width, numbers)
    if body is None:
        body = _parse_leniently(data.decode(), separator, header, path.name)
    _check_width(body, header, path.name)
    return from_sheet(path.name, header, body, separator if path.suffix != ".data" else ",")


def _head(text: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the offset at which each begins."""
    lines = io.StringIO(text, newline="")
    rows, offsets = [], [0]
    with suppress(csv.Error):  # the full parse meets the same fault, and names its row
        for row in islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), HEAD_ROWS):
            rows.append(row)
            offsets.append(lines.tell())
    return rows, offsets


def _separator(text: str) -> str:
    """The one under which most rows have the same number of cells. `csv.Sniffer` is misled by titles."""

    def agreeing_rows(separator: str) -> int:
        sample = re.sub(r"(?m)[ \t]+(?=\r?$)", "", text[:65536]) if separator == " " else text
        widths = Counter(len(row) for row in _head(sample, separator)[0] if len(row) > 1)
        return max(widths.values(), default=0)

    scores = {separator: agreeing_rows(separator) for separator in _SEPARATORS}
    best = max(_SEPARATORS[:-1], key=lambda separator: scores[separator])
    if scores[" "] > max(2 * scores[best], 1) and re.search(r"\d +[-+.]?\d", text[:65536]):
        return " "
    return best if scores[best] else ","


def _with_tabs(text: str, file: str) -> str:
    rows = csv.reader((line.strip() for line in text.splitlines()), delimiter=" ", skipinitialspace=True)
    out = io.StringIO()
    try:
        csv.writer(out, delimiter="\t").writerows(rows)
    except csv.Error as error:
        raise InputError(
            f"{file}, line {rows.line_num}: a quote is never closed. Close or delete it."
        ) from error
    return out.getvalue()


def _parse_plain(
    data: bytes, separator: str, header: Header, width: int, numbers: Collection[str]
) -> pl.DataFrame | None:
    """Polars' reading, or None where the file needs more patience than it has."""
    if b'"' in data and _has_loose_quotes(data, separator):
        return None
    text: dict[str, pl.DataType] = {str(position): pl.String() for position in range(width)}
    keys = set(map(column_key, numbers))
    typed = {str(at): pl.Float64() for at, name in enumerate(header.names) if column_key(name) in keys}
    # With another separator than the comma, 1.234 may be a thousand and more, which only the text shows.
    plain = typed and (separator == "," or b"." not in data)
    for schema in [text | typed, text] if plain else [text]:
        with suppress(pl.exceptions.PolarsError):
            return pl.read_csv(
                data, has_header=False, separator=separator, schema=schema, missing_columns="insert"
            )
    return None


def _has_loose_quotes(data: bytes, separator: str) -> bool:
    """Whether a quote stands inside a cell (5'11") or after a space, where Polars would misread it."""
    inner = rf'[^"\r\n{re.escape(separator)}]'
    return bool(
        pl.Series([data]).cast(pl.String).str.contains(f'{inner}"{inner}|{inner}"[^"]*$|[,;|\t] +"')[0]
    )


def _parse_leniently(text: str, separator: str, header: Header, file: str) -> pl.DataFrame:
    rows: list[list[str]] = []
    text = re.sub(rf'" +(?=[\r\n{re.escape(separator)}]|$)', '"', text)
    try:
        for row in csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
        ):
            rows.append(row)
    except csv.Error as error:
        raise InputError(
            f"{file}, row {header.first_row + len(rows) + 1}: a cell opens a quote and does not close it "
            "at its end. Close or delete the quote."
        ) from error
    width = len(header.names)
    for position, row in enumerate(rows):
        if any(map(str.strip, row[width:])):
            raise _too_wide(file, header, position)
    return pl.DataFrame(
        {str(at): [row[at] or None if at < len(row) else None for row in rows] for at in range(width)},
        schema={str(at): pl.String for at in range(width)},
    )


def _check_width(body: pl.DataFrame, header: Header, file: str) -> None:
    for column in body.get_columns()[len(header.names) :]:
        filled = (column.str.strip_chars() != "").arg_true()
        if len(filled):
            raise _too_wide(file, header, filled[0])


def _too_wide(file: str, header: Header, position: int) -> InputError:
    return InputError(
        f"{file}, row {header.first_row + position + 1} has more cells than the {len(header.names)} columns. "
        "Put quotes around a cell that holds the separator, or give every column a name."
    )
