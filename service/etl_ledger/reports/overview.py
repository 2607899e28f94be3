"""How the jobs stand: all at a glance, one over time, or those of one batch."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection

from etl_ledger.reports.explain import run_json
from etl_ledger.reports.problems import KINDS, problems
from etl_ledger.settings import Settings
from etl_ledger.store.ingest import offsets
from etl_ledger.store.queries import find_dead_letters, find_jobs, find_records, find_runs, run_totals
from etl_ledger.store.queries.find_jobs import JobHealth
from etl_ledger.store.queries.find_records import RecordFilter
from etl_ledger.store.queries.find_runs import RunFilter
from etl_ledger.store.queries.not_found import NotFound
from etl_ledger.store.queries.paging import PAGE_SIZE, page_of, place_of

RECENT_RUNS = 14
RUNS_A_PAGE = 30
MAX_ATTENTION = 50
STALE = timedelta(minutes=5)


def _job_json(job: JobHealth) -> dict[str, Any]:
    row = job.row
    names = ("job", "owner", "schedule", "due_at", "max_rejects", "last_success_at", "retired_at")
    last = {"run_id": row.run_id, "status": row.status, "at": row.last_event_at, "acknowledged": job.acknowledged}
    return {
        **{name: getattr(row, name) for name in names},
        "max_reject_ratio": job.max_reject_ratio,
        "running": job.running,
        "last_run": row.status
        and last | {"rejected": find_jobs.rejected(row), "reject_ratio": find_jobs.reject_ratio(row)},
        "problems": [{"kind": kind, "text": text} for kind, text in problems(job)],
    }


def _attention(conn: Connection, troubled: Sequence[JobHealth]) -> list[dict[str, Any]]:
    def urgency(job: JobHealth) -> tuple[int, float]:
        moment = job.row.last_event_at
        return KINDS.index(next(problems(job))[0]), -moment.timestamp() if moment else 0

    first = sorted(troubled, key=urgency)[:MAX_ATTENTION]
    said = find_runs.messages(conn, [job.row.last_run for job in first if job.failed or job.lost])
    return [
        _job_json(job) | {"step": run and run.last_step, "message": run and run.message}
        for job in first
        for run in [said.get(job.row.last_run)]
    ]


def overview(
    conn: Connection, settings: Settings, owner: str | None, search: str | None, cursor: str | None
) -> dict[str, Any]:
    jobs = [
        job
        for job in find_jobs.job_health(conn, settings)
        if (not owner or job.row.owner == owner) and (search or "").casefold() in job.row.job.casefold()
    ]
    troubled = [job for job in jobs if any(problems(job))]
    after = place_of(cursor, str) or ""
    shown = page_of([job for job in jobs if job.row.job > after], PAGE_SIZE, lambda job: job.row.job)
    recent = find_runs.recent_of_each(conn, [job.row.job for job in shown.items], RECENT_RUNS)
    still_open: Counter[str] = Counter()
    for dataset in find_records.totals(conn, RecordFilter(owner=owner)):
        still_open[dataset.job] += dataset.open
    read_through = offsets.clock(conn, settings.status_topics)
    return {
        "totals": {
            "jobs": len(jobs),
            "need_attention": len(troubled),
            "running": sum(job.running for job in jobs),
            "open_bad_records": sum(still_open[job.row.job] for job in jobs),
            "dead_letters": sum(find_dead_letters.waiting(conn).values()),
        },
        "read_through": read_through,
        "stale": bool(read_through and datetime.now(UTC) - read_through > STALE),
        "attention": _attention(conn, troubled),
        "jobs": [
            _job_json(job)
            | {"open_bad_records": still_open[job.row.job], "recent_runs": list(map(_brief, recent[job.row.job]))}
            for job in shown.items
        ],
        "next": shown.next,
    }


def _brief(run: Any) -> dict[str, Any]:
    return {"run_id": run.run_id, "status": run.status, "at": run.last_event_at, "rejected": find_jobs.rejected(run)}


def job_details(conn: Connection, settings: Settings, name: str, cursor: str | None) -> dict[str, Any]:
    found = find_jobs.job_health(conn, settings, name) if name else []
    if not found:
        raise NotFound(f"there is no job {name!r}")
    runs = find_runs.page(conn, RunFilter(job=name), cursor, RUNS_A_PAGE)
    datasets = find_records.totals(conn, RecordFilter(job=name))
    return {
        **_job_json(found[0]),
        "open_bad_records": sum(dataset.open for dataset in datasets),
        "runs": [run_json(run) for run in runs.items],
        "batches": _batches(conn, name, runs.items[::-1]),
        "next": runs.next,
    }


def _batches(conn: Connection, name: str, runs: Sequence[Any]) -> list[dict[str, Any]]:
    """The runs' rejects for each batch, oldest first. A run with no batch stands for itself."""
    batches: dict[tuple[str | None, str | None], dict[str, Any]] = {}
    of_run = {}
    for run in runs:
        ids = (run.batch_id, None if run.batch_id else run.run_id)
        blank = {"batch_id": ids[0], "run_id": ids[1], "at": run.first_event_at}
        of_run[run.run_id] = batches.setdefault(ids, blank | {"by_step": defaultdict(int), "by_code": defaultdict(int)})
    for part in ("step", "code"):
        for run_id, value, count in find_runs.rejects_by(conn, part, name, list(of_run)):
            of_run[run_id][f"by_{part}"][value or ""] += int(count)
    return list(batches.values())


def batch_details(conn: Connection, batch_id: str, cursor: str | None) -> dict[str, Any]:
    wanted = RunFilter(batch_id=batch_id)
    runs = find_runs.page(conn, wanted, cursor, 200, in_order=True)
    if not (batch_id and (runs.items or cursor)):
        raise NotFound(f"no run has the batch {batch_id!r}")
    totals = run_totals.sums(conn, wanted)[0]
    return {"batch_id": batch_id, "totals": totals, "runs": [run_json(run) for run in runs.items], "next": runs.next}
