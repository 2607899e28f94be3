"""librdkafka's built-in cluster. It lives in this process, listens on loopback, and forgets old messages."""

from collections.abc import Iterable
from typing import Any

from confluent_kafka import Producer


class EmbeddedBroker:
    """It runs for as long as this object is held."""

    def __init__(self, topics: Iterable[str]) -> None:
        self._producer: Any = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        for topic in topics:  # a producer's request for a topic is what makes it
            self._producer.list_topics(topic, timeout=30)
        (broker,) = self._producer.list_topics(timeout=30).brokers.values()
        self.address = f"{broker.host}:{broker.port}"

    def send(self, topic: str, value: bytes) -> None:
        self._producer.produce(topic, value)
        self._producer.flush(30)
