"""A scrape and the watcher's review, with 1,000 nightly jobs and a year of runs and incidents behind them."""

import statistics
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

from sqlalchemy import Text, cast, func, literal, select, true

from benchmarks import drain, serving
from etl_ledger.settings import Settings
from etl_ledger.store import tables
from etl_ledger.store.db.column_types import Time
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.schema import migrate
from etl_ledger.store.incidents.review import review
from tests.incidents.night import read_through
from tests.servers.local import wait_for
from tests.support import Service, status, store

JOBS = [f"job{number:04}" for number in range(1000)]
FAILING_TONIGHT = JOBS[::10]
NIGHTS, FAILS_EVERY = 364, 5
COUNTS = {"rows_read": 1000, "rows_written": 1000, "rows_rejected": 0, "rows_filtered": 0}


def _run(db, jobs, run_id, began, end):
    declared = {"run_id": run_id, "schedule": f"{began.minute} {began.hour} * * *", "owner": "team"}
    starts = (status("STARTED", job=job, occurred_at=began, **declared) for job in jobs)
    ended = began + timedelta(minutes=1)
    store(db, *starts, *(status(end, job=job, occurred_at=ended, **declared, **COUNTS) for job in jobs))


def _repeat(conn, table, every, where):
    """Copy these rows of last night to earlier nights. The copies' ids are far above those that are still to come."""
    night = func.generate_series(every, NIGHTS, every).table_valued("n").render_derived()

    def copied(column):
        if column.name in ("id", "incident_id"):
            return column + night.c.n * 1_000_000
        if column.name in ("run_id", "mended_by"):
            return column + cast(night.c.n, Text)
        if isinstance(column.type, Time) and column.name != "since":
            return column.op("-")(func.make_interval(0, 0, 0, night.c.n))
        return literal(0) if column.name == "change" else column

    copies = select(*map(copied, table.c)).join_from(table, night, true()).where(where)
    conn.execute(table.insert().from_select(table.c.keys(), copies))


def _fill_the_year(db, last_night):
    """Last night each job failed and was run again. Earlier nights are copies, and one in five has the failure."""
    _run(db, JOBS, "failed", last_night, "FAILED")
    _run(db, JOBS, "good", last_night + timedelta(hours=1), "SUCCEEDED")
    read_through(db, last_night + timedelta(hours=2))
    review(db, last_night + timedelta(hours=2))
    with db.write(timeout=0) as conn:
        for table in (tables.job_control, tables.job_attempts):
            _repeat(conn, table, 1, table.c.run_id == "good")
            _repeat(conn, table, FAILS_EVERY, table.c.run_id == "failed")
        for table in (tables.incidents, tables.findings):
            _repeat(conn, table, FAILS_EVERY, true())
    with drain.connect() as conn:
        conn.execute("VACUUM ANALYZE")
        return conn.execute("SELECT count(*) FROM incidents WHERE state = 'mended'").fetchone()[0]


def _review(db):
    read_through(db, datetime.now(UTC))
    began = time.monotonic()
    review(db)
    return (time.monotonic() - began) * 1000


def a_year(folder):
    tonight = datetime.now(UTC) - timedelta(hours=1)
    with closing(Database(Settings.load())) as db:
        migrate(db)
        figures = {"closed incidents": _fill_the_year(db, tonight - timedelta(days=1))}
        _run(db, FAILING_TONIGHT, "tonight", tonight, "FAILED")
        _run(db, sorted(set(JOBS) - set(FAILING_TONIGHT)), "tonight", tonight, "SUCCEEDED")
        figures["review, all 1,000 jobs have changed, ms"] = _review(db)
        with closing(Service(folder)) as service:
            service.wait_until_ready()
            alerting = len(FAILING_TONIGHT)
            wait_for(lambda: service.metrics().value("etl_incident_open") == alerting, what="tonight's incidents")
            figures[f"scrape, 1,000 jobs, {alerting} open incidents, ms (target: under 300)"] = serving.scrape(service)
            service.stop()
        figures["review, no job has changed, ms"] = statistics.median(_review(db) for _ in range(21))
    return figures
