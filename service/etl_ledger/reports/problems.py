"""What is wrong with a job, in words. It follows the alerts' rules."""

from collections.abc import Iterator

from etl_ledger.reports import formatting
from etl_ledger.store.queries import find_jobs
from etl_ledger.store.queries.find_jobs import JobHealth

# The most urgent first.
KINDS = ("failed", "lost", "overdue", "rejects", "unbalanced", "missing", "schedule")


def problems(job: JobHealth) -> Iterator[tuple[str, str]]:
    row = job.row
    if job.failed:
        yield "failed", f"Its last run {'failed' if row.status == 'FAILED' else 'was aborted'}."
    if job.lost:
        yield "lost", "It went silent and never ended."
    if job.overdue:
        yield "overdue", f"It was due to start {formatting.ago(row.due_at)}."
    if row.status and not job.acknowledged:
        rejected, ratio = find_jobs.rejected(row), find_jobs.reject_ratio(row)
        if ratio is not None and ratio > job.max_reject_ratio:
            limit = formatting.percent(job.max_reject_ratio)
            yield (
                "rejects",
                f"It rejected {formatting.percent(ratio)} of its rows ({rejected:,}); its limit is {limit}.",
            )
        elif row.max_rejects is not None and rejected > row.max_rejects:
            yield "rejects", f"It rejected {formatting.counted(rejected, 'row')}; its limit is {row.max_rejects:,}."
        if left := find_jobs.unaccounted_rows(row):
            yield "unbalanced", f"Its counts are out by {formatting.counted(abs(left), 'row')}."
        if job.missing_rejects:
            yield "missing", f"It declared {formatting.counted(job.missing_rejects, 'reject')} that did not arrive."
    if row.schedule_error:
        yield "schedule", f"It is not watched for lateness: {row.schedule_error}"
