"""Runs that have stopped reporting."""

from sqlalchemy import select

from etl_ledger.store.db.database import Database
from etl_ledger.store.db.row_locks import save_rows
from etl_ledger.store.ingest import jobs, offsets
from etl_ledger.store.ingest.runs.control import UNREAD, RunChange
from etl_ledger.store.tables import job_control

_AT_A_TIME = 500


def mark_lost(db: Database) -> list[tuple[str, str]]:
    """Mark as LOST the runs that are silent past their limit, by the clock of what has been read."""
    c = job_control.c
    with db.write() as conn:
        clock = offsets.clock(conn, db.settings.status_topics)
        if clock is None:
            return []
        # A row that is locked is hearing from its run right now, or being marked by another replica.
        columns = (column for column in c if column.name not in UNREAD)
        silent = select(*columns).where(c.status == "RUNNING", c.lost_after < clock).limit(_AT_A_TIME)
        changes = []
        for row in conn.execute(silent.with_for_update(skip_locked=True)).mappings():
            change = RunChange(dict(row), {**row, "status": "LOST"})
            change.show_end("LOST", row["lost_after"])
            changes.append(change)
        save_rows(conn, job_control, (change.after for change in changes), only=["status", "ends_counted"])
        jobs.update(conn, changes, db.settings.max_jobs)
    return [(change.after["job"], change.after["run_id"]) for change in changes]
