"""This replica's membership of the consumer group: which partitions it owns, and its commits.

This consumer keeps its partitions paused. Separate consumers (see reader.py) fetch them, each assigned at a numeric
offset. That avoids seek(), which librdkafka can undo when its own lookup of a logical offset finishes later.
"""

import logging
from collections.abc import Mapping
from typing import Any

from confluent_kafka import OFFSET_END, KafkaError, KafkaException, TopicPartition

from etl_ledger.errors import LedgerError
from etl_ledger.kafka.cluster import Partition
from etl_ledger.kafka.consumers import group_consumer
from etl_ledger.settings import Settings

log = logging.getLogger(__name__)


class GroupMember:
    def __init__(self, settings: Settings) -> None:
        self._topics: frozenset[str] = frozenset()
        self._consumer = group_consumer(settings, error_cb=self._on_error, on_commit=self._on_commit)
        self._fatal: str | None = None
        self.owned: set[Partition] = set()
        self.joined = False

    def subscribe(self, topics: frozenset[str]) -> None:
        """Give only topics that exist and that we may describe: group.protocol=consumer refuses any other."""
        if topics and topics != self._topics:
            callbacks = {"on_assign": self._on_assign, "on_revoke": self._on_revoke, "on_lost": self._on_revoke}
            self._consumer.subscribe(sorted(topics), **callbacks)
            self._topics = topics

    def poll(self) -> None:
        """Take part in rebalances, and show the group that this replica is alive."""
        for message in self._consumer.consume(100, 0):
            if fault := message.error():
                self._on_error(fault)
                if fault.code() not in (KafkaError._PARTITION_EOF, KafkaError.UNKNOWN_TOPIC_OR_PART):
                    log.warning("Kafka: %s", fault.str())
        if self._fatal:
            raise LedgerError(f"the Kafka consumer cannot go on: {self._fatal}")

    def _on_assign(self, consumer: Any, assigned: list[TopicPartition]) -> None:
        paused = [TopicPartition(p.topic, p.partition, OFFSET_END) for p in assigned]
        try:
            consumer.incremental_assign(paused)
        except KafkaException:  # the user has chosen an eager strategy
            consumer.assign(paused)
        consumer.pause(paused)
        self.joined = True
        self.owned.update((p.topic, p.partition) for p in assigned)

    def _on_revoke(self, _: Any, revoked: list[TopicPartition]) -> None:
        """A write in progress goes on. `commit` then leaves these out, and their next owner reads its events again."""
        self.owned.difference_update((p.topic, p.partition) for p in revoked)

    def _on_error(self, fault: KafkaError) -> None:
        if fault.fatal():
            self._fatal = fault.str()

    def _on_commit(self, fault: KafkaError | None, _: Any) -> None:
        if fault:
            log.info("Kafka took no commit, so some messages may be read again: %s", fault.str())

    def commit(self, next_offsets: Mapping[Partition, int]) -> None:
        own = [TopicPartition(*p, offset) for p, offset in next_offsets.items() if p in self.owned]
        try:
            if own:
                self._consumer.commit(offsets=own, asynchronous=True)
        except KafkaException as error:
            self._on_commit(error.args[0], None)

    def close(self) -> None:
        self._consumer.close()
