"""The totals of many runs, and their commonest causes of rejects, for a report or a batch."""

from collections.abc import Sequence
from typing import Any, Self

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Double, Select, case, cast, func, select, tuple_

from etl_ledger.rules.statuses import FAILURES, RunStatus
from etl_ledger.store.queries.find_runs import RunFilter, conditions_of
from etl_ledger.store.queries.results import AnyRow, Cause, JobCause, from_columns, reject_ratio
from etl_ledger.store.tables import job_control, reject_causes

_c = job_control.c


class Totals(Struct, frozen=True):
    """`completeness` is rows written over rows read and not filtered, in the runs that gave both read and written."""

    runs: int
    failures: int
    rows_read: int | None
    rows_written: int | None
    rejected: int
    unaccounted_rows: int
    missing_rejects: int
    reject_ratio: float | None
    completeness: float | None

    @classmethod
    def from_row(cls, row: AnyRow) -> Self:
        counts = ("runs", "failures", "rejected", "unaccounted_rows", "missing_rejects")
        read, written = (None if value is None else int(value) for value in (row.rows_read, row.rows_written))
        return from_columns(
            cls,
            row,
            **{name: int(getattr(row, name) or 0) for name in counts},
            rows_read=read,
            rows_written=written,
            reject_ratio=reject_ratio(int(row.rejected_of_read or 0), read),
            completeness=row.written_of_due / row.due if (row.due or 0) > 0 else None,
        )


class JobTotals(Totals, frozen=True):
    job: str


def of_all(conn: Connection, wanted: RunFilter) -> Totals:
    return Totals.from_row(conn.execute(_sums(wanted)).one())


def of_each_job(conn: Connection, wanted: RunFilter) -> list[JobTotals]:
    query = _sums(wanted).add_columns(_c.job).group_by(_c.job).order_by(_c.job)
    return list(map(JobTotals.from_row, conn.execute(query)))


def _sums(wanted: RunFilter) -> Select[Any]:
    """This repeats rules/balance.py in SQL, since a report may cover millions of runs. A test holds the two equal."""
    declared, stored = func.coalesce(_c.rows_rejected, 0), _c.rejects_stored
    rejected = case((declared > stored, declared), else_=stored)
    difference = _c.rows_read - _c.rows_written - rejected - _c.rows_filtered
    must_balance = (_c.status == RunStatus.SUCCEEDED) & _c.rows_rejected.is_not(None)
    counted = _c.rows_read.is_not(None) & _c.rows_written.is_not(None)
    figures: dict[str, Any] = {
        "runs": 1,
        "failures": case((_c.status.in_(FAILURES), 1)),
        "rows_read": _c.rows_read,
        "rows_written": _c.rows_written,
        "rejected": rejected,
        "unaccounted_rows": case((must_balance, func.abs(difference))),
        "missing_rejects": rejected - stored,
        # The two sides of each ratio, from the runs that gave both.
        "rejected_of_read": case((_c.rows_read > 0, rejected)),
        "written_of_due": case((counted, _c.rows_written)),
        "due": case((counted, _c.rows_read - func.coalesce(_c.rows_filtered, 0))),
    }
    # As floats, since SQLite fails a sum of integers that overflows.
    query = select(*(func.sum(cast(figure, Double)).label(name) for name, figure in figures.items()))
    return query.select_from(job_control).where(*conditions_of(wanted))


def causes_of_run(conn: Connection, job: str, run_id: str, limit: int) -> list[Cause]:
    this_run = (reject_causes.c.job == job) & (reject_causes.c.run_id == run_id)
    return list(map(Cause.from_row, _commonest(conn, this_run, [], limit)))


def top_causes(conn: Connection, wanted: RunFilter, limit: int) -> list[JobCause]:
    runs = select(_c.job, _c.run_id).where(*conditions_of(wanted))
    these_runs = tuple_(reject_causes.c.job, reject_causes.c.run_id).in_(runs)
    return list(map(JobCause.from_row, _commonest(conn, these_runs, ["job"], limit)))


def _commonest(conn: Connection, where: ColumnElement[bool], also_by: list[str], limit: int) -> Sequence[AnyRow]:
    """A reject counts under each of its errors."""
    names = [reject_causes.c[name] for name in (*also_by, "step", "code", "field", "disposition")]
    count = func.sum(reject_causes.c.rejects).label("rejects")
    query = select(*names, count).where(where).group_by(*names)
    return conn.execute(query.order_by(count.desc(), *(func.coalesce(name, "") for name in names)).limit(limit)).all()
