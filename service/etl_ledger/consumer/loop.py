"""The consumer's loop: decode one batch while the last is written, and commit to Kafka only after that."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

from etl_ledger.consumer.intake import Decoder, Intake
from etl_ledger.consumer.reader import Reader
from etl_ledger.consumer.watcher import Watcher
from etl_ledger.errors import Unavailable
from etl_ledger.kafka.cluster import Cluster
from etl_ledger.metrics.service import ServiceMetrics
from etl_ledger.store.database import Database, DatabaseUnavailable, Refused
from etl_ledger.store.offsets import Behind
from etl_ledger.store.schema import migrate

log = logging.getLogger(__name__)

POLL_SECONDS = 0.05
# Under a light load, gather for this long: a transaction costs much the same for one event as for a hundred.
LINGER_SECONDS = 0.05
IDLE_CHECK_SECONDS = 2.0
MAX_BACKOFF_SECONDS = 5.0


class Loop:
    def __init__(self, db: Database, metrics: ServiceMetrics) -> None:
        self._db, self._metrics = db, metrics
        cluster = Cluster(db.settings)
        self.watcher = Watcher(db, cluster, metrics)
        self._decoder = Decoder(db.settings)
        self._reader = Reader(db.settings, cluster)
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="writer")
        self._intake = Intake(self._decoder)
        self._writing: tuple[Future[None], Intake] | None = None
        self._repeats = False
        self._migrated = False
        self._backoff = 0.0
        self._retry_at = self._written_at = self._checked_at = self._warned_at = 0.0
        self.turned_at = time.monotonic()
        self.problem: str | None = "starting"  # why it stores nothing just now

    def step(self) -> None:
        """One turn. It blocks for a transaction's timeout at most, and keeps polling in an outage."""
        self.turned_at = time.monotonic()
        try:
            # 1. Commit what the database has committed.
            self._finish_write(POLL_SECONDS if self._intake.full else 0)
            # 2. Find where to read from, for partitions that are new or in doubt.
            self._follow_topics()
            if (self._reader.unplaced or not self._migrated) and self.turned_at >= self._retry_at:
                self._place()
            # 3. Decode, while the last batch is still being written.
            self._reader.fill(self._intake, POLL_SECONDS / 5 if self._intake.batch.spans else POLL_SECONDS)
            # 4. Hand the batch over.
            self._finish_write(0)
            if not self._writing and self._due():
                self._start_write()
        except (Unavailable, Behind, Refused) as problem:
            self._start_over(problem)
        self._metrics.partitions.set(len(self._reader.positions) + len(self._reader.unplaced))

    def _due(self) -> bool:
        now = time.monotonic()
        if self._reader.positions and now - self._checked_at >= IDLE_CHECK_SECONDS:
            self._checked_at = now
            self._reader.cover_idle(self._intake.batch.spans)
        waited = now - self._written_at >= LINGER_SECONDS
        return bool(self._intake.batch.spans) and (self._intake.full or waited)

    def _start_write(self) -> None:
        intake, self._intake = self._intake, Intake(self._decoder)
        self._writing = self._writer.submit(self._write, intake), intake
        self._written_at = time.monotonic()

    def _write(self, intake: Intake) -> None:
        began = time.monotonic()
        outcomes = intake.store(self._db, expect_repeats=self._repeats)
        if intake.messages:
            self._metrics.batch_seconds.observe(time.monotonic() - began)
            self._repeats = outcomes["duplicate"] > 0
        for outcome, count in outcomes.items():
            self._metrics.events.labels(outcome).inc(count)

    def _finish_write(self, timeout: float | None) -> None:
        if self._writing and wait([self._writing[0]], timeout).done:
            (future, intake), self._writing = self._writing, None
            future.result()
            self._reader.commit(intake.batch.spans)
            if intake.messages or self._backoff == 0 or time.monotonic() > self._retry_at + IDLE_CHECK_SECONDS:
                self._recovered()

    def _drain(self) -> None:
        self._finish_write(None)
        if self._intake.batch.spans:
            self._start_write()
            self._finish_write(None)

    @property
    def joined(self) -> bool:
        return self._reader.joined

    def _follow_topics(self) -> None:
        # Each answer is used once, or an old one would contradict what the reader has since found out.
        seen, self.watcher.topic_ids = self.watcher.topic_ids, {}
        self._reader.notice(seen)
        # Not before the watcher has made the topics, or the group would not see them until its next refresh.
        if not self._reader.subscribed and self.watcher.problem is None:
            self._reader.subscribe()

    def _place(self) -> None:
        self._drain()
        if not self._migrated:
            migrate(self._db)
            self._migrated = True
            self.watcher.database_ready = True
        if self._reader.unplaced:
            self._reader.place(self._db)
            self._retry_at = time.monotonic() + (0.5 if self._reader.unplaced else 0)
        elif not self._reader.positions:  # a replica with no partition has no write to prove itself by
            self._recovered()

    def _recovered(self) -> None:
        if self._backoff:
            log.info("storing events again")
        self._backoff = self._warned_at = 0.0
        self.problem = None
        self._metrics.writes_failing = False

    def _start_over(self, problem: Exception) -> None:
        """Reading twice is always safe, so drop whatever is in hand and place every partition again."""
        if self._writing:
            wait([self._writing[0]])
        self._writing, self._intake = None, Intake(self._decoder)
        self._reader.doubt()
        self._migrated = False  # it may be a new database
        now = time.monotonic()
        self._backoff = min(self._backoff * 2 or 0.1, MAX_BACKOFF_SECONDS)
        self._retry_at = now + self._backoff
        if str(problem) != self.problem or now - self._warned_at > 60:
            log.warning("%s; %s", problem, "reading again" if isinstance(problem, Behind) else "waiting")
            self._warned_at = now
        self.problem = str(problem)
        self._metrics.writes_failing = isinstance(problem, DatabaseUnavailable | Refused)

    def close(self) -> None:
        """Store what is in hand, and leave the group."""
        try:
            self._drain()
        except (Unavailable, Behind, Refused) as problem:
            log.warning("%s; the last messages will be read again", problem)
        self._writer.shutdown()
        self._reader.close()
