"""A staged load goes on from where it died, and no row loads twice."""

import itertools
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from sqlalchemy import Engine, event

from etl_ledger import Ledger, LedgerError
from etl_ledger.load import LoadAborted, add_control_columns, load_rows, load_staged

# It has no unique key, so nothing but the loader keeps a row from going in twice.
TARGET = "CREATE TABLE t (id INTEGER, n INTEGER CHECK (n > 0))"


def die_while_loading(url, side_table, moment, count):
    """At the so-manyth row, or just before the so-manyth BEGIN or COMMIT."""
    ticks = itertools.count(1)

    def tick(row):
        if next(ticks) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        return row

    if moment != "row":
        event.listen(Engine, moment, tick)
    with Ledger().run("killed", run_id=moment) as run:
        transform = tick if moment == "row" else None
        load_staged(run, url, "t", "s", key="id", side_table=side_table, chunk_size=20, transform=transform)


@pytest.fixture(params=[None, "progress"], ids=["columns", "side table"])
def side_table(request):
    return request.param


def stage(job, count, side_table=None):
    """Each fiftieth row is bad."""
    values = ", ".join(f"({id_}, {id_ % 50})" for id_ in range(1, count + 1))
    job.sql(TARGET, "CREATE TABLE s (id INTEGER PRIMARY KEY, n INTEGER)", f"INSERT INTO s VALUES {values}")
    if not side_table:
        add_control_columns(job.engine, "s")
    return [id_ for id_ in range(1, count + 1) if id_ % 50]


def load(job, **options):
    return job.load("s", using=load_staged, **{"key": "id", "chunk_size": 20} | options)


def test_no_row_is_lost_or_loaded_twice_under_repeated_kill_9(job, side_table):
    good, control = stage(job, 400, side_table), side_table or "s"
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__, "sqlalchemy.dialects.postgresql", "psycopg"])
    for moment, count in [("row", 30), ("commit", 9), ("commit", 10), ("commit", 11), ("begin", 13), ("begin", 14)]:
        process = processes.Process(target=die_while_loading, args=(job.url, side_table, moment, count))
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert job.ids() == job.ids(f"{control} WHERE etl_loaded_at IS NOT NULL")
        if moment == "row":
            assert job.ids(f"{control} WHERE etl_run_id = 'row' AND etl_status IS NULL") == list(range(21, 41))
    assert 20 < len(job.ids()) < len(good)
    load(job, side_table=side_table)
    assert job.ids() == good
    assert job.sql(f"SELECT etl_status, count(*) FROM {control} GROUP BY 1 ORDER BY 1") == [
        ("23514", 8),
        ("LOADED", 392),
    ]


def test_two_loaders_at_once_load_each_row_once(job, side_table):
    good, start = stage(job, 1500, side_table), Barrier(2)

    def loader(_):
        with Ledger().run(job.name) as run:
            start.wait()
            return load_staged(run, job.url, "t", "s", key="id", side_table=side_table, chunk_size=20).written

    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(loader, range(2))) == len(good)
    assert job.ids() == good


def test_a_mended_reject_is_retried_and_resolved_and_then_there_is_nothing_to_do(job, side_table):
    stage(job, 60, side_table)
    load(job, side_table=side_table)
    job.sql("UPDATE s SET n = 1 WHERE id = 50", "INSERT INTO s (id, n) VALUES (0, 1)")
    assert load(job, side_table=side_table).read == 2
    assert (job.ids(), list(job.errors("RESOLVED"))) == (list(range(61)), ["50"])
    assert not any(status.checked_dataset for status in job.statuses())
    load(job, side_table=side_table)
    assert job.end().status == "SKIPPED"


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_run_with_any_work_is_not_skipped(lite, order):
    stage(lite, 1)
    load(lite)
    with lite.run() as run:
        for place in order:
            (load_staged, load_rows)[place](run, lite.engine, "t", ("s", [{"id": 2}])[place])
    assert lite.end().status == "SUCCEEDED"


@pytest.mark.parametrize("limit", [{"max_errors": 1}, {"max_error_ratio": 0.01}])
def test_a_limit_rolls_back_only_the_chunk_in_hand(job, limit):
    good = stage(job, 120)
    with pytest.raises(LoadAborted, match="to its last complete chunk"):
        load(job, **limit)
    assert (job.ids(), job.end().rows_written) == (good[:79], 79)
    load(job)
    assert job.ids() == good


def test_a_key_of_several_columns_and_of_any_type_finds_its_rows(job, side_table):
    job.sql(
        TARGET,
        "CREATE TABLE s (at TIMESTAMP, code CHAR(4), id INTEGER, n INTEGER, PRIMARY KEY (at, code))",
        """INSERT INTO s VALUES ('2026-01-01 10:00', 'b', 1, 1), ('2026-01-01 10:00', 'a', 2, 1),
            ('2026-01-02 10:00:00.5', 'a', 3, 1)""",
    )
    if not side_table:
        add_control_columns(job.engine, "s")
    assert [load(job, side_table=side_table, chunk_size=1).written for _ in range(2)] == [3, 0]


def test_filtered_rows_are_not_tried_again(job):
    stage(job, 2)
    load(job, transform=lambda row: row if row["id"] == 1 else None)
    assert job.sql("SELECT etl_status FROM s ORDER BY id") == [("LOADED",), ("FILTERED",)]
    assert load(job).read == 0


def test_a_row_that_arrives_during_a_chunk_is_not_marked_unread(pg):
    stage(pg, 3)
    pg.sql("DELETE FROM s WHERE id = 2")

    def meanwhile(row):
        if row["id"] == 1:
            pg.sql("INSERT INTO s (id, n) VALUES (2, 1)")
        return row

    assert [load(pg, transform=meanwhile).written, load(pg).written, pg.ids()] == [2, 1, [1, 2, 3]]


def test_a_parent_may_be_in_a_later_chunk(job):
    job.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES t)",
        "CREATE TABLE s (id INTEGER PRIMARY KEY, boss INTEGER)",
        "INSERT INTO s VALUES (1, 2), (2, 4), (3, 9), (4, NULL)",
    )
    add_control_columns(job.engine, "s")
    assert load(job, chunk_size=1).read == 4
    assert (job.ids(), list(job.errors()), job.ids("s WHERE etl_status = '23503'")) == ([1, 2, 4], ["3"], [3])


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({}, "name its unique columns as staging_key"),
        ({"staging_key": "id"}, "call add_control_columns"),
        ({"staging_key": "n", "side_table": "x"}, "empty or repeated"),
        ({"staging_key": "m", "side_table": "x"}, "empty or repeated"),
        ({"on_error": "gather"}, "use load_rows"),
    ],
)
def test_a_staging_table_that_cannot_be_tracked_is_refused(lite, options, fix):
    lite.sql(TARGET, "CREATE TABLE s (id, n, m)", "INSERT INTO s VALUES (1, 1, 1), (2, 1, NULL)")
    with pytest.raises(LedgerError, match=fix):
        load(lite, **options)
