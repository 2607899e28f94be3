"""A query or a staging table gives its values unchanged, and sees the target as it was."""

import enum
from datetime import date, timedelta
from decimal import Decimal

import pytest
from sqlalchemy import Column, Enum, Integer, MetaData, Table, select, text

from etl_ledger.load import LoadAborted, LoadFailed, add_control_columns, check, in_range, load_staged
from tests.load.stored import make_table, stored

DOCUMENTS = ['{"a": 0.12345678901234567890123, "a":  1e400}', '"42"', "null", '""', "[1.10]", "42", "true"]
BOTH = {"json": DOCUMENTS, "date": ["infinity", "-infinity"], "interval": ["1 month"], "text": ["", "NaN"]}
POSTGRES = BOTH | {
    "jsonb": DOCUMENTS,
    "interval": ["1 month", "-1 year +3 days -00:00:00.5", "36 hours", "178000000 years"],
    "date": ["infinity", "0044-03-15 BC", "12026-01-01"],
    "timestamp": ["-infinity", "0044-03-15 12:00 BC"],
    "timestamptz": ["infinity", "1850-01-01 00:00+00"],
    "time": ["24:00"],
    "timetz": ["24:00+02", "12:00+05:45"],
    "numeric": ["NaN", "-Infinity", "1.500", "0." + "123" * 30],
    "float8": ["NaN", "-Infinity", "0.30000000000000004"],
    "real": ["NaN", "0.1"],
    "money": ["-1250.5"],
    "interval[]": ['{"1 month",NULL}'],
    "jsonb[]": ['{"null",NULL,"[1]","\\"42\\""}'],
    "integer[]": ["[0:1]={1,2}", "{}"],
    "numeric(4, 2)[]": ["{NaN,1.25}"],
    "daterange": ["[2026-03-04,infinity)", "empty"],
    "tsvector": ["", "a:1"],
    "inet": ["192.0.2.1/24"],
    "point": ["(0.30000000000000004,1)"],
}


def as_text(job, table, count):
    return stored(job, table, ["as it is"] * count)


def copy(job, how, source, target, **options):
    if how == "staging":
        add_control_columns(job.engine, source)
        return job.load(source, target, using=load_staged, **options)
    if how == "text":
        return job.load(text(f"SELECT * FROM {source}"), target, **options)
    return job.load(select(Table(source, MetaData(), autoload_with=job.engine)), target, replace=True, **options)


@pytest.mark.filterwarnings("ignore:Did not recognize type")
@pytest.mark.parametrize("how", ["staging", "text", "select"])
def test_a_value_is_unchanged_between_columns_of_one_type(elsewhere, how):
    job, cases = elsewhere, POSTGRES if elsewhere.postgres else BOTH
    source, target = make_table(job, list(cases)), make_table(job, list(cases), "domains" if job.postgres else "table")
    flat = [(number, value) for number, values in enumerate(cases.values()) for value in values]
    job.sql(*(f"INSERT INTO {source} (id, c{n}) VALUES ({id_}, '{value}')" for id_, (n, value) in enumerate(flat)))
    copy(job, how, source, target, transform=dict if how == "staging" else None)
    assert [reject.errors for reject in job.rejects()] == []
    assert as_text(job, target, len(cases)) == as_text(job, source, len(cases))


def test_a_transform_gets_python_values_and_what_it_leaves_alone_stays_exact(pg):
    pg.sql(
        "CREATE TABLE t (id int, kept jsonb, moved interval, changed jsonb, doubled interval, cleared jsonb)",
        """CREATE TABLE s AS SELECT 1 AS id, jsonb 'null' AS kept, interval '1 month' AS span, date '2026-03-04' AS day,
            jsonb '{"n": 0.12345678901234567890123, "x": 0.5}' AS doc""",
    )

    def transform(row):
        row["doc"]["x"] *= 1.5
        span = row["span"]
        return {"kept": row["kept"], "moved": span, "changed": row["doc"], "doubled": span * 2, "cleared": None}

    typed = check(lambda row: (row["span"], row["day"], row["kept"]) == (timedelta(30), date(2026, 3, 4), None), "TYPE")
    pg.load(text("SELECT * FROM s"), checks=[typed], transform=transform)
    assert pg.sql("SELECT kept::text, moved::text, changed::text, doubled::text, cleared::text FROM t") == [
        ("null", "1 mon", '{"n": 0.12345678901234567890123, "x": 0.75}', "60 days", None)
    ]


def test_between_columns_of_two_types_a_value_is_kept_or_its_row_is_named(pg):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, n numeric(6, 2), ns numeric(6, 2)[], at timestamp, s text, doc json)")
    query = """SELECT id, CAST(-12.5 AS money) AS n, ARRAY[amount] AS ns, date 'infinity' AS at,
        interval '1 month' AS s, jsonb '"42"' AS doc FROM (VALUES (1, 1.5), (2, 0.004)) v (id, amount)"""
    pg.load(text(query))
    assert pg.sql("SELECT n, at::text, s, doc::text FROM t") == [(Decimal("-12.50"), "infinity", "1 mon", '"42"')]
    assert pg.errors() == {"2": [("22003", "ns")]}


def test_a_querys_nan_is_stored_as_it_is_and_so_is_in_no_range(pg):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, x float8, n numeric)")
    query = "SELECT * FROM (VALUES (1, float8 'NaN', 1), (2, 1, numeric 'NaN'), (3, NULL, NULL)) v (id, x, n)"
    pg.load(text(query), checks=[in_range("x", min=0), in_range("n", min=0)])
    assert (pg.ids(), pg.errors()) == ([3], {"1": [("OUT_OF_RANGE", "x")], "2": [("OUT_OF_RANGE", "n")]})


def test_of_two_columns_with_one_name_the_last_loads(pg):
    pg.sql("CREATE TABLE t (doc jsonb, other jsonb)")
    pg.load(text("SELECT jsonb '1' AS doc, '2' AS doc, jsonb '3' AS other"))
    assert pg.sql("SELECT * FROM t") == [(2, 3)]


def test_select_on_sqlite_neither_rounds_a_number_nor_fails_over_a_bad_date(lite):
    lite.sql(*(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, n NUMERIC, day DATE)" for name in "st"))
    lite.sql("INSERT INTO s VALUES (1, 0.000000000001234, '2026-03-04'), (2, 1, 'soon')")
    copy(lite, "select", "s", "t")
    assert (lite.sql("SELECT * FROM t"), lite.errors()) == ([(1, 1.234e-12, "2026-03-04")], {"2": [("22007", "day")]})


def test_a_staging_key_that_python_cannot_hold_finds_its_rows(pg):
    pg.move_abroad()
    pg.sql(
        "CREATE TABLE t (id int CHECK (id <> 2))",
        "CREATE TABLE s (until timestamptz, span interval, id int, PRIMARY KEY (until, span))",
        "INSERT INTO s VALUES ('2026-03-04', '1 year', 1), ('infinity', '1 year', 2), ('infinity', '2 years', 3)",
    )
    assert [copy(pg, "staging", "s", "t", chunk_size=1).read for _ in range(2)] == [3, 1]
    assert pg.ids() == [1, 3]


@pytest.mark.parametrize("old", ["t", "v"])
def test_a_full_loads_query_sees_the_rows_that_it_replaces(job, old):
    numbers = "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 4500) SELECT id FROM n"
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)", f"INSERT INTO t {numbers}", "CREATE VIEW v AS SELECT * FROM t")
    job.load(text(f"SELECT 0 AS id UNION ALL SELECT id FROM {old}"), replace=True, chunk_size=1000)
    assert job.ids() == list(range(4501))


def test_so_does_a_function_that_the_query_calls_for_each_row(pg):
    pg.sql(
        "CREATE TABLE t AS SELECT 1 AS id, 0 AS n",
        "CREATE FUNCTION old_rows() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM t); END'",
    )
    pg.load(text("SELECT id, old_rows() AS n FROM generate_series(1, 2500) id"), replace=True, chunk_size=100)
    assert pg.sql("SELECT n, count(*) FROM t GROUP BY 1") == [(1, 2500)]


def test_a_query_does_not_read_the_rows_that_its_load_adds(job):
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)")
    job.load({"id": id_} for id_ in range(2500))
    assert job.load(text("SELECT id + 2500 AS id FROM t WHERE id < 9000"), chunk_size=500).read == 2500


def test_a_full_load_keeps_a_querys_values_of_the_jobs_own_types(job):
    mood = enum.Enum("mood", "up down")
    table = Table("t", MetaData(), Column("id", Integer), Column("mood", Enum(mood)))
    table.create(job.engine)
    job.load([{"id": 1, "mood": mood.down}], table)
    job.load(select(table), table, replace=True)
    assert job.sql("SELECT * FROM t") == [(1, "down")]


def test_a_full_load_with_no_good_rows_says_what_allow_empty_would_do(lite):
    lite.sql("CREATE TABLE t (id INTEGER NOT NULL)")
    with pytest.raises(LoadAborted, match=r"1 rejected.*allow_empty=True would delete them"):
        lite.load([{"id": None}], replace=True)


def test_a_full_load_works_under_a_deferred_foreign_key_and_leaves_no_orphan(job):
    job.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES t DEFERRABLE INITIALLY DEFERRED)",
        "CREATE TABLE lines (id INTEGER REFERENCES t DEFERRABLE INITIALLY DEFERRED)",
        "INSERT INTO t VALUES (1, NULL), (2, 1)",
        "INSERT INTO lines VALUES (1)",
    )
    job.load([{"id": 3, "boss": 1}, {"id": 4, "boss": 2}, {"id": 1, "boss": None}], replace=True)
    assert (job.ids(), list(job.errors())) == ([1, 3], ["4"])
    with pytest.raises(LoadFailed, match=r"(?i)foreign key"):
        job.load([{"id": 5}], replace=True)
    assert job.ids() == [1, 3]
