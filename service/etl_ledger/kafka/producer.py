"""A Kafka producer for our two topics, which frames each message as the settings ask."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from etl_ledger.errors import Unavailable
from etl_ledger.events.codec import avro
from etl_ledger.events.model import JobStatus, Kind, Reject
from etl_ledger.events.truncate import MAX_MESSAGE_BYTES, encode_within
from etl_ledger.kafka.config import client_config, connect
from etl_ledger.kafka.registry import Registry
from etl_ledger.settings import ProducerSettings

_DEFAULTS = {
    "partitioner": "murmur2_random",  # Java's, so that a job's statuses share a partition whoever sends them
    "linger.ms": 10,
    "batch.size": 256 * 1024,
    "queue.buffering.max.kbytes": 16 * 1024,
    "queue.buffering.max.messages": 50_000,
    "message.timeout.ms": 10_000,  # then it goes to the spool on disk, where it survives a kill
    "reconnect.backoff.max.ms": 1000,
    "topic.metadata.refresh.interval.ms": 30_000,
}
_KINDS = {header: kind for kind, header in avro.HEADERS.items()}
_SMALLEST_LIMIT = 2000
_KEYED_SECONDS = 1.5
_UNKEYED_SECONDS = 30.0


def _as_event(value: bytes) -> Reject | JobStatus:
    return avro.decode(_KINDS[value[: avro.HEADER_SIZE]], value, avro.HEADER_SIZE)


class EventProducer:
    """Values are given in single-object encoding. Repeats are harmless, so it needs no idempotent producer."""

    def __init__(self, settings: ProducerSettings, **fixed: Any) -> None:
        config = client_config(
            settings, _DEFAULTS, {"acks": "all", "error_cb": self._on_error, "log_level": 0, **fixed}
        )
        self.client: Any = connect(Producer, config)
        self.address: str = config["bootstrap.servers"]
        self.max_bytes = min(MAX_MESSAGE_BYTES, int(config.get("message.max.bytes", 10**6)) * 98 // 100)
        self.topics: dict[Kind, str] = {Reject: settings.rejects_topic, JobStatus: settings.status_topic}
        self.fault: str | None = None  # the last one, for a message to the user
        self._unkeyed_until = 0.0
        self._registry = Registry.of(settings, timeout=2)
        self.headers: dict[Kind, bytes] | None = None if self._registry else avro.HEADERS

    def _on_error(self, fault: KafkaError) -> None:
        if fault.code() != KafkaError._ALL_BROKERS_DOWN:
            self.fault = fault.str()

    def find_headers(self) -> bool:
        """Ask the registry, if one is set and has not answered yet. Nothing can be sent until it has."""
        if self.headers is None and self._registry:
            try:
                self.headers = {kind: self._registry.header(kind, topic) for kind, topic in self.topics.items()}
            except Unavailable as error:
                self.fault = str(error)
        return self.headers is not None

    def produce(
        self,
        value: bytes,
        on_delivery: Callable[[KafkaError | None, Any], None],
        job: str | None = None,
        *,
        keyed: bool = True,
    ) -> None:
        """Raises BufferError if it cannot be taken now, or KafkaException."""
        if self.headers is None:
            raise BufferError
        kind = _KINDS[value[: avro.HEADER_SIZE]]
        key = None if kind is Reject or not keyed else job or _as_event(value).job
        framed = self.headers[kind] + value[avro.HEADER_SIZE :] if self._registry else value
        self.client.produce(self.topics[kind], framed, key, on_delivery=on_delivery)

    def unframed(self, message: Any) -> bytes:
        """A message that was not delivered, as it was given."""
        value: bytes = message.value()
        kind: Kind = Reject if message.topic() == self.topics[Reject] else JobStatus
        return avro.HEADERS[kind] + value[5:] if value[0] == 0 else value

    def deliver(self, values: Sequence[bytes], timeout: float) -> None:
        """Return once Kafka has acknowledged every value, or raise Unavailable. Some may arrive even so."""
        deadline = time.monotonic() + timeout
        if not self.find_headers():
            raise Unavailable(self.fault)
        # The topic's limit may be under ours. Only a message that is refused on its own is really too large.
        for index in self._send(values, deadline):
            value = values[index]
            while self._send([value], deadline):
                size, value = len(value), encode_within(_as_event(value), len(value) // 2)
                if size < _SMALLEST_LIMIT or len(value) >= size:
                    raise Unavailable("Kafka refuses even a small event as too large; raise max.message.bytes")

    def _send(self, values: Sequence[bytes], deadline: float) -> list[int]:
        """The positions of those that were refused for their size."""
        answers: dict[int, KafkaError | None] = {}

        def wait() -> None:
            if time.monotonic() > deadline:
                raise Unavailable(f"Kafka at {self.address} has not acknowledged: {self.fault or 'timed out'}")
            self.client.poll(0.01)

        def answer(index: int, fault: KafkaError | None, _: Any = None) -> None:
            if fault is None or index not in answers:
                answers[index] = fault

        def send(index: int) -> None:
            while True:
                try:
                    return self.produce(
                        values[index], partial(answer, index), keyed=time.monotonic() > self._unkeyed_until
                    )
                except BufferError:
                    wait()
                except KafkaException as error:
                    return answer(index, error.args[0])

        for index in range(len(values)):
            send(index)
        late_at = time.monotonic() + _KEYED_SECONDS
        while len(answers) < len(values) and time.monotonic() < late_at:
            wait()
        # A job's own partition may have no leader. With no key a status goes to another; order does not matter.
        for index, value in enumerate(values):
            if index not in answers and value.startswith(avro.HEADERS[JobStatus]):
                self._unkeyed_until = time.monotonic() + _UNKEYED_SECONDS
                send(index)
        while len(answers) < len(values):
            wait()
        faults = {index: fault for index, fault in answers.copy().items() if fault is not None}
        for fault in faults.values():
            if fault.code() != KafkaError.MSG_SIZE_TOO_LARGE:
                cause = (fault.code() == KafkaError._MSG_TIMED_OUT and self.fault) or fault.str()
                raise Unavailable(f"Kafka at {self.address} did not take the events: {cause}")
        return sorted(faults)
