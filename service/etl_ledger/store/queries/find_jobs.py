"""How each job stands, read from totals alone. The metrics and the console judge by the same rules."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, and_, func, select

from etl_ledger.rules.balance import Balance, balance, rejected_rows
from etl_ledger.rules.statuses import FAILURES, REPORTED_FAILURES, RunStatus
from etl_ledger.settings import Settings
from etl_ledger.store.ingest import offsets
from etl_ledger.store.ingest.jobs import DEFAULT_MAX_REJECT_RATIO
from etl_ledger.store.tables import job_control, jobs

_RUN_COLUMNS = (
    *("run_id", "status", "started_at", "ended_at", "acknowledged_at", "status_received_at", "last_event_at"),
    *("rows_read", "rows_written", "rows_rejected", "rows_filtered", "rejects_stored"),
)


def balance_of(run: Any) -> Balance:
    """Of a job_control row."""
    counts = (run.rows_read, run.rows_written, run.rows_rejected, run.rows_filtered)
    return balance(run.status, *counts, int(run.rejects_stored or 0))


def rejected(run: Any) -> int:
    return rejected_rows(run.rows_rejected, int(run.rejects_stored))


def reject_ratio(run: Any) -> float | None:
    return rejected(run) / run.rows_read if run.rows_read else None


def unaccounted_rows(run: Any) -> int | None:
    return balance_of(run).unaccounted


def duration(run: Any) -> float | None:
    return max(0.0, (run.ended_at - run.started_at).total_seconds()) if run.ended_at and run.started_at else None


@dataclass(frozen=True)
class JobHealth:
    """`row` has the job's own columns and its last run's, which are null if it has had none."""

    row: Any
    running: int
    running_since: datetime | None
    overdue: bool
    missing_rejects: int | None

    @property
    def acknowledged(self) -> bool:
        return self.row.acknowledged_at is not None

    @property
    def failed(self) -> bool:
        return self.row.status in REPORTED_FAILURES and not self.acknowledged

    @property
    def lost(self) -> bool:
        return self.row.status == "LOST" and not self.acknowledged

    @property
    def covered_by_parent(self) -> bool:
        """Its last run's parent may still retry it, or raises the alert itself."""
        return self.row.parent_status in (RunStatus.RUNNING, *FAILURES)

    @property
    def max_reject_ratio(self) -> float:
        declared: float | None = self.row.max_reject_ratio
        return DEFAULT_MAX_REJECT_RATIO if declared is None else declared

    @property
    def over_limit(self) -> bool:
        row = self.row
        if not row.status or self.acknowledged:
            return False
        too_many = row.max_rejects is not None and rejected(row) > row.max_rejects
        return too_many or (reject_ratio(row) or 0) > self.max_reject_ratio

    @property
    def troubled(self) -> bool:
        """Whether it is late, or its last run deserves an alert."""
        unbalanced = bool(unaccounted_rows(self.row) or self.missing_rejects) and not self.acknowledged
        return self.failed or self.lost or self.overdue or self.over_limit or unbalanced


def job_health(conn: Connection, settings: Settings, job: str | None = None) -> list[JobHealth]:
    """Every job that is not retired, by name; or the one job, retired or not."""
    run, parent = job_control, job_control.alias("parent")
    # A run that names itself as its parent, or whose parent is retired, would leave no one to raise the alert.
    retired = jobs.alias("retired")
    is_parent = and_(
        parent.c.job == run.c.parent_job,
        parent.c.run_id == run.c.parent_run_id,
        parent.c.id != run.c.id,
        parent.c.job.not_in(select(retired.c.job).where(retired.c.retired_at.is_not(None))),
    )
    own = [column for column in jobs.c if column.name not in ("declared", "rows_read")]
    query = (
        select(*own, jobs.c.rows_read.label("rows_read_total"), *(run.c[name] for name in _RUN_COLUMNS))
        .add_columns(parent.c.status.label("parent_status"))
        .outerjoin_from(jobs, run, run.c.id == jobs.c.last_run)
        .outerjoin(parent, is_parent)
        .where(jobs.c.job == job if job else jobs.c.retired_at.is_(None))
        .order_by(jobs.c.job)
    )
    since = func.min(func.coalesce(run.c.started_at, run.c.first_event_at))
    in_progress = select(run.c.job, func.count(), since).where(run.c.status == "RUNNING").group_by(run.c.job)
    running = {name: (count, moment) for name, count, moment in conn.execute(in_progress)}
    status_clock = offsets.clock(conn, settings.status_topics)
    rejects_clock = offsets.clock(conn, [settings.rejects_topic])
    grace = timedelta(seconds=settings.overdue_grace_seconds)

    found = []
    for row in conn.execute(query):
        overdue = bool(row.due_at and status_clock and status_clock > row.due_at + grace)
        caught_up = rejects_clock and row.status_received_at and rejects_clock > row.status_received_at
        judged = caught_up and row.rows_rejected is not None
        missing = balance_of(row).missing_rejects if judged else None
        count, moment = running.get(row.job, (0, None))
        found.append(JobHealth(row, count, moment, overdue, missing))
    return found


def owners(conn: Connection) -> list[str]:
    query = select(jobs.c.owner).where(jobs.c.owner != "").distinct().order_by(jobs.c.owner)
    return list(conn.execute(query).scalars())
