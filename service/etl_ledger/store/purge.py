"""Retention. Runs and counts stay; the cut-off stays too, so that a replay counts nothing twice."""

from collections import Counter
from dataclasses import replace
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, Table, exists, func, select

from etl_ledger.store import dead_letters, sql, tables
from etl_ledger.store.batch import Batch
from etl_ledger.store.database import Database

ROWS_A_TRANSACTION = 5000
_LOCK = "removal"


def hold_off(conn: Connection) -> None:
    """Keep a purge or an erasure from starting until this transaction ends."""
    sql.lock(conn, _LOCK, shared=True)


def wait_for_writers(conn: Connection) -> None:
    """Once this transaction commits, every batch has either ended before it or sees what it wrote."""
    sql.lock(conn, _LOCK)


def cut_off(conn: Connection) -> datetime | None:
    moment: datetime | None = conn.execute(select(func.max(tables.purges.c.cut_off))).scalar()
    return moment


def without_expired(conn: Connection, batch: Batch) -> Batch:
    oldest = cut_off(conn)
    if oldest is None:
        return batch
    return replace(
        batch,
        rejects=[keyed for keyed in batch.rejects if keyed[0].occurred_at >= oldest],
        resolutions=[event for event in batch.resolutions if event.occurred_at >= oldest],
        statuses=[event for event in batch.statuses if event.occurred_at >= oldest],
    )


def _old(before: datetime) -> dict[Table, ColumnElement[bool]]:
    events, runs = tables.job_events.c, tables.job_control.c
    # The state of a run that is still reporting is derived from its events, so they stay until it is old too.
    still_reporting = exists().where(runs.job == events.job, runs.run_id == events.run_id, runs.last_event_at >= before)
    return {
        tables.rejects: tables.rejects.c.occurred_at < before,
        tables.resolutions: tables.resolutions.c.occurred_at < before,
        tables.job_events: (events.occurred_at < before) & ~still_reporting,
        tables.dead_letters: tables.dead_letters.c.received_at < before,
    }


def count_old(db: Database, before: datetime) -> dict[str, int]:
    with db.read(timeout=0) as conn:
        return {
            table.name: conn.execute(select(func.count()).select_from(table).where(old)).scalar_one()
            for table, old in _old(before).items()
        }


def purge(db: Database, before: datetime) -> dict[str, int]:
    """Delete what is older, in small transactions, and say how many rows each table lost."""
    with db.write() as conn:
        wait_for_writers(conn)
        sql.upsert(conn, tables.purges, [{"cut_off": before}])
    deleted: Counter[str] = Counter()
    for table, old in _old(before).items():
        age = table.c.get("occurred_at", table.c.received_at)
        oldest_first = select(table.c.id, age).where(old).order_by(age).limit(ROWS_A_TRANSACTION)
        deleted[table.name] = 0
        query = oldest_first
        while True:
            with db.write() as conn:
                found = conn.execute(query).all()
                if not found:
                    break
                these = sql.one_of(conn, table.c.id, [row.id for row in found])
                if table is tables.dead_letters:
                    deleted[table.name] += dead_letters.remove(conn, these)
                else:
                    deleted[table.name] += conn.execute(table.delete().where(these)).rowcount
            # Or each round would walk again over the index entries of all that has been deleted.
            query = oldest_first.where(age >= found[-1][1])
    return dict(deleted)
