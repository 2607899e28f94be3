"""job_attempts: a row for each attempt of each run. job_control shows only one, and incidents are about all."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import Connection, exists, func, select

from etl_ledger.events.hints import RETRY_EXPECTED
from etl_ledger.events.model import COUNTS, RunKey
from etl_ledger.events.validity import EARLIEST
from etl_ledger.rules import clocks, run_state
from etl_ledger.rules.declared import time_of, value_of
from etl_ledger.rules.incidents.attempt import Attempt, batch_time
from etl_ledger.rules.statuses import RunStatus
from etl_ledger.store.db import sql
from etl_ledger.store.db.row_locks import read_as, select_as
from etl_ledger.store.incidents import acknowledgements
from etl_ledger.store.ingest import event_log
from etl_ledger.store.ingest.event_log import between, of_run
from etl_ledger.store.ingest.runs import recent_minutes
from etl_ledger.store.ingest.runs.control import RunChange
from etl_ledger.store.rows import JobRow, RunRow
from etl_ledger.store.tables import job_attempts, job_events

# An attempt with no end that is followed by another was killed. One this short is only a start that was said twice.
SHORTEST_KILLED = timedelta(seconds=10)

_c = job_attempts.c
_COLUMNS = [column.name for column in job_attempts.columns if not column.primary_key]
_WORK = ("batch_id", "part", "run_kind")

Stored = Mapping[datetime, Attempt]  # one run's, by `since`


def update(
    conn: Connection, changes: Sequence[RunChange], jobs: Mapping[str, JobRow], excused: Mapping[RunKey, list[datetime]]
) -> None:
    """The caller holds the lock of each run and job."""
    histories = {change.after.key: _history(conn, change) for change in changes}
    stored = _stored(conn, changes, histories)
    changed, shown = [], []
    for change in changes:
        run = change.after
        before = stored[run.key]
        after = _attempts(conn, change, histories[run.key], before)
        current = after[run.attempt_since or EARLIEST]
        previous = before.get(change.before.attempt_since or EARLIEST)
        recent_minutes.add(current, previous, change, excused.get(run.key, ()))
        _set_limits(current, run, jobs[run.job])
        for attempt in after.values():
            if attempt is current or attempt != before.get(attempt.since):
                attempt.change = change.number
                changed.append(attempt)
        if change.statuses or run.acknowledged_at or run.status != change.before.status:
            shown.append((run.id, run.acknowledged_at, current))
    rows = (asdict(a) | {"status": a.status.value, "minutes": msgspec.json.encode(a.minutes).decode()} for a in changed)
    sql.upsert(conn, job_attempts, rows, replace=_COLUMNS)
    acknowledgements.show_on_runs(conn, shown)


def _history(conn: Connection, change: RunChange) -> list[run_state.AttemptEvents]:
    """The attempts that the new statuses may have changed. A late one may be older than job_control looks."""
    run, until = change.after.key, change.before.settled_from
    ends_and_starts = [event.occurred_at for event in change.statuses if event.status != "RUNNING"]
    if not (until and ends_and_starts and min(ends_and_starts) < until):
        return change.history
    since = conn.scalar(select(func.max(_c.since)).where(of_run(job_attempts, run), _c.since <= min(ends_and_starts)))
    since = None if since == EARLIEST else since
    events = event_log.statuses(conn, run, job_events.c.step.is_(None), *between(job_events, since, until))
    earlier = run_state.attempts(events, since) if events else []
    if earlier:
        earlier[-1].until = until
    return [*earlier, *change.history]


def _stored(
    conn: Connection, changes: Sequence[RunChange], histories: Mapping[RunKey, Sequence[run_state.AttemptEvents]]
) -> Mapping[RunKey, Stored]:
    found: defaultdict[RunKey, dict[datetime, Attempt]] = defaultdict(dict)
    query = select_as(Attempt, job_attempts)
    single = [change.after for change in changes if change.before.heard_at and change.after.starts <= 1]
    queries = [query.where(sql.one_of_runs(job_attempts, chunk)) for chunk in sql.chunks([r.key for r in single], 200)]
    for change in changes:
        if change.after.starts > 1:  # one run id may serve every night for years
            run = change.after
            times = [change.before.attempt_since, run.attempt_since, *(one.since for one in histories[run.key][:1])]
            queries.append(query.where(of_run(job_attempts, run.key), _c.since >= min(t or EARLIEST for t in times)))
    for one in queries:
        for attempt in read_as(Attempt, conn, one):
            found[attempt.job, attempt.run_id][attempt.since] = attempt
    return found


def _attempts(
    conn: Connection, change: RunChange, history: Sequence[run_state.AttemptEvents], before: Stored
) -> dict[datetime, Attempt]:
    run = change.after
    shown_since = run.attempt_since or EARLIEST
    found = {one.since or EARLIEST: _from_events(run, one, before.get(one.since or EARLIEST)) for one in history}
    if shown_since not in found:
        found[shown_since] = replace(before[shown_since]) if shown_since in before else _blank(run, shown_since)
    _from_run(found[shown_since], run)
    for attempt in found.values():
        attempt.began_at = clocks.no_later_than_arrival(attempt.first_at, attempt.first_arrived_at)
        attempt.batch_time = batch_time(attempt.batch_id, attempt.began_at)
        attempt.owner, attempt.retry_expected = value_of(run.declared, "owner"), RETRY_EXPECTED in run.declared
        attempt.parent_job, attempt.parent_run_id = run.parent_job, run.parent_run_id
    for one in history:
        if (since := one.since or EARLIEST) != shown_since:
            following = found.get(one.until) if one.until else None
            _set_earlier_status(conn, found[since], one, following, before.get(since))
    return found


def _blank(run: RunRow, since: datetime) -> Attempt:
    first_at, arrived_at = max(since, run.first_event_at), run.heard_at or run.last_event_at
    return Attempt(
        job=run.job,
        run_id=run.run_id,
        since=since,
        status=run.status,
        batch_id=run.batch_id,
        part=run.part,
        run_kind=run.run_kind or "LOAD",
        first_at=first_at,
        last_at=first_at,
        began_at=first_at,
        first_arrived_at=arrived_at,
        last_arrived_at=arrived_at,
    )


def _from_events(run: RunRow, one: run_state.AttemptEvents, stored: Attempt | None) -> Attempt:
    attempt = replace(stored) if stored else _blank(run, one.since or EARLIEST)
    if start := next((event for event in one.events if event.status == "STARTED"), None):
        attempt.first_at, attempt.first_arrived_at = start.occurred_at, start.arrived_at or attempt.first_arrived_at
    last = one.ending or (one.events[-1] if one.events else None)
    # With no end, the stored time may be that of a later reject or heartbeat.
    if last and (one.end or not run_state.within(attempt.last_at, last.occurred_at, one.until)):
        attempt.last_at, attempt.last_arrived_at = last.occurred_at, last.arrived_at or attempt.last_arrived_at
    if start and run.starts > 1:
        attempt.run_kind = "LOAD"  # unless it says otherwise itself
    for name in _WORK:  # each attempt of one run id may load another batch
        if said := [value for event in one.events if (value := getattr(event, name))]:
            setattr(attempt, name, said[-1])
    return attempt


def _from_run(attempt: Attempt, run: RunRow) -> None:
    """For the shown attempt, job_control has taken its steps, processes and rejects into account."""
    names = ("status", "status_code", *COUNTS, "rejects_stored", "overruled")
    for name in names:
        setattr(attempt, name, getattr(run, name))
    if run.starts <= 1:
        attempt.batch_id, attempt.part, attempt.run_kind = run.batch_id, run.part, run.run_kind or "LOAD"
    if not run.started_at:
        attempt.first_at = max(attempt.since, run.first_event_at)
    if not run.ended_at:
        attempt.last_at, attempt.last_arrived_at = run.last_event_at, run.heard_at or run.last_event_at
    attempt.lost_at = run.lost_after if run.status is RunStatus.LOST else None


def _set_earlier_status(
    conn: Connection, attempt: Attempt, one: run_state.AttemptEvents, following: Attempt | None, stored: Attempt | None
) -> None:
    """Of an attempt that job_control does not show."""
    attempt.status, attempt.status_code = one.status, one.end.status_code if one.end else None
    # If its end is unchanged, keep the stored counts, which include its processes' contributions.
    for name, count in one.counts().items():
        if count is not None and (not stored or stored.last_at != attempt.last_at):
            setattr(attempt, name, count)
    # Late rejects are not counted for an earlier attempt, so take it that all have arrived.
    attempt.rejects_stored = max(attempt.rejects_stored, attempt.rows_rejected or 0)
    attempt.minutes = []
    if one.status is RunStatus.SUCCEEDED and _has_failed_step(conn, attempt, one):
        attempt.status = RunStatus.FAILED
    elif not one.end and one.until:
        killed = attempt.lost_at or one.until - attempt.first_at >= SHORTEST_KILLED
        attempt.status = RunStatus.LOST if killed else RunStatus.UNKNOWN
        attempt.lost_at = (attempt.lost_at or (following.began_at if following else one.until)) if killed else None


def _has_failed_step(conn: Connection, attempt: Attempt, one: run_state.AttemptEvents) -> bool:
    """One that failed, and was not started again within the attempt."""
    run, again = (attempt.job, attempt.run_id), job_events.alias("again")
    e = job_events.c
    restarted = exists().where(again.c.job == e.job, again.c.run_id == e.run_id, again.c.step == e.step)
    restarted = restarted.where(again.c.status == "STARTED", again.c.occurred_at > e.occurred_at)
    restarted = restarted.where(*([again.c.occurred_at < one.until] if one.until else []))
    failed = exists().where(of_run(job_events, run), e.step.is_not(None), e.status == "FAILED", ~restarted)
    return bool(conn.scalar(select(failed.where(*between(job_events, one.since, one.until)))))


def _set_limits(attempt: Attempt, run: RunRow, job: JobRow) -> None:
    """The run's own, or else those that its job had declared by then."""
    for name in ("min_rows", "max_duration_seconds"):
        if name in run.declared:
            setattr(attempt, name, value_of(run.declared, name))
        elif name in job.declared and time_of(job.declared, name) <= attempt.ended_at:
            setattr(attempt, name, value_of(job.declared, name))
