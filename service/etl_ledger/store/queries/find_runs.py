"""Finding runs and their steps."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, case, exists, func, select

from etl_ledger.errors import LedgerError, NotFound
from etl_ledger.events.model import COUNTS
from etl_ledger.events.sanitize import clean_text
from etl_ledger.rules.statuses import FAILURES, RunStatus
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.counts import OTHER
from etl_ledger.store.queries import find_incidents
from etl_ledger.store.queries.find_rejects import equal, owned_by
from etl_ledger.store.queries.paging import PAGE_SIZE, Filter, Id, Moment, Page, page_of, past, place_of, top_of_each
from etl_ledger.store.queries.results import (
    Run,
    RunSummary,
    RunWithTrace,
    Step,
)
from etl_ledger.store.tables import job_control, job_steps, jobs, reject_counts

MAX_LISTED_LENGTH = 4100
MAX_NAMES_A_RUN = 100

_c = job_control.c
_BRIEF = [_c[n] for n in ("id", "job", "run_id", "status", "last_event_at", "rows_rejected", "rejects_stored")]
_WHOLE = [_c[name] for name in Run.__struct_fields__ if name in _c]


def cut_for_list(column: Any) -> Any:
    """Shorten long text for a list. Another tool's message may be a megabyte; the library's own are never cut."""
    long = column.name in ("message", "log_url", "sql_state")
    return func.substr(column, 1, MAX_LISTED_LENGTH).label(column.name) if long else column


_LISTED = list(map(cut_for_list, _WHOLE))


class RunFilter(Filter, kw_only=True):
    """A run's time is that of its latest event."""

    job: str | None = None
    owner: str | None = None
    batch_id: str | None = None
    parent_job: str | None = None
    parent_run_id: str | None = None
    status: Sequence[RunStatus] = ()
    since: datetime | None = None
    until: datetime | None = None


def statuses(given: Sequence[str]) -> list[RunStatus]:
    """In any letter case; each item may list several, with commas between."""
    words = [word.strip().upper() for item in given for word in item.split(",") if word.strip()]
    if unknown := set(words) - set(RunStatus):
        raise LedgerError(f"{min(unknown)!r} is not a status; use {', '.join(RunStatus).lower()}")
    return list(map(RunStatus, words))


def conditions_of(wanted: RunFilter) -> list[ColumnElement[bool]]:
    return [
        *equal(job_control, wanted, "job", "batch_id", "parent_job", "parent_run_id"),
        *owned_by(_c.job, wanted.owner),
        *([_c.status.in_(wanted.status)] if wanted.status else []),
        *([_c.last_event_at >= wanted.since] if wanted.since else []),
        *([_c.last_event_at < wanted.until] if wanted.until else []),
    ]


def page(
    conn: Connection, wanted: RunFilter, cursor: str | None = None, limit: int = PAGE_SIZE, *, in_order: bool = False
) -> Page[Run]:
    """By latest event, newest first; or, with `in_order`, by first event, oldest first."""
    order = [_c.first_event_at if in_order else _c.last_event_at, _c.id]
    rest = past(order, place_of(cursor, tuple[Moment, Id]), descending=not in_order)
    query = (
        select(*_LISTED).where(*conditions_of(wanted), *rest).order_by(*(c if in_order else c.desc() for c in order))
    )
    runs = list(map(Run.from_row, conn.execute(query.limit(limit + 1))))
    return page_of(runs, limit, lambda run: (getattr(run, order[0].name), run.id))


def get(conn: Connection, job: str, run_id: str | None) -> RunWithTrace:
    """With no `run_id`, that of the job's most urgent open incident; or the last that ended; or else its newest."""
    job = clean_text(job)
    query = select(*_WHOLE, _c.stack_trace).where(_c.job == job)
    known = conn.execute(select(jobs.c.last_run).where(jobs.c.job == job)).first()
    if known is None:
        raise NotFound(f"there is no job {job!r}; `etl-ledger runs` lists the runs of each")
    if not run_id:
        standing = find_incidents.needing_attention(conn, [job]).get(job, [])
        run_id = next((finding.run_id for finding in standing if finding.run_id), None)
    if run_id:
        query = query.where(_c.run_id == clean_text(run_id))
    elif known.last_run:
        query = query.where(_c.id == known.last_run)
    if run := conn.execute(query.order_by(_c.last_event_at.desc()).limit(1)).first():
        return RunWithTrace.from_row(run)
    raise NotFound(f"job {job!r} has no run {run_id!r}; `etl-ledger runs` lists the runs")


def steps(conn: Connection, job: str, run_id: str, limit: int) -> list[Step]:
    """In order. Where there are too many, those that did not succeed are kept."""
    s = job_steps.c
    names = ("step", "status", "message", "attempts", "started_at", "ended_at", "last_event_at", *COUNTS)
    query = select(*(cut_for_list(s[name]) for name in names)).where(s.job == job, s.run_id == run_id)
    found = conn.execute(query.order_by(s.status == "SUCCEEDED", s.last_event_at).limit(limit))
    return sorted(map(Step.from_row, found), key=lambda step: (step.started_at or step.last_event_at, step.step))


def failed_children(conn: Connection, run: Run, limit: int) -> list[Run]:
    """The first to fail of the runs that it started. Not those whose work it started again."""
    later = job_control.alias("later").c
    again = exists().where(later.parent_job == run.job, later.parent_run_id == run.run_id, later.job == _c.job)
    again = again.where(*(later[name].is_not_distinct_from(_c[name]) for name in ("batch_id", "part")))
    query = select(*_LISTED).where(_c.parent_job == run.job, _c.parent_run_id == run.run_id, _c.status.in_(FAILURES))
    query = query.where(~again.where(later.first_event_at > _c.first_event_at))
    if run.attempts > 1 and run.started_at:
        query = query.where(_c.last_event_at >= run.started_at)
    return list(map(Run.from_row, conn.execute(query.order_by(_c.last_event_at, _c.id).limit(limit))))


def last_good_before(conn: Connection, run: Run) -> str | None:
    """The id of the job's last run that succeeded before this one."""
    query = select(_c.run_id).where(_c.job == run.job, _c.status == "SUCCEEDED", _c.last_event_at < run.last_event_at)
    run_id: str | None = conn.scalar(query.order_by(_c.last_event_at.desc()).limit(1))
    return run_id


def recent_of_each(conn: Connection, names: Sequence[str], count: int) -> dict[str, list[RunSummary]]:
    """The latest `count` runs of each of these jobs, oldest first."""
    parents = select(jobs.c.job).where(sql.one_of(conn, jobs.c.job, names)).subquery()
    newest = select(*_BRIEF).where(_c.job == parents.c.job).order_by(_c.last_event_at.desc()).limit(count)
    tops = top_of_each(conn, parents, job_control, newest)
    found = defaultdict(list)
    for row in conn.execute(select(tops).order_by(tops.c.last_event_at, tops.c.id)):
        found[row.job].append(RunSummary.from_row(row))
    return found


def rejects_by(
    conn: Connection, name: Literal["step", "code"], job: str, run_ids: Sequence[str]
) -> list[tuple[str, str | None, int]]:
    """(run id, step or first error's code, rejected rows). Past MAX_NAMES_A_RUN, the rarest are summed as OTHER."""
    c, count = reject_counts.c, func.sum(reject_counts.c.rejects)
    rank = func.row_number().over(partition_by=c.run_id, order_by=(count.desc(), c[name]))
    ranked = select(c.run_id, case((rank <= MAX_NAMES_A_RUN, c[name]), else_=OTHER).label("name"), count.label("count"))
    ranked = ranked.where(c.job == job, c.run_id.in_(run_ids), c.disposition == "REJECTED")
    r = ranked.group_by(c.run_id, c[name]).subquery().c
    summed = select(r["run_id"], r["name"], func.sum(r["count"])).group_by(r["run_id"], r["name"])
    return [(run_id, value, int(total)) for run_id, value, total in conn.execute(summed)]
