"""The table dataset_checks: the runs that read all of their `checked_dataset` and whose rejects are all stored."""

from collections.abc import Mapping
from datetime import datetime

from sqlalchemy import Connection, exists, func, select

from etl_ledger.events.hints import SPARK_ACTION
from etl_ledger.events.model import COUNTS, RunKey
from etl_ledger.rules import run_state
from etl_ledger.rules.balance import balance
from etl_ledger.rules.record_state import earliest_time
from etl_ledger.rules.run_state import AttemptEvents
from etl_ledger.rules.statuses import REPORTED_FAILURES
from etl_ledger.store.db import sql
from etl_ledger.store.ingest import event_log
from etl_ledger.store.ingest.event_log import between, of_run
from etl_ledger.store.ingest.runs import checked_datasets, contributions, step_checks
from etl_ledger.store.ingest.runs.control import RunChange
from etl_ledger.store.rows import RunRow
from etl_ledger.store.tables import dataset_checks, job_events, job_steps
from etl_ledger.store.views import rejects

# How far back to read a run's failed attempts. If there are more, its success does not count as a check.
_MOST_EARLIER_EVENTS = 2000


def record(conn: Connection, change: RunChange) -> set[tuple[str, str | None]]:
    """Store a successful run's checks, or take them back. Gives each dataset and part whose checks may have changed."""
    before, row = change.before, change.after
    changed: set[tuple[str, str | None]] = set()
    if row.run_kind == "REPAIR":  # it sees only the rows that were sent back, whatever the job's code declares
        if before.run_kind == "REPAIR":
            return changed
        taken_back = dataset_checks.delete().where(of_run(dataset_checks, row.key))
        found = conn.execute(taken_back.returning(dataset_checks.c.dataset, dataset_checks.c.part))
        return {(name, part) for name, part in found}
    if before.part != row.part and before.status != "UNKNOWN":
        moving = dataset_checks.update().where(of_run(dataset_checks, row.key)).values(part=row.part)
        names = conn.scalars(moving.returning(dataset_checks.c.dataset)).all()
        changed.update((name, part) for name in names for part in (before.part, row.part))
    if "SUCCEEDED" in (before.status, row.status):
        changed.update((name, row.part) for name in _store_or_take_back(conn, row))
    changed.update((name, row.part) for name in _store_those_of_steps(conn, row))
    return changed


def _store_those_of_steps(conn: Connection, row: RunRow) -> list[str]:
    """They hold however the run ends: one failing test must not keep the rows of another open."""
    checked = step_checks.checked(conn, row)
    return _store(conn, row, {name: earliest_time(at, row.seconds_ahead) for name, at in checked.items()})


def _store(conn: Connection, row: RunRow, checked_from: Mapping[str, datetime]) -> list[str]:
    """Gives the datasets whose check is news."""
    if not checked_from:
        return []
    c, own = dataset_checks.c, {"job": row.job, "run_id": row.run_id, "part": row.part}
    stored = dict(conn.execute(select(c.dataset, c.checked_from).where(of_run(dataset_checks, row.key))).all())
    new = {name: at for name, at in checked_from.items() if stored.get(name) != at}
    rows = (own | {"dataset": name, "checked_from": at} for name, at in new.items())
    sql.upsert(conn, dataset_checks, rows, replace=["checked_from"])
    return list(new)


def _store_or_take_back(conn: Connection, row: RunRow) -> list[str]:
    run = row.key
    names = list(checked_datasets.between(conn, run, row.declared, row.attempt_since, row.attempt_until))
    if not names:
        return []
    began, nothing_lost = _start_of_check(conn, run, row)
    # A reject that shows the clock to be further ahead changes the run, so this is worked out again with it.
    checked_from = earliest_time(began, row.seconds_ahead)
    if nothing_lost and is_complete(conn, run, row):
        return _store(conn, row, dict.fromkeys(names, checked_from))
    this_check = of_run(dataset_checks, run) & (dataset_checks.c.checked_from >= checked_from)
    return list(conn.scalars(dataset_checks.delete().where(this_check).returning(dataset_checks.c.dataset)))


def is_complete(conn: Connection, run: RunKey, row: RunRow) -> bool:
    """Whether the shown attempt looked at all of its rows, and all that it found is stored."""
    counts = balance(row.status, **{name: getattr(row, name) for name in (*COUNTS, "rejects_stored")})
    # Rows that are unaccounted for may be the rejects of a worker that has not been heard from.
    if row.status != "SUCCEEDED" or row.overruled or counts.missing_rejects or (counts.unaccounted or 0) > 0:
        return False
    if not contributions.Totals(row.declared).whole(row.flagged_stored):
        return False
    c = job_steps.c
    never_ended = (c.status == "RUNNING") & c.started_at.is_not(None) & ~c.step.startswith(SPARK_ACTION)
    unfinished = (c.status == "ABORTED") | never_ended
    return not conn.scalar(select(exists().where(of_run(job_steps, run), unfinished)))


def _start_of_check(conn: Connection, run: RunKey, row: RunRow) -> tuple[datetime, bool]:
    """When the check began, and whether all that its earlier attempts found is stored.

    An attempt may go on from where a failed one stopped. So the check began with the first attempt since the last
    one that succeeded, and a key that any of them rejected stays open.
    """
    since = row.attempt_since
    if since is None:
        return row.first_event_at, True
    c = job_events.c
    ends_and_failed_steps = c.step.is_(None) | c.status.in_(REPORTED_FAILURES)
    events = event_log.statuses(conn, run, ends_and_failed_steps, c.occurred_at < since, newest=_MOST_EARLIER_EVENTS)
    broken_at = [event.occurred_at for event in events if event.step]
    history = run_state.attempts(event for event in events if not event.step) if events else []
    began: datetime = since
    unfinished: list[AttemptEvents] = []
    for attempt in reversed(history):
        steps_broke = any(run_state.within(moment, attempt.since, attempt.until) for moment in broken_at)
        if attempt.status == "SUCCEEDED" and not steps_broke:
            break
        unfinished.append(attempt)
        began = attempt.since or row.first_event_at
    else:
        if len(events) == _MOST_EARLIER_EVENTS:
            return since, False
    # A killed attempt never reported its count of rejects, and may have lost some that it had not yet sent.
    if not all(attempt.end for attempt in unfinished):
        return began, False
    declared = sum(attempt.counts()["rows_rejected"] or 0 for attempt in unfinished)
    stored = select(func.count()).where(of_run(rejects, run), rejects.c.disposition == "REJECTED")
    return began, not declared or conn.execute(stored.where(*between(rejects, began, since))).scalar_one() >= declared
