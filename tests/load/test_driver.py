"""A driver runs each load of a batch to success once."""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from etl_ledger import Ledger, LedgerError
from etl_ledger.load import BatchFailed, Outcome, Procedure, Task, drive, load_rows
from tests.servers.local import wait_for

PROCEDURE = """CREATE PROCEDURE load_t(load_id int, OUT status text, OUT step text, OUT error text, OUT state text)
LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO t VALUES (load_id);
    RAISE NOTICE 'halfway';
    step := 'convert';
    BEGIN
        PERFORM CAST(v AS int) FROM source;
        status := 'SUCCESS';
    EXCEPTION WHEN OTHERS THEN
        status := 'FAILED'; error := SQLERRM; state := SQLSTATE;
    END;
END $$"""


def batch(job, *tasks, batch_id="7"):
    try:
        with job.run(batch_id=batch_id) as run:
            return drive(run, job.engine, tasks)
    except BatchFailed as failure:
        return failure.statuses


def nothing(_):
    pass


def test_a_failure_skips_only_what_depends_on_it_and_a_rerun_does_only_the_rest(job, caplog):
    calls, broken = [], {"a"}

    def work(run):
        calls.append(run.job)
        if run.job in broken:
            raise ValueError("row " + "value")

    tasks = [Task("c", work, after="b"), Task("b", work, after=["a", "d"]), Task("a", work), Task("d", work)]
    assert batch(job, *tasks) == {"a": "FAILED", "d": "SUCCEEDED", "b": "BLOCKED", "c": "BLOCKED"}
    assert (job.end().status, job.end().message) == ("FAILED", "BatchFailed: a failed, so b, c did not run")
    assert [job.end(name).status for name in "abcd"] == ["FAILED", "SKIPPED", "SKIPPED", "SUCCEEDED"]
    assert {status.batch_id for status in job.statuses()} == {"7"}
    assert "a failed with ValueError" in caplog.text
    assert "row value" not in caplog.text

    broken.clear()
    batch(job, *tasks)
    assert (calls, job.end().status) == (["a", "d", "a", "b", "c"], "SUCCEEDED")
    batch(job, *tasks)
    assert (len(calls), job.end().status) == (5, "SKIPPED")
    batch(job, *tasks, batch_id="8")
    assert len(calls) == 9


def test_a_function_may_fail_in_any_way(lite):
    def swallows(run):
        with suppress(LedgerError):
            load_rows(run, lite.engine, "missing", [])

    ends = batch(
        lite,
        Task("says so", lambda run: run.fail("no file")),
        Task("swallows", swallows),
        Task("exits", lambda _: sys.exit(3)),
        Task("code", lambda _: 4),
        Task("false", lambda _: False),
        Task("generator", lambda _: (yield)),
        Task("outcome", lambda _: Outcome("ERROR", "merge", "it broke", "22012")),
        Task("accepted code", lambda _: 4, success=[0, 4]),
        Task("exits well", lambda _: sys.exit(0)),
        Task("skips", lambda run: run.skip()),
        Task("follows a skip", nothing, after="skips"),
    )
    assert list(ends.values()) == ["FAILED"] * 7 + ["SUCCEEDED", "SUCCEEDED", "SKIPPED", "SUCCEEDED"]
    assert [lite.end(name).status_code for name in ("exits", "code", "accepted code")] == [3, 4, 4]


def test_a_second_driver_waits_and_repeats_nothing(job, caplog):
    def second():
        with Ledger().run(job.name, batch_id="7") as run:
            return drive(run, job.url, [Task("a", nothing)])

    def first(_):
        started.append(pool.submit(second))
        wait_for(lambda: "waiting for another" in caplog.text, what="the second driver to wait")

    started = []
    with ThreadPoolExecutor() as pool:
        assert batch(job, Task("a", first)) == {"a": "SUCCEEDED"}
        assert started[0].result() == {"a": "DONE"}


def test_a_procedures_failure_is_reported_and_rolled_back_and_its_notices_are_logged(pg, caplog):
    caplog.set_level(logging.INFO, "etl_ledger")
    pg.sql("CREATE TABLE t (id int)", "CREATE TABLE source AS SELECT 'secret' AS v", PROCEDURE)
    task = Task("t", Procedure("load_t"))
    assert (batch(pg, task), pg.ids()) == ({"t": "FAILED"}, [])
    assert (pg.end("t").sql_state, pg.end("t").message) == ("22P02", "invalid input syntax for type integer: [hidden]")
    assert "load_t: halfway" in caplog.text
    pg.sql("UPDATE source SET v = '1'")
    assert [batch(pg, task), batch(pg, task), pg.ids()] == [{"t": "SUCCEEDED"}, {"t": "DONE"}, [7]]


def test_return_codes_commits_and_exceptions_of_procedures_and_functions(pg):
    pg.sql(
        "CREATE TABLE t (id int)",
        "CREATE FUNCTION coded(day text, n int DEFAULT 4) RETURNS int LANGUAGE sql AS 'SELECT n'",
        "CREATE PROCEDURE silent(id bigint, INOUT code int) LANGUAGE plpgsql AS 'BEGIN END'",
        "CREATE PROCEDURE commits(n int) LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (n); COMMIT; END'",
        "CREATE FUNCTION raises(n int) RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM n / 0; END'",
    )
    ends = batch(
        pg,
        Task("warns", Procedure("public.coded"), success=[0, 4]),
        Task("commits", Procedure("commits", commits=True)),
        *(Task(name, Procedure(name)) for name in ("coded", "silent", "raises", "missing")),
    )
    assert list(ends.values()) == ["SUCCEEDED"] * 2 + ["FAILED"] * 4
    assert (pg.ids(), pg.end("coded").status_code, pg.end("raises").sql_state) == ([7], 4, "22012")
    assert "exactly one procedure or function 'missing'" in pg.end("missing").message


@pytest.mark.parametrize(
    ("tasks", "batch_id", "fix"),
    [
        ([Task("a", nothing)], None, "needs a batch_id"),
        ([Task("a", nothing)] * 2, "7", "a job name of its own"),
        ([Task("a", nothing, after="x")], "7", "x, which is not among the tasks"),
        ([Task("a", nothing, after="b"), Task("b", nothing, after="a")], "7", "wait for each other"),
    ],
)
def test_a_plan_that_cannot_work_runs_nothing(lite, tasks, batch_id, fix):
    with pytest.raises(LedgerError, match=fix):
        batch(lite, *tasks, batch_id=batch_id)
    assert {status.job for status in lite.statuses()} == {lite.name}
