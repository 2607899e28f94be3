"""Retention. Runs and counts stay, and so does a note of what each run lost, so that a replay counts nothing twice."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Table, exists, func, select

from etl_ledger.events.validity import EARLIEST
from etl_ledger.store import keys, tables
from etl_ledger.store.admin import outbox
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.ingest import dead_letters
from etl_ledger.store.ingest.batch import Batch

ROWS_A_TRANSACTION = 5000
_LETTERS_A_TRANSACTION = 100  # each is read for its digest, and may be a megabyte
_LOCK = "removal"


def hold_off(conn: Connection) -> None:
    """Keep a purge or an erasure from starting until this transaction ends."""
    sql.lock(conn, _LOCK, shared=True)


def wait_for_writers(conn: Connection) -> None:
    """Once this transaction commits, every batch has either ended before it or sees what it wrote."""
    sql.lock(conn, _LOCK)


def last_cut_off(conn: Connection) -> datetime | None:
    """Nothing later than this has been purged."""
    moment: datetime | None = conn.execute(select(func.max(tables.purges.c.cut_off))).scalar()
    return moment


def cut_off(conn: Connection) -> datetime | None:
    """No stored reject is older than this. None if nothing was ever purged."""
    last = last_cut_off(conn)
    return last and min(last, conn.execute(select(func.min(tables.rejects.c.occurred_at))).scalar() or last)


def without_expired(conn: Connection, batch: Batch) -> Batch:
    """Leave out what a purge has removed. An old event that was never stored, as of a file imported late, stays."""
    oldest = last_cut_off(conn)
    if oldest is None:
        return batch
    rejects: list[Any] = [*(row for row, _ in batch.rejects), *batch.resolutions]
    kinds: dict[Literal["rejects", "statuses"], Sequence[Any]] = {"rejects": rejects, "statuses": batch.statuses}
    old = {(kind, e.job, e.run_id) for kind, events in kinds.items() for e in events if e.occurred_at < oldest}
    if not old:
        return batch
    names = {keys.purged_id(*name): name for name in old}
    purged: dict[tuple[str, str, str], tuple[datetime, datetime]] = {}
    for part in sql.chunks(list(names)):
        found = conn.execute(select(tables.purged_runs).where(sql.one_of(conn, tables.purged_runs.c.id, part)))
        purged.update((names[id_], (first, last)) for id_, first, last in found)

    def stays(kind: str, event: Any) -> bool:
        times = purged.get((kind, event.job, event.run_id))
        return not (times and times[0] <= event.occurred_at <= times[1])

    return replace(
        batch,
        rejects=[keyed for keyed in batch.rejects if stays("rejects", keyed[0])],
        resolutions=[event for event in batch.resolutions if stays("rejects", event)],
        # Heartbeats are never stored, so no purge notes them. Alone, an old one would make its run LOST.
        statuses=[
            e for e in batch.statuses if stays("statuses", e) and (e.status != "RUNNING" or e.occurred_at >= oldest)
        ],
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
        _note(conn, outbox.Purged(before))
    deleted: Counter[str] = Counter()
    for table, old in _old(before).items():
        age = table.c.get("occurred_at", table.c.received_at)
        run = [table.c[name] for name in ("job", "run_id") if name in table.c]
        most = _LETTERS_A_TRANSACTION if table is tables.dead_letters else ROWS_A_TRANSACTION
        oldest_first = select(table.c.id, age, *run).where(old).order_by(age).limit(most)
        deleted[table.name] = 0
        query = oldest_first
        while True:
            # The note is committed first, so that storing does not wait while the rows are deleted.
            with db.write() as conn:
                found = conn.execute(query).all()
                for part in sql.chunks(_runs_of(table, found) if run else [], outbox.MAX_ITEMS):
                    _note(conn, outbox.Purged(before, list(part)))
            if not found:
                break
            with db.write() as conn:
                these = sql.one_of(conn, table.c.id, [row.id for row in found])
                if table is tables.dead_letters:
                    deleted[table.name] += dead_letters.remove(conn, these)
                else:
                    deleted[table.name] += conn.execute(table.delete().where(these)).rowcount
            # Or each round would walk again over the index entries of all that has been deleted.
            query = oldest_first.where(age >= found[-1][1])
    return dict(deleted)


def _runs_of(table: Table, oldest_first: Sequence[Any]) -> list[tuple[bytes, datetime, datetime]]:
    times: dict[tuple[str, str], list[datetime]] = {}
    for row in oldest_first:
        times.setdefault((row.job, row.run_id), []).append(row.occurred_at)
    if table is tables.job_events:  # a start that came late would, without its end, make the run LOST
        return [(keys.purged_id("statuses", *run), EARLIEST, own[-1]) for run, own in times.items()]
    return [(keys.purged_id("rejects", *run), own[0], own[-1]) for run, own in times.items()]


def _note(conn: Connection, purged: outbox.Purged) -> None:
    wait_for_writers(conn)
    mark(conn, purged, pending=False)
    outbox.add(conn, purged)


def mark(conn: Connection, purged: outbox.Purged, *, pending: bool) -> None:
    """From now on these events are not stored. `pending` says that those in the tables are still to be deleted."""
    sql.upsert(conn, tables.purges, [{"cut_off": purged.at, "pending": pending}])
    rows = [{"id": id_, "first_at": first, "last_at": last} for id_, first, last in purged.runs]
    sql.upsert(conn, tables.purged_runs, rows, least=["first_at"], greatest=["last_at"])


def finish_pending(db: Database) -> None:
    """Repeat the purges that this database has only heard of."""
    c = tables.purges.c
    with db.read() as conn:
        before = conn.execute(select(func.max(c.cut_off)).where(c.pending)).scalar()
    if before:
        purge(db, before)
        with db.write() as conn:
            conn.execute(tables.purges.update().where(c.pending, c.cut_off <= before).values(pending=False))
