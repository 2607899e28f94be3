"""Whether a run's counts balance. The reports, the metrics and the resolving of keys all go by this."""

from typing import NamedTuple

from etl_ledger.rules.statuses import FAILURES


class Balance(NamedTuple):
    rejected: int
    missing_rejects: int  # declared and not stored
    difference: int | None  # read - written - rejected - filtered, where read and written are known
    balanced: bool | None  # None where the run has not said enough to tell
    unaccounted: int | None  # the difference, where the run succeeded and gave all four counts


def rejected_rows(rows_rejected: int | None, rejects_stored: int) -> int:
    """As declared, or as stored where that is more."""
    return max(rows_rejected or 0, rejects_stored)


def balance(
    status: str | None,
    rows_read: int | None,
    rows_written: int | None,
    rows_rejected: int | None,
    rows_filtered: int | None,
    rejects_stored: int,
) -> Balance:
    """A run that broke off has its verdict too, though its alert is the failure's."""
    rejected = rejected_rows(rows_rejected, rejects_stored)
    missing = rejected - rejects_stored
    if rows_read is None or rows_written is None:
        return Balance(rejected, missing, None, None, None)
    difference = rows_read - rows_written - rejected - (rows_filtered or 0)
    judged = status == "SUCCEEDED" and rows_rejected is not None and rows_filtered is not None
    balanced = None
    if judged or difference == 0 or status in FAILURES:
        balanced = difference == 0
    return Balance(rejected, missing, difference, balanced, difference if judged else None)
