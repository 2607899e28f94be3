"""Checks run before the write, and a row reports all of its errors at once."""

import csv
import io
from datetime import date

from sandbox import sandbox, show

from etl_ledger import Ledger
from etl_ledger.load import check, in_range, is_type, length, load_rows, lookup, matches, required

TABLES = (
    "CREATE TABLE countries (code TEXT PRIMARY KEY)",
    "INSERT INTO countries VALUES ('DE'), ('JP')",
    "CREATE TABLE parcels (id TEXT PRIMARY KEY, country TEXT, grams INTEGER, sent TEXT, due TEXT, errors TEXT)",
)
FILE = """\
id,country,grams,sent,due
P-001,DE,450,2026-03-02,2026-03-05
P-002,,120,2026-03-02,2026-03-04
3,XXX,90000,2026-13-02,2026-03-01
"""
CHECKS = [
    required("id", "country"),
    matches("id", r"P-\d+"),
    length("country", max=2),
    lookup("country", "countries"),
    in_range("grams", min=1, max=30_000),
    is_type("sent", date),
    check(lambda row: row["sent"] <= row["due"], "DUE_BEFORE_SENT", field="due"),
]

with sandbox(*TABLES) as engine:
    with Ledger().run("example_checks") as run:
        rows = csv.DictReader(io.StringIO(FILE))
        # The flag column puts the codes where this script can show them. By default such rows are rejected.
        load_rows(run, engine, "parcels", rows, checks=CHECKS, on_error="flag", flag_column="errors")
    assert dict(show(engine, "SELECT id, errors FROM parcels")) == {
        "P-001": None,
        "P-002": "REQUIRED",
        "3": "NO_MATCH,WRONG_LENGTH,NOT_FOUND,OUT_OF_RANGE,WRONG_TYPE,DUE_BEFORE_SENT",
    }
