"""A job's problems in words. rules/attention.py decides which it has."""

from msgspec import Struct

from etl_ledger.reports.formatting import ago, counted, percent
from etl_ledger.rules.attention import Outcome, ProblemKind
from etl_ledger.rules.statuses import RunStatus
from etl_ledger.store.queries.find_jobs import JobHealth


class Problem(Struct, frozen=True):
    kind: ProblemKind
    text: str

    @property
    def is_failure(self) -> bool:
        return self.kind in (ProblemKind.FAILED, ProblemKind.LOST)

    @property
    def is_about_run(self) -> bool:
        """About the last run, and not about the job's schedule."""
        return self.kind not in (ProblemKind.OVERDUE, ProblemKind.SCHEDULE)


def problems(job: JobHealth) -> list[Problem]:
    return [Problem(kind, _text(kind, job)) for kind in job.problems]


def _text(kind: ProblemKind, job: JobHealth) -> str:
    if kind is ProblemKind.SCHEDULE:
        return f"It is not watched for lateness: {job.schedule_error}"
    if kind is ProblemKind.OVERDUE:
        assert job.due_at
        return f"It was due to start {ago(job.due_at)}."
    assert job.last_run
    last = job.last_run.outcome
    match kind:
        case ProblemKind.FAILED:
            return f"Its last run {'failed' if last.status == RunStatus.FAILED else 'was aborted'}."
        case ProblemKind.LOST:
            return "It went silent and never ended."
        case ProblemKind.REJECTS:
            return _over_limit(job, last)
        case ProblemKind.UNBALANCED:
            return f"Its counts are out by {counted(abs(last.unaccounted_rows or 0), 'row')}."
        case ProblemKind.MISSING:
            return f"It declared {counted(last.missing_rejects or 0, 'reject')} that did not arrive."


def _over_limit(job: JobHealth, last: Outcome) -> str:
    if (last.reject_ratio or 0) > job.max_reject_ratio:
        share, limit = percent(last.reject_ratio), percent(job.max_reject_ratio)
        return f"It rejected {share} of its rows ({last.rejected:,}); its limit is {limit}."
    return f"It rejected {counted(last.rejected, 'row')}; its limit is {job.max_rejects:,}."
