"""Kafka's admin API: creating topics, and their partitions, ids, offsets and configuration."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec  # type: ignore[attr-defined]

from etl_ledger.errors import Unavailable
from etl_ledger.kafka.config import client_config, connect
from etl_ledger.settings import ProducerSettings

log = logging.getLogger(__name__)

Partition = tuple[str, int]
TIMEOUT = 5.0
# The broker then stamps each message with its arrival, which is the same whenever the message is read.
EVENT_TOPIC_CONFIG = {"message.timestamp.type": "LogAppendTime"}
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
        # Both are set by `partitions`, from the metadata that it fetches.
        self.embedded = False  # librdkafka's built-in cluster, which cannot describe or create a topic
        self._with_leader: dict[str, set[int]] = {}

    def _on_error(self, fault: KafkaError) -> None:
        if fault.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_fault = fault.str()

    @contextmanager
    def _request(self) -> Iterator[Any]:
        admin = (
            self._admin
        )  # a local reference, since another thread may replace the client while a request is in flight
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
        self.embedded = any((answer.cluster_id or "").startswith("mockCluster") for answer in answers.values())
        found = {topic: answer.topics[topic].partitions for topic, answer in answers.items()}
        for topic, partitions in found.items():
            self._with_leader[topic] = {number for number, partition in partitions.items() if partition.leader >= 0}
        return {topic: len(partitions) for topic, partitions in found.items() if partitions}

    def create(self, topic: str, partitions: int, config: Mapping[str, str] = EVENT_TOPIC_CONFIG) -> KafkaError | None:
        """Create a topic with the cluster's default replication. Returns the error, unless the topic now exists."""
        if self.embedded:
            reason = "the embedded broker makes a topic when it is first written to"
            return KafkaError(KafkaError._UNSUPPORTED_FEATURE, reason)
        admin, new = self._admin, NewTopic(topic, partitions, config=dict(config))
        try:
            admin.create_topics([new], request_timeout=TIMEOUT)[topic].result()
            log.info("created the topic %s with %d partitions", topic, partitions)
        except KafkaException as error:
            fault: KafkaError = error.args[0]
            return None if fault.code() == KafkaError.TOPIC_ALREADY_EXISTS else fault
        return None

    def allowed_operations(self, topic: str) -> set[str] | None:
        """What the ACLs let us do with the topic, such as READ. None if the broker does not say."""
        with self._request() as admin, _unless_forbidden():
            topics = TopicCollection([topic])
            answers = admin.describe_topics(topics, include_authorized_operations=True, request_timeout=TIMEOUT)
            if (allowed := answers[topic].result().authorized_operations) is not None:
                return {operation.name for operation in allowed}
        return None

    def topic_config(self, topic: str) -> dict[str, str | None] | None:
        """None if the ACLs do not grant DescribeConfigs."""
        with self._request() as admin, _unless_forbidden():
            (answer,) = admin.describe_configs([ConfigResource("topic", topic)], request_timeout=TIMEOUT).values()
            return {name: entry.value for name, entry in answer.result().items()}
        return None

    def topic_ids(self, topics: Collection[str]) -> dict[str, str | None]:
        """None where the broker gives no id. Raises Unavailable if a topic is missing."""
        if missing := set(topics) - self.partitions(topics).keys():
            raise KafkaUnavailable(f"the topic {min(missing)} does not exist")
        if self.embedded or not topics:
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
        """A partition that has no leader, or whose leader does not answer, is left out.

        Call `partitions` or `topic_ids` for these topics just before: the leaders are known from that answer.
        """
        # librdkafka would spend the whole timeout looking for a missing leader, and then ask for no partition at all.
        led = [(topic, number) for topic, number in partitions if number in self._with_leader[topic]]
        if not led:
            return {}
        with self._request() as admin:
            answers = admin.list_offsets(
                {TopicPartition(*partition): spec for partition in led},
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=TIMEOUT,
            )
            answered = {key: answer for key, answer in answers.items() if not answer.exception()}
            return {(key.topic, key.partition): answer.result().offset for key, answer in (answered or answers).items()}


def is_forbidden(fault: KafkaError) -> bool:
    """Whether an ACL or a policy of the cluster has refused the request, so that trying again will not help."""
    return fault.code() in (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.POLICY_VIOLATION)


@contextmanager
def _unless_forbidden() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        if not is_forbidden(error.args[0]):
            raise


def each_partition(counts: dict[str, int]) -> list[Partition]:
    return [(topic, number) for topic, count in counts.items() for number in range(count)]
