"""How far each partition has been stored. This, and not Kafka's commit, is what a restore rolls back."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection, select

from etl_ledger.errors import LedgerError
from etl_ledger.store.db import sql
from etl_ledger.store.db.row_locks import lock_rows
from etl_ledger.store.ingest.batch import OffsetRange, Partition
from etl_ledger.store.rows import OffsetRow
from etl_ledger.store.tables import kafka_offsets


class DatabaseBehindKafka(LedgerError):
    """Seek back: the database does not hold everything before this batch, so it was restored or replaced."""


class Log(NamedTuple):
    """What the broker says of a partition."""

    topic_id: str | None
    low: int
    shorter: bool  # it ends before the stored offset
    committed: int | None


def _is(partition: Partition) -> ColumnElement[bool]:
    return (kafka_offsets.c.topic == partition[0]) & (kafka_offsets.c.kafka_partition == partition[1])


def _lock(conn: Connection, partitions: Collection[Partition]) -> dict[Partition, OffsetRow]:
    blanks = {key: {"topic": key[0], "kafka_partition": key[1]} for key in partitions}
    return lock_rows(conn, kafka_offsets, OffsetRow, ("topic", "kafka_partition"), blanks)


def resume(conn: Connection, logs: Mapping[Partition, Log]) -> dict[Partition, tuple[int, int]]:
    """Where to read each partition from, and how many of its messages Kafka has expired unread."""
    found = {}
    for partition, row in _lock(conn, logs).items():
        log, stored = logs[partition], row.next_offset
        values: dict[str, Any] = {"topic_id": log.topic_id}
        replaced = bool(row.topic_id and log.topic_id and row.topic_id != log.topic_id)
        if stored is not None and (replaced or log.shorter):  # another log than the one that was read
            stored = 0
        expired = max(0, log.low - stored) if stored is not None else 0
        if expired:
            values |= {"expired": row.expired + expired, "expired_at": datetime.now(UTC)}
        values["next_offset"] = max(stored or 0, log.low)
        conn.execute(kafka_offsets.update().where(_is(partition)).values(values))
        found[partition] = max(min(stored or 0, log.committed or 0), log.low), expired
    return found


def advance(conn: Connection, ranges: Mapping[Partition, OffsetRange]) -> None:
    moved = []
    for partition, row in _lock(conn, ranges).items():
        read, stored = ranges[partition], row.next_offset
        if stored is None or stored < read.start or row.topic_id != read.topic_id:
            raise DatabaseBehindKafka(f"the database is behind what was read of {partition[0]} [{partition[1]}]")
        if read.end > stored:
            moved.append(asdict(row) | {"next_offset": read.end})
    sql.upsert(conn, kafka_offsets, moved, replace=["next_offset"])


def next_offsets(conn: Connection) -> dict[Partition, int]:
    return {(row.topic, row.kafka_partition): row.next_offset or 0 for row in conn.execute(select(kafka_offsets))}


def mark_read(conn: Connection, marks: Mapping[Partition, tuple[str | None, int, datetime]]) -> set[Partition]:
    """Each mark is a topic id, a partition's end, and when it was seen. Gives the partitions stored that far."""
    reached: list[dict[str, Any]] = []
    for partition, row in _lock(conn, marks).items():
        topic_id, end, moment = marks[partition]
        if row.next_offset is not None and row.next_offset >= end and row.topic_id == topic_id:
            reached.append(asdict(row) | {"read_through": max(moment, row.read_through or moment)})
    sql.upsert(conn, kafka_offsets, reached, replace=["read_through"])
    return {(row["topic"], row["kafka_partition"]) for row in reached}


def follow_topics(conn: Connection, partition_counts: Mapping[str, int]) -> None:
    """Keep a row for each partition and no other. The clock waits for every row, also of one with no leader."""
    c, known = kafka_offsets.c, next_offsets(conn)
    for topic, count in partition_counts.items():
        conn.execute(kafka_offsets.delete().where(c.topic == topic, c.kafka_partition >= count))
    wanted = ((topic, number) for topic, count in partition_counts.items() for number in range(count))
    sql.upsert(conn, kafka_offsets, [{"topic": p[0], "kafka_partition": p[1]} for p in wanted if p not in known])


def clock(conn: Connection, topics: Collection[str]) -> datetime | None:
    """The time up to which every partition of these topics has been read, by whichever replica."""
    query = select(kafka_offsets.c.read_through).where(kafka_offsets.c.topic.in_(topics))
    moments = conn.execute(query).scalars().all()
    return min(moments) if moments and all(moments) else None
