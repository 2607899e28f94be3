"""From Kafka messages to a stored batch. Whatever cannot be read or stored becomes a dead letter."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from etl_ledger.errors import InvalidEvent, LedgerError, where_raised
from etl_ledger.events.avro import SINGLE_OBJECT
from etl_ledger.events.foreign import CONTAINER
from etl_ledger.events.model import Event, JobStatus
from etl_ledger.store.batch import Batch, Letter
from etl_ledger.store.database import Database, QueryFailed, Refused
from etl_ledger.store.table_check import check_tables
from etl_ledger.store.write import Outcomes, write

log = logging.getLogger(__name__)

# A batch is full at either limit. Three are in memory at most: one being written, and one being filled for each topic.
MAX_ROWS = 5000
MAX_BYTES = 6 * 2**20
STATUS_ROWS = 10  # a status may cost several statements
_BYTES_AN_ENTRY = 250  # of Python's objects, for an error, an attribute or a key's column


@dataclass
class Intake:
    """A batch that is being filled, with the messages that it came from."""

    max_rows: int = MAX_ROWS
    batch: Batch = field(default_factory=Batch)
    events: list[Event] = field(default_factory=list)
    messages: list[Any] = field(default_factory=list)  # the one that each event came in
    read: int = 0  # messages read to their end
    skipped: int = 0
    _rows: int = 0
    _bytes: int = 0

    @property
    def rows(self) -> int:
        """Those of the events, and those that are derived from them."""
        return self._rows + self.batch.cause_rows

    @property
    def full(self) -> bool:
        return self._rows + self.batch.cause_rows >= self.max_rows or self._bytes >= MAX_BYTES

    @property
    def oversized(self) -> bool:
        """One event alone may be."""
        return self._bytes >= 3 * MAX_BYTES

    def add(self, message: Any, items: Iterator[Event | InvalidEvent]) -> bool:
        """Take the message's items. False if it filled up first: give the rest of them to the next intake."""
        batch, value, empty = self.batch, message.value() or b"", True
        if not self._rows:  # a replica with no partition may have held this empty batch for days
            batch.received_at = datetime.now(UTC)
        self._bytes += len(value) + len(message.key() or b"")
        for name, content in _headers(message):
            self._bytes += _BYTES_AN_ENTRY + len(name) + len(content or b"")
        for item in items:
            empty = False
            if isinstance(item, InvalidEvent):
                batch.letters.append(_letter(message, item))
                self._rows += 1
                break
            batch.add(item)
            self.events.append(item)
            self.messages.append(message)
            self._rows += STATUS_ROWS if isinstance(item, JobStatus) else 1
            entries = len(item.attributes) + (0 if isinstance(item, JobStatus) else len(item.errors) + len(item.key))
            self._bytes += _BYTES_AN_ENTRY * entries
            if not value.startswith(SINGLE_OBJECT):  # other forms may decode to far more than their own size
                self._bytes += len(msgspec.msgpack.encode(item))
            if value.startswith(CONTAINER) and self.full:
                return False
        self.read += 1
        if empty and not value.startswith(CONTAINER):
            self.skipped += 1
            self._rows += 1
        return True

    def store(self, db: Database, *, expect_repeats: bool = False) -> Outcomes:
        letters = self.batch.letters
        try:
            outcomes = _write(db, self.batch, expect_repeats)
        except Refused:
            # The offsets go in last, so a crash in between only reads again.
            outcomes, refusals = store_each(db, self.events)
            letters = [*letters, *(_letter(self.messages[index], fault) for index, fault in refusals)]
            outcomes += write(db, Batch(letters=letters, spans=self.batch.spans))
        if outcomes["dead_letter"]:
            first = letters[0]
            where = f"{first.topic} [{first.kafka_partition}] offset {first.kafka_offset}"
            log.warning("%d new dead letters, such as %s: %s", outcomes["dead_letter"], where, first.reason)
        return outcomes + Counter(skipped=self.skipped)


def _write(db: Database, batch: Batch, expect_repeats: bool) -> Outcomes:
    """Raises Refused for any failure that is neither an outage nor a fault of the tables themselves."""
    try:
        return write(db, batch, expect_repeats=expect_repeats)
    except QueryFailed as failure:
        check_tables(db)
        raise Refused(failure.code, failure.detail) from None
    except LedgerError:
        raise
    except Exception as error:  # a bug that one event brings out would otherwise stop every start
        if len(batch) <= 1:
            log.error("an event could not be stored: %s", where_raised(error))
        raise Refused(type(error).__name__, "storing failed; the log says where") from None


def store_each(db: Database, events: Sequence[Event]) -> tuple[Outcomes, list[tuple[int, InvalidEvent]]]:
    """Store what the database takes, halving what it refuses. Gives the refused by position."""
    if not events:
        return Counter(), []
    try:
        return _write(db, Batch.of(events), expect_repeats=True), []
    except Refused as refused:
        if len(events) == 1:
            return Counter(), [(0, InvalidEvent("refused", f"{refused}: {refused.detail}"))]
    half = len(events) // 2
    (first, early), (second, late) = store_each(db, events[:half]), store_each(db, events[half:])
    return first + second, [*early, *((half + index, fault) for index, fault in late)]


def _headers(message: Any) -> list[tuple[str, bytes | None]]:
    try:
        return message.headers() or []
    except (UnicodeDecodeError, SystemError):  # the client cannot give a header whose name is not UTF-8
        return []


def _letter(message: Any, fault: InvalidEvent) -> Letter:
    where = (message.topic(), message.partition(), message.offset(), message.timestamp()[1])
    return Letter(*where, message.key(), message.value(), _headers(message), fault.reason, str(fault))
