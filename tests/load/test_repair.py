"""Loads in a repair. The desk gives the same rows again, as the service does when a repair dies after its commit."""

import base64
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import pandas as pd
import polars as pl
import pytest

from etl_ledger import Ledger, LedgerError
from etl_ledger.events.hints import REPAIRED_THROUGH
from etl_ledger.events.model import JobStatus
from etl_ledger.load import (
    LoadFailed,
    Task,
    check,
    drive,
    in_range,
    load_rows,
    load_snapshot,
    load_staged,
    roll_back_snapshot,
)
from tests.servers.local import wait_for
from tests.servers.repairs import desk_for
from tests.support import ROOT, cli

ROWS = [{"id": 1, "amount": 1.5}, {"id": 2, "amount": -2}, {"id": 3, "amount": None}, {"id": 4, "amount": 4.25}]
CHECKS = [in_range("amount", min=0)]


@pytest.fixture
def desk(monkeypatch):
    with desk_for(monkeypatch) as desk:
        desk.send_back(*ROWS)
        yield desk


def repair(job):
    job.last = Ledger().repair(job.name, dataset="ods.t")
    return job.last


def load(job, wrap=iter, target="t", **options):
    with repair(job) as run:
        done = load_rows(run, job.engine, target, wrap(run.rows()), **{"checks": CHECKS} | options)
    return done.read, done.written, done.rejected, done.filtered


def through(job):
    return int(job.end().attributes[REPAIRED_THROUGH])


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_loaded_row_is_passed_over_and_a_rejected_one_is_tried_again(job, desk, key):
    job.sql(f"CREATE TABLE t (id integer {key}, amount numeric)")
    assert load(job, chunk_size=3) == (4, 3, 1, 0)
    assert [(e.dataset, e.key) for e in job.rejects()] == [("ods.t", {"id": "2"})]
    is_new = check(lambda row: row["id"] == 2, "SEEN_BEFORE")
    assert load(job, checks=[is_new]) == (4, 1, 0, 3)
    assert (job.ids(), job.end().status, through(job), job.rejects("RESOLVED")) == ([1, 2, 3, 4], "SUCCEEDED", 4, [])


def test_a_row_that_is_loaded_with_other_values_is_rejected(job, desk):
    job.sql("CREATE TABLE t (id integer, amount numeric)")
    load(job)
    desk.send_back({"amount": 1.5, "id": 1}, {"id": 4, "amount": 5})
    assert load(job) == (2, 0, 1, 1)
    assert (job.errors(), job.ids()) == ({"4": [("ALREADY_LOADED", None)]}, [1, 3, 4])


def test_a_load_that_is_rolled_back_keeps_no_tickets(job, desk):
    job.sql("CREATE TABLE t (id integer, amount numeric)")
    with repair(job) as run:
        with suppress(LedgerError):
            load_rows(run, job.engine, "t", list(run.rows()), checks=CHECKS, on_error="gather")
        load_rows(run, job.engine, "t", [])  # the step's retry hides its failure
    assert (job.end().status, through(job)) == ("SUCCEEDED", 0)
    assert load(job) == (4, 3, 1, 0)


WRAPPINGS = {
    "sorted": lambda rows: sorted(rows, key=lambda row: -row["id"]),
    "changed": lambda rows: ({"ID": row["id"], "amount": row["amount"], "note": str(object())} for row in rows),
    "pandas": pd.DataFrame,
    "polars": lambda rows: pl.DataFrame(list(rows)),
}


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_rows_are_known_however_the_job_holds_them(lite, desk, wrap):
    lite.sql("CREATE TABLE t (id integer, amount numeric, note text)")
    assert load(lite, wrap, transform=lambda row: {**row, "note": "mended"}) == (4, 3, 1, 0)
    assert list(lite.errors()) == ["2"]
    assert (load(lite), lite.ids()) == ((4, 0, 1, 3), [1, 3, 4])


def test_rows_with_one_corrected_key_or_none_keep_their_own_records(lite, desk):
    lite.sql("CREATE TABLE t (id integer PRIMARY KEY, amount numeric)")
    same = '{"id": 7, "amount": 1}'
    desk.rows = [({"id": "x"}, same), ({"id": "y"}, same), ({"line": "9"}, '{"id": 8, "amount": -1}')]
    for counts in [(3, 1, 2, 0), (3, 0, 2, 1)]:
        assert load(lite) == counts
        assert [e.key for e in lite.rejects()] == [{"id": "y"}, {"line": "9"}]


@pytest.mark.parametrize("wrap", [lambda rows: [{"id": 9} for _ in rows], lambda rows: [*rows, {"id": 1}]])
def test_a_row_that_cannot_be_told_fails_the_load(lite, desk, wrap):
    lite.sql("CREATE TABLE t (id integer, amount numeric)")
    with pytest.raises(LedgerError, match=r"not one of the repair's, or comes twice.*its key \('id'\) as it was"):
        load(lite, wrap, chunk_size=2)
    assert lite.ids() == []


def test_each_target_gets_each_row_once(job, desk):
    job.sql("CREATE TABLE t (id integer, amount numeric)", "CREATE TABLE u (id integer, amount numeric)")
    load(job, checks=[])
    with repair(job) as run:
        assert [load_rows(run, job.engine, name, run.rows()).written for name in "tu"] == [0, 4]
        with pytest.raises(LedgerError, match="has given these rows to t already"):
            load_rows(run, job.engine, "t", run.rows())
    assert job.ids("t") == job.ids("u") == [1, 2, 3, 4]


def test_a_row_that_waits_for_its_parent_gets_its_ticket(job, desk):
    job.sql("CREATE TABLE t (id integer PRIMARY KEY, parent integer REFERENCES t)")
    desk.send_back({"id": 1, "parent": 2}, {"id": 2, "parent": None}, {"id": 3, "parent": 9})
    assert [load(job, checks=[], chunk_size=1) for _ in range(2)] == [(3, 2, 1, 0), (3, 0, 1, 2)]


def test_a_repair_that_lives_on_loads_no_row_beside_its_successor(pg, desk):
    pg.sql("CREATE TABLE t (id integer, amount numeric)")
    stalled, go_on = threading.Event(), threading.Event()

    def stall(rows):
        yield from rows
        stalled.set()
        go_on.wait(60)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(load, pg, stall, chunk_size=1)
        assert stalled.wait(60)
        second = pool.submit(load, pg)
        here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        wait_for(lambda: pg.sql(f"SELECT 1 FROM pg_locks WHERE NOT granted AND {here}"))
        go_on.set()
    assert (first.result(), second.result(), pg.ids()) == ((4, 3, 1, 0), (4, 0, 1, 3), [1, 3, 4])


def test_old_tickets_are_deleted_but_not_those_of_the_last_repair(job, desk):
    job.sql("CREATE TABLE t (id integer, amount numeric)")
    for id_, day in [(1, "2020-01-01"), (2, "2021-01-01")]:
        desk.send_back({"id": id_, "amount": 1})
        load(job)
        job.sql(f"UPDATE etl_ledger_repaired SET taken_at = '{day} 00:00:00' WHERE run_id = '{job.last.run_id}'")
    assert (load(job), job.sql("SELECT count(*) FROM etl_ledger_repaired")) == ((1, 0, 0, 1), [(1,)])


def test_without_its_table_a_repair_loads_nothing_and_the_docs_make_one(pg, desk):
    pg.sql("CREATE TABLE t (id integer, amount numeric)", "CREATE TYPE etl_ledger_repaired AS ENUM ()")
    with pytest.raises(LoadFailed, match="needs the table etl_ledger_repaired"):
        load(pg)
    assert pg.ids() == []
    made = (ROOT / "docs/repair-jobs.md").read_text().partition("```sql")[2].partition("```")[0]
    pg.sql("DROP TYPE etl_ledger_repaired", made.replace("ods.", ""))
    assert [load(pg), load(pg)] == [(4, 3, 1, 0), (4, 0, 1, 3)]


def test_loads_that_would_wipe_the_table_or_ignore_the_rows_are_refused(lite, desk):
    lite.sql("CREATE TABLE t (id integer, amount numeric)", "INSERT INTO t VALUES (9, 9)")
    for wrong in (
        lambda run: load_rows(run, lite.engine, "t", [], replace=True, allow_empty=True),
        lambda run: load_snapshot(run, lite.engine, "t", run.rows(), view="v"),
        lambda run: load_staged(run, lite.engine, "t", "staging"),
    ):
        with pytest.raises(LedgerError, match="a repair adds its rows with load_rows"), repair(lite) as run:
            wrong(run)
    assert lite.ids() == [9]


def test_bytes_are_not_loaded_as_their_base64(job, desk):
    job.sql(f"CREATE TABLE t (id integer, data {'bytea' if job.postgres else 'blob'})")
    desk.send_back({"id": 1, "data": base64.b64encode(b"\0\1").decode()})
    assert (load(job, checks=[]), job.errors()) == ((1, 0, 1, 0), {"1": [("22P02", "data")]})
    load(job, checks=[], transform=lambda row: row | {"data": base64.b64decode(row["data"])})
    assert job.sql("SELECT data FROM t") == [(b"\0\1",)]


def test_a_load_of_some_rows_or_of_none_says_so(lite, desk):
    lite.sql("CREATE TABLE t (id integer, amount numeric)")
    assert (load(lite, lambda rows: islice(rows, 2)), through(lite)) == ((2, 1, 1, 0), 2)
    desk.send_back()
    assert (load(lite), lite.end().status) == ((0, 0, 0, 0), "SKIPPED")


def test_a_driver_runs_its_tasks_in_each_repair_of_a_batch(lite, desk):
    lite.sql("CREATE TABLE t (id integer, amount numeric)")
    for count in (1, 3):
        desk.send_back(*ROWS[:count])
        with Ledger().repair(lite.name, batch_id="b") as run:
            drive(run, lite.engine, [Task("a", lambda child: load_rows(child, lite.engine, "t", run.rows()))])
    assert lite.ids() == [1, 2, 3]


def test_a_load_under_the_command_loads_each_row_of_the_file_once(lite, desk):
    lite.sql("CREATE TABLE t (id integer, amount numeric)")
    script = f"""
import csv, os, etl_ledger, etl_ledger.load
with etl_ledger.Ledger().run(part="eu", run_kind="LOAD") as run:
    file = open(os.environ["ETL_LEDGER_ROWS"], newline="")
    print(etl_ledger.load.load_rows(run, {lite.url!r}, "t", csv.DictReader(file)).written)
"""
    load(lite)
    done = cli("repair", "--job", lite.name, "--dataset", "ods.t", "--", sys.executable, "-c", script)
    assert (done.stdout, lite.ids()) == ("1\n", [1, 2, 3, 4])
    own = [event for event in lite.log.read(JobStatus) if event.job == lite.name]
    assert {word for event in own for word in (event.part, event.run_kind)} == {None, "ods.t", "REPAIR"}


@pytest.mark.parametrize("kind", ["replace", "snapshot", "roll back"])
def test_a_ticket_goes_with_its_row_in_a_full_load(job, desk, kind):
    job.sql("CREATE TABLE t (load_id integer, id integer, amount numeric)", "CREATE TABLE u (id integer, amount real)")
    full = {"replace": True} if kind == "replace" else {"using": load_snapshot, "view": "v"}
    for _ in range(2):
        job.load([{"id": 9}], **full)
    assert load(job) == load(job, target="u") == (4, 3, 1, 0)
    with pytest.raises(LedgerError, match="no good rows"):
        job.load([], **full)
    assert load(job) == (4, 0, 1, 3)
    if kind == "roll back":
        roll_back_snapshot(job.engine, "t")
    else:
        job.load([{"id": 9}], **full)
    assert (load(job), load(job, target="u")) == ((4, 3, 1, 0), (4, 0, 1, 3))


def test_a_row_that_one_of_two_targets_took_is_not_loaded_there_again(lite, desk):
    lite.sql("CREATE TABLE t (id integer, amount numeric)", "CREATE TABLE u (id integer, amount CHECK (amount > 0))")
    for amount, codes in [(-1, ["23514"]), (-1, ["23514"]), (1, ["ALREADY_LOADED"])]:
        desk.send_back({"id": 1, "amount": amount})
        with repair(lite) as run:
            for target in "tu":
                load_rows(run, lite.engine, target, run.rows())
        assert [event.errors[0]["code"] for event in lite.rejects()] == codes
    assert (lite.sql("SELECT * FROM t"), lite.sql("SELECT * FROM u")) == ([(1, -1)], [(1, 1)])


def test_a_reject_holds_a_nested_value_as_it_was_before_the_transform(job):
    job.sql("CREATE TABLE t (id integer PRIMARY KEY CHECK (id > 1), meta json)")

    def count(row):
        row["meta"]["n"][0] += 1
        return row

    job.load([{"id": id_, "meta": {"n": [1]}} for id_ in (1, 2)], transform=count)
    assert [event.record for event in job.rejects()] == ['{"id":1,"meta":{"n":[1]}}']
    assert job.sql("SELECT CAST(meta AS text) FROM t")[0][0].replace(" ", "") == '{"n":[2]}'
