"""Which runs' rows count: not a repair's, and not those of a run whose work another run did again."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Interval,
    Select,
    bindparam,
    case,
    exists,
    func,
    literal,
    select,
)

from etl_ledger.rules.statuses import FAILURES, OUTCOMES, RunStatus
from etl_ledger.store.db import sql
from etl_ledger.store.queries.find_runs import is_repair, kind_of
from etl_ledger.store.tables import job_control, reject_causes

# With no batch, only time can tell a retry from the next night's load.
RETRY_WITHIN = timedelta(hours=12)
_LONGEST_RETRY = timedelta(days=7)  # it only bounds the search

_c, _g = job_control.c, reject_causes.c

Conditions = Sequence[ColumnElement[bool]]  # on job_control


def done_again(conn: Connection, runs: Conditions, job: str | None = None) -> set[int]:
    """The ids of the runs whose work a later run did again, of these and perhaps of others in their batches.

    The later run need not be among these. If they are all of one `job`, say so, and less is read.
    """
    found = set(conn.scalars(_with_no_batch(conn, runs)))
    # Given the batches by name, PostgreSQL reads only their runs.
    for batches in sql.chunks(conn.scalars(select(_c.batch_id).where(*runs, _c.batch_id != "").distinct()).all()):
        found.update(conn.scalars(_in_batches(conn, batches, job)))
    return found


def among(ids: Collection[int]) -> ColumnElement[bool]:
    # Written into the statement, since there may be more than SQLite takes parameters.
    return _c.id.in_(bindparam(None, sorted(ids), _c.id.type, expanding=True, literal_execute=True))


def counts(again: Collection[int]) -> ColumnElement[bool]:
    """Whether a run's rows count, given what `done_again` found."""
    return ~is_repair(job_control) & ~among(again)


def _began(run: FromClause) -> ColumnElement[Any]:
    return func.coalesce(run.c.started_at, run.c.first_event_at)


def _ended(run: FromClause) -> ColumnElement[Any]:
    return func.coalesce(run.c.ended_at, run.c.last_event_at)


def _had_work(run: FromClause) -> ColumnElement[bool]:
    return run.c.status.in_([RunStatus.RUNNING, *OUTCOMES])


def _parent_run(run: FromClause) -> ColumnElement[Any]:
    """Null unless it began in its parent's last attempt."""
    parent = job_control.alias("parent").c
    its_own = (parent.job == run.c.parent_job) & (parent.run_id == run.c.parent_run_id)
    in_attempt = parent.attempt_since.is_(None) | (parent.attempt_since <= _began(run))
    return select(parent.id).where(its_own, in_attempt).scalar_subquery()


def _in_batches(conn: Connection, batches: Sequence[str], job: str | None) -> Select[Any]:
    """A failure gives way to any later run of its work. A success does so only to one that read as many rows.

    Successes that read different numbers have most likely loaded different rows, as an hourly load of a day does.
    """
    one = job_control.alias("one")
    work = [one.c.batch_id, one.c.job, one.c.part, kind_of(one)]
    succeeded = (one.c.status == RunStatus.SUCCEEDED) & (one.c.rows_read > 0)
    retry = func.max(case((_had_work(one), _began(one)))).over(partition_by=work)
    # Chunks of one size that one run has started, or files of one length, are not each other's reruns.
    source = select(func.min(_g.source)).where(_g.job == one.c.job, _g.run_id == one.c.run_id).scalar_subquery()
    parent_run, alike = _parent_run(one), [*work, one.c.rows_read]

    def of_the_last(value: ColumnElement[Any]) -> ColumnElement[Any]:
        order = [case((succeeded, 0), else_=1), _began(one).desc()]
        return func.first_value(value).over(partition_by=alike, order_by=order)

    began = case((succeeded, _began(one)))
    rerun = case(
        (one.c.part.is_(None) & (parent_run == of_the_last(parent_run)), None),
        (source != of_the_last(source), func.max(began).over(partition_by=[*alike, source])),
        else_=func.max(began).over(partition_by=alike),
    )
    again = case((one.c.status.in_(FAILURES), retry), (succeeded, rerun))
    query = select(one.c.id, _began(one).label("began"), _ended(one).label("ended"), again.label("again"))
    query = query.where(sql.one_of(conn, one.c.batch_id, batches), ~is_repair(one))
    found = query.where(*([one.c.job == job] if job else [])).subquery().c
    return select(found.id).where(found.again > found.began, found.again >= found.ended)


def _with_no_batch(conn: Connection, runs: Conditions) -> Select[Any]:
    later, ended = job_control.alias("later"), _ended(job_control)

    def after(length: timedelta) -> ColumnElement[Any]:
        if sql.is_postgres(conn):
            return ended + literal(length, Interval)
        return func.datetime(ended, f"+{length.total_seconds()} seconds")

    retry = exists().where(
        later.c.job == _c.job,
        later.c.last_event_at.between(ended, after(_LONGEST_RETRY)),
        later.c.batch_id.is_not_distinct_from(_c.batch_id),
        later.c.part.is_not_distinct_from(_c.part),
        kind_of(later) == kind_of(job_control),
        _had_work(later),
        _began(later) > _began(job_control),
        _began(later).between(ended, after(RETRY_WITHIN)),
    )
    # As a value, so that PostgreSQL stops at each failure's first retry and does not join all of a job's runs.
    is_retried = case((retry, 1), else_=0) == 1
    failed = [_c.status.in_(FAILURES), func.coalesce(_c.batch_id, "") == "", ~is_repair(job_control)]
    return select(_c.id).where(*runs, *failed, is_retried)
