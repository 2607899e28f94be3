"""Kafka consumers: one that is a member of the group, and others that only fetch, in bounded memory."""

import logging
from collections import deque
from collections.abc import Collection
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from etl_ledger.errors import LedgerError
from etl_ledger.kafka.cluster import TIMEOUT, KafkaUnavailable, Partition
from etl_ledger.kafka.config import client_config, connect, read_properties
from etl_ledger.settings import Settings

log = logging.getLogger(__name__)

_DEFAULTS = {
    "topic.metadata.refresh.interval.ms": 5000,
    "reconnect.backoff.max.ms": 2000,
    # librdkafka decompresses a whole fetch at once, and zstd shrinks padded rows 15,000 times. A broker always
    # sends at least one of a producer's batches, however large, so this limit refuses no message.
    "fetch.max.bytes": 2048,
    # It fetches while its queue is under both of these, and with so short a queue it must refill promptly.
    "queued.max.messages.kbytes": 2048,
    "queued.min.messages": 2000,
    "fetch.queue.backoff.ms": 5,
    "fetch.wait.max.ms": 100,
}
# With group.protocol=consumer the brokers decide these, and the client refuses them.
_CLASSIC_PROTOCOL = {"partition.assignment.strategy": "cooperative-sticky", "session.timeout.ms": 20_000}
_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",  # "earliest" would skip expired messages in silence
    # Transaction markers take up offsets but are never delivered. The EOF event lets us move past them.
    "enable.partition.eof": True,
    "isolation.level": "read_committed",
    # It limits only what is produced, but a consumer refuses a fetch.max.bytes below it.
    "message.max.bytes": 1000,
}
_OUT_OF_RANGE = (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE)
_MESSAGES_PER_CALL = 200
_BYTES_PER_CALL = 2**20


def group_consumer(settings: Settings, **callbacks: Any) -> Any:
    classic = read_properties(settings).get("group.protocol", "classic").lower() == "classic"
    defaults = _DEFAULTS | (_CLASSIC_PROTOCOL if classic else {})
    return connect(Consumer, client_config(settings, defaults, _FIXED | {"group.id": settings.group} | callbacks))


def committed_offsets(settings: Settings, partitions: Collection[Partition]) -> dict[Partition, int]:
    """The group's offsets, where it has any. The admin client's call for this aborts the process if a broker stops."""
    if not partitions:
        return {}
    with closing(group_consumer(settings)) as consumer:
        try:
            answers = consumer.committed([TopicPartition(*partition) for partition in partitions], timeout=TIMEOUT)
        except KafkaException as error:
            raise KafkaUnavailable(f"Kafka does not give the group's offsets: {error.args[0].str()}") from None
    return {(answer.topic, answer.partition): answer.offset for answer in answers if answer.offset >= 0}


def is_end(message: Any) -> bool:
    """Whether it is the EOF event, whose offset is the partition's end."""
    fault = message.error()
    return fault is not None and fault.code() == KafkaError._PARTITION_EOF


def is_out_of_range(message: Any) -> bool:
    """Whether it says that Kafka has expired the offset that was asked for, or never had it."""
    fault = message.error()
    return fault is not None and fault.code() in _OUT_OF_RANGE


def headers_of(message: Any) -> list[tuple[str, bytes | None]]:
    try:
        return message.headers() or []
    except (UnicodeDecodeError, SystemError):  # the client cannot give a header whose name is not UTF-8
        return []


class Fetcher:
    """Fetches the partitions that it is told to, each from a numeric offset. It joins no group."""

    def __init__(self, settings: Settings) -> None:
        self._consumer = group_consumer(settings)
        self._fetched: deque[Any] = deque()
        self._count = 1
        self.partitions: set[Partition] = set()
        self.refusal: KafkaError | None = None  # set once the ACLs have forbidden a fetch

    def start(self, partition: Partition, offset: int) -> None:
        self.stop([partition])
        self._consumer.incremental_assign([TopicPartition(*partition, offset)])
        self.partitions.add(partition)

    def stop(self, partitions: Collection[Partition]) -> None:
        if stopped := self.partitions.intersection(partitions):
            self._consumer.incremental_unassign([TopicPartition(*partition) for partition in stopped])
            self.partitions -= stopped
            self._fetched = deque(m for m in self._fetched if (m.topic(), m.partition()) not in stopped)

    def next(self, wait: float = 0) -> tuple[Partition, Any] | None:
        """A message, an EOF or an out-of-range event of a started partition; None if none comes in `wait` seconds."""
        while self._fetched or self._fetch(wait):
            wait = 0
            message = self._fetched.popleft()
            partition, fault = (message.topic(), message.partition()), message.error()
            if fault is None or is_end(message) or is_out_of_range(message):
                if partition in self.partitions:
                    return partition, message
            elif fault.fatal():
                raise LedgerError(f"the Kafka consumer cannot go on: {fault.str()}")
            elif fault.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                log.warning("Kafka: %s", fault.str())
                if fault.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    self.refusal = fault
        return None

    def _fetch(self, wait: float) -> bool:
        # With a timeout, consume() waits all of it for a full list.
        messages = self._consumer.consume(self._count, 0)
        if not messages and wait and (first := self._consumer.poll(wait)) is not None:
            messages = [first]
        if messages:  # what is taken out of librdkafka's queue is no longer bounded by it
            fitting = _BYTES_PER_CALL // (max(map(len, messages)) + 1)
            self._count = max(1, min(fitting, _MESSAGES_PER_CALL))
        self._fetched.extend(messages)
        return bool(messages)

    def close(self) -> None:
        self._consumer.close()
