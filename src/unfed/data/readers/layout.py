"""What a sheet shows its owner beyond the values that calamine reads, for each kind of workbook."""

import io
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from xml.etree import ElementTree

from unfed.data.readers.number_formats import changes_ids
from unfed.data.readers.table import NO_RESULT

type Cell = tuple[int, int]
"""Row and column, from 0."""

_FORMULA_WITHOUT_VALUE = rb"f(?:(?<=[/:]f)>|(?<=[<:]f)\s[^>]*/>)(?!<(?:\w+:)?v>[^<])"
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"


@dataclass
class Layout:
    known: bool = True
    """False for xlsb, whose formats and hidden rows are not read."""
    hidden_rows: set[int] = field(default_factory=set)
    formats: dict[Cell, str] = field(default_factory=dict)
    """Only the number formats that change an id."""
    shown: dict[Cell, str] = field(default_factory=dict)
    """What such a format gives, where the file stores that instead."""
    errors: dict[Cell, str] = field(default_factory=dict)
    """Cells in error that calamine gives as empty or as 0."""
    merged: list[tuple[Cell, Cell]] | None = None
    """First and last cells, or None where calamine reads them."""


def read_layout(content: bytes, sheet: str, *, hidden_rows: bool) -> Layout:
    """`hidden_rows` says whether those are needed, as finding them may take a pass over the sheet."""
    if not content.startswith(b"PK"):
        return _xls(content, sheet)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "content.xml" in archive.namelist():
            return _ods(archive, sheet)
        if "xl/workbook.bin" in archive.namelist():
            return Layout(known=False)
        return _xlsx(archive, sheet, hidden_rows)


def _xls(content: bytes, name: str) -> Layout:
    import xlrd

    book = xlrd.open_workbook(
        file_contents=content, formatting_info=True, on_demand=True, ragged_rows=True, logfile=io.StringIO()
    )
    sheet = book.sheet_by_name(name)
    codes = (getattr(book.format_map.get(style.format_key), "format_str", None) for style in book.xf_list)
    styles = {at: code for at, code in enumerate(codes) if code and changes_ids(code)}
    cells = ((row, at) for row in range(sheet.nrows if styles else 0) for at in range(sheet.row_len(row)))
    return Layout(
        hidden_rows={at for at, row in sheet.rowinfo_map.items() if row.hidden},
        formats={cell: code for cell in cells if (code := styles.get(sheet.cell_xf_index(*cell)))},
    )


def _xlsx(archive: zipfile.ZipFile, name: str, hidden_rows: bool) -> Layout:
    members = {member.lower().replace("\\", "/"): member for member in archive.namelist()}

    def part(target: str) -> bytes:
        return archive.read(members["xl/" + target.lower().removeprefix("/").removeprefix("xl/")])

    book = ElementTree.fromstring(part("workbook.xml"))
    links = {link.get("Id"): link.attrib for link in ElementTree.fromstring(part("_rels/workbook.xml.rels"))}
    entry = next(entry for entry in book.iterfind("{*}sheets/*") if entry.get("name") == name)
    xml = part(next(links[link]["Target"] for key, link in entry.items() if key.endswith("}id")))
    styles = _xlsx_styles(part("styles.xml")) if "xl/styles.xml" in members else {}
    # A program that cannot calculate asks the spreadsheet to, and may store 0 until then.
    uncalculated = any(c.get("fullCalcOnLoad") in ("1", "true") for c in book.iterfind("{*}calcPr"))
    has_formulas = b"</f>" in xml or b":f>" in xml
    doubtful_formulas = has_formulas and (uncalculated or re.search(_FORMULA_WITHOUT_VALUE, xml))
    layout = Layout()
    if not (hidden_rows or styles or doubtful_formulas):
        return layout

    if "0" not in styles:  # cutting out the many bare values is far quicker than parsing them
        wanted = "|".join(styles).encode()
        xml = re.sub(rb'<c r="\w+"(?: s="(?!(?:%b)")\d+")?(?: t="\w+")?><v>[^<]*</v></c>' % wanted, b"", xml)
    results: dict[int, dict[int, str]] = defaultdict(dict)
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if not element.tag.endswith("}row"):
            continue
        space = element.tag.removesuffix("row")
        row, column = int(element.get("r", row + 2)) - 1, -1
        if element.get("hidden") in ("1", "true") or element.get("ht") == "0":
            layout.hidden_rows.add(row)
        for cell in element:
            column = _column(address.rstrip("0123456789")) if (address := cell.get("r")) else column + 1
            if code := styles.get(cell.get("s", "0")):
                layout.formats[row, column] = code
            if doubtful_formulas and cell.find(space + "f") is not None:
                result = cell.findtext(space + "v")
                empty_text = result == "" and cell.get("t") == "str" and not uncalculated
                if not empty_text and cell.get("t") != "inlineStr":
                    results[column][row] = result or ""
        element.clear()
    for column, by_row in results.items():
        absent = ("", "0") if uncalculated and set(by_row.values()) <= {"", "0"} else ("",)
        layout.errors |= {(row, column): NO_RESULT for row, result in by_row.items() if result in absent}
    return layout


def _xlsx_styles(xml: bytes) -> dict[str, str]:
    """The styles whose format changes an id, by number. No built-in format does."""
    styles = ElementTree.fromstring(xml)
    codes = {form.get("numFmtId"): form.get("formatCode") for form in styles.iterfind("{*}numFmts/*")}
    used = (codes.get(style.get("numFmtId")) for style in styles.iterfind("{*}cellXfs/*"))
    return {str(at): code for at, code in enumerate(used) if code and changes_ids(code)}


@cache
def _column(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**at for at, letter in enumerate(reversed(letters.upper()))) - 1


def _ods(archive: zipfile.ZipFile, name: str) -> Layout:
    """OpenDocument stores each cell's text as it is shown, and writes a run of equal cells or rows once."""
    merged: list[tuple[Cell, Cell]] = []
    layout, row, wanted = Layout(merged=merged), 0, False
    for event, element in ElementTree.iterparse(archive.open("content.xml"), ("start", "end")):
        if element.tag == _ODS + "table":
            wanted = element.get(_ODS + "name") == name
        if event == "start" or element.tag != _ODS + "table-row":
            continue
        rows = range(row, row + wanted * _count(element, "rows-repeated"))
        row, column = rows.stop, 0
        if element.get(_ODS + "visibility", "visible") != "visible" and any(map(len, element)):
            layout.hidden_rows.update(rows)
        for cell in element if wanted else ():
            columns = range(column, column + _count(cell, "columns-repeated"))
            column = columns.stop
            down, across = _count(cell, "rows-spanned") - 1, _count(cell, "columns-spanned") - 1
            if down or across:
                merged += [((r, c), (r + down, c + across)) for r, c in product(rows, columns)]
            shown = "".join(text for line in cell.iterfind("{*}p") for text in line.itertext()).strip()
            stored = cell.get(_OFFICE + "value", "")
            if cell.get(_ODS + "formula") and shown.startswith(("#", "Err:")):
                layout.errors |= dict.fromkeys(product(rows, columns), shown)
            elif cell.get(_ODS + "formula") and not len(cell) and not cell.get(_OFFICE + "value-type"):
                layout.errors |= dict.fromkeys(product(rows, columns), NO_RESULT)
            elif stored.isdigit() and shown not in ("", stored) and not re.search(r"[.,%]|\d\s\d", shown):
                layout.shown |= dict.fromkeys(product(rows, columns), shown)
        element.clear()
    return layout


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_ODS}number-{what}", 1))
