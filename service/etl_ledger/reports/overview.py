"""How the jobs stand: all at a glance, one over time, or those of one batch."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from msgspec import Struct
from sqlalchemy import Connection

from etl_ledger.errors import NotFound
from etl_ledger.reports.problems import Problem, problems
from etl_ledger.rules.attention import BY_URGENCY
from etl_ledger.settings import Settings
from etl_ledger.store.ingest import offsets
from etl_ledger.store.queries import find_dead_letters, find_jobs, find_records, find_runs, run_totals
from etl_ledger.store.queries.find_jobs import JobHealth
from etl_ledger.store.queries.find_records import RecordFilter
from etl_ledger.store.queries.find_runs import RunFilter
from etl_ledger.store.queries.paging import PAGE_SIZE, page_of, place_of
from etl_ledger.store.queries.results import Run, RunSummary
from etl_ledger.store.queries.run_totals import Totals

RECENT_RUNS = 14
RUNS_A_PAGE = 30
MAX_ATTENTION = 50
STALE = timedelta(minutes=5)


class LastRunSummary(RunSummary, frozen=True):
    acknowledged: bool
    reject_ratio: float | None


class Job(Struct, frozen=True):
    job: str
    owner: str | None
    schedule: str | None
    due_at: datetime | None
    max_rejects: int | None
    last_success_at: datetime | None
    retired_at: datetime | None
    max_reject_ratio: float
    running: int
    last_run: LastRunSummary | None
    problems: list[Problem]


class JobNeedingAttention(Job, frozen=True):
    """`step` and `message` are those of its last run, if that failed or was lost."""

    step: str | None
    message: str | None


class ListedJob(Job, frozen=True):
    open_bad_records: int
    recent_runs: list[RunSummary]

    @property
    def shown_run(self) -> RunSummary | None:
        """Its last run; or its newest, if none has ended yet."""
        return self.last_run or next(reversed(self.recent_runs), None)


class BatchRejects(Struct, frozen=True):
    """A job's rejected rows in one batch. A run with no batch is listed by its `run_id` instead."""

    batch_id: str | None
    run_id: str | None
    at: datetime
    by_step: dict[str, int]
    by_code: dict[str, int]


class JobDetails(Job, frozen=True):
    open_bad_records: int
    runs: list[Run]
    batches: list[BatchRejects]
    next: str | None


class OverviewTotals(Struct, frozen=True):
    jobs: int
    need_attention: int
    running: int
    open_bad_records: int
    dead_letters: int


class Overview(Struct, frozen=True):
    """`read_through` is when Kafka was last read to its end, and `stale` says that this is long ago."""

    totals: OverviewTotals
    read_through: datetime | None
    stale: bool
    attention: list[JobNeedingAttention]
    jobs: list[ListedJob]
    next: str | None


class BatchDetails(Struct, frozen=True):
    batch_id: str
    totals: Totals
    runs: list[Run]
    next: str | None


_Job = TypeVar("_Job", bound=Job)


def _described(kind: type[_Job], job: JobHealth, **own_fields: Any) -> _Job:
    last = None
    if run := job.last_run:
        went = run.outcome
        last = LastRunSummary(
            run.run_id, went.status, run.last_event_at, went.rejected, went.acknowledged, went.reject_ratio
        )
    return kind(
        job=job.job,
        owner=job.owner,
        schedule=job.schedule,
        due_at=job.due_at,
        max_rejects=job.max_rejects,
        last_success_at=job.last_success_at,
        retired_at=job.retired_at,
        max_reject_ratio=job.max_reject_ratio,
        running=job.running,
        last_run=last,
        problems=problems(job),
        **own_fields,
    )


def _attention(conn: Connection, troubled: Sequence[JobHealth]) -> list[JobNeedingAttention]:
    def urgency(job: JobHealth) -> tuple[int, float]:
        return BY_URGENCY.index(job.problems[0]), -job.last_run.last_event_at.timestamp() if job.last_run else 0

    first = sorted(troubled, key=urgency)[:MAX_ATTENTION]
    failed = {job.last_run.id: job.job for job in first if job.last_run and problems(job)[0].is_failure}
    said = {failed[id_]: one for id_, one in find_runs.last_steps_and_messages(conn, list(failed)).items()}
    found = []
    for job in first:
        step, message = said.get(job.job, (None, None))
        found.append(_described(JobNeedingAttention, job, step=step, message=message))
    return found


def overview(
    conn: Connection, settings: Settings, owner: str | None, search: str | None, cursor: str | None
) -> Overview:
    jobs = [
        job
        for job in find_jobs.job_health(conn, settings)
        if (not owner or job.owner == owner) and (search or "").casefold() in job.job.casefold()
    ]
    troubled = [job for job in jobs if job.problems]
    after = place_of(cursor, str) or ""
    shown = page_of([job for job in jobs if job.job > after], PAGE_SIZE, lambda job: job.job)
    recent = find_runs.recent_of_each(conn, [job.job for job in shown.items], RECENT_RUNS)
    still_open: Counter[str] = Counter()
    for dataset in find_records.totals(conn, RecordFilter(owner=owner)):
        still_open[dataset.job] += dataset.open
    read_through = offsets.clock(conn, settings.status_topics)
    return Overview(
        totals=OverviewTotals(
            jobs=len(jobs),
            need_attention=len(troubled),
            running=sum(job.running for job in jobs),
            open_bad_records=sum(still_open[job.job] for job in jobs),
            dead_letters=sum(find_dead_letters.waiting(conn).values()),
        ),
        read_through=read_through,
        stale=bool(read_through and datetime.now(UTC) - read_through > STALE),
        attention=_attention(conn, troubled),
        jobs=[
            _described(ListedJob, job, open_bad_records=still_open[job.job], recent_runs=recent[job.job])
            for job in shown.items
        ],
        next=shown.next,
    )


def job_details(conn: Connection, settings: Settings, name: str, cursor: str | None) -> JobDetails:
    found = find_jobs.job_health(conn, settings, name) if name else []
    if not found:
        raise NotFound(f"there is no job {name!r}")
    runs = find_runs.page(conn, RunFilter(job=name), cursor, RUNS_A_PAGE)
    still_open = sum(dataset.open for dataset in find_records.totals(conn, RecordFilter(job=name)))
    batches = _rejects_by_batch(conn, name, runs.items[::-1])
    return _described(
        JobDetails, found[0], open_bad_records=still_open, runs=runs.items, batches=batches, next=runs.next
    )


def _rejects_by_batch(conn: Connection, job: str, runs: Sequence[Run]) -> list[BatchRejects]:
    batches: dict[tuple[str | None, str | None], BatchRejects] = {}
    of_run = {}
    for run in runs:
        ids = (run.batch_id, None if run.batch_id else run.run_id)
        of_run[run.run_id] = batches.setdefault(ids, BatchRejects(*ids, run.first_event_at, Counter(), Counter()))
    for run_id, step, count in find_runs.rejects_by(conn, "step", job, list(of_run)):
        of_run[run_id].by_step[step or ""] += count
    for run_id, code, count in find_runs.rejects_by(conn, "code", job, list(of_run)):
        of_run[run_id].by_code[code or ""] += count
    return list(batches.values())


def batch_details(conn: Connection, batch_id: str, cursor: str | None) -> BatchDetails:
    wanted = RunFilter(batch_id=batch_id)
    runs = find_runs.page(conn, wanted, cursor, 200, in_order=True)
    if not (batch_id and (runs.items or cursor)):
        raise NotFound(f"no run has the batch {batch_id!r}")
    return BatchDetails(batch_id, run_totals.of_all(conn, wanted), runs.items, runs.next)
