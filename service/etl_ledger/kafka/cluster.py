"""What the brokers say of our topics: whether they exist, their ids, and where each partition ends."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec  # type: ignore[attr-defined]

from etl_ledger.errors import Unavailable
from etl_ledger.kafka.config import client_config, connect
from etl_ledger.settings import ProducerSettings

log = logging.getLogger(__name__)

Partition = tuple[str, int]
TIMEOUT = 5.0
_NO_ID = "AAAAAAAAAAAAAAAAAAAAAA"


class KafkaUnavailable(Unavailable):
    """Wait: the brokers are down, out of reach or refusing us."""


class Cluster:
    def __init__(self, settings: ProducerSettings) -> None:
        fixed = {"error_cb": self._on_error, "allow.auto.create.topics": False, "log_level": 0}
        self._config = client_config(settings, {"reconnect.backoff.max.ms": 2000}, fixed)
        self.address: str = self._config["bootstrap.servers"]
        self._admin = connect(AdminClient, self._config)
        self._last_fault: str | None = None
        self._embedded = False

    def _on_error(self, fault: KafkaError) -> None:
        if fault.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_fault = fault.str()

    @contextmanager
    def _request(self) -> Iterator[Any]:
        admin = self._admin  # held, since the other thread may replace it while a request is in flight
        try:
            yield admin
        except KafkaException as error:
            admin.poll(0)
            timed_out = error.args[0].code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT)
            cause = (timed_out and self._last_fault) or error.args[0].str()
            if timed_out:  # after a broker's restart, a client may never try to connect again
                self._admin = connect(AdminClient, self._config)
            raise KafkaUnavailable(f"Kafka at {self.address} is unavailable: {cause}") from None
        admin.poll(0)
        self._last_fault = None

    def partitions(self, topics: Collection[str]) -> dict[str, int]:
        """How many partitions each topic has. One that is missing, or hidden from us, is left out."""
        with self._request() as admin:
            answers = {topic: admin.list_topics(topic, timeout=TIMEOUT) for topic in topics}
        # librdkafka's built-in cluster lets a request to describe or create a topic time out.
        self._embedded = any(map(is_embedded, answers.values()))
        counts = {topic: len(answer.topics[topic].partitions) for topic, answer in answers.items()}
        return {topic: count for topic, count in counts.items() if count}

    def create(self, topic: str, partitions: int) -> str | None:
        """Make a topic with the cluster's default replication, or say why that cannot be done."""
        if self._embedded:
            return "the embedded broker makes a topic when it is first written to"
        admin = self._admin
        try:
            admin.create_topics([NewTopic(topic, partitions)], request_timeout=TIMEOUT)[topic].result()
            log.info("created the topic %s with %d partitions", topic, partitions)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                return str(error.args[0].str())
        return None

    def topic_ids(self, topics: Collection[str]) -> dict[str, str | None]:
        """None where the broker gives no id. Raises Unavailable if a topic is missing."""
        if missing := set(topics) - self.partitions(topics).keys():
            raise KafkaUnavailable(f"the topic {min(missing)} does not exist")
        if self._embedded or not topics:
            return dict.fromkeys(topics)
        with self._request() as admin:
            answers: Any = admin.describe_topics(TopicCollection(list(topics)), request_timeout=TIMEOUT)
            ids = {topic: str(answer.result().topic_id) for topic, answer in answers.items()}
        return {topic: None if id_ == _NO_ID else id_ for topic, id_ in ids.items()}

    def starts(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def first_since(self, partitions: Collection[Partition], milliseconds: int) -> dict[Partition, int]:
        """Negative for a partition that has no message so late."""
        return self._offsets(partitions, OffsetSpec.for_timestamp(milliseconds))

    def _offsets(self, partitions: Collection[Partition], spec: Any) -> dict[Partition, int]:
        """A partition whose leader is missing, or does not answer, is left out."""
        with self._request() as admin:
            # librdkafka would spend the whole timeout looking for a leader, and then ask for no partition at all.
            topics = {
                name: admin.list_topics(name, timeout=TIMEOUT).topics[name] for name in {p[0] for p in partitions}
            }
            led = [p for p in partitions if getattr(topics[p[0]].partitions.get(p[1]), "leader", -1) >= 0]
            if not led:
                return {}
            answers = admin.list_offsets(
                {TopicPartition(*partition): spec for partition in led},
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=TIMEOUT,
            )
            answered = {key: answer for key, answer in answers.items() if not answer.exception()}
            return {(key.topic, key.partition): answer.result().offset for key, answer in (answered or answers).items()}


def is_embedded(metadata: Any) -> bool:
    """Whether it is from librdkafka's built-in cluster, which the demo uses."""
    return bool((metadata.cluster_id or "").startswith("mockCluster"))


def each_partition(counts: dict[str, int]) -> list[Partition]:
    return [(topic, number) for topic, count in counts.items() for number in range(count)]
