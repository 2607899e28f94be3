"""A load stores the value that the source meant, or rejects the row and says why."""

import csv
import io
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy
import pandas
import polars
import pytest
from sqlalchemy import ARRAY, JSON, Column, Date, DateTime, Integer, Interval, MetaData, Numeric, Table, Uuid, select

from etl_ledger import LedgerError
from etl_ledger.load import check, in_range, is_type, length, lookup, matches, required
from tests.load.stored import Rejected, assert_stores, usual_connection

NAN, UID = float("nan"), UUID(int=0xABC)
MARCH_4, THREE = date(2026, 3, 4), datetime(2026, 3, 1, 3)
ORDER, ROUNDING, MARK = Rejected("date_order="), Rejected("rounding=True"), Rejected("decimal_mark=")
LOST = Rejected("lost digits")


def all_are(expected, *given):
    return [(value, expected) for value in given]


USUAL = {
    "date": [
        *all_are(MARCH_4, "2026-03-04", " 2026/3/4 ", "20260304", 20260304, "4 March 2026", "Mar 4th, 2026"),
        *all_are(MARCH_4, "04-MAR-2026", "04MAR2026", "2026-03-04T00:00:00+09:00", datetime(2026, 3, 4), "2026-W10-3"),
        *all_are(date(2026, 4, 25), "25/04/2026", "04/25/2026", "25.4.2026", "4/25/2026 12:00:00 AM"),
        *all_are(MARCH_4, "2026-03-04Z", "2026-03-04+01:00", "2026-03-04-05:00"),
        ("04/04/2026", date(2026, 4, 4)),
        *all_are(ORDER, "03/04/2026", "03.04.2026", "3-4-2026", "25/04/26", "04-MAR-26", "03/04/2026 00:00"),
        *all_are(Rejected("no day"), "2026-02-30", "13/13/2026", "0000-00-00", "2026-25-04"),
        *all_are(Rejected("not a date"), "today", "epoch", "46085", 46085, True),
        *all_are(ROUNDING, "2026-03-04 10:00", datetime(2026, 3, 4, 10)),
        *all_are(None, "", NAN, pandas.NaT, numpy.datetime64("NaT")),
    ],
    "timestamp": [
        *all_are(THREE, "2026-03-01 12:00:00 +0900", "2026-03-01T12:00+09", "2026-03-01 03:00:00 UTC"),
        *all_are(
            THREE, "2026-03-01 12:00 Asia/Tokyo", "2026-03-01 12:00 JST", "20260301T120000+0900", "20260301030000"
        ),
        *all_are(THREE, "Sun, 01 Mar 2026 12:00:00 +0900", "Sun Mar  1 03:00:00 UTC 2026", "2026-03-01t03:00:00z"),
        *all_are(THREE, "Sun Mar 01 2026 12:00:00 GMT+0900 (Japan Standard Time)", "2026-02-28 9:30 PM -05:30"),
        *all_are(THREE, numpy.datetime64("2026-03-01T03:00", "ns"), pandas.Timestamp("2026-03-01 12:00+09:00")),
        *all_are(THREE, "2026-03-01 02:59:59.9999999", "March 1, 2026 3am"),
        *all_are(THREE, "2026-03-01T12:00[Asia/Tokyo]", "2026-03-01 12:00 (JST)", "2026-03-01T12:00+09:00[Asia/Tokyo]"),
        *all_are(THREE, "01/Mar/2026:12:00:00 +0900", "1 March 2026 3:00\u202fAM", "2026-03-01 11:00 SGT"),
        *all_are(THREE, "2026-03-01T03", "2026-03-01 03:00:00 +0000 UTC"),
        ("2026-03-01 12:00 (Tokyo Standard Time)", Rejected("write its offset")),
        ("9999-12-31 23:59:59.9999999", datetime.max),
        ("2026-02-28 24:00", datetime(2026, 3, 1)),
        ("03/04/2026 10:00", ORDER),
        *all_are(Rejected("write its offset"), "2026-03-01 12:00 CST", "2026-10-25 02:30 Europe/Berlin"),
        *all_are(Rejected(""), "now", "2026-03-01 12.30", "2026-03-01 25:00", "0001-01-01 00:00+09:00"),
    ],
    "timestamp(0)": [("2026-03-01 02:59:59.6", ROUNDING), (THREE - timedelta(seconds=0.4), THREE)],
    "timestamptz": all_are(THREE.replace(tzinfo=UTC), "2026-03-01 03:00Z", "2026-03-01 12:00:00 +0900"),
    "time": [
        *all_are(time(15), "15:00", "3:00 PM", "17:00+02:00", "150000", "17:00 (EET)"),
        *[("12:60", Rejected("no time")), ("23:59:59.9999999", time.max)],
        *all_are(ROUNDING, THREE, "2026-03-01 03:00"),
    ],
    "bigint": [
        *all_are(10115, 10115.0, "10115.0", " +10115", Decimal("10115.00"), numpy.int32(10115), "10 115"),
        ("1,234,567", 1234567),
        *all_are(-42, "(42)", "42-", "\N{MINUS SIGN}42"),
        *all_are(MARK, "1.000", "1,000", "(1.000)"),
        *all_are(LOST, 1234567890123456789.0, float(2**53), "1.23457E+18"),
        *all_are(ROUNDING, 1.5, "1.5"),
        *all_are(Rejected("not a number"), "(-4)", "-4-", "1_0", "0x10", "١٢", float("inf")),
    ],
    "numeric(10, 2)": [
        *all_are(ROUNDING, "0.004", Decimal("0.004"), "1e-999999999"),
        *all_are(Decimal("1250.50"), "1,250.50", "1250.5000", "1.2505e3", Decimal("1250.5")),
        *[(0.004, 0), (0.1 + 0.2, Decimal("0.30")), (2.675, Decimal("2.68")), (numpy.float32(0.1), Decimal("0.1"))],
        *all_are(MARK, "12,50", "1,250", "1.250,50"),
        *all_are(None, NAN, Decimal("NaN"), numpy.float32("nan"), pandas.NA),
        *all_are(Rejected(""), "NaN", "Infinity", float("inf"), "1e999999999", "1,2,3"),
    ],
    "numeric": [(1234567890123456789.0, LOST), (1234567890123456789, 1234567890123456789)],
    "money": [
        *all_are(Decimal("-1250.50"), "-$1,250.50", "($1,250.50)", "$-1250.5", -1250.5, Decimal("-1250.5")),
        *[("12,50", MARK), ("0.004", ROUNDING), (12, 12), ("5¢", Rejected("not a number"))],
        *all_are(MARK, "1.250 €", "-€1.250"),
    ],
    "double precision": [
        (NAN, None),
        ("-inf", float("-inf")),
        ("0.1", 0.1),
        ("1,5", MARK),
        ("1e999", Rejected("large")),
    ],
    "boolean": [*all_are(True, 1.0, "1.0", " Yes", numpy.True_), (0.0, False), *all_are(Rejected("true or"), 2, "tr")],
    "text": [
        *[(10115.0, "10115"), (0.1, "0.1"), (True, "true"), (NAN, None), ("", ""), (" NaN ", " NaN ")],
        *[(2**70, str(2**70)), (1234567890123456789.0, LOST), (Decimal("1.50"), "1.50"), (MARCH_4, "2026-03-04")],
        *[(Decimal("0E-8"), "0.00000000"), (Decimal("1E+3"), "1000"), (Decimal("1E+999999"), "1E+999999")],
    ],
    "uuid": [
        *[(UID, UID), (str(UID).upper(), UID), ("abc", Rejected("UUID"))],
        *[(digits, UUID(digits)) for digits in ("1234" * 8, "1234" * 7 + "5e78")],  # SQLite would see numbers
    ],
    "bytea": [(r"\x00ff", r"\x00ff"), (r"a\000\\", r"\x61005c"), (r"a\b", Rejected("backslash"))],
    "json": [
        ({"a": Decimal("0.12345678901234567890123")}, '{"a": 0.12345678901234567890123}'),
        *[('"42"', '"42"'), ("null", "null"), (NAN, None), ([numpy.int64(1)], "[1]")],
        *all_are(Rejected("JSON"), "NaN", {"a": NAN}, "{"),
    ],
}
TOLD = {
    "date": [
        *all_are(date(2026, 4, 3), "03/04/2026", "03.04.26", "2026-04-03", "April 3, 2026", "2026-04-03 23:59"),
        ("Apr 3, 26", date(2026, 4, 3)),
        ("04/25/2026", Rejected("date_order='DMY'")),
    ],
    "timestamp": [("01.03.2026 03:00", THREE), ("2026-03-01T02:00Z", THREE)],
    "timestamptz": [
        *all_are(THREE.replace(tzinfo=UTC), "01.03.2026 04:00", datetime(2026, 3, 1, 4), "2026-03-01T03:00Z"),
        *all_are(Rejected("skip or repeat"), "29.03.2026 02:30", "25.10.2026 02:30"),
    ],
    "time": all_are(time(3), THREE, "01.03.2026 03:00", "2026-03-01T02:00Z"),
    "numeric(10, 2)": [("1.250,505", Decimal("1250.51")), (Decimal("0.004"), 0), ("12.50", MARK)],
    "money": [("12,50", Decimal("12.50")), ("-1.250,50 €", Decimal("-1250.50"))],
    "integer": [("1.000", 1000), ("2,5", 3)],
}


# Alone in its column, a value may take a shortcut past the readers.
@pytest.mark.parametrize("chunk_size", [1, 1000])
def test_each_spelling_loads_as_it_was_meant_or_is_rejected_with_the_reason(elsewhere, chunk_size):
    assert_stores(elsewhere, USUAL, chunk_size=chunk_size)


def test_the_job_can_say_how_its_source_spells_values(elsewhere):
    told = {"date_order": "DMY", "decimal_mark": ",", "time_zone": "Europe/Berlin", "rounding": True}
    assert_stores(elsewhere, TOLD, chunk_size=1, **told)


@pytest.mark.parametrize("way", ["domains", "view"])
def test_domains_and_inserts_read_values_the_same(pg, way):
    pg.move_abroad()
    assert_stores(pg, USUAL, way=way, chunk_size=1)


def test_postgresqls_own_types_are_read_by_the_same_rules(pg):
    pg.move_abroad()
    cases = {
        "interval": [
            *all_are("1 year 2 mons 3 days 04:05:06", "P1Y2M3DT4H5M6S", "1-2 3 4:05:06", "14 months 3 days 4:05:06"),
            *all_are("-01:00:00", timedelta(hours=-1), "1 hour ago", "-PT1H"),
            *[("-1 day 2 hours", "-1 days +02:00:00"), ("1.5 days", "1 day 12:00:00"), ("1h30m", "01:30:00")],
            *[("-1 2:00:00", Rejected("sign")), ("5", Rejected("unit")), (5, Rejected("unit"))],
        ],
        "interval day": [*all_are("2 days", "2 days", "2", 2, 2.0), ("36 hours", ROUNDING)],
        "interval minute to second": [("12:30", "00:12:30"), ("1:02:03", "01:02:03")],
        "date[]": [
            *all_are("{2026-04-25,NULL}", ["25/04/2026", NAN], '{"25 April 2026", null}'),
            *all_are(ORDER, ["03/04/2026"], "{03/04/2026}"),
        ],
        "numeric(4, 2)[]": [([[1], [0.004]], "{{1.00},{0.00}}"), (numpy.array([1.5]), "{1.50}"), ("{0.004}", ROUNDING)],
        "text[]": [(['a"\\', "NULL", "", 1.0], r'{"a\"\\","NULL","",1}'), ("{a,b}", "{a,b}")],
        "daterange": [("[25/04/2026,)", "[2026-04-25,)"), ("empty", "empty"), ("[03/04/2026,)", ORDER)],
        "tstzrange": [('["2026-03-01 00:00",)', '["2026-03-01 03:00:00+00",)')],
        "timetz": [("03:00", "03:00:00-03"), ("12:00 +0900", "12:00:00+09")],
    }
    assert_stores(pg, cases)


def test_the_parts_of_a_composite_and_of_a_range_of_the_users_are_read_by_the_same_rules(pg):
    pg.move_abroad()
    pg.sql(
        "CREATE TYPE sale AS (day date, gone int, n numeric(6, 2), note text); ALTER TYPE sale DROP ATTRIBUTE gone",
        "CREATE TYPE nest AS (one sale, days date[]); CREATE TYPE span AS RANGE (subtype = date)",
    )
    april = date(2026, 4, 25)
    cases = {
        "sale": [
            *all_are('(2026-04-25,1.00,"a,""b\\\\")', '(04/25/2026,1,"a,""b\\\\")', (april, 1.0, 'a,"b\\')),
            *[('(,,"")', '(,,"")'), ((None, NAN, None), "(,,)"), ("(,0.004,)", ROUNDING)],
            *all_are(ORDER, "(03/04/2026,,)", ("03/04/2026", 1, "")),
            *all_are(Rejected("3 fields"), "(,)", '(,,"a)', "a,b,c", (1,), 7),
        ],
        "sale[]": [([(april, 1, "a")], '{"(2026-04-25,1.00,a)"}'), ('{"(03/04/2026,,)"}', ORDER)],
        "nest": [(((april, 1, "a"), [april]), '("(2026-04-25,1.00,a)",{2026-04-25})'), ("(,{03/04/2026})", ORDER)],
        "span": [("[04/25/2026,)", "[2026-04-25,)"), ("[03/04/2026,)", ORDER)],
    }
    assert_stores(pg, cases)


def test_a_months_name_shows_its_place_whatever_the_order(lite):
    assert_stores(lite, {"date": all_are(MARCH_4, "04-MAR-26", "03/04/26")}, date_order="MDY")


@pytest.mark.parametrize("chunk_size", [1, 1000])
def test_sqlite_rejects_text_that_a_column_of_an_unknown_type_would_make_another_number(lite, chunk_size):
    changed = all_are(Rejected("declare it TEXT"), "007", "1e5", "12345678901234567890")
    cases = {"string": [*changed, ("7", "7"), ("a", "a")], "": [("007", "007")]}
    assert_stores(lite, cases, chunk_size=chunk_size)


def test_checks_see_a_decimal_as_a_text_column_stores_it(lite):
    lite.sql("CREATE TABLE t (s TEXT)", "CREATE TABLE known AS SELECT CAST('1000' AS TEXT) AS s")
    checks = [matches("s", r"\d+"), length("s", max=4), lookup("s", "known")]
    assert lite.load([{"s": Decimal("1.0E+3")}], checks=checks).written == 1


def test_sqlite_rejects_a_number_that_it_would_cut_short(lite):
    long, refused = "0.12345678901234567890", Rejected("more digits than SQLite")
    assert_stores(lite, {"numeric": [(long, refused), (2**70 + 1, refused)], "json": [(long, refused)]})


@pytest.mark.parametrize("form", [lambda frame: frame, lambda frame: frame.to_dict("records")], ids=["frame", "dicts"])
def test_a_blank_in_a_pandas_column_changes_no_other_value(job, form):
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, zip TEXT, big BIGINT, ok BOOLEAN, x FLOAT)")
    frame = pandas.read_csv(io.StringIO("id,zip,big,ok,x\n1,10115,7,1,0.5\n2,,,,\n3,1,1234567890123456789,0,1\n"))
    positive = check(lambda row: row["x"] is None or row["x"] > 0, "NEGATIVE")
    job.load(form(frame), checks=[in_range("x", min=0), positive])
    assert job.sql("SELECT * FROM t ORDER BY 1") == [(1, "10115", 7, True, 0.5), (2, None, None, None, None)]
    assert job.errors() == {"3": [("22003", "big")]}


@pytest.mark.parametrize("library", ["pandas", "polars", "numpy"])
def test_a_32_bit_float_gains_no_digits_and_is_rejected_where_it_has_lost_some(job, library):
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, s TEXT, n NUMERIC)")
    narrow = numpy.float32([19.99, NAN, 123456789])
    columns = {"id": [1, 2, 3], "s": narrow, "n": narrow}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    job.load(rows if library == "numpy" else {"pandas": pandas, "polars": polars}[library].DataFrame(columns))
    assert job.sql("SELECT s, CAST(n AS text) FROM t ORDER BY id") == [("19.99", "19.99"), (None, None)]
    assert job.errors() == {"3": [("22003", "s"), ("22003", "n")]}


def test_a_frames_repeated_column_is_named_and_can_be_left_out(lite):
    lite.sql("CREATE TABLE t (id INTEGER)")
    frame = pandas.DataFrame([[1, 2]], columns=["id", "id"])
    with pytest.raises(LedgerError, match=r"no column 'id\.1'"):
        lite.load(frame)
    lite.load(frame, ignore="id.1")
    assert lite.ids() == [1]


def test_nan_is_missing_in_a_column_of_nothing_but_numbers(job):
    job.sql("CREATE TABLE t (x FLOAT, d NUMERIC)")
    job.load([{"x": 1.0, "d": Decimal(1)}, {"x": NAN, "d": Decimal("NaN")}])
    job.load(polars.DataFrame({"x": [1.0, NAN]}))
    assert job.sql("SELECT sum(x), sum(d), count(*) FROM t") == [(2, 1, 4)]


def test_checks_read_text_as_the_load_does(elsewhere):
    elsewhere.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, day DATE, n NUMERIC)",
        "CREATE TABLE days (day DATE PRIMARY KEY)",
        "INSERT INTO days VALUES ('2026-04-03'), ('infinity')",
    )
    checks = [is_type("day", date), in_range("day", min=date(2026, 4, 1)), lookup("day", "days"), in_range("n", max=2)]
    rows = [{"id": 1, "day": "03/04/2026", "n": "1,5"}, {"id": 2, "day": "infinity"}, {"id": 3, "n": "1.000"}]
    elsewhere.load(rows, checks=checks, date_order="DMY", decimal_mark=",")
    assert (elsewhere.ids(), elsewhere.errors()) == ([1, 2], {"3": [("OUT_OF_RANGE", "n")]})
    elsewhere.load(rows[:1], checks=checks)
    assert ["date_order=" in error["message"] for error in elsewhere.rejects()[0].errors] == [True, True, True, False]


@pytest.mark.parametrize("default", [None, 7], ids=["plain", "with a Python default"])
def test_a_table_object_gets_the_same_values(elsewhere, default):
    kinds = {"day": Date, "at": DateTime, "n": Numeric(5, 2), "u": Uuid, "doc": JSON, "span": Interval}
    given = {"day": "25/04/2026", "at": "2026-03-01 12:00 +0900", "n": 0.126, "u": str(UID), "doc": "42"}
    meant = {"day": date(2026, 4, 25), "at": THREE, "n": Decimal("0.13"), "u": UID, "doc": "42"}
    if elsewhere.postgres:
        kinds["days"], given["days"], meant["days"] = ARRAY(Date), ["4 March 2026"], [MARCH_4]
    given["span"] = meant["span"] = timedelta(days=1, seconds=5)
    columns = [Column(*item) for item in kinds.items()]
    table = Table("t", MetaData(), Column("other", Integer, default=default), *columns)
    table.create(elsewhere.engine)
    assert elsewhere.load([given, {"day": "03/04/2026"}, {"n": "0.004"}], table).rejected == 2
    with usual_connection(elsewhere) as conn:
        assert conn.execute(select(table)).mappings().all() == [meant | {"other": default}]


def test_a_table_object_may_say_what_a_text_column_holds(job):
    job.sql("CREATE TABLE t (doc TEXT, day TEXT)")
    table = Table("t", MetaData(), Column("doc", JSON), Column("day", Date))
    job.load([{"doc": {"a": 1}, "day": "25/04/2026"}], table)
    assert job.sql("SELECT * FROM t") == [('{"a": 1}', "2026-04-25")]


def test_the_time_of_the_load_fits_a_date_column(job):
    job.sql("CREATE TABLE t (id INTEGER, day DATE)")
    assert job.load([{"id": 1}], loaded_at_column="day").written == 1


def test_names_match_in_any_letter_case_for_columns_keys_checks_and_ignore(job):
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, order_day DATE, n INTEGER)")
    file = "\ufeffID,Order Day, N,JUNK,\n1,2026-03-04,1,x,\n2,2026-03-04,99,x\n3,,1,x\n4,never,1,x\n"
    job.load(csv.DictReader(io.StringIO(file)), checks=[required("order_day"), in_range("n", max=9)], ignore="junk")
    assert job.sql("SELECT id, n FROM t") == [(1, 1)]
    assert job.errors() == {
        "2": [("OUT_OF_RANGE", "n")],
        "3": [("REQUIRED", "order_day")],
        "4": [("22007", "order_day")],
    }


def test_ignore_leaves_alone_the_targets_column_that_a_transform_makes_of_it(lite):
    lite.sql("CREATE TABLE t (n INTEGER)")
    lite.load([{"N": 1}], ignore="N", transform=lambda row: {"n": row["N"] + 1})
    assert lite.sql("SELECT * FROM t") == [(2,)]


def test_two_names_for_one_column_are_not_guessed_between(lite):
    lite.sql("CREATE TABLE t (id INTEGER, n INTEGER)")
    with pytest.raises(LedgerError, match="no column 'ID', 'Id'"):
        lite.load([{"ID": 1, "Id": 2, "n": 3}])


@pytest.mark.parametrize("options", [{}, {"checks": [required("id")]}, {"transform": lambda row: {"id": row["id"]}}])
@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_a_file_read_with_the_wrong_delimiter_shows_the_names_found(lite, delimiter, options):
    lite.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, n NUMERIC)")
    with pytest.raises(LedgerError) as failure:
        lite.load(csv.DictReader(io.StringIO("ID;N\n1;12,50\n".replace(";", delimiter))), **options)
    assert f"{f'ID{delimiter}N'!r}: read the file with delimiter={delimiter!r}" in str(failure.value)
    assert lite.rejects() == []


def test_the_delimiter_is_named_even_where_the_first_line_may_be_values(lite):
    lite.sql("CREATE TABLE t (id INTEGER)")
    with pytest.raises(LedgerError, match="delimiter=';'") as failure:
        lite.load(csv.DictReader(io.StringIO("7;Smith\n8;Jones\n")))
    assert "Smith" not in str(failure.value)


@pytest.mark.parametrize("option", ["date_order", "decimal_mark", "time_zone", "rounding"])
def test_a_wrong_way_of_reading_is_the_jobs_mistake(lite, option):
    lite.sql("CREATE TABLE t (id INTEGER)")
    with pytest.raises(LedgerError, match=option):
        lite.load([{"id": 1}], **{option: "German"})
