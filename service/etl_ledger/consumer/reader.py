"""Reading partitions, and knowing how far each has really been read.

The invariant: a partition's offset never passes one that was neither delivered nor known to hold nothing.
Offsets may rightly be missing (a transaction's marker, an aborted or a compacted record), but a client that
skips looks just the same. So every gap is fetched again by a second client, and is passed only if that one
finds it empty too.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from confluent_kafka import KafkaError

from etl_ledger.errors import Unavailable
from etl_ledger.kafka.cluster import Partition
from etl_ledger.kafka.consumers import Fetcher, is_end, is_out_of_range
from etl_ledger.store.ingest.batch import OffsetRange

log = logging.getLogger(__name__)

FILL_SECONDS = 0.03
REGISTRY_RETRY_SECONDS = 1.0

Decode = Callable[[Any], Iterator[Any]]  # from a message to the items in it


class Sink(Protocol):
    @property
    def full(self) -> bool: ...

    def add(self, message: Any, items: Iterator[Any]) -> bool:
        """False if it filled up before it had taken all the items."""


@dataclass
class Progress:
    """How far one partition has been read."""

    topic_id: str | None
    reported: int  # where the last range ended
    position: int  # the next offset to read
    gaps: deque[range] = field(default_factory=deque)  # not delivered, and not yet known to be empty
    retry_at: float | None = None  # set while its next message waits for the registry

    @property
    def complete_to(self) -> int:
        return self.gaps[0].start if self.gaps else self.position


class Reader:
    def __init__(self, new_fetcher: Callable[[], Fetcher], decode: Decode) -> None:
        self._new_fetcher, self._decode = new_fetcher, decode
        self._fetcher = new_fetcher()
        self._gap_checker: Fetcher | None = None  # most topics never need one
        # A container may hold more events than one write batch takes.
        self._unfinished: tuple[Partition, Any, Iterator[Any]] | None = None
        self.progress: dict[Partition, Progress] = {}
        self.has_backlog = False  # whether the last fill stopped before it had run out of messages

    def start(self, partition: Partition, offset: int, topic_id: str | None) -> None:
        self.stop([partition])
        self.progress[partition] = Progress(topic_id, offset, offset)
        self._fetcher.start(partition, offset)

    def stop(self, partitions: Collection[Partition]) -> None:
        """What was read of them may still be stored, but their offsets move no further."""
        self._stop_fetching(partitions)
        for partition in list(partitions):
            self.progress.pop(partition, None)

    def _stop_fetching(self, partitions: Collection[Partition]) -> None:
        self._fetcher.stop(partitions)
        if self._gap_checker:
            self._gap_checker.stop(partitions)
        if self._unfinished and self._unfinished[0] in partitions:
            self._unfinished = None

    def fill(self, sink: Sink, wait: float) -> None:
        """Add what has arrived, waiting up to `wait` seconds for the first message.

        A partition whose offset Kafka no longer has is stopped.
        """
        self._retry_waiting()
        self._check_gaps()
        deadline = time.monotonic() + FILL_SECONDS
        self.has_backlog = True
        while not sink.full and time.monotonic() < deadline:
            if self._unfinished:
                (partition, message, items), self._unfinished = self._unfinished, None
            elif not (fetched := self._fetcher.next(wait)):
                self.has_backlog = False
                break
            else:
                (partition, message), wait = fetched, 0
                if message.error() is not None:
                    self._on_event(partition, message)
                    continue
                items = self._decode(message)
            try:
                finished = sink.add(message, items)
            except Unavailable:
                self._fetcher.stop([partition])
                self.progress[partition].retry_at = time.monotonic() + REGISTRY_RETRY_SECONDS
                continue
            if finished:
                offset = message.offset()
                self._advance(partition, offset, offset + 1)
            else:
                self._unfinished = partition, message, items

    def _on_event(self, partition: Partition, event: Any) -> None:
        if is_end(event):
            self._advance(partition, event.offset(), event.offset())
        else:
            self.stop([partition])

    def _advance(self, partition: Partition, delivered_from: int, position: int) -> None:
        progress = self.progress[partition]
        if delivered_from > progress.position:
            progress.gaps.append(range(progress.position, delivered_from))
        if position > progress.position:
            progress.position = position

    def _retry_waiting(self) -> None:
        for partition, progress in self.progress.items():
            if progress.retry_at and time.monotonic() >= progress.retry_at:
                progress.retry_at = None
                self._fetcher.start(partition, progress.position)

    def _check_gaps(self) -> None:
        """Continue fetching the gaps with the second client. This does not block."""
        with_gaps = [partition for partition, progress in self.progress.items() if progress.gaps]
        if not with_gaps:
            return
        checker = self._gap_checker = self._gap_checker or self._new_fetcher()
        for partition in set(with_gaps) - checker.partitions:
            checker.start(partition, self.progress[partition].gaps[0].start)
        deadline = time.monotonic() + FILL_SECONDS
        while time.monotonic() < deadline and (fetched := checker.next()):
            partition, message = fetched
            if is_out_of_range(message):
                self.stop([partition])
                continue
            gaps, offset = self.progress[partition].gaps, message.offset()
            while gaps and gaps[0].stop <= offset:
                gaps.popleft()
            if not gaps:
                checker.stop([partition])
            elif offset in gaps[0] and not is_end(message):
                self._read_again(partition)

    def _read_again(self, partition: Partition) -> None:
        progress = self.progress[partition]
        progress.position, progress.retry_at = progress.complete_to, None
        progress.gaps.clear()
        log.warning("the Kafka client skipped %s [%d] from offset %d; reading again", *partition, progress.position)
        self._stop_fetching([partition])
        self._fetcher.start(partition, progress.position)

    @property
    def refusal(self) -> KafkaError | None:
        return self._fetcher.refusal

    @property
    def has_moved(self) -> bool:
        return any(progress.complete_to > progress.reported for progress in self.progress.values())

    def take_ranges(self) -> dict[Partition, OffsetRange]:
        """What has been read since the last call, for the write batch that is about to be written.

        Quiet partitions get an empty range, so that the transaction notices a restore there too.
        """
        ranges = {}
        for partition, progress in self.progress.items():
            ranges[partition] = OffsetRange(progress.topic_id, progress.reported, progress.complete_to)
            progress.reported = progress.complete_to
        return ranges

    def close(self) -> None:
        self._fetcher.close()
        if self._gap_checker:
            self._gap_checker.close()
