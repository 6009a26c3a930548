"""Lists of people to erase."""

import pytest
import xlsxwriter

from unfed.data.ids import read_ids
from unfed.errors import InputError


@pytest.mark.parametrize(
    "content",
    [
        b"007\n7\nA 1\n007",
        b'\xef\xbb\xbf"Patient ID"\r\n"007"\r\n\r\n 7 \r\nA 1\r\n',
        "007\r7\rA 1\r".encode("utf-16"),
        b"007,,\n7,,\n,,\nA 1,,\n",
        b"Requests in May;\nreason;patient_id\nasked;007\n;7\nasked;A 1\n",
        b"patient_id,age\n007,1\n7,2\nA 1,3\nTotal,6\n",
        b"007\npatient_id\n7\nA 1\n",
    ],
)
def test_a_list_as_a_spreadsheet_saves_it(tmp_path, content):
    (tmp_path / "ids.csv").write_bytes(content)
    assert read_ids(tmp_path / "ids.csv", "patient_id") == ["007", "7", "A 1"]


def test_a_workbook(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "ids.xlsx") as book:
        book.add_worksheet().write_column(1, 1, ["ID", "007", 7, 123456789012345])
    assert read_ids(tmp_path / "ids.xlsx", "id") == ["007", "7", "123456789012345"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id\n", "holds no ids"),
        ("9991,9992\n", "several columns"),
        ("9991\n9.991E+15\n", "line 2: a spreadsheet has rounded"),
        ('9990\n"9991\n9992\n', "line 2: a quote"),
    ],
)
def test_a_fault_is_named_without_an_id(tmp_path, content, message):
    (tmp_path / "ids.txt").write_text(content)
    with pytest.raises(InputError, match=message) as caught:
        read_ids(tmp_path / "ids.txt", "id")
    assert "991" not in str(caught.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_ids(tmp_path / "ids.txt")


def test_an_accent_matches_however_it_is_stored(tmp_path):
    (tmp_path / "ids.txt").write_bytes("sep=;\nzoe\u0301\nzo\u00e9\n".encode())
    assert read_ids(tmp_path / "ids.txt") == ["zo\u00e9"]
