"""The consumer group's member: which partitions it has, and where it is in each."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from etl_ledger.consumer.intake import Intake
from etl_ledger.errors import LedgerError, Unavailable
from etl_ledger.kafka.cluster import TIMEOUT, Cluster
from etl_ledger.kafka.config import client_config, connect
from etl_ledger.settings import Settings
from etl_ledger.store import offsets
from etl_ledger.store.batch import Partition, Span
from etl_ledger.store.database import Database

log = logging.getLogger(__name__)

DEFAULTS = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 20_000,
    "topic.metadata.refresh.interval.ms": 5000,
    "reconnect.backoff.max.ms": 2000,
    # librdkafka would hold 64 MB and fetch 50 more. With so short a queue it must refill it promptly.
    "queued.max.messages.kbytes": 6144,
    "fetch.max.bytes": 4 * 2**20,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
}
FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",  # "earliest" would skip expired messages in silence
    "enable.partition.eof": True,  # the only word of offsets that hold a transaction's marker
    "isolation.level": "read_committed",
}
_MESSAGES_A_CALL = 500


def _listed(partitions: Iterable[Partition]) -> list[TopicPartition]:
    return [TopicPartition(*partition) for partition in partitions]


class Reader:
    """A partition is paused from when it is assigned, or anything is in doubt, until it is placed."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._cluster, self._topics = cluster, settings.topics
        fixed = FIXED | {"group.id": settings.group, "error_cb": self._on_error, "on_commit": self._on_commit}
        self._config = client_config(settings, DEFAULTS, fixed)
        self._fatal: str | None = None
        self._open()

    def _open(self) -> None:
        self._consumer: Any = connect(Consumer, self._config)
        self._fetched: deque[Any] = deque()
        self._failed_seeks = 0
        self.positions: dict[Partition, int] = {}  # of the placed partitions: the next offset to read
        self.topic_ids: dict[str, str | None] = {}
        self.unplaced: set[Partition] = set()
        self.subscribed = self.joined = False

    def _reopen(self, why: str) -> None:
        """librdkafka may never read again from a partition that was deleted under it; a new client does."""
        log.warning("%s; joining the group anew", why)
        self._consumer.close()
        self._open()

    def subscribe(self) -> None:
        callbacks = {"on_assign": self._on_assign, "on_revoke": self._on_revoke, "on_lost": self._on_revoke}
        self._consumer.subscribe(self._topics, **callbacks)
        self.subscribed = True

    def notice(self, topic_ids: Mapping[str, str | None]) -> bool:
        """Start afresh, and say so, if a topic is no longer the one that was being read."""
        for topic, known in self.topic_ids.items():
            if topic_ids.get(topic, known) != known:
                self._reopen(f"the topic {topic} was deleted and made again")
                return True
        return False

    def _on_assign(self, consumer: Any, assigned: list[TopicPartition]) -> None:
        # Any offset but the group's will do until it is placed; with the group's it could not seek at once.
        parked = [TopicPartition(p.topic, p.partition, OFFSET_END) for p in assigned]
        try:
            consumer.incremental_assign(parked)
        except KafkaException:  # the user has chosen an eager strategy
            consumer.assign(parked)
        consumer.pause(parked)
        self.joined = True
        self.unplaced.update((p.topic, p.partition) for p in assigned)

    def _on_revoke(self, _: Any, revoked: list[TopicPartition]) -> None:
        # What was read of them is still stored: the next owner reads it again at worst.
        for partition in ((p.topic, p.partition) for p in revoked):
            self.positions.pop(partition, None)
            self.unplaced.discard(partition)

    def _on_error(self, fault: KafkaError) -> None:
        if fault.fatal():
            self._fatal = fault.str()

    def _on_commit(self, fault: KafkaError | None, _: Any) -> None:
        if fault:
            log.info("Kafka took no commit, so some messages may be read again: %s", fault.str())

    def doubt(self, partitions: Iterable[Partition] | None = None) -> None:
        """Stop reading these partitions, or all, until they have been placed again."""
        doubted = self.positions.keys() & (self.positions if partitions is None else partitions)
        self._consumer.pause(_listed(doubted))
        for partition in doubted:
            del self.positions[partition]
        self.unplaced |= doubted

    def place(self, db: Database) -> None:
        """Seek each unplaced partition to the earlier of the database's offset and the group's."""
        counts = self._cluster.partitions({topic for topic, _ in self.unplaced})
        partitions = sorted(p for p in self.unplaced if p[1] < counts.get(p[0], 0))  # the rest will be revoked
        ids = self._cluster.topic_ids(counts)
        if self.notice(ids):
            return
        self.topic_ids |= ids
        starts, ends = self._cluster.starts(partitions), self._cluster.ends(partitions)
        try:
            answers = self._consumer.committed(_listed(partitions), timeout=TIMEOUT) if partitions else []
            committed = {(p.topic, p.partition): p.offset for p in answers if p.offset >= 0}
            logs = {p: offsets.Log(ids[p[0]], starts[p], ends[p], committed.get(p)) for p in partitions}
            with db.write() as conn:
                places = offsets.resume(conn, logs)
            for (topic, number), (_, expired) in places.items():
                if expired:
                    log.error("Kafka expired %d messages of %s [%d] before they were read", expired, topic, number)
            for _ in range(len(self._fetched)):  # what was fetched before the seek is from the wrong place
                if ((message := self._fetched.popleft()).topic(), message.partition()) not in places:
                    self._fetched.append(message)
            for partition, (offset, _) in places.items():
                # Resumed first: resuming goes back to the last message that was handed out.
                self._consumer.resume(_listed([partition]))
                self._consumer.seek(TopicPartition(*partition, offset))
                self.positions[partition] = offset
                self.unplaced.remove(partition)
            self._failed_seeks = 0
        except KafkaException as error:
            self._consumer.pause(_listed(self.unplaced))
            self._failed_seeks += error.args[0].code() == KafkaError._STATE
            if self._failed_seeks >= 3:
                self._reopen("the Kafka client will not seek")
            raise Unavailable(f"Kafka cannot place the partitions yet: {error.args[0].str()}") from None

    def fill(self, intake: Intake, wait: float) -> None:
        """Add what has arrived, waiting up to `wait` seconds for the first message.

        If this raises, messages have been dropped: discard the intake and doubt everything.
        """
        positions, spans, fetched = self.positions, intake.batch.spans, self._fetched
        deadline = time.monotonic() + 0.25
        while not intake.full:
            if not fetched:
                if time.monotonic() > deadline or not self._fetch(wait):
                    break
                wait = 0
            message = fetched.popleft()
            topic = message.topic()
            partition = (topic, message.partition())
            if (fault := message.error()) is None:
                if partition not in positions:
                    continue
                intake.add(message, topic)
                end = message.offset() + 1
            elif fault.code() == KafkaError._PARTITION_EOF and partition in positions:
                end = message.offset()
            else:
                self._on_fault(partition, fault)
                continue
            if end > positions[partition]:
                self._extend(spans, partition, end)
        if self._fatal:
            raise LedgerError(f"the Kafka consumer cannot go on: {self._fatal}")

    def _fetch(self, wait: float) -> bool:
        # With a timeout, consume() waits all of it for a full list.
        self._fetched.extend(self._consumer.consume(_MESSAGES_A_CALL, 0))
        if not self._fetched and wait and (first := self._consumer.poll(wait)) is not None:
            self._fetched.append(first)
        return bool(self._fetched)

    def _extend(self, spans: dict[Partition, Span], partition: Partition, end: int) -> None:
        if partition in spans:
            spans[partition].end = end
        else:
            spans[partition] = Span(self.topic_ids[partition[0]], self.positions[partition], end)
        self.positions[partition] = end

    def _on_fault(self, partition: Partition, fault: KafkaError) -> None:
        self._on_error(fault)
        if fault.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
            self.doubt([partition])  # expired under us, or made again: placing tells which
        elif fault.code() not in (KafkaError._PARTITION_EOF, KafkaError.UNKNOWN_TOPIC_OR_PART):
            log.warning("Kafka: %s", fault.str())

    def cover_idle(self, spans: dict[Partition, Span]) -> None:
        """Have the next transaction check the quiet partitions too, or a restore would go unnoticed there."""
        for partition, offset in self.positions.items():
            self._extend(spans, partition, offset)

    def commit(self, spans: Mapping[Partition, Span]) -> None:
        done = [TopicPartition(*p, span.end) for p, span in spans.items() if p in self.positions]
        try:
            if done:
                self._consumer.commit(offsets=done, asynchronous=True)
        except KafkaException as error:
            self._on_commit(error.args[0], None)

    def close(self) -> None:
        self._consumer.close()
