"""The partitions of reject_rows on PostgreSQL, which are made as rejects come to need them.

Each holds one UTC day. A time from long ago goes into one for its year, so that a backfill cannot make thousands.
"""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, exc, text

from etl_ledger.store.db import privileges, sql

PARENT = "reject_rows"
BY_DAY_FOR = timedelta(days=400)

# Whoever asks for the table queues behind a lock that is being waited for, so that wait must be short.
_LOCK_WAIT_MS = 100
_VACUUM_WAIT_MS = 3000  # autovacuum gives way after deadlock_timeout, which is 1 s
_LOCK_NOT_AVAILABLE = ("55P03", "40P01")


class Partition(NamedTuple):
    """From `start` up to, but not including, `end`."""

    start: datetime
    end: datetime

    @property
    def name(self) -> str:
        return f"{PARENT}_{self.start:%Y%m%d}_{self.end:%Y%m%d}"


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def listed(conn: Connection, most: int | None = None) -> list[Partition]:
    """Oldest first. None on SQLite."""
    if not sql.is_postgres(conn):
        return []
    query = "SELECT relname FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = to_regclass(:parent)"
    names = conn.scalars(text(f"{query} ORDER BY 1 LIMIT :most"), {"parent": sql.qualified(conn, PARENT), "most": most})
    return sorted(Partition(*(_midnight(date.fromisoformat(day)) for day in name.split("_")[-2:])) for name in names)


def oldest(conn: Connection) -> Partition | None:
    return next(iter(listed(conn, 1)), None)


def ensure(conn: Connection, times: Iterable[datetime]) -> None:
    """Give each time a partition. Readers and writers do not wait for this, nor it for them."""
    if not sql.is_postgres(conn):
        return
    sql.lock(conn, "partitions")
    there = listed(conn)
    by_day_from = _midnight(datetime.now(UTC).date() - BY_DAY_FOR)
    for day in sorted({moment.astimezone(UTC).date() for moment in times}):
        moment = _midnight(day)
        after = bisect_right(there, moment, key=lambda one: one.start)
        if after and moment < there[after - 1].end:
            continue
        new = Partition(moment, moment + timedelta(days=1))
        if moment < by_day_from:
            start = max([moment.replace(month=1, day=1), *(one.end for one in there[:after])])
            end = min([datetime(day.year + 1, 1, 1, tzinfo=UTC), by_day_from, *(one.start for one in there[after:])])
            new = Partition(start, end)
        _create(conn, new)
        there.insert(after, new)


def _create(conn: Connection, partition: Partition) -> None:
    """In two steps, since CREATE TABLE … PARTITION OF would wait for every reader of the parent."""
    parent, own = sql.qualified(conn, PARENT), sql.qualified(conn, partition.name)
    bounds = f"FROM ('{partition.start.isoformat()}') TO ('{partition.end.isoformat()}')"
    conn.exec_driver_sql(f"CREATE TABLE {own} (LIKE {parent} INCLUDING CONSTRAINTS, PRIMARY KEY (id))")
    conn.exec_driver_sql(f"ALTER TABLE {parent} ATTACH PARTITION {own} FOR VALUES {bounds}")
    privileges.revoke_defaults(conn, own, but_for_readers_of=parent)


def may_drop(conn: Connection, partition: Partition) -> bool:
    query = text(
        "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid IN (to_regclass(:own), to_regclass(:all))"
    )
    return all(conn.scalars(query, {"own": sql.qualified(conn, partition.name), "all": sql.qualified(conn, PARENT)}))


def stop_vacuum(conn: Connection, partition: Partition) -> bool:
    """Keep vacuum off it for this transaction, so that `drop` need not wait for one. Nobody else waits for this."""
    return _locked(conn, partition.name, "SHARE UPDATE EXCLUSIVE", _VACUUM_WAIT_MS)


def drop(conn: Connection, partition: Partition) -> bool:
    """False if someone is reading it. If they read only other partitions, it is emptied and stays for the next time."""
    whole_table = _locked(conn, PARENT, "ACCESS EXCLUSIVE", _LOCK_WAIT_MS)
    if not _locked(conn, partition.name, "ACCESS EXCLUSIVE", _LOCK_WAIT_MS):
        return False
    conn.exec_driver_sql(f"{'DROP TABLE' if whole_table else 'TRUNCATE'} {sql.qualified(conn, partition.name)}")
    return True


def _locked(conn: Connection, table: str, mode: str, milliseconds: int) -> bool:
    locking = f"LOCK TABLE ONLY {sql.qualified(conn, table)} IN {mode} MODE"
    try:
        with conn.begin_nested():
            conn.exec_driver_sql(
                f"SET LOCAL lock_timeout = {milliseconds}; {locking}; SET LOCAL lock_timeout TO DEFAULT"
            )
    except exc.DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) not in _LOCK_NOT_AVAILABLE:
            raise
        return False
    return True
