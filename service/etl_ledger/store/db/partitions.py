"""The partitions of reject_rows on PostgreSQL, which are made as rejects come to need them.

Each holds one UTC day. A time from long ago goes into one for its year, so that a backfill cannot make thousands.
"""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, text

from etl_ledger.store.db import sql

PARENT = "reject_rows"
BY_DAY_FOR = timedelta(days=400)


class Partition(NamedTuple):
    """From `start` up to, but not including, `end`."""

    start: datetime
    end: datetime

    @property
    def name(self) -> str:
        return f"{PARENT}_{self.start:%Y%m%d}_{self.end:%Y%m%d}"


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def listed(conn: Connection) -> list[Partition]:
    """Oldest first. None on SQLite."""
    if not sql.is_postgres(conn):
        return []
    query = "SELECT relname FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = to_regclass(:parent)"
    names = conn.scalars(text(query), {"parent": sql.qualified(conn, PARENT)})
    return sorted(Partition(*(_midnight(date.fromisoformat(day)) for day in name.split("_")[-2:])) for name in names)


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
