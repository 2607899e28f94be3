"""What each run adds to a total of rows."""

from typing import Any

from sqlalchemy import ColumnElement, Double, FromClause, case, cast, func

from etl_ledger.rules.statuses import RunStatus


def row_figures(run: FromClause) -> dict[str, ColumnElement[Any]]:
    """This repeats rules/balance.py in SQL, since a report may cover millions of runs. A test holds the two equal."""
    c = run.c
    declared, stored = func.coalesce(c.rows_rejected, 0), c.rejects_stored
    rejected = case((declared > stored, declared), else_=stored)
    difference = c.rows_read - c.rows_written - rejected - c.rows_filtered
    must_balance = (c.status == RunStatus.SUCCEEDED) & c.rows_rejected.is_not(None)
    gave_both = c.rows_read.is_not(None) & c.rows_written.is_not(None)
    return {
        "rows_read": c.rows_read,
        "rows_written": c.rows_written,
        "rejected": rejected,
        "unaccounted_rows": case((must_balance, func.abs(difference))),
        "missing_rejects": rejected - stored,
        # The sides of each ratio, from the runs that gave both.
        "rejected_of_read": case((c.rows_read > 0, rejected)),
        "written_of_due": case((gave_both, c.rows_written)),
        "rows_due": case((gave_both, c.rows_read - func.coalesce(c.rows_filtered, 0))),
        "read_of_due": case((gave_both, c.rows_read)),
    }


def total(figure: ColumnElement[Any]) -> ColumnElement[Any]:
    """As a float, since SQLite fails a sum of integers that overflows."""
    return func.sum(cast(figure, Double))
