"""Some partitions, whose write batches are stored one after another."""

import time
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass, field

from etl_ledger.consumer.intake import MAX_ROWS, Intake
from etl_ledger.consumer.reader import Reader

# Collect events for this long: a transaction costs much the same for one event as for a hundred.
LINGER_SECONDS = 0.05
BACKLOG_LINGER_SECONDS = 0.5
IDLE_CHECK_SECONDS = 2.0


@dataclass
class Lane:
    """Statuses have their own, so that a job's failure never waits behind a backlog of rejects.

    Rejects have one for each writer. A partition is in one lane, so its offsets are stored in order.
    """

    topics: Collection[str]
    reader: Reader
    intake: Intake = field(default_factory=Intake)
    writing: tuple[Future[bool], Intake] | None = None
    unfinished: Intake | None = None  # one that is being searched for the events that the database refuses
    max_rows: int = MAX_ROWS  # less for a while, after a write has hit the database's timeout
    repeats: bool = False  # whether its last write batch had duplicates
    written_at: float = 0.0

    @property
    def has_oversized(self) -> bool:
        return self.intake.oversized or bool(self.writing and self.writing[1].oversized)

    def is_due(self) -> bool:
        waited = time.monotonic() - self.written_at
        if self.writing:
            return False
        if self.unfinished:
            return True
        if self.intake.rows or self.reader.has_moved:
            return self.intake.full or waited >= (BACKLOG_LINGER_SECONDS if self.reader.has_backlog else LINGER_SECONDS)
        return bool(self.reader.progress) and waited >= IDLE_CHECK_SECONDS

    def take(self) -> Intake:
        """The next one to write."""
        self.written_at = time.monotonic()
        if self.unfinished:
            intake, self.unfinished = self.unfinished, None
        else:
            intake, self.intake = self.intake, Intake(self.max_rows)
            intake.batch.ranges = self.reader.take_ranges()
        return intake
