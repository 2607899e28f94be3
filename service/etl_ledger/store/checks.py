"""What a run's `checked_dataset` proves."""

from sqlalchemy import Connection

from etl_ledger.events.run_state import within
from etl_ledger.store import sql
from etl_ledger.store.declared import time_of
from etl_ledger.store.event_log import of_run
from etl_ledger.store.runs import CHECKED, RunChange
from etl_ledger.store.tables import dataset_checks


def record(conn: Connection, change: RunChange) -> list[tuple[str, str | None]]:
    """Note or take back what a run's success proves, and name the datasets that it may have changed."""
    run = change.after
    since, until = run["attempt_since"], run["attempt_until"]
    names = [
        name.removeprefix(CHECKED)
        for name in run["declared"]
        if name.startswith(CHECKED) and within(time_of(run["declared"], name), since, until)
    ]
    if not names or "SUCCEEDED" not in (change.before["status"], run["status"]):
        return []
    c = dataset_checks.c
    checked_from = since or run["first_event_at"]
    if run["status"] == "SUCCEEDED" and run["rejects_stored"] >= (run["rows_rejected"] or 0):
        rows = [{"job": run["job"], "run_id": run["run_id"], "dataset": name} for name in names]
        rows = [row | {"checked_from": checked_from} for row in rows]
        sql.upsert(conn, dataset_checks, rows, replace=["checked_from"])
    else:
        this_run = of_run(dataset_checks, (run["job"], run["run_id"]))
        conn.execute(dataset_checks.delete().where(this_run, c.checked_from >= checked_from))
    return [(run["job"], name) for name in names]
