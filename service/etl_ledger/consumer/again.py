"""Reading again on request: Kafka from a time, or a dead letter."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from etl_ledger.consumer import reader
from etl_ledger.consumer.intake import Decoder, Intake, store_each
from etl_ledger.errors import InvalidEvent, LedgerError, Unavailable
from etl_ledger.kafka.cluster import Cluster, each_partition
from etl_ledger.kafka.config import client_config, connect
from etl_ledger.store import audit, dead_letters, tables
from etl_ledger.store.database import Database
from etl_ledger.store.write import Outcomes

_STALL_SECONDS = 60


def replay(db: Database, since: datetime, progress: Callable[[int, int], None]) -> Outcomes:
    """Store what Kafka holds from `since` up to now. It joins no group and moves no offset."""
    settings = db.settings
    cluster = Cluster(settings)
    partitions = each_partition(cluster.partitions(settings.topics))
    ends = cluster.ends(partitions)
    starts = cluster.first_since(partitions, int(since.timestamp() * 1000))
    left = {p: ends[p] for p, start in starts.items() if 0 <= start < ends[p]}
    total, done = sum(end - starts[p] for p, end in left.items()), 0

    fixed = reader.FIXED | {"group.id": settings.group, "auto.offset.reset": "earliest"}
    decoder = Decoder(settings)
    outcomes: Outcomes = Counter()
    consumer: Any = connect(Consumer, client_config(settings, reader.DEFAULTS, fixed))
    with closing(consumer):
        consumer.assign([TopicPartition(*partition, starts[partition]) for partition in left])
        heard_at = time.monotonic()
        while left:
            intake = Intake(decoder)
            while left and not intake.full:
                if (message := consumer.poll(1)) is None:
                    if time.monotonic() - heard_at > _STALL_SECONDS:
                        raise Unavailable("Kafka has stopped answering; run the replay again, which is safe")
                    continue
                partition, fault = (message.topic(), message.partition()), message.error()
                if fault and fault.code() != KafkaError._PARTITION_EOF:
                    raise Unavailable(f"Kafka cannot be read: {fault.str()}")
                heard_at = time.monotonic()
                if partition in left and not fault:
                    intake.add(message, partition[0])
                if partition in left and (fault or message.offset() + 1 >= left[partition]):
                    del left[partition]
            outcomes += intake.store(db, expect_repeats=True)
            done += len(intake.messages)
            progress(done, total)
            heard_at = time.monotonic()
    return outcomes


def retry_letters(db: Database, ids: Iterable[int], actor: str) -> Iterator[tuple[int, InvalidEvent | None]]:
    """Read each dead letter again. One that is stored now is removed; the others come with their fault."""
    decoder = Decoder(db.settings)
    for letter_id in ids:
        with db.read() as conn:
            letter = dead_letters.require(conn, letter_id)
        if letter.topic not in db.settings.topics:
            raise LedgerError(f"dead letter {letter_id} is from {letter.topic}; use the service's topic settings")
        events, fault = decoder.decode(letter.topic, letter.value, datetime.now(UTC))
        outcomes, refusals = store_each(db, events)
        fault = fault or next((refusal for _, refusal in refusals), None)
        if not fault and outcomes["expired"]:
            fault = InvalidEvent("expired", "its event is older than the last purge's cut-off")
        with db.write() as conn:
            if fault:
                dead_letters.reword(conn, letter_id, fault.reason, str(fault))
            else:
                dead_letters.remove(conn, tables.dead_letters.c.id == letter_id)
                audit.record(conn, actor, "retry", f"dead letter {letter_id}")
        yield letter_id, fault
