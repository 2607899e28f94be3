"""What the database refuses is a reject, the rest load, and a failure is never blamed on a row."""

import csv
import io
import random
import traceback
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import uuid4

import pandas
import pytest
from sqlalchemy import JSON, Column, Integer, MetaData, String, Table, TypeDecorator, create_engine, event, select, text

from etl_ledger import LedgerError
from etl_ledger.load import LoadAborted, LoadFailed, load_rows
from tests.memory import peak_memory

PARENTS = ("CREATE TABLE p (id INTEGER PRIMARY KEY)", "INSERT INTO p VALUES (1)")
TABLE = (
    "CREATE TABLE t (id INTEGER PRIMARY KEY, p INTEGER NOT NULL REFERENCES p, n INTEGER CONSTRAINT up CHECK (n > 0))"
)


def test_each_broken_constraint_is_a_reject_with_its_sqlstate_and_column_or_constraint(job):
    job.sql(*PARENTS, TABLE)
    rows = [(1, 1, 1), (2, 9, 1), (3, None, 1), (4, 1, 0), (1, 1, 2), (5, 1, 1), (None, 1, 1)]
    job.load([dict(zip(("id", "p", "n"), row, strict=True)) for row in rows], source="feed.csv")
    assert job.sql("SELECT * FROM t ORDER BY 1") == [(1, 1, 1), (5, 1, 1)]
    assert job.errors() == {
        "2": [("23503", "t_p_fkey" if job.postgres else "p")],
        "3": [("23502", "p")],
        "4": [("23514", "up")],
        "1": [("23505", "t_pkey" if job.postgres else "id")],
        None: [("23502", "id")],
    }
    first, end = job.rejects()[0], job.end()
    assert (first.record, first.dataset) == ('{"id":2,"p":9,"n":1}', "t")
    assert (first.source, first.source_position) == ("feed.csv", "2")
    assert (end.status, end.rows_read, end.rows_written, end.rows_rejected, end.rows_filtered) == (
        "SUCCEEDED",
        7,
        2,
        5,
        0,
    )


@pytest.mark.parametrize("target", ["t", "v"])
def test_length_precision_and_size_are_refused_by_copy_and_by_insert(pg, target):
    pg.sql(
        "CREATE TABLE t (id int, s varchar(3), d numeric(4, 2), n smallint, big text UNIQUE, day date)",
        "CREATE VIEW v AS SELECT * FROM t",
    )
    faults = [{"s": "long"}, {"d": 100}, {"n": 40_000}, {"big": random.Random(1).randbytes(4000).hex()}, {"day": 1.5}]
    pg.load([{"id": id_, **row} for id_, row in enumerate([*faults, {"s": "ok"}])], target, key="id")
    assert pg.ids() == [5]
    assert [errors[0][0] for errors in pg.errors().values()][:4] == ["22001", "22003", "22003", "54000"]
    assert target == "v" or pg.errors()["0"] == [("22001", "s")]


@pytest.mark.parametrize("share", [0.002, 0.1, 0.9])
def test_a_bulk_load_keeps_exactly_what_loading_row_by_row_would(job, share):
    job.sql(*PARENTS, TABLE)
    chance, rows, kept, refused = random.Random(share), [], {}, []
    for id_ in range(int(150 / share**0.5)):
        row = {"id": id_, "p": 1, "n": id_ + 1}
        while chance.random() < share:
            row |= chance.choice([{"id": max(0, id_ - chance.randrange(3))}, {"p": 7}, {"n": 0}, {"p": None}])
        rows.append(row)
        if row["p"] == 1 and row["n"] and row["id"] not in kept:
            kept[row["id"]] = row["n"]
        else:
            refused.append(str(id_ + 1))
    job.load(rows, chunk_size=700)
    assert dict(job.sql("SELECT id, n FROM t")) == kept
    assert [reject.source_position for reject in job.rejects()] == refused != []


def test_values_that_the_driver_refuses_are_rejects_too(job):
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, s TEXT, n BIGINT)")
    faults = [{"s": "\udc80"}, {"n": 2**70}, {"s": {"a": 1}}, {"n": "x"}, {"n": 1.5}, {"s": object()}, {}, {"s": "a\0"}]
    job.load([{"id": id_, "s": "fine", "n": 1} | row for id_, row in enumerate(faults)])
    assert job.ids() == ([6] if job.postgres else [6, 7])
    assert [errors[0][1] for errors in job.errors().values()][:6] == ["s", "n", "s", "n", "n", "s"]


def test_a_deferred_foreign_key_refuses_its_row_and_not_the_commit(job):
    job.sql(*PARENTS, "CREATE TABLE t (id INTEGER PRIMARY KEY, p INTEGER REFERENCES p DEFERRABLE INITIALLY DEFERRED)")
    job.load([{"id": 1, "p": 1}, {"id": 2, "p": 2}, {"id": 3, "p": None}])
    assert (job.ids(), job.errors()["2"][0][0]) == ([1, 3], "23503")


def test_a_row_may_come_before_the_row_that_it_refers_to(job):
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES t)")
    rows = [{"id": id_, "boss": id_ - 1 or None} for id_ in range(1, 61)]
    rows += [{"id": 70, "boss": 99}, {"id": 71, "boss": 70}]
    random.Random(1).shuffle(rows)
    loaded = job.load(rows, chunk_size=7)
    assert job.ids() == list(range(1, 61))
    assert (sorted(job.errors()), loaded.read, loaded.written) == (["70", "71"], 62, 60)


def test_rows_that_refer_to_each_other_load_together(pg):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, spouse int REFERENCES t DEFERRABLE INITIALLY DEFERRED)")
    pg.load([{"id": 1, "spouse": 2}, {"id": 3, "spouse": 9}, {"id": 2, "spouse": 1}], chunk_size=1)
    assert (pg.ids(), list(pg.errors())) == ([1, 2], ["3"])


def test_a_column_left_out_gets_its_default_and_one_too_many_is_a_reject(job):
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, a TEXT DEFAULT 'usual', b TEXT)")
    job.load([{"id": 1}, {"id": 2, "a": None}, {"b": "b", "id": 3}, {"id": 4, "c": "?"}, {}, None])
    assert job.sql("SELECT * FROM t ORDER BY 1") == [(1, "usual", None), (2, None, None), (3, "usual", "b")]
    assert [r.errors[0]["code"] for r in job.rejects()] == ["UNKNOWN_COLUMN", "NOT_A_ROW", "NOT_A_ROW"]


def test_a_csv_file_loads_the_same_on_both_databases(job):
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, day DATE, ok BOOLEAN, n NUMERIC(5, 2), s TEXT)")
    file = 'id,day,ok,n,s\n0,,,,,ragged\n1,2026-01-31,true,1.50,"a\tb\n\\N"\n2,,,,\n3,2026-02-31,,,\n4,,maybe,x,\n'
    job.load(csv.DictReader(io.StringIO(file)))
    table = Table("t", MetaData(), autoload_with=job.engine)
    with job.engine.connect() as conn:
        stored = conn.execute(select(table).order_by("id")).all()
    assert stored == [(1, date(2026, 1, 31), True, Decimal("1.50"), "a\tb\n\\N"), (2, None, None, None, "")]
    assert {id_: errors[0][1] for id_, errors in job.errors().items()} == {"0": None, "3": "day", "4": "ok"}


def test_frames_offsets_and_json_keep_their_meaning(job):
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, at TIMESTAMP, doc JSON)")
    at = datetime(2026, 1, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    job.load(pandas.DataFrame({"id": [1.0, 2.0], "at": [at, None], "doc": [{"a": [1]}, None]}))
    job.load([{"id": pandas.Series([3]).to_numpy()[0], "at": at.astimezone(UTC)}])
    stored = job.sql("SELECT id, substr(CAST(at AS TEXT), 12, 5), CAST(doc AS TEXT) FROM t ORDER BY 1")
    assert stored == [(1, "10:00", '{"a": [1]}'), (2, None, None), (3, "10:00", None)]


def test_text_with_an_offset_or_json_in_it_is_read_as_such(job):
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, at TIMESTAMP, doc JSON, s TEXT)")
    job.load([{"id": 1, "at": "2026-01-01T12:00+02:00", "doc": '{"a":1}'}, {"id": 2, "doc": "{"}, {"id": 3, "s": b"x"}])
    assert job.sql("SELECT substr(CAST(at AS TEXT), 12, 5), CAST(doc AS TEXT) FROM t") == [("10:00", '{"a":1}')]
    assert job.errors() == {"2": [("22P02", "doc")], "3": [("22P02", "s")]}


@pytest.mark.parametrize("target", ["t", "v"])
def test_postgresqls_own_types_arrive_whole(pg, target):
    pg.sql(
        "CREATE TYPE mood AS ENUM ('up')",
        "CREATE TABLE t (b bytea, a text[], j jsonb, u uuid, i interval, m mood, z timestamptz, f float8)",
        "CREATE VIEW v AS SELECT * FROM t",
    )
    row = (b"\0\\\n", ["a,b", None], {"k": ["\t"]}, uuid4(), timedelta(1), "up", datetime.now(UTC), 0.1)
    assert pg.load([dict(zip("bajuimzf", row, strict=True)), {"m": "down"}], target).rejected == 1
    with pg.engine.connect() as conn:
        assert conn.execute(select(Table("t", MetaData(), autoload_with=conn))).all() == [row]


def test_a_table_objects_own_defaults_and_types_apply(job):
    class Shouted(TypeDecorator):
        impl, cache_ok = String, True

        def process_bind_param(self, value, _):
            return value.upper()

    columns = [Column("s", Shouted), Column("n", Integer, default=lambda: 7), Column("doc", JSON)]
    table = Table("t", MetaData(), Column("id", Integer, primary_key=True), *columns)
    table.create(job.engine)
    job.load([{"id": 1, "s": "a"}, {"id": 2, "s": 5}, {"id": 1, "s": "b"}, {"id": "3", "s": "c", "n": 1}], table)
    assert job.sql("SELECT id, s, n FROM t ORDER BY 1") == [(1, "A", 7), (3, "C", 1)]
    assert [errors[0][0] for errors in job.errors().values()] == ["22P02", "23505"]


def test_any_name_is_a_name(job):
    column, metadata = 'Sum: "net" %s', MetaData()
    table = Table('Or"der; 5%', metadata, Column("select", Integer, primary_key=True), Column(column, Integer))
    table.create(job.engine)
    assert job.load([{"select": 1, column: 2}] * 2, table.name, replace=True).written == 1
    with job.engine.connect() as conn:
        assert conn.execute(select(table)).all() == [(1, 2)]


def test_a_query_streams_from_the_same_database(job):
    job.sql(*PARENTS, TABLE)
    numbers = "WITH RECURSIVE s(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM s WHERE id < 5000)"
    loaded = job.load(text(f"{numbers} SELECT id, 1 AS p, id % 1000 AS n FROM s"), chunk_size=900)
    assert (loaded.written, loaded.rejected, len(job.ids())) == (4995, 5, 4995)


def test_a_source_that_is_reading_the_same_sqlite_file_does_not_hold_the_load_up(lite):
    numbers = "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 5000)"
    lite.sql("CREATE TABLE t (id, s)", f"CREATE TABLE s AS {numbers} SELECT id, hex(zeroblob(500)) AS s FROM n")
    with lite.engine.connect() as reader:
        assert lite.load(reader.exec_driver_sql("SELECT * FROM s"), chunk_size=100).written == 5000


def test_memory_does_not_grow_with_the_input(job):
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, s TEXT)")
    rows = ({"id": id_, "s": f"{id_:2000}"} for id_ in range(15_000))  # 30 MB
    assert peak_memory(lambda: job.load(rows, chunk_size=200)) < 5e6


@pytest.mark.parametrize("set_up", ["autocommit", "own begin", "url"])
def test_a_load_is_one_transaction_however_the_engine_was_made(job, set_up):
    job.sql(*PARENTS, TABLE)
    engine = create_engine(job.engine.url, **({"isolation_level": "AUTOCOMMIT"} if set_up == "autocommit" else {}))
    if set_up == "own begin" and not job.postgres:
        event.listen(engine, "connect", lambda driver, _: setattr(driver, "isolation_level", None))
        event.listen(engine, "begin", lambda conn: conn.exec_driver_sql("BEGIN"))
    with pytest.raises(LoadAborted), job.run() as run:
        rows = [{"id": 1, "p": 1}, {"id": 2, "p": 2}]
        load_rows(run, job.url if set_up == "url" else engine, "t", rows, on_error="gather", chunk_size=1)
    engine.dispose()
    assert job.ids() == []


def test_a_url_may_list_several_hosts(pg):
    pg.sql("CREATE TABLE t (id int)")
    host = f"{pg.engine.url.host}:{pg.engine.url.port}"
    with pg.run() as run:
        load_rows(run, pg.url.replace(host, f"{host},{host}"), "t", [{"id": 1}])
    assert pg.ids() == [1]


def assert_failed_with_no_row_blamed(job, failure):
    end = job.end()
    assert (end.status, end.rows_written, job.rejects(), job.ids()) == ("FAILED", 0, [], [])
    assert "secret" not in end.message + end.stack_trace + "".join(traceback.format_exception(failure.value))


def private_rows(count):
    return ({"id": id_, "s": "sec" + "ret" * 300} for id_ in range(count))


def test_a_lost_connection_fails_the_run(pg):
    pg.sql("CREATE TABLE t (id int, s text)")

    def rows():
        yield from private_rows(10)
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        pg.sql(f"SELECT pg_terminate_backend(pid, 10000) {others} AND backend_xid IS NOT NULL")
        yield from private_rows(10)

    with pytest.raises(LoadFailed) as failure:
        pg.load(rows(), chunk_size=5)
    assert_failed_with_no_row_blamed(pg, failure)


def test_a_full_database_fails_the_run(lite):
    lite.sql("CREATE TABLE t (id INTEGER, s TEXT)", "PRAGMA max_page_count = 20")
    with pytest.raises(LoadFailed, match="full") as failure:
        lite.load(private_rows(1000))
    assert_failed_with_no_row_blamed(lite, failure)


@pytest.mark.parametrize("state", ["53100", "40P01", "2200H", "54000", "42501"])
def test_a_state_that_is_not_about_the_row_fails_the_run(pg, state):
    pg.sql(
        "CREATE TABLE t (id int, s text)",
        f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE SQLSTATE '{state}'; END $$",
        "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id = 5) EXECUTE FUNCTION f()",
    )
    with pytest.raises(LoadFailed) as failure:
        pg.load(private_rows(10))
    assert_failed_with_no_row_blamed(pg, failure)
    assert pg.end().sql_state == state


def test_a_trigger_refuses_a_row_with_any_code_of_its_own(pg):
    pg.sql(
        "CREATE TABLE t (id int PRIMARY KEY, code text)",
        """CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            ASSERT NEW.code <> 'P0004'; RAISE 'no' USING ERRCODE = NEW.code; END $$""",
        "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.code <> '') EXECUTE FUNCTION f()",
    )
    codes = ["U0001", "45000", "55000", "P0002", "P0004", "99999"]
    pg.load({"id": id_, "code": code} for id_, code in enumerate(["", *codes]))
    assert (pg.ids(), [errors[0][0] for errors in pg.errors().values()]) == ([0], codes)


def test_a_clause_that_ends_the_transaction_fails_the_load(lite):
    lite.sql("CREATE TABLE t (id INTEGER UNIQUE ON CONFLICT ROLLBACK)")
    with pytest.raises(LoadFailed, match="make it ABORT"):
        lite.load([{"id": 1}, {"id": 1}, {"id": 2}])
    assert lite.ids() == []


def test_a_redacted_value_is_not_in_the_databases_message(pg):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, card bigint, note text CHECK (note = ''))")
    with pg.run(redact=["card", "note"]) as run:
        load_rows(run, pg.engine, "t", [{"id": 1, "card": "4111-1111"}, {"id": 2, "note": "4111 " * 50}])
    assert len(pg.rejects()) == 2
    assert "4111" not in str([(reject.record, reject.errors) for reject in pg.rejects()])


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        ({"target": "T2"}, "there is no table 'T2'"),
        ({"rows": [{"id": 1, "nmae": "x"}]}, "no column 'nmae'"),
        ({"rows": [{"1": "2", "secret": "x"}]}, "none of the columns of t: 'id'$"),
        ({"rows": [[1, 2]]}, "named columns"),
        ({"rows": "orders.csv"}, "give the rows as an iterable"),
        ({"on_error": "skip"}, "on_error is one of"),
        ({"on_error": "flag"}, "flag_column"),
        ({"max_error": 1}, "try max_errors"),
        ({"max_error_ratio": 5}, "five percent is 0.05"),
        ({"checks": [len]}, "check\\(function"),
        ({"key": "di"}, "names 'di'"),
        ({"run_id_column": "run"}, "no column 'run'"),
    ],
)
def test_a_mistake_in_the_job_names_its_fix(lite, given, fix):
    lite.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)")
    with pytest.raises(LedgerError, match=fix):
        lite.load(**{"rows": [{"id": 1}]} | given)
    assert lite.ids() == lite.rejects() == []
