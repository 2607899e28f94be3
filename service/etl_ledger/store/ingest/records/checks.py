"""The table dataset_checks: the runs that read all of their `checked_dataset` and whose rejects are all stored."""

from datetime import datetime

from sqlalchemy import Connection, exists, func, select

from etl_ledger.events.model import COUNTS
from etl_ledger.rules import run_state
from etl_ledger.rules.balance import balance
from etl_ledger.rules.run_state import Attempt
from etl_ledger.rules.statuses import REPORTED_FAILURES
from etl_ledger.store.db import sql
from etl_ledger.store.ingest import event_log
from etl_ledger.store.ingest.batch import RunKey
from etl_ledger.store.ingest.event_log import between, of_run
from etl_ledger.store.ingest.runs import checked_datasets, parts
from etl_ledger.store.ingest.runs.control import RunChange
from etl_ledger.store.rows import RunRow
from etl_ledger.store.tables import dataset_checks, job_events, job_steps, rejects

# How far back to read a run's failed attempts. If there are more, its success does not count as a check.
_MOST_EARLIER_EVENTS = 2000


def record(conn: Connection, change: RunChange) -> list[tuple[str, str | None]]:
    """Note or take back what a run's success proves, and name the datasets that it may have changed."""
    row = change.after
    if "SUCCEEDED" not in (change.before.status, row.status):
        return []
    run = row.key
    names = list(checked_datasets.between(conn, run, row.declared, row.attempt_since, row.attempt_until))
    if not names:
        return []
    checked_from, nothing_lost = _start_of_check(conn, run, row)
    if nothing_lost and _is_complete(conn, run, row):
        rows = ({"job": run[0], "run_id": run[1], "dataset": name, "checked_from": checked_from} for name in names)
        sql.upsert(conn, dataset_checks, rows, replace=["checked_from"])
    else:
        this_check = of_run(dataset_checks, run) & (dataset_checks.c.checked_from >= checked_from)
        conn.execute(dataset_checks.delete().where(this_check))
    return [(run[0], name) for name in names]


def _is_complete(conn: Connection, run: RunKey, row: RunRow) -> bool:
    """Whether the shown attempt looked at all of its rows, and all that it found is stored."""
    counts = balance(row.status, **{name: getattr(row, name) for name in (*COUNTS, "rejects_stored")})
    # Rows that are unaccounted for may be the rejects of a part that has not been heard from.
    if row.status != "SUCCEEDED" or counts.missing_rejects or (counts.unaccounted or 0) > 0:
        return False
    if not parts.Totals(row.declared).whole(row.flagged_stored):
        return False
    c = job_steps.c
    unfinished = (c.status == "ABORTED") | ((c.status == "RUNNING") & c.started_at.is_not(None))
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
    unfinished: list[Attempt] = []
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
