"""From Kafka messages to a stored write batch. Whatever cannot be read or stored becomes a dead letter."""

import logging
import math
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from msgspec import msgpack
from msgspec.structs import astuple

from etl_ledger.adapters import kafka_connect
from etl_ledger.consumer.arrival import arrived_at
from etl_ledger.consumer.writer_process import WriterProcess
from etl_ledger.errors import InvalidEvent, LedgerError, where_raised
from etl_ledger.events.codec.avro import SINGLE_OBJECT
from etl_ledger.events.codec.container import CONTAINER
from etl_ledger.events.model import Event, JobStatus
from etl_ledger.kafka.consumers import headers_of
from etl_ledger.store.db.database import Database, QueryFailed, Refused
from etl_ledger.store.db.table_check import check_tables
from etl_ledger.store.ingest.batch import DeadLetter, WriteBatch
from etl_ledger.store.ingest.write import Outcomes, write

log = logging.getLogger(__name__)

# A write batch is full at either limit. In memory there is one for each writer, and one filling in each lane.
MAX_ROWS = 4500
MAX_BYTES = 6 * 2**20
STATUS_ROWS = 10  # a status may cost several statements
_BYTES_PER_ENTRY = 250  # Python's overhead for one error, attribute, header or key column
_LONG_BYTES = 10_000
_FIELD_NAMES_BYTES = 400
_NO_UNIQUE_INDEX = "42P10"  # someone has dropped one that ON CONFLICT needs

_pack = msgpack.Encoder().encode


@dataclass
class Intake:
    """A write batch that is being filled, with the messages that it came from."""

    max_rows: int = MAX_ROWS
    batch: WriteBatch = field(default_factory=WriteBatch)
    events: list[Event] = field(default_factory=list)
    messages: list[Any] = field(default_factory=list)  # the one that each event came in
    outcomes: Outcomes = field(default_factory=Counter)
    _storing: Iterator[None] | None = None
    skipped: int = 0
    _rows: int = 0
    _bytes: int = 0

    @property
    def rows(self) -> int:
        """About how many database rows it will write, derived rows included."""
        return self._rows + self.batch.cause_rows

    @property
    def full(self) -> bool:
        return self._rows + self.batch.cause_rows >= self.max_rows or self._bytes >= MAX_BYTES

    @property
    def oversized(self) -> bool:
        """Whether it is far over its limit, as one huge event can make it."""
        return self._bytes >= 3 * MAX_BYTES

    def add(self, message: Any, items: Iterator[Event | InvalidEvent], read_at: datetime | None = None) -> bool:
        """Take the message's items. False if it filled up first: give the rest of them to the next intake.

        `read_at` is when the message was first read, if that is not now.
        """
        now, timestamp = datetime.now(UTC), message.timestamp()
        batch, value, empty = self.batch, message.value() or b"", True
        if not self._rows:  # a replica with no partition may have held it empty for days
            batch.received_at = now
        self._bytes += _message_bytes(message, value)
        # A short, uncompressed Avro message decodes to about its own size, so the usual event need not be measured.
        short = len(value) <= _LONG_BYTES
        own_size = short and value.startswith(SINGLE_OBJECT)
        for item in items:
            empty = False
            if isinstance(item, InvalidEvent):
                batch.letters.append(_dead_letter(message, item))
                self._rows += 1
                break
            item.arrived_at = arrived_at(item.occurred_at, timestamp, read_at or now)
            batch.add(item)
            self.events.append(item)
            self.messages.append(message)
            if isinstance(item, JobStatus):
                self._rows += STATUS_ROWS
                self._bytes += _BYTES_PER_ENTRY * len(item.attributes)
            else:
                self._rows += 1
                self._bytes += _BYTES_PER_ENTRY * (len(item.attributes) + len(item.key) + len(item.errors))
            if own_size:
                continue
            # Another writer's schema can make much of a few bytes. Packing the event shows that quickly.
            if not (short and value[:1] == b"\0" and len(_pack(item)) <= len(value) + _FIELD_NAMES_BYTES):
                self._bytes += _text_bytes(item)
            if value.startswith(CONTAINER) and self.full:
                return False
        if empty and not value.startswith(CONTAINER):
            self.skipped += 1
            self._rows += 1
        return True

    def store(
        self,
        db: Database,
        *,
        expect_repeats: bool = False,
        seconds: float = math.inf,
        process: WriterProcess | None = None,
    ) -> Outcomes | None:
        """Write it. If the database refuses it, the events at fault are found and become dead letters.

        Returns None if that search is still going on after `seconds`. Call it again to continue.
        """
        deadline = time.monotonic() + seconds
        self._storing = self._storing or self._store(db, expect_repeats, process)
        for _ in self._storing:
            if time.monotonic() > deadline:
                return None
        self._storing = None
        if new := self.outcomes["dead_letter"]:
            first = self.batch.letters[0]
            where = f"{first.topic} [{first.kafka_partition}] offset {first.kafka_offset}"
            log.warning("%d new dead letters, such as %s: %s", new, where, first.reason)
        return self.outcomes + Counter(skipped=self.skipped)

    def _store(self, db: Database, expect_repeats: bool, process: WriterProcess | None) -> Iterator[None]:
        try:
            elsewhere = process.write(self.batch, expect_repeats) if process and not self.oversized else None
            self.outcomes = _write(db, self.batch, expect_repeats) if elsewhere is None else elsewhere
            return
        except Refused:
            check_tables(db)
        for outcomes, refusal in store_each(db, self.events):
            self.outcomes += outcomes
            if refusal:
                self.batch.letters.append(_dead_letter(self.messages[refusal[0]], refusal[1]))
            yield
        # The offsets go in last, so after a crash before this point the messages are read again.
        self.outcomes += write(db, WriteBatch(letters=self.batch.letters, ranges=self.batch.ranges))


def _write(db: Database, batch: WriteBatch, expect_repeats: bool) -> Outcomes:
    """Raises Refused for any failure that may be one event's fault."""
    try:
        return write(db, batch, expect_repeats=expect_repeats)
    except QueryFailed as failure:
        if failure.code == _NO_UNIQUE_INDEX:
            raise
        raise Refused(failure.code, failure.detail) from None
    except LedgerError:
        raise
    except Exception as error:  # or a bug that one event triggers would crash the service at every restart
        if len(batch) <= 1:
            log.error("an event could not be stored: %s", where_raised(error))
        raise Refused(type(error).__name__, "storing failed; the log says where") from None


def store_each(db: Database, events: Sequence[Event]) -> Iterator[tuple[Outcomes, tuple[int, InvalidEvent] | None]]:
    """Store the events, bisecting any range that the database refuses until the event at fault is alone.

    After each transaction it gives what was stored, or the position and fault of an event that was refused alone.
    """
    parts = [range(len(events))] if events else []
    while parts:
        part, outcomes, refusal = parts.pop(), Counter[str](), None
        try:
            outcomes = _write(db, WriteBatch.of(events[part.start : part.stop]), expect_repeats=True)
        except Refused as refused:
            if half := len(part) // 2:
                parts += (part[half:], part[:half])
            else:
                refusal = part.start, InvalidEvent("refused", f"{refused}: {refused.detail}")
        yield outcomes, refusal


def _message_bytes(message: Any, value: bytes) -> int:
    """The whole message is kept in case it becomes a dead letter, and its key or headers may be its largest part."""
    size = len(value) + len(message.key() or b"")
    for name, content in headers_of(message):
        size += _BYTES_PER_ENTRY + len(name) + len(content or b"")
    return size


def _text_bytes(event: Event) -> int:
    """By getsizeof, since one emoji makes Python hold a whole text at four bytes a character."""
    key, errors = ({}, []) if isinstance(event, JobStatus) else (event.key, event.errors)
    fields = [field for field in astuple(event) if type(field) in (str, bytes)]
    texts = chain(fields, *event.attributes.items(), *key.items(), *(error.values() for error in errors))
    return sum(map(sys.getsizeof, filter(None, texts)))


def _dead_letter(message: Any, fault: InvalidEvent) -> DeadLetter:
    where = (message.topic(), message.partition(), message.offset(), message.timestamp()[1])
    headers = kafka_connect.headers_without_secrets(headers_of(message))
    return DeadLetter(*where, message.key(), message.value(), headers, fault.reason, str(fault))
