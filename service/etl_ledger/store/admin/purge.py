"""Delete events and dead letters by age.

Runs and counts stay. The span of time that each run lost is recorded, so that purge_filter.py can keep a replay
from counting those events twice.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, exists, func, select

from etl_ledger.errors import LedgerError
from etl_ledger.events.connect import CONNECT_RUN
from etl_ledger.events.validity import EARLIEST
from etl_ledger.store import keys, tables, views
from etl_ledger.store.admin import discard, outbox, purge_filter, removal_lock
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database

ROWS_A_TRANSACTION = 5000
_DEAD_LETTERS_A_TRANSACTION = 100  # each is read for its digest, and may be a megabyte


def _old(before: datetime) -> dict[Table, ColumnElement[bool]]:
    events, runs = tables.job_events.c, tables.job_control.c
    # The state of a run that is still reporting is derived from its events, so they stay until it is old too.
    still_reporting = exists().where(runs.job == events.job, runs.run_id == events.run_id, runs.last_event_at >= before)
    # A connector that catches up fails today on records that have old timestamps.
    rejects = views.rejects.c
    failed_since = (rejects.run_id == CONNECT_RUN) & (rejects.received_at >= before)
    return {
        views.rejects: (rejects.occurred_at < before) & ~failed_since,
        tables.resolutions: tables.resolutions.c.occurred_at < before,
        tables.job_events: (events.occurred_at < before) & ~still_reporting,
        tables.dead_letters: tables.dead_letters.c.received_at < before,
    }


def _refuse_future(before: datetime) -> None:
    if before > datetime.now(UTC) + timedelta(seconds=1):
        raise LedgerError("--older-than is in the future, so new events would be dropped as expired; give an age")


def count_old(db: Database, before: datetime) -> dict[str, int]:
    """How many rows of each table `purge` would delete."""
    _refuse_future(before)
    with db.read(timeout=0) as conn:
        return {
            table.name: conn.execute(select(func.count()).select_from(table).where(old)).scalar_one()
            for table, old in _old(before).items()
        }


def purge(db: Database, before: datetime) -> dict[str, int]:
    """Delete what is older, in small transactions, and say how many rows each table lost."""
    _refuse_future(before)
    return _delete_older(db, before)


def _delete_older(db: Database, before: datetime) -> dict[str, int]:
    with db.write() as conn:
        _record_purge(conn, outbox.Purged(before))
    deleted: Counter[str] = Counter()
    for table, old in _old(before).items():
        age = table.c.get("occurred_at", table.c.received_at)
        run = [table.c[name] for name in ("job", "run_id", "event_id") if name in table.c]
        most = _DEAD_LETTERS_A_TRANSACTION if table is tables.dead_letters else ROWS_A_TRANSACTION
        oldest_first = select(table.c.id, age, *run).where(old).order_by(age).limit(most)
        deleted[table.name] = 0
        query = oldest_first
        while True:
            # The spans are committed first, so that storing does not wait while the rows are deleted.
            with db.write() as conn:
                found = conn.execute(query).all()
                for chunk in sql.chunks(_runs_of(table, found) if run else [], outbox.MAX_ITEMS):
                    _record_purge(conn, outbox.Purged(before, list(chunk)))
            if not found:
                break
            with db.write() as conn:
                these = sql.one_of(conn, table.c.id, [row.id for row in found])
                if table is tables.dead_letters:
                    deleted[table.name] += discard.remove(conn, these)
                else:
                    stored = tables.reject_rows if table is views.rejects else table
                    these = sql.one_of(conn, stored.c.id, [row.id for row in found])
                    deleted[table.name] += conn.execute(stored.delete().where(these)).rowcount
            # Start where this round ended. Otherwise each round rescans the index entries of the deleted rows.
            query = oldest_first.where(age >= found[-1][1])
    return dict(deleted)


def _runs_of(table: Table, oldest_first: Sequence[Any]) -> list[tuple[bytes, datetime, datetime]]:
    times: dict[tuple[str, str], list[datetime]] = {}
    for row in oldest_first:
        run = (row.job, row.run_id) if table is tables.job_events else purge_filter.purged_with(row)
        times.setdefault(run, []).append(row.occurred_at)
    if table is tables.job_events:  # a start that came late would, without its end, make the run LOST
        return [(keys.purged_id("statuses", *run), EARLIEST, own[-1]) for run, own in times.items()]
    return [(keys.purged_id("rejects", *run), own[0], own[-1]) for run, own in times.items()]


def _record_purge(conn: Connection, purged: outbox.Purged) -> None:
    removal_lock.wait_for_writers(conn)
    mark(conn, purged, pending=False)
    outbox.add(conn, purged)


def mark(conn: Connection, purged: outbox.Purged, *, pending: bool) -> None:
    """From now on these events are not stored. `pending` says that those in the tables are still to be deleted."""
    sql.upsert(conn, tables.purges, [{"cut_off": purged.at, "pending": pending}])
    rows = [{"id": id_, "first_at": first, "last_at": last} for id_, first, last in purged.runs]
    sql.upsert(conn, tables.purged_runs, rows, least=["first_at"], greatest=["last_at"])


def finish_pending(db: Database) -> None:
    """Carry out the purges that were read from the decisions topic, as after a restore."""
    c = tables.purges.c
    with db.read() as conn:
        before = conn.execute(select(func.max(c.cut_off)).where(c.pending)).scalar()
    if before:
        _delete_older(db, before)  # not refused if it is a little ahead: the purging host's clock may have been
        with db.write() as conn:
            conn.execute(tables.purges.update().where(c.pending, c.cut_off <= before).values(pending=False))
