"""How each job stands, read from its own row and its last run's, for the metrics and the console."""

from datetime import datetime, timedelta
from operator import attrgetter
from typing import Self

from msgspec import Struct
from sqlalchemy import Connection, and_, func, select

from etl_ledger.rules import attention
from etl_ledger.rules.attention import Outcome, ProblemKind
from etl_ledger.rules.incidents.model import DEFAULT_MAX_REJECT_RATIO
from etl_ledger.rules.statuses import FAILURES, RunStatus
from etl_ledger.settings import Settings
from etl_ledger.store.ingest import offsets
from etl_ledger.store.queries.results import (
    AnyRow,
    balance_of,
    duration_of,
    from_columns,
    reject_ratio,
)
from etl_ledger.store.tables import job_control, jobs

_RUN_COLUMNS = (
    *("run_id", "status", "started_at", "ended_at", "acknowledged_at", "status_received_at", "last_event_at"),
    *("rows_read", "rows_written", "rows_rejected", "rows_filtered", "rejects_stored"),
)


RUN_ENDS = ("succeeded", "failed", "aborted", "skipped", "lost")  # jobs has a counter runs_<end> for each

_runs_ended = attrgetter(*(f"runs_{end}" for end in RUN_ENDS))


class LastRun(Struct, frozen=True):
    """The run that a job's alerts are about: the last that ended or was lost, SKIPPED aside."""

    id: int
    run_id: str
    last_event_at: datetime
    duration_seconds: float | None
    covered_by_parent: bool  # its parent may still retry it, or raises the alert itself
    outcome: Outcome

    @classmethod
    def from_row(cls, row: AnyRow, rejects_read_through: datetime | None) -> Self:
        counts = balance_of(row)
        # Rejects have a topic of their own, so none is missing until that has been read past the run's end.
        caught_up = rejects_read_through and row.status_received_at and rejects_read_through > row.status_received_at
        outcome = Outcome(
            status=RunStatus(row.status),
            acknowledged=row.acknowledged_at is not None,
            rejected=counts.rejected,
            reject_ratio=reject_ratio(counts.rejected, row.rows_read),
            unaccounted_rows=counts.unaccounted,
            missing_rejects=counts.missing_rejects if caught_up and row.rows_rejected is not None else None,
        )
        covered = row.parent_status in (RunStatus.RUNNING, *FAILURES)
        return cls(row.last_run, row.run_id, row.last_event_at, duration_of(row), covered, outcome)


class JobHealth(Struct, frozen=True):
    job: str
    owner: str | None
    schedule: str | None
    schedule_error: str | None
    due_at: datetime | None
    overdue: bool
    max_reject_ratio: float
    max_rejects: int | None
    last_success_at: datetime | None
    last_failure_at: datetime | None
    retired_at: datetime | None
    overflow: bool  # it first reported when the cap on jobs in /metrics had been reached
    rows_read_total: int
    runs_ended: tuple[int, ...]  # for each of RUN_ENDS
    running: int
    running_since: datetime | None
    last_run: LastRun | None
    problems: list[ProblemKind]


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
        last = LastRun.from_row(row, rejects_clock) if row.status else None
        limit = DEFAULT_MAX_REJECT_RATIO if row.max_reject_ratio is None else row.max_reject_ratio
        problems = attention.problems(
            last.outcome if last else None,
            max_reject_ratio=limit,
            max_rejects=row.max_rejects,
            overdue=overdue,
            bad_schedule=bool(row.schedule_error),
        )
        count, moment = running.get(row.job, (0, None))
        derived = {"overdue": overdue, "max_reject_ratio": limit, "last_run": last, "problems": problems}
        found.append(
            from_columns(JobHealth, row, **derived, running=count, running_since=moment, runs_ended=_runs_ended(row))
        )
    return found


def owners(conn: Connection) -> list[str]:
    query = select(jobs.c.owner).where(jobs.c.owner != "").distinct().order_by(jobs.c.owner)
    return list(conn.execute(query).scalars())
