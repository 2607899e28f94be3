"""The library, judged by what reaches real Kafka."""

import dataclasses
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal

import pandas
import polars
import pydantic
import pytest
import sqlalchemy as sa

from etl_ledger import Ledger
from etl_ledger.events.log_once import warn_once
from etl_ledger.events.model import JobStatus, Reject
from tests.servers.local import wait_for
from tests.support import only, published, python

pytestmark = pytest.mark.usefixtures("topics")


@pytest.fixture(autouse=True)
def _nothing_logged_yet():
    warn_once.cache_clear()


def story():
    return [(event.step, event.status) for event in only(JobStatus, published()) if event.status != "RUNNING"]


def test_a_run_reports_its_steps_counts_and_declarations():
    with Ledger().run("orders", batch_id=date(2026, 12, 31), owner="sales", max_rejects=9) as run:
        with run.step("validate") as step:
            errors = [("B", "id", "second"), {"code": "C"}, "fourth"]
            step.reject({"id": 1, "amount": -1}, key=["id"], code="A", field="amount", errors=errors)
            step.flag({"id": 2}, key="id", code="ODD")
            step.resolve({"id": 3})
        run.count(read=10, written=9)
    *_, end = events = published()
    assert story() == [(None, "STARTED"), ("validate", "STARTED"), ("validate", "SUCCEEDED"), (None, "SUCCEEDED")]
    assert (end.rows_read, end.rows_written, end.rows_rejected, end.rows_filtered) == (10, 9, 1, None)
    assert (end.batch_id, end.owner, end.max_rejects, end.silence_limit_seconds) == ("2026-12-31", "sales", 9, 600)
    first, *others = only(Reject, events)
    assert (first.key, first.record) == ({"id": "1"}, '{"id":1,"amount":-1}')
    assert [error["code"] or error["message"] for error in first.errors] == ["A", "B", "C", "fourth"]
    assert [event.disposition for event in others] == ["FLAGGED", "RESOLVED"]


def test_heartbeats_carry_the_counts_so_far():
    with Ledger().run("slow", silence_limit_seconds=2) as run:
        run.count(read=5)
        wait_for(lambda: any(event.status == "RUNNING" and event.rows_read == 5 for event in published()))


@pytest.mark.parametrize(
    ("value", "state"), [("s3cret\nsecond s3cret line", "23514"), ("s3cret", "22P02")], ids=["detail", "message"]
)
def test_a_database_error_gives_its_sqlstate_and_none_of_its_parameters(postgres_url, value, state):
    engine = sa.create_engine(postgres_url.replace("postgresql", "postgresql+psycopg"), poolclass=sa.NullPool)
    with pytest.raises(RuntimeError), Ledger().run("orders") as run, run.step("load"), engine.begin() as conn:
        conn.exec_driver_sql(f"CREATE TABLE t (a {'text CHECK (a IS NULL)' if state == '23514' else 'int'})")
        try:
            conn.execute(sa.text("INSERT INTO t VALUES (:a)"), {"a": value})
        except sa.exc.DBAPIError as error:
            raise RuntimeError(f"the load failed: {error}") from error
    *_, step_end, end = published()
    assert story()[-2:] == [("load", "FAILED"), (None, "FAILED")]
    assert (end.sql_state, step_end.sql_state) == (state, state)
    assert end.message.startswith("RuntimeError: the load failed")
    assert "INSERT INTO t" in end.stack_trace
    assert "s3cret" not in end.message + end.stack_trace


@pytest.mark.parametrize(
    ("ending", "code", "status"),
    [
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)", 143, "ABORTED"),
        ("raise KeyboardInterrupt", -2, "ABORTED"),
        ("sys.exit(3)", 3, "FAILED"),
        ("sys.exit(0)", 0, "SUCCEEDED"),
        ("run.skip('no file')", 0, "SKIPPED"),
    ],
)
def test_each_way_out_of_the_block_has_its_status(ending, code, status):
    python(f"import os, signal, sys, time\nwith Ledger().run('j') as run: {ending}", code)
    assert story() == [(None, "STARTED"), (None, status)]


def test_a_jobs_own_sigterm_handler_still_decides():
    script = """
        import os, signal
        signal.signal(signal.SIGTERM, lambda *_: print("mine"))
        with Ledger().run("j"):
            os.kill(os.getpid(), signal.SIGTERM)
    """
    assert python(script).stdout == "mine\n"
    assert story()[-1] == (None, "SUCCEEDED")


@dataclasses.dataclass(slots=True)
class Order:
    id: int
    amount: Decimal


def test_rows_are_taken_as_jobs_hold_them():
    lite = sqlite3.connect(":memory:")
    lite.row_factory = sqlite3.Row
    with sa.create_engine("sqlite://").connect() as conn:
        alchemy = conn.execute(sa.text("SELECT 1 AS id, 'x' AS name")).one()
    circular = {"id": 1}
    circular["self"] = circular
    given = [
        (Order(1, Decimal("1.50")), '{"id":1,"amount":1.50}'),
        (alchemy, '{"id":1,"name":"x"}'),
        (lite.execute("SELECT 1 AS id").fetchone(), '{"id":1}'),
        ({"id": 1.0, "a": float("nan"), "b": Decimal("-Inf")}, '{"id":1.0,"a":"NaN","b":"-Infinity"}'),
        (
            {"id": 1, "d": date(2026, 1, 2), "t": datetime(2026, 1, 2)},
            '{"id":1,"d":"2026-01-02","t":"2026-01-02T00:00:00"}',
        ),
        ({"id": 1, "b": b"\xff", None: ["extra"]}, '{"id":1,"b":"/w==","None":["extra"]}'),
        ({"id": 1, "s": "\udcff"}, '{"id":1,"s":"\\ufffd"}'),
        (circular, '{"id":1,"self":"[unprintable]"}'),
    ]
    with Ledger().run("j") as run:
        for row, _ in given:
            run.reject(row, key="id", message="bad \udcff byte")
        run.reject(b"1;\xff")
    *events, line = only(Reject, published())
    assert [(event.key, event.record) for event in events] == [({"id": "1"}, record) for _, record in given]
    assert events[0].attributes["original_errors"].count("\\udcff") == 1
    assert (line.raw, line.record) == (b"1;\xff", None)


@pytest.mark.parametrize("library", [pandas, polars])
def test_one_call_rejects_a_frames_rows(library):
    frame = library.DataFrame({"id": [1, None], "name": [None, "b"], "day": [date(2026, 1, 2), None]})
    with Ledger().run("j") as run:
        run.reject_frame(frame, key="id", code="BAD", message=lambda row: f"name is {row['name']}")
    first, second = only(Reject, published())
    assert (first.key, json.loads(first.record)) == ({"id": "1"}, {"id": 1, "name": None, "day": "2026-01-02"})
    assert (second.key, second.errors[0]["message"]) == ({"id": None}, "name is b")


def test_importing_it_loads_no_database_web_or_frame_library():
    loaded = python("import sys; print(*{name.partition('.')[0] for name in sys.modules})").stdout.split()
    assert not set(loaded) & {
        "sqlalchemy",
        "psycopg",
        "alembic",
        "fastapi",
        "starlette",
        "httpx",
        "pandas",
        "polars",
        "narwhals",
    }


def test_threads_share_a_run():
    with Ledger().run("j") as run, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: (run.reject({"id": number}, key="id"), run.add(read=1)), range(4000)))
    events = published()
    assert sorted(int(event.key["id"]) for event in only(Reject, events)) == list(range(4000))
    assert (events[-1].rows_rejected, events[-1].rows_read) == (4000, 4000)


def test_a_worker_that_is_terminated_as_it_is_forked_dies():
    """Python drops a signal that reaches its handler before the child has set up, and a pool would wait for ever."""
    python("""
        import os, signal, time
        with Ledger().run("j"):
            for _ in range(30):
                if not (child := os.fork()):
                    time.sleep(5)
                    os._exit(0)
                os.kill(child, signal.SIGTERM)
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM
    """)


def test_forked_workers_report_into_the_run_and_are_counted():
    python("""
        import multiprocessing, os, sys
        def work(number):
            step.reject({"id": number}, key="id")
            if number == 0:
                with Ledger().run("own"):
                    pass
        with Ledger().run("j") as run, run.step("s") as step:
            with multiprocessing.get_context("fork").Pool(3) as pool:
                pool.map(work, range(500))
            if not os.fork():
                sys.exit(0)
            assert os.wait()[1] == 0
    """)
    events = published()
    assert sorted(int(event.key["id"]) for event in only(Reject, events)) == list(range(500))
    ends = [(e.job, e.step, e.rows_rejected) for e in only(JobStatus, events) if e.status == "SUCCEEDED"]
    assert ends == [("own", None, 0), ("j", "s", 500), ("j", None, 500)]


def test_a_worker_that_outlives_the_run_still_delivers():
    python("""
        import os
        ended, tell = os.pipe()
        with Ledger().run("j") as run:
            if not os.fork():
                os.read(ended, 1)
                run.reject({"late": True})
                os._exit(0)
        os.write(tell, b"!")
        os.wait()
    """)
    assert len(only(Reject, published())) == 1


def test_redacted_values_never_leave_the_job():
    def load(row):
        int(row["Card"])

    row = {"SSN": "078-05-1120", "note": "see 078-05-1120", "kin": [{"ssn": "219-09-9999"}], "city": "Oslo"}
    secret = "4111-" + "1111"
    with pytest.raises(ValueError), Ledger(redact_secret="k").run("j", redact=["ssn", "card"]) as run:
        for _ in range(2):
            run.reject(row, key="SSN", message=f"{row['SSN']!r} is not valid", raw=b"078-05-1120;Oslo")
        run.reject(b"219-09-9999;x", message="cannot parse 219-09-9999")
        load({"Card": secret})
    events = published()
    assert not any(value in repr(events) for value in ("078-05-1120", "219-09-9999", secret))
    first, again, line = only(Reject, events)
    assert json.loads(first.record)["city"] == "Oslo"
    assert first.errors[0]["message"] == "'[redacted]' is not valid"
    assert first.key == again.key
    assert first.key["SSN"].startswith("hmac:")
    assert line.raw is None


def test_a_redacted_key_with_no_secret_costs_the_reject_its_key_and_not_the_job(caplog):
    with Ledger().run("j", redact="ssn") as run:
        run.reject({"ssn": "078-05-1120", "site": "x"}, key=["ssn", "site"])
    (event,) = only(Reject, published())
    assert (event.key, event.record) == ({}, '{"ssn":"[redacted]","site":"x"}')
    assert "ETL_LEDGER_REDACT_SECRET" in caplog.text


def test_a_child_run_names_its_parent_and_batch():
    with Ledger().run("driver", batch_id="b") as driver, driver.child("part"):
        pass
    child = next(event for event in published() if event.job == "part")
    assert (child.parent_job, child.parent_run_id, child.batch_id) == ("driver", driver.run_id, "b")


def test_joining_a_run_neither_starts_nor_ends_it():
    with Ledger().join("airflow/dag.task", "r9") as run:
        run.reject({"id": 1})
    assert story() == []
    assert {(event.job, event.run_id) for event in published()} == {("airflow/dag.task", "r9")}


def test_redaction_reaches_nested_models_and_copies_in_the_key():
    class Customer(pydantic.BaseModel):
        ssn: str

    class Unprintable:
        def __str__(self):
            raise RuntimeError

    with Ledger().run("j", redact="ssn") as run:
        run.reject({"ref": "US/078-05-1120", "customer": Customer(ssn="078-05-1120")}, key="ref")
        run.reject({"ssn": Unprintable()}, code="KEPT")
    nested, odd = only(Reject, published())
    assert (nested.key, nested.record) == ({}, '{"ref":"US/[redacted]","customer":{"ssn":"[redacted]"}}')
    assert (odd.record, odd.errors[0]["code"]) == ('{"ssn":"[redacted]"}', "KEPT")


def test_counts_and_codes_of_other_types_do_not_cost_the_run_its_end():
    with Ledger().run("j") as run:
        run.reject({"id": 1}, errors=pandas.Series(["first", "second"]).to_numpy())
        run.count(read=float("nan"), written=2.0)
        run.fail("unique constraint", status_code="ORA-00001", sql_state=23505)
    end = published()[-1]
    assert (end.status, end.message, end.sql_state) == ("FAILED", "ORA-00001: unique constraint", "23505")
    assert (end.rows_read, end.rows_written) == (None, 2)
