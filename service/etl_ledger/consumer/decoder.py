"""From a message to events, by the topic that it came on."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from etl_ledger.adapters import kafka_connect, openlineage
from etl_ledger.errors import InvalidEvent, Unavailable, where_raised
from etl_ledger.events.codec import json_form, wire
from etl_ledger.events.model import Event, JobStatus, Reject
from etl_ledger.kafka.consumers import headers_of
from etl_ledger.kafka.registry import Registry, Schemas
from etl_ledger.settings import Settings

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 10 * 2**20


class Decoder:
    def __init__(self, settings: Settings, registry_wait: float | None = None) -> None:
        """`registry_wait` is how long to wait for a schema; by default, until the registry's own timeout."""
        registry = Registry.of(settings)
        self._schemas = Schemas(registry, registry_wait).texts if registry else None
        self._rejects_topic = settings.rejects_topic
        self._lineage_topics = frozenset(settings.openlineage_topics)
        self._connect_topics = frozenset(settings.connect_dlq_topics)

    def read(self, message: Any) -> Iterator[Event | InvalidEvent]:
        """The message's valid events, and then the fault that makes it a dead letter, if it has one.

        Raises Unavailable, before the first of them, while the schema registry is down.
        """
        now, topic, value = datetime.now(UTC), message.topic(), message.value()
        try:
            if value and len(value) > MAX_MESSAGE_BYTES:
                raise InvalidEvent("too_large", f"the message is over {MAX_MESSAGE_BYTES} bytes")
            if topic in self._lineage_topics:
                json_form.check_size((value or b"").decode(errors="replace"))
                yield from openlineage.decode(value, now)
            elif topic in self._connect_topics:
                timestamp = message.timestamp()[1]
                yield kafka_connect.to_reject(message.key(), value, headers_of(message), timestamp, now, self._schemas)
            else:
                kind = Reject if topic == self._rejects_topic else JobStatus
                yield from wire.decode(value, kind, now, self._schemas, headers_of(message))
        except InvalidEvent as fault:
            yield fault.with_traceback(None)
        except Unavailable:
            raise
        except Exception as error:  # or a bug that one message triggers would crash the service at every restart
            log.error("a message of %s could not be decoded: %s", topic, where_raised(error))
            yield InvalidEvent("undecodable", f"decoding failed with {type(error).__name__}; the log says where")
