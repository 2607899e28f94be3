"""What is wrong with one attempt of a run."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from etl_ledger.events.connect import CONNECT_RUN
from etl_ledger.events.validity import MAX_COUNT
from etl_ledger.rules.incidents.attempt import CTRL_C, Attempt
from etl_ledger.rules.incidents.kinds import Kind
from etl_ledger.rules.incidents.model import Job
from etl_ledger.rules.incidents.usual import Usual, rows_of
from etl_ledger.rules.statuses import FAILURES, REPORTED_FAILURES, RunStatus

ALL_REJECTED_FROM = 100  # rows
HUNG_FROM = timedelta(hours=1)
HUNG_TIMES_LONGEST = 5
FEWER_ROWS_SHARE = 0.2
FEWER_ROWS_FROM = 50  # usual rows; fewer vary by chance

SURGE_MINUTES = timedelta(minutes=15)
SURGE_AFTER = timedelta(minutes=30)
SURGE_FROM = 10  # rejects
SURGE_TIMES_USUAL = 10


class Fault(NamedTuple):
    kind: Kind
    at: datetime
    figure: float | None = None
    bound: float | None = None


def faults(job: Job, usual: Usual, attempt: Attempt, now: datetime, surge_bound: float | None) -> Iterator[Fault]:
    """`surge_bound` is that of its surge of rejects, if one is going on."""
    if attempt.status in REPORTED_FAILURES:
        by_hand = attempt.status is RunStatus.ABORTED and attempt.status_code == CTRL_C
        yield Fault(Kind.INTERRUPTED if by_hand else Kind.FAILED, attempt.ended_at)
    elif attempt.status is RunStatus.LOST:
        yield Fault(Kind.LOST, attempt.lost_at or attempt.ended_at)
    elif attempt.status is RunStatus.SUCCEEDED and not attempt.overruled:
        if (limit := duration_limit(usual, attempt)) is not None and attempt.duration > limit:
            yield Fault(Kind.TOO_LONG, attempt.ended_at, attempt.duration.total_seconds(), limit.total_seconds())
        yield from _of_rows(usual, attempt)
        yield from _of_rejects(job, attempt)
    elif attempt.status in (RunStatus.RUNNING, RunStatus.UNKNOWN):
        if (deadline := too_long_at(usual, attempt)) and now > deadline:
            limit = duration_limit(usual, attempt) or timedelta(0)
            yield Fault(Kind.TOO_LONG, deadline, None, limit.total_seconds())
        yield from _surge(job, usual, attempt, now, surge_bound)


def may_not_have_loaded(attempt: Attempt) -> bool:
    """False where `faults` is sure to give none of the NOT_LOADED kinds, whatever is usual for the job."""
    if attempt.status is RunStatus.SUCCEEDED:
        return attempt.min_rows is not None or attempt.balance.rejected >= ALL_REJECTED_FROM
    return attempt.status in FAILURES


def duration_limit(usual: Usual, attempt: Attempt) -> timedelta | None:
    if attempt.max_duration_seconds is not None:
        return timedelta(seconds=attempt.max_duration_seconds)
    longest = usual.longest(attempt) if attempt.run_kind == usual.run_kind else None
    return None if longest is None else max(HUNG_FROM, longest * HUNG_TIMES_LONGEST)


def too_long_at(usual: Usual, attempt: Attempt) -> datetime | None:
    """When a running attempt passes its limit. Its own events measure the time so far, whatever its clock says."""
    limit = duration_limit(usual, attempt) if attempt.status is RunStatus.RUNNING else None
    return None if limit is None else attempt.last_arrived_at + limit - attempt.duration


def _of_rows(usual: Usual, attempt: Attempt) -> Iterator[Fault]:
    if attempt.run_kind != usual.run_kind:  # a repair or an import is small by nature
        return
    rows = rows_of(attempt)
    if attempt.min_rows is not None:
        # A job that adds up its rows file by file has no count when no file came.
        if (rows is not None or usual.counts_rows) and (rows or 0) < attempt.min_rows:
            yield Fault(Kind.TOO_FEW_ROWS, attempt.ended_at, rows, attempt.min_rows)
    elif rows is not None:
        typical = usual.rows(attempt) or 0
        if typical >= FEWER_ROWS_FROM and rows < typical * FEWER_ROWS_SHARE:
            yield Fault(Kind.FEWER_ROWS, attempt.ended_at, rows, typical)


def _of_rejects(job: Job, attempt: Attempt) -> Iterator[Fault]:
    counts, read, at = attempt.balance, attempt.rows_read, attempt.ended_at
    # A repair only tries rows again, whichever tool reports them.
    excused = MAX_COUNT if attempt.run_kind == "REPAIR" else attempt.rejects_excused
    counted = counts.rejected - min(excused, counts.rejected)
    # Rows that failed a test were loaded, so they count towards the limits and are no part of the balance.
    checks = job.failed_checks.get(attempt.key, ())
    failures = max(sum(check.failures for check in checks) - max(excused - counts.rejected, 0), 0)
    shares = [min(check.failures, failures) / check.rows for check in checks if check.rows]
    ratio = max([*shares, counted / read if read else 0.0])
    # A row may be rejected by two steps, so the counts alone do not show that none was loaded.
    none_loaded = attempt.rows_written == 0 if read is None else counts.rejected >= read and not attempt.rows_written
    if none_loaded and counted >= ALL_REJECTED_FROM:
        yield Fault(Kind.ALL_REJECTED, at, counts.rejected)
    elif (read or shares) and ratio > job.reject_ratio_limit:
        yield Fault(Kind.REJECT_RATIO, at, ratio, job.reject_ratio_limit)
    elif job.max_rejects is not None and counted + failures > job.max_rejects:
        yield Fault(Kind.REJECT_COUNT, at, counted + failures, job.max_rejects)
    if counts.unaccounted:
        yield Fault(Kind.UNBALANCED, at, counts.unaccounted)
    if counts.missing_rejects:
        yield Fault(Kind.REJECTS_MISSING, at, counts.missing_rejects)


def _surge(job: Job, usual: Usual, attempt: Attempt, now: datetime, bound: float | None) -> Iterator[Fault]:
    """A run that does not end is judged by its recent minutes."""
    own_time = attempt.own_time(now)
    age, start = own_time - attempt.first_at, own_time - SURGE_MINUTES
    if attempt.run_id == CONNECT_RUN:  # the connector has been running since before its first dead letter
        age = max(age, SURGE_AFTER)
    rejected = sum(minute.rejected - minute.excused for minute in attempt.minutes if minute.start >= start)
    if age < SURGE_AFTER or rejected <= 0 or attempt.run_kind == "REPAIR":
        return
    read_before = [m.rows_read for m in attempt.minutes if m.start < start and m.rows_read is not None]
    if job.max_rejects is not None and rejected > job.max_rejects:
        bound = job.max_rejects
    elif attempt.rows_read is not None and read_before:
        bound = max((attempt.rows_read - read_before[-1]) * job.reject_ratio_limit, SURGE_FROM - 1)
    elif (longest := usual.longest(attempt)) is not None and age < longest * HUNG_TIMES_LONGEST:
        return  # a load that will end may reject all of its bad rows in one of its steps
    elif bound is None:  # or else the surge itself would soon raise the usual rate
        earlier = max(attempt.rejects_stored - attempt.rejects_excused - rejected, 0)
        bound = max(SURGE_TIMES_USUAL * earlier * (SURGE_MINUTES / (age - SURGE_MINUTES)), 2 * SURGE_FROM)
    if rejected > bound:
        yield Fault(Kind.SURGING, now, rejected, bound)
