"""What loads report, as the service stores it; and the examples."""

import subprocess
import sys

import pytest
from sqlalchemy import create_engine

from etl_ledger import Ledger
from etl_ledger.load import BatchFailed, Procedure, Task, drive, load_rows
from tests.load.test_driver import PROCEDURE
from tests.servers.local import wait_for
from tests.support import ROOT, environment, rows

EXAMPLES = sorted((ROOT / "examples/load").glob("[0-9]*.py"))


def test_counts_bad_records_and_a_procedures_end_reach_the_ledger(service, postgres_url):
    engine = create_engine(service.db.engine.url)
    with engine.begin() as conn:
        conn.exec_driver_sql("CREATE TABLE t (id int PRIMARY KEY, s varchar(2)); CREATE TABLE source AS SELECT 'x' v")
        conn.exec_driver_sql(PROCEDURE)
    engine.dispose()

    def load(run_id, given, **options):
        with Ledger().run("orders", run_id=run_id) as run:
            load_rows(run, postgres_url, "t", [{"id": id_, "s": s} for id_, s in given.items()], **options)

    def wait_for_states(expected):
        wait_for(lambda: {r.record_key["id"]: r.state for r in rows(service.db, "bad_records")} == expected)

    load("first", {1: "ok", 2: "long", 3: "long", 4: "long"})
    (control,) = service.wait_for_rows("job_control", run_id="first", status="SUCCEEDED", rejects_stored=3)
    assert (control.rows_read, control.rows_written, control.rows_rejected, control.last_step) == (4, 1, 3, "t")
    assert service.metrics().value("etl_job_last_run_unaccounted_rows", job_name="orders") == 0
    load("mends one", {2: "ok"})
    wait_for_states({"2": "resolved", "3": "open", "4": "open"})
    load("full, and 3 has left the source", {1: "ok", 2: "ok", 4: "long"}, replace=True)
    wait_for_states({"2": "resolved", "3": "resolved", "4": "open"})

    with pytest.raises(BatchFailed), Ledger().run("nightly", batch_id=7) as run:
        drive(run, postgres_url, [Task("load_t", Procedure("load_t"))])
    service.wait_for_rows("job_control", job="nightly", status="FAILED")
    (child,) = service.wait_for_rows("job_control", job="load_t", status="FAILED")
    assert (child.parent_run_id, child.batch_id, child.last_step, child.sql_state) == (
        run.run_id,
        "7",
        "convert",
        "22P02",
    )
    assert child.message.startswith("invalid input syntax")


@pytest.mark.parametrize("number", range(7))
def test_an_example_shows_its_point_with_no_kafka_and_leaves_nothing_behind(number, tmp_path, monkeypatch):
    monkeypatch.delenv("ETL_LEDGER_KAFKA")
    env = environment() | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, EXAMPLES[number]], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout
    assert list(tmp_path.iterdir()) == []
