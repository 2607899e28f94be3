"""The totals of many runs, for a report or a batch."""

from typing import Any

from sqlalchemy import Connection, Double, case, cast, func, select

from etl_ledger.rules.statuses import FAILURES
from etl_ledger.store.queries.find_runs import RunFilter, conditions_of
from etl_ledger.store.tables import job_control

_c = job_control.c


def sums(conn: Connection, wanted: RunFilter, *, by_job: bool = False) -> list[dict[str, Any]]:
    """One row, or one a job. It agrees with health.rejected and health.unaccounted_rows."""
    declared, stored = func.coalesce(_c.rows_rejected, 0), _c.rejects_stored
    rejected = case((declared > stored, declared), else_=stored)
    left_over = _c.rows_read - _c.rows_written - rejected - _c.rows_filtered
    counted = _c.rows_read.is_not(None) & _c.rows_written.is_not(None)
    figures: dict[str, Any] = {
        "runs": 1,
        "failures": case((_c.status.in_(FAILURES), 1)),
        "rows_read": _c.rows_read,
        "rows_written": _c.rows_written,
        "rejected": rejected,
        "unaccounted_rows": case(((_c.status == "SUCCEEDED") & _c.rows_rejected.is_not(None), func.abs(left_over))),
        "missing_rejects": rejected - stored,
        # The two sides of each ratio, from the runs that gave both.
        "_rejected": case((_c.rows_read > 0, rejected)),
        "_written": case((counted, _c.rows_written)),
        "_due": case((counted, _c.rows_read - func.coalesce(_c.rows_filtered, 0))),
    }
    # As floats, since SQLite fails a sum of integers that overflows.
    query = select(*(func.sum(cast(figure, Double)).label(name) for name, figure in figures.items()))
    query = query.select_from(job_control).where(*conditions_of(wanted))
    if by_job:
        query = query.add_columns(_c.job).group_by(_c.job).order_by(_c.job)
    found = []
    for row in conn.execute(query).mappings():
        one: dict[str, Any] = {name: int(row[name] or 0) for name in figures}
        one |= {name: None for name in ("rows_read", "rows_written") if row[name] is None}
        withheld, written, due = one.pop("_rejected"), one.pop("_written"), one.pop("_due")
        one["reject_ratio"] = withheld / one["rows_read"] if one["rows_read"] else None
        one["completeness"] = written / due if due > 0 else None
        found.append({"job": row["job"], **one} if by_job else one)
    return found
