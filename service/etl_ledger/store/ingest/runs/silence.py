"""Runs that have stopped reporting."""

from etl_ledger.rules.statuses import RunStatus
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.row_locks import read_as, save_rows, select_as
from etl_ledger.store.ingest import jobs, offsets
from etl_ledger.store.ingest.runs import attempts
from etl_ledger.store.ingest.runs.control import RunChange, set_finished_at
from etl_ledger.store.rows import RunRow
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
        silent = select_as(RunRow, job_control).where(c.status == "RUNNING", c.lost_after < clock).limit(_AT_A_TIME)
        changes = []
        for row in read_as(RunRow, conn, silent.with_for_update(skip_locked=True)):
            change = RunChange(row, row.copy())
            change.after.status = RunStatus.LOST
            change.show_end(RunStatus.LOST, row.lost_after or clock)
            set_finished_at(change)
            changes.append(change)
        save_rows(
            conn, job_control, (change.after for change in changes), only=["status", "ends_counted", "finished_at"]
        )
        attempts.update(conn, changes, jobs.update(conn, changes, db.settings.max_jobs), {})
    return [change.after.key for change in changes]
