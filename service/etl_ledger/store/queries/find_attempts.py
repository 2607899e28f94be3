"""Finding the attempts of runs, each with its own error. job_control has only that of the attempt that it shows."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Table, case, exists, func, select

from etl_ledger.events.model import COUNTS
from etl_ledger.events.validity import EARLIEST
from etl_ledger.rules.incidents import mending
from etl_ledger.rules.incidents.attempt import Attempt, AttemptKey
from etl_ledger.rules.incidents.kinds import NOT_LOADED
from etl_ledger.rules.incidents.model import Finding, Job
from etl_ledger.rules.run_state import ENDS
from etl_ledger.rules.statuses import FAILURES, REPORTED_FAILURES, RunStatus
from etl_ledger.store.db import sql
from etl_ledger.store.db.row_locks import read_as, select_as
from etl_ledger.store.ingest.event_log import between, of_run
from etl_ledger.store.queries import cut_offs
from etl_ledger.store.queries.find_incidents import StoredFinding
from etl_ledger.store.queries.find_rejects import owned_by
from etl_ledger.store.queries.find_runs import RunFilter, cut_for_list
from etl_ledger.store.queries.results import AnyRow, from_columns
from etl_ledger.store.tables import findings, job_attempts, job_control, job_events, job_steps, jobs

MAX_TRACE_LENGTH = 20_000
_MOST_RUNNING = 1000

_a, _c, _e = job_attempts.c, job_control.c, job_events.c
_KEY = (_a.job, _a.run_id, _a.since)
_ITS_RUN = (_c.job == _a.job) & (_c.run_id == _a.run_id)
_IS_SHOWN = (_a.since == _c.attempt_since) | (_c.attempt_since.is_(None) & (_a.since == EARLIEST))
_STEP_SUCCEEDED = exists().where(
    job_steps.c.job == _c.job,
    job_steps.c.run_id == _c.run_id,
    job_steps.c.step == _c.last_step,
    job_steps.c.status == RunStatus.SUCCEEDED,
)


class RunAttempt(Struct, frozen=True):
    """One start of a run, and what came of it. Its events are those from `since` to `until`; null is unbounded.

    `step` is the one that failed, or else the last that ran; `step_succeeded` says that it ended well, so that a
    failure came after it. `purged` says that its own error has been removed by a purge.
    """

    job: str
    run_id: str
    number: int
    since: datetime | None
    until: datetime | None
    batch_id: str | None
    part: str | None
    run_kind: str
    status: RunStatus
    status_code: int | None
    started_at: datetime
    ended_at: datetime | None
    last_event_at: datetime
    rows_read: int | None
    rows_written: int | None
    rows_rejected: int | None
    rows_filtered: int | None
    step: str | None
    step_succeeded: bool
    message: str | None
    sql_state: str | None
    stack_trace: str | None
    log_url: str | None
    purged: bool

    @property
    def key(self) -> AttemptKey:
        return self.job, self.run_id, self.since or EARLIEST

    @property
    def failed_step(self) -> str | None:
        return self.step if self.status in FAILURES and not self.step_succeeded else None

    @property
    def duration_seconds(self) -> float | None:
        return max(0.0, (self.ended_at - self.started_at).total_seconds()) if self.ended_at else None


class ShownAttempt(NamedTuple):
    """The attempt that job_control shows: its bounds, as RunAttempt has them, and the step in which it failed."""

    since: datetime | None
    until: datetime | None
    failed_step: str | None


class StepCounts(Struct, frozen=True):
    rows_read: int | None
    rows_written: int | None
    rows_rejected: int | None
    rows_filtered: int | None


def _texts(table: Table) -> list[Any]:
    trace = func.substr(table.c.stack_trace, 1, MAX_TRACE_LENGTH).label("stack_trace")
    return [cut_for_list(table.c.message), cut_for_list(table.c.sql_state), trace]


def get(conn: Connection, keys: Collection[AttemptKey]) -> dict[AttemptKey, RunAttempt]:
    other = job_attempts.alias("other").c
    same_run = (other.job == _a.job) & (other.run_id == _a.run_id)
    number = select(func.count()).where(same_run, other.since <= _a.since).scalar_subquery()
    until = select(func.min(other.since)).where(same_run, other.since > _a.since).scalar_subquery()
    names = ("batch_id", "part", "run_kind", "status", "status_code", "first_at", "last_at", *COUNTS)
    query = select(*_KEY, *(_a[name] for name in names), number.label("number"), until.label("until"))
    query = query.add_columns(_IS_SHOWN.label("is_shown"), _c.last_step.label("step"), cut_for_list(_c.log_url))
    query = query.add_columns(_STEP_SUCCEEDED.label("step_succeeded"))
    query = query.add_columns(*_texts(job_control)).join_from(job_attempts, job_control, _ITS_RUN)
    found = {}
    for chunk in sql.chunks(sorted(set(keys)), 200):
        runs = sql.one_of_runs(job_attempts, [key[:2] for key in chunk])
        for row in conn.execute(query.where(runs, _a.since.in_({key[2] for key in chunk}))).all():
            if (key := (row.job, row.run_id, row.since)) in chunk:
                found[key] = _attempt(conn, row)
    return found


def _attempt(conn: Connection, row: AnyRow) -> RunAttempt:
    own = [of_run(job_events, (row.job, row.run_id)), *between(job_events, row.since, row.until)]
    said: dict[str, Any] = {"purged": False} if row.is_shown else _error(conn, row, own)
    if said.get("message", row.message) == cut_offs.PURGED:
        said |= {"purged": True, "message": None, "stack_trace": None}
    if row.number > 1 or row.until:
        latest = select(cut_for_list(_e.log_url)).where(*own, _e.log_url.is_not(None)).order_by(_e.occurred_at.desc())
        said["log_url"] = conn.scalar(latest.limit(1)) or (row.log_url if row.is_shown else None)
    return from_columns(
        RunAttempt,
        row,
        since=None if row.since == EARLIEST else row.since,
        status=RunStatus(row.status),
        started_at=row.first_at,
        ended_at=row.last_at if row.status in ENDS else None,
        last_event_at=row.last_at,
        **said,
    )


def _error(conn: Connection, row: AnyRow, own: Sequence[ColumnElement[bool]]) -> dict[str, Any]:
    """From its events, chosen as they were when job_control showed this attempt."""
    events = select(_e.step, _e.status, *_texts(job_events)).where(*own).limit(1)
    end = conn.execute(events.where(_e.step.is_(None), _e.status == row.status).order_by(_e.occurred_at)).first()
    again = job_events.alias("again")
    restarted = exists().where(of_run(again, (row.job, row.run_id)), again.c.step == _e.step)  # type: ignore[arg-type]
    restarted = restarted.where(again.c.status == "STARTED", again.c.occurred_at > _e.occurred_at)
    restarted = restarted.where(*([again.c.occurred_at < row.until] if row.until else []))
    steps = events.where(_e.step.is_not(None))
    other_message = func.coalesce(cut_for_list(_e.message), "") != ((end and end.message) or "")
    failed = steps.where(_e.status.in_(REPORTED_FAILURES), ~restarted)
    failed_step = conn.execute(failed.order_by(_e.status.desc(), other_message, _e.occurred_at, _e.step)).first()
    ran = steps.where(_e.status != "SKIPPED")
    step = failed_step or conn.execute(ran.order_by(_e.occurred_at.desc(), _e.step, _e.status == "STARTED")).first()
    teller = end or (failed_step if row.status in REPORTED_FAILURES else None)  # a failed step fails a success
    cut_off = None if end or step else cut_offs.last_cut_off(conn, row.job)
    return {
        **{name: teller and getattr(teller, name) for name in ("message", "sql_state", "stack_trace")},
        "step": step and step.step,
        "step_succeeded": bool(step and step.status == "SUCCEEDED"),
        "purged": bool(cut_off and row.last_at < cut_off and not conn.execute(events).first()),
    }


def _in_order(conn: Connection, rows: Iterable[Sequence[Any]]) -> list[RunAttempt]:
    keys = [(job, run_id, since) for job, run_id, since in rows]
    return list(map(get(conn, keys).__getitem__, keys))


def of_one_run(conn: Connection, job: str, run_id: str, most: int) -> list[RunAttempt]:
    """The latest first."""
    query = select(*_KEY).where(of_run(job_attempts, (job, run_id))).order_by(_a.since.desc())
    return _in_order(conn, conn.execute(query.limit(most)))


def shown(conn: Connection, job: str, run_id: str) -> ShownAttempt:
    failed_step = case((_c.status.in_(FAILURES) & ~_STEP_SUCCEEDED, _c.last_step))
    query = select(_c.attempt_since, _c.attempt_until, failed_step).where(of_run(job_control, (job, run_id)))
    return ShownAttempt(*conn.execute(query).one())


def failed_and_retried(conn: Connection, wanted: RunFilter, most: int) -> tuple[list[RunAttempt], int]:
    """The failed attempts that their runs show no longer, the latest first; and how many there are."""
    # Naming the jobs lets the index on job and status pass over the successes.
    whose = owned_by(_a.job, wanted.owner) or [_a.job.in_(select(jobs.c.job))]
    query = select(*_KEY).join_from(job_attempts, job_control, _ITS_RUN)
    query = query.where(*whose, _a.status.in_(FAILURES), _a.since < _c.attempt_since)
    query = query.where(
        *([_a.batch_id == wanted.batch_id] if wanted.batch_id else []),
        *([_a.last_at >= wanted.since] if wanted.since else []),
        *([_a.last_at < wanted.until] if wanted.until else []),
    )
    total = conn.execute(select(func.count()).select_from(query.subquery())).scalar_one()
    return _in_order(conn, conn.execute(query.order_by(_a.last_at.desc()).limit(most)) if total else []), total


def retries_in_progress(conn: Connection, about: Sequence[StoredFinding]) -> list[AttemptKey]:
    """The running attempts that do the work of these findings again."""
    ids = [finding.id for finding in about if finding.kind in NOT_LOADED and not finding.mended_at]
    failures = read_as(Finding, conn, select_as(Finding, findings).where(sql.one_of(conn, findings.c.id, ids)))
    names = list({failure.job for failure in failures})
    declared = conn.execute(select(jobs.c.job, jobs.c.cumulative).where(sql.one_of(conn, jobs.c.job, names)))
    known = {name: Job(job=name, cumulative=cumulative) for name, cumulative in declared}
    running = select_as(Attempt, job_attempts).where(sql.one_of(conn, _a.job, names), _a.status == RunStatus.RUNNING)

    def retries(attempt: Attempt, failure: Finding) -> bool:
        job = known[failure.job]
        same_line = attempt.job == job.job and mending.line_of_work(job, attempt) == mending.line_of_work(job, failure)
        return same_line and mending.is_retry(attempt, failure)

    found = read_as(Attempt, conn, running.order_by(_a.began_at.desc()).limit(_MOST_RUNNING))
    return [attempt.key for attempt in found if any(retries(attempt, failure) for failure in failures)]


def menders(conn: Connection, about: Iterable[StoredFinding]) -> list[AttemptKey]:
    """A finding names only the run that mended it. Of that run's successes, it is the one that ended then."""
    found = []
    for job, run_id, moment in {(f.job, f.mended_by, f.mended_at) for f in about if f.mended_by}:
        query = select(_a.since).where(of_run(job_attempts, (job, run_id)), _a.status == RunStatus.SUCCEEDED).limit(1)
        since = conn.scalar(query.where(_a.last_at >= moment).order_by(_a.since))
        if since := since or conn.scalar(query.order_by(_a.since.desc())):
            found.append((job, run_id, since))
    return found


def step_counts(conn: Connection, attempt: RunAttempt) -> StepCounts | None:
    """What the attempt's `step` said of its rows."""
    run, s = (attempt.job, attempt.run_id), job_steps.c
    stored = select_as(StepCounts, job_steps).where(of_run(job_steps, run), s.step == attempt.step)
    stored = stored.where(
        s.last_event_at >= attempt.key[2], *([s.last_event_at < attempt.until] if attempt.until else [])
    )
    said = select_as(StepCounts, job_events).where(of_run(job_events, run), _e.step == attempt.step)
    said = said.where(*between(job_events, attempt.since, attempt.until)).order_by(_e.occurred_at.desc()).limit(1)
    return next(iter(read_as(StepCounts, conn, stored) or read_as(StepCounts, conn, said)), None)
