"""Whether a job needs attention, and why. The overview and the metrics both go by this."""

from enum import StrEnum
from typing import NamedTuple

from etl_ledger.rules.statuses import REPORTED_FAILURES, RunStatus


class ProblemKind(StrEnum):
    """The most urgent first."""

    FAILED = "failed"
    LOST = "lost"
    OVERDUE = "overdue"
    REJECTS = "rejects"
    UNBALANCED = "unbalanced"
    MISSING = "missing"
    SCHEDULE = "schedule"


BY_URGENCY = tuple(ProblemKind)


class Outcome(NamedTuple):
    """How a job's last run went."""

    status: RunStatus
    acknowledged: bool
    rejected: int
    reject_ratio: float | None
    unaccounted_rows: int | None
    missing_rejects: int | None


def problems(
    last: Outcome | None, *, max_reject_ratio: float, max_rejects: int | None, overdue: bool, bad_schedule: bool
) -> list[ProblemKind]:
    """The most urgent first; empty if all is well. Acknowledging a run clears its problems, but not the schedule's."""
    found = {ProblemKind.OVERDUE: overdue, ProblemKind.SCHEDULE: bad_schedule}
    if last and not last.acknowledged:
        too_many = max_rejects is not None and last.rejected > max_rejects
        found |= {
            ProblemKind.FAILED: last.status in REPORTED_FAILURES,
            ProblemKind.LOST: last.status == RunStatus.LOST,
            ProblemKind.REJECTS: too_many or (last.reject_ratio or 0) > max_reject_ratio,
            ProblemKind.UNBALANCED: bool(last.unaccounted_rows),
            ProblemKind.MISSING: bool(last.missing_rejects),
        }
    return [kind for kind in BY_URGENCY if found.get(kind)]
