"""When a job first had each cause. A purge keeps what this reads, and repairs have no say in it."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection, case, exists, func, select

from etl_ledger.rules.statuses import FAILURES
from etl_ledger.store.db import sql
from etl_ledger.store.queries.find_runs import is_repair
from etl_ledger.store.queries.results import Run
from etl_ledger.store.tables import job_codes, job_control, reject_causes

_c, _g = job_control.c, reject_causes.c

CauseKey = tuple[str | None, str | None, str | None]  # step, code, field


def of_causes(conn: Connection, run: Run, causes: Collection[CauseKey]) -> dict[CauseKey, datetime]:
    """For some of this run's causes. One that only repairs have had is left out."""
    codes = sorted({code for _, code, _ in causes if code})
    wanted = sql.one_of(conn, _g.code, codes)
    if not all(code for _, code, _ in causes):
        wanted |= func.coalesce(_g.code, "") == ""
    repairs = select(_c.run_id).where(_c.job == run.job, is_repair(job_control))
    times = func.min(_g.first_at), func.min(case((_g.run_id.not_in(repairs), _g.first_at)))
    query = select(_g.step, _g.code, _g.field, *times).where(_g.job == run.job, wanted)
    found: dict[CauseKey, datetime] = {}
    oldest_kept: dict[str, datetime] = {}
    for step, code, field, in_any_run, in_a_load in conn.execute(query.group_by(_g.step, _g.code, _g.field)):
        oldest_kept[code] = min(in_any_run, oldest_kept.get(code, in_any_run))
        if in_a_load and (step, code, field) in causes:
            found[step, code, field] = in_a_load

    # A purge of the runs themselves leaves only each code's time. It stands for the first causes that are kept.
    j = job_codes.c
    of_codes = select(j.code, j.first_seen_at).where(j.job == run.job, sql.one_of(conn, j.code, codes))
    older = {code: at for code, at in conn.execute(of_codes) if code in oldest_kept and at < oldest_kept[code]}
    for (step, code, field), at in found.items():
        if code and code in older and (at == oldest_kept[code] or oldest_kept[code] >= run.first_event_at):
            found[step, code, field] = older[code]
    return found


def new_from(conn: Connection, run: Run) -> datetime | None:
    """A cause that was first seen at or after this time is new in the run. None if the job had not run before.

    That is when the run began, or the first failed run of its batch and part: a retry has the same news.
    """
    began = run.first_event_at
    loads = [_c.job == run.job, ~is_repair(job_control)]
    if run.batch_id:
        same = [_c.batch_id == run.batch_id, _c.part.is_not_distinct_from(run.part), _c.first_event_at < began]
        for first_at, status in conn.execute(
            select(_c.first_event_at, _c.status).where(*loads, *same).order_by(_c.first_event_at.desc())
        ).all():
            if status not in FAILURES:
                break
            began = first_at
    return began if conn.scalar(select(exists().where(*loads, _c.last_event_at < began))) else None
