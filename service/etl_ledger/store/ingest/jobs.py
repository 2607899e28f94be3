"""The jobs table: what each job has declared, and the totals of its runs."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection, func, select

from etl_ledger.events.truncate import middle_cut
from etl_ledger.rules.declared import declare, stamp, time_of, value_of
from etl_ledger.rules.schedule import next_start
from etl_ledger.rules.statuses import OUTCOMES, REPORTED_FAILURES
from etl_ledger.store.db.row_locks import lock_rows, save_changes, save_rows
from etl_ledger.store.ingest.counts import OTHER
from etl_ledger.store.ingest.runs.control import RunChange
from etl_ledger.store.rows import JobRow
from etl_ledger.store.tables import job_control, jobs

log = logging.getLogger(__name__)

DEFAULT_MAX_REJECT_RATIO = 0.05
# A run that starts this little before its scheduled time, on a clock that is ahead, is that time's run.
EARLY_START = timedelta(seconds=59)

_DECLARED = ("owner", "schedule", "max_reject_ratio", "max_rejects")
# Every write and every scrape reads the schedule. No real one is this long, and one that is cut shows as invalid.
_LONGEST_SCHEDULE = 1000
_MAX_BIGINT = 2**63 - 1


def update(conn: Connection, changes: Sequence[RunChange], max_jobs: int) -> set[str]:
    """Apply the changes of runs to their jobs, and name those of them that are past the cap on jobs."""
    by_job: defaultdict[str, list[RunChange]] = defaultdict(list)
    for change in changes:
        by_job[change.after.job].append(change)
    # A blank starts as overflow, and is let in below; `last_started_at` is null only in a blank.
    blanks = {job: {"job": job, "declared": {}, "overflow": True} for job in by_job}
    stored = lock_rows(conn, jobs, JobRow, ("job",), blanks)
    rows = {job: before.copy() for job, before in stored.items()}
    newcomers = [row for row in rows.values() if row.last_started_at is None and row.job != OTHER]
    if newcomers:
        named = select(func.count()).where(~jobs.c.overflow, jobs.c.retired_at.is_(None))
        for row in newcomers[: max(0, max_jobs - conn.execute(named).scalar_one())]:
            row.overflow = False

    for job, row in rows.items():
        for change in by_job[job]:
            _apply(conn, row, change)
        _find_last_run(conn, row, by_job[job])
        _schedule(row, stored[job])
        if row.owner:
            ownerless = [c.after for c in by_job[job] if not c.after.owner and "owner" not in c.after.declared]
            save_rows(conn, job_control, ({"id": run.id, "owner": row.owner} for run in ownerless), only=["owner"])
    save_changes(conn, jobs, ((stored[job], row) for job, row in rows.items()))
    return {job for job, row in rows.items() if row.overflow}


def _latest(*moments: datetime | None) -> datetime | None:
    return max(filter(None, moments), default=None)


def _apply(conn: Connection, row: JobRow, change: RunChange) -> None:
    before, run = change.before, change.after
    for event in change.statuses:
        for name in _DECLARED:
            value = getattr(event, name)
            if name == "schedule" and value:
                value = middle_cut(value, _LONGEST_SCHEDULE)
            declare(row.declared, name, value, stamp(event.occurred_at, event.event_id))
    for name in _DECLARED:
        setattr(row, name, value_of(row.declared, name))

    starts = [event.occurred_at for event in change.statuses if event.status == "STARTED" and not event.step]
    row.last_started_at = _latest(row.last_started_at, run.first_event_at, *starts)
    row.rows_read = min(row.rows_read + run.most_rows_read - before.most_rows_read, _MAX_BIGINT)
    for status in change.first_ends:
        row.count_end(status)
    for status, moment in change.ends:
        if status in REPORTED_FAILURES:
            row.last_failure_at = _latest(row.last_failure_at, moment)
        if status != "SKIPPED":
            row.first_ended_at = min(row.first_ended_at or moment, moment)

    if before.succeeded_at and not run.succeeded_at:
        successes = select(func.max(job_control.c.succeeded_at)).where(job_control.c.job == row.job)
        row.last_success_at = conn.execute(successes).scalar()
    row.last_success_at = _latest(row.last_success_at, run.succeeded_at)
    if row.retired_at and run.last_event_at > row.retired_at:
        row.retired_at = None


def _find_last_run(conn: Connection, row: JobRow, changes: Sequence[RunChange]) -> None:
    if any(run.status in OUTCOMES for change in changes for run in (change.before, change.after)):
        c = job_control.c
        ended = select(c.id).where(c.job == row.job, c.status.in_(OUTCOMES))
        row.last_run = conn.execute(ended.order_by(c.last_event_at.desc(), c.run_id.desc()).limit(1)).scalar()


def _schedule(row: JobRow, before: JobRow) -> None:
    if (row.schedule, row.last_started_at) == (before.schedule, before.last_started_at):
        return
    row.due_at = row.schedule_error = None
    if not (row.schedule and row.last_started_at):
        return
    after = row.last_started_at + EARLY_START
    if before.schedule and row.schedule != before.schedule:  # it promises nothing about the past
        after = max(after, time_of(row.declared, "schedule"))
    try:
        row.due_at = next_start(row.schedule, after)
    except ValueError as error:
        row.schedule_error = str(error)
        if row.schedule != before.schedule:
            log.warning("job %r is not watched for lateness: %s", row.job, error)
