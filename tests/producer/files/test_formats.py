"""Workbooks, Parquet, gzip and standard input."""

import gzip
import json
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from etl_ledger import LedgerError
from etl_ledger.producer import rejects
from etl_ledger.producer.frames import reportable_rows
from tests.support import reject

CSV = "sku,errorCode\n41,ODD\n42,ODD\n"
ROWS = [["sku", "errorCode"], [41, "ODD"], [42, "ODD"]]


def workbook(path, hidden=(), **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
            if name in hidden:
                sheet.hide()
    return path


def keys(found):
    return [one.key["sku"] for one in found]


def as_the_library_has_it(row):
    rejects.fill(event := reject(), row, list(row), None)
    return event.key, event.record


@pytest.fixture
def saved(tmp_path):
    """The same two rejects in each format."""
    pq.write_table(pa.table({"sku": [41.0, 42.0], "errorCode": ["ODD"] * 2}), tmp_path / "parquet")
    json_lines = b'{"sku":41.0,"errorCode":"ODD"}\n{"sku":42,"errorCode":"ODD"}\n'
    return {
        "csv": CSV.encode(),
        "jsonl": json_lines,
        "csv.gz": gzip.compress(CSV.encode()),
        "jsonl.gz": gzip.compress(json_lines),
        "xlsx": workbook(tmp_path / "xlsx", Rejects=ROWS).read_bytes(),
        "parquet": (tmp_path / "parquet").read_bytes(),
    }


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "csv.gz", "jsonl.gz", "xlsx", "parquet"])
def test_each_format_is_read_by_its_extension_by_name_and_from_standard_input(importer, saved, suffix):
    named = ["--format", "gzip" if suffix.endswith("gz") else suffix]
    for found in (
        importer.rejects(importer.write(saved[suffix], f"r.{suffix.upper()}"), "--key", "sku"),
        importer.rejects(importer.write(saved[suffix], "r.dat"), "--key", "sku", *named),
        importer.rejects("-", "--key", "sku", input=saved[suffix]),
    ):
        assert [(one.key, one.errors[0]["code"]) for one in found] == [({"sku": "41"}, "ODD"), ({"sku": "42"}, "ODD")]
    assert found[0].source == "stdin"


@pytest.mark.parametrize(("suffix", "said"), [("csv.gz", "cut short"), ("xlsx", "damaged"), ("parquet", "as Parquet")])
def test_a_file_that_was_cut_short_sends_nothing(importer, saved, suffix, said):
    with pytest.raises(LedgerError, match=said):
        importer.read(saved[suffix][:-9], name=f"r.{suffix}")
    assert importer.sent == []


def test_what_cannot_be_read_is_named(importer, saved, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    monkeypatch.setattr("etl_ledger.adapters.files.workbook.MAX_UNPACKED_BYTES", 1000)
    for content, options, said in (
        (saved["parquet"], [], "pip install pyarrow"),
        (saved["xlsx"], [], "unpacks to over"),
        (gzip.compress(saved["xlsx"]), [], "gunzip"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), [], "password or is an old .xls"),
        (saved["jsonl.gz"], ["--format", "dbt"], "unpack it"),
        (CSV, ["--sheet", "a"], "no workbook"),
    ):
        with pytest.raises(LedgerError, match=said):
            importer.read(content, *options)
    with pytest.raises(LedgerError, match="directory"):
        importer.events(tmp_path)
    with pytest.raises(LedgerError, match="save it to one"):
        importer.events("-", "--format", "dbt", input="{}")


def test_a_workbooks_cells_give_the_librarys_keys_and_values(importer, tmp_path):
    row = {"n": 41, "big": 123456789012345, "share": 0.1, "text": "041", "digits": "41.0", "yes": True, "none": None}
    row |= {"day": date(2026, 1, 5), "at": datetime(2026, 1, 5, 2, 3, 4), "clock": time(2, 3)}
    path = workbook(tmp_path / "r.xlsx", Rejects=[list(row), list(row.values())])
    (found,) = importer.rejects(path, "--key", ",".join(row))
    assert (found.key, found.record) == as_the_library_has_it(row)


def test_parquets_columns_give_the_librarys_keys_and_values(importer, tmp_path):
    row = {"n": 41.0, "big": 2**62 + 1, "price": Decimal("42.50"), "day": date(2026, 1, 5), "none": None}
    row |= {"at": datetime(2026, 1, 5, tzinfo=UTC), "nan": float("nan"), "bytes": b"\xff", "who": {"tags": ["a"]}}
    pq.write_table(table := pa.Table.from_pylist([row]), tmp_path / "r.parquet")
    (found,) = importer.rejects(tmp_path / "r.parquet", "--key", ",".join(row))
    assert (found.key, found.record) == as_the_library_has_it(next(reportable_rows(table)))
    assert (found.key["n"], found.key["price"], found.key["big"]) == ("41", "42.5", str(2**62 + 1))
    assert '"who":{"tags":"[redacted]"}' in importer.rejects(tmp_path / "r.parquet", "--redact", "tags")[0].record


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 3010, 2, name="sku"), pd.Index([7, 3] * 750, name="sku")])
def test_a_named_index_that_pandas_has_written_is_a_column(importer, tmp_path, index):
    pd.DataFrame({"errorCode": "ODD"}, index).to_parquet(tmp_path / "r.parquet", row_group_size=400)
    assert keys(importer.rejects(tmp_path / "r.parquet", "--key", "sku")) == [str(value) for value in index]


def test_a_sheet_as_people_leave_it_gives_the_same_rejects(importer, tmp_path):
    rows = [["Rejects of", date(2026, 1, 5)], [], *ROWS[:2], [" "], ROWS[0], [42, "ODD", None, "ask Ann"]]
    found = importer.rejects(workbook(tmp_path / "r.xlsx", Rejects=[[None, *row] for row in rows]))
    assert [(one.source_position, json.loads(one.record)) for one in found] == [
        ("4", {"sku": 41}),
        ("7", {"sku": 42, "column_4": "ask Ann"}),
    ]


def test_an_error_cell_keeps_its_text(importer, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "r.xlsx") as book:
        (sheet := book.add_worksheet()).write_row(0, 0, ROWS[0])
        sheet.write_formula(1, 0, "=NA()", None, "#N/A")
    assert importer.rejects(tmp_path / "r.xlsx")[0].record == '{"sku":"#N/A"}'


def test_a_sheet_with_no_header_needs_columns(importer, tmp_path):
    path = workbook(tmp_path / "r.xlsx", Rejects=ROWS[1:])
    with pytest.raises(LedgerError, match="--columns"):
        importer.events(path)
    assert keys(importer.rejects(path, "--columns", "sku,errorCode", "--key", "sku")) == ["41", "42"]


def test_the_sheet_with_the_rejects_is_found_or_asked_for(importer, tmp_path):
    one = workbook(tmp_path / "a.xlsx", hidden=["Old"], Notes=[["read me"]], Old=ROWS[:2], Rejects=ROWS, Empty=[])
    assert keys(importer.rejects(one, "--key", "sku")) == ["41", "42"]
    two = workbook(tmp_path / "b.xlsx", North=ROWS, South=ROWS)
    for options, said in (([], "sheets North, South; say which with --sheet"), (["--sheet", "x"], "has North, South")):
        with pytest.raises(LedgerError, match=said):
            importer.events(two, *options)
    both = [one for name in ("north", "South") for one in importer.rejects(two, "--sheet", name, "--run-id", "r")]
    assert len({one.event_id for one in both}) == 4
    assert importer.rejects(workbook(tmp_path / "c.xlsx", Empty=[], Void=[])) == []


@pytest.mark.parametrize("name", ["run_results.json", "sources.json", "sources_night.json"])
def test_dbts_files_are_known_by_name_unless_a_format_is_given(importer, name):
    path = importer.write('{"sku":41,"errorCode":"ODD"}\n', name)
    with pytest.raises(LedgerError, match=r"dbt's|run_results"):
        importer.events(path)
    assert keys(importer.rejects(path, "--format", "jsonl", "--key", "sku")) == ["41"]
