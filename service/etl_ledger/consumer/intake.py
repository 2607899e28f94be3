"""From Kafka messages to a stored batch. Whatever cannot be read or stored becomes a dead letter."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from etl_ledger.adapters import openlineage
from etl_ledger.errors import InvalidEvent
from etl_ledger.events import wire
from etl_ledger.events.foreign import CONTAINER
from etl_ledger.events.model import Event, JobStatus, Reject
from etl_ledger.kafka.registry import Registry
from etl_ledger.settings import Settings
from etl_ledger.store.batch import Batch, Letter
from etl_ledger.store.database import Database, Refused
from etl_ledger.store.write import Outcomes, write

log = logging.getLogger(__name__)

# Two batches are in memory at a time: one being written, one being decoded.
MAX_EVENTS = 5000
MAX_BYTES = 6 * 2**20
# A status may cost several statements, and a batch that outlasted the database's timeout would never be stored.
STATUS_WEIGHT = 10


def _weight(event: Event) -> int:
    return STATUS_WEIGHT if isinstance(event, JobStatus) else 1


class Decoder:
    def __init__(self, settings: Settings) -> None:
        registry = Registry.of(settings)
        self._schema_text = registry.schema_text if registry else None
        self._rejects_topic = settings.rejects_topic
        self._lineage_topics = frozenset(settings.openlineage_topics)

    def decode(self, topic: str, value: bytes | None, now: datetime) -> wire.Decoded:
        """Raises Unavailable while the registry is out."""
        if topic in self._lineage_topics:
            return openlineage.decode(value, now)
        return wire.decode(value, Reject if topic == self._rejects_topic else JobStatus, now, self._schema_text)


@dataclass
class Intake:
    """A batch that is being filled, with the messages that it came from."""

    decoder: Decoder
    batch: Batch = field(default_factory=Batch)
    messages: list[Any] = field(default_factory=list)
    weight: int = 0
    size: int = 0
    skipped: int = 0

    @property
    def full(self) -> bool:
        return self.weight >= MAX_EVENTS or self.size >= MAX_BYTES

    def add(self, message: Any, topic: str) -> None:
        batch, value = self.batch, message.value()
        if not self.messages:  # a replica with no partition may have held this empty batch for days
            batch.received_at = datetime.now(UTC)
        events, fault = self.decoder.decode(topic, value, batch.received_at)
        for event in events:
            batch.add(event)
        if fault:
            batch.letters.append(_letter(message, fault))
        elif not events:
            self.skipped += 1
        self.messages.append(message)
        self.weight += sum(map(_weight, events)) or 1
        if value:  # a container may be compressed
            self.size += len(value) + (len(msgspec.msgpack.encode(events)) if value[:4] == CONTAINER else 0)

    def store(self, db: Database, *, expect_repeats: bool = False) -> Outcomes:
        outcomes, letters = None, self.batch.letters
        if self.weight <= 2 * MAX_EVENTS:  # one container may hold far more
            with suppress(Refused):
                outcomes = write(db, self.batch, expect_repeats=expect_repeats)
        if outcomes is None:
            outcomes, letters = self._store_in_parts(db)
        if outcomes["dead_letter"]:
            first = letters[0]
            where = f"{first.topic} [{first.kafka_partition}] offset {first.kafka_offset}"
            log.warning("%d new dead letters, such as %s: %s", outcomes["dead_letter"], where, first.reason)
        return outcomes + Counter(skipped=self.skipped)

    def _store_in_parts(self, db: Database) -> tuple[Outcomes, list[Letter]]:
        """The offsets go in last, so a crash in between only reads again."""
        now = self.batch.received_at
        owners = [(m, event) for m in self.messages for event in self.decoder.decode(m.topic(), m.value(), now)[0]]
        outcomes, refusals = store_each(db, [event for _, event in owners])
        letters = [*self.batch.letters, *(_letter(owners[index][0], fault) for index, fault in refusals)]
        return outcomes + write(db, Batch(letters=letters, spans=self.batch.spans)), letters


def store_each(db: Database, events: Sequence[Event]) -> tuple[Outcomes, list[tuple[int, InvalidEvent]]]:
    """Store what the database takes, halving what is too much or is refused. Gives the refused by position."""
    try:
        if sum(map(_weight, events)) <= 2 * MAX_EVENTS:
            return write(db, Batch.of(events), expect_repeats=True), []
    except Refused as refused:
        if len(events) == 1:
            return Counter(), [(0, InvalidEvent("refused", f"{refused}: {refused.detail}"))]
    half = len(events) // 2
    (first, early), (second, late) = store_each(db, events[:half]), store_each(db, events[half:])
    return first + second, [*early, *((half + index, fault) for index, fault in late)]


def _letter(message: Any, fault: InvalidEvent) -> Letter:
    try:
        headers = message.headers() or []
    except (UnicodeDecodeError, SystemError):  # the client cannot give a header whose name is not UTF-8
        headers = []
    where = (message.topic(), message.partition(), message.offset(), message.timestamp()[1])
    return Letter(*where, message.key(), message.value(), headers, fault.reason, str(fault))
