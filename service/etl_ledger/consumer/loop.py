"""The consumer's loop: decode write batches while the last are written, and commit to Kafka only after that."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial

from etl_ledger.consumer.decoder import Decoder
from etl_ledger.consumer.intake import MAX_ROWS, Intake
from etl_ledger.consumer.lane import IDLE_CHECK_SECONDS, Lane
from etl_ledger.consumer.member import GroupMember
from etl_ledger.consumer.reader import Reader
from etl_ledger.consumer.start_offsets import Start, find_starts
from etl_ledger.consumer.watcher import Watcher
from etl_ledger.consumer.writer_process import WriterProcess
from etl_ledger.errors import LedgerError, Unavailable
from etl_ledger.kafka.cluster import Cluster, KafkaUnavailable, Partition
from etl_ledger.kafka.consumers import Fetcher
from etl_ledger.metrics.service import ServiceMetrics
from etl_ledger.store.db.database import Database, DatabaseUnavailable, QueryFailed, Refused, TimedOut
from etl_ledger.store.db.schema import migrate
from etl_ledger.store.db.table_check import check_tables
from etl_ledger.store.ingest.offsets import DatabaseBehindKafka

log = logging.getLogger(__name__)

# While Python prepares one write's next statement, PostgreSQL works on the other. SQLite takes one at a time.
POSTGRES_WRITERS = 2
POLL_SECONDS = 0.02
TURN_SECONDS = 0.3  # how long one lane may bisect a refused write batch before another lane gets to write
FIND_AGAIN_SECONDS = 0.5
REGISTRY_WAIT_SECONDS = 0.2
MAX_BACKOFF_SECONDS = 5.0
# A failure that is neither an outage nor one event's fault stops the service after this many tries.
# They take long enough for a restore of the database to finish.
MAX_FAILURES = 7

_PROBLEMS = (Unavailable, DatabaseBehindKafka, Refused, QueryFailed)


class Loop:
    def __init__(
        self, db: Database, metrics: ServiceMetrics, wait_for_decisions: Callable[[], None] = lambda: None
    ) -> None:
        """`wait_for_decisions` is called, in another thread, before a partition is started or restarted."""
        self._db, self._metrics, self._wait_for_decisions = db, metrics, wait_for_decisions
        self._cluster = Cluster(db.settings)
        self.watcher = Watcher(db, self._cluster, metrics, wait_for_decisions)
        self._decoder = Decoder(db.settings, REGISTRY_WAIT_SECONDS)
        self._most_writers = POSTGRES_WRITERS if db.postgres else 1
        self._connect()
        self._writers = ThreadPoolExecutor(self._most_writers, thread_name_prefix="writer")
        self._process = WriterProcess(db, self._most_writers) if db.postgres else None
        self._offset_finder = ThreadPoolExecutor(1, thread_name_prefix="offset-finder")
        self._abandoned: list[Future[bool]] = []  # writes that were in progress when another failed
        self._finding: Future[dict[Partition, Start]] | None = None
        self._migrated = False
        self._failures = 0
        self._backoff = self._find_at = self._failed_at = self._warned_at = 0.0
        self.turned_at = time.monotonic()
        self.problem: str | None = None  # why it cannot store events at present
        self.started = False  # once it has migrated the database, or found it down

    def _connect(self) -> None:
        settings = self._db.settings
        self._member = GroupMember(settings)
        self._topic_ids: dict[str, str | None] = {}
        rejects = [settings.rejects_topic, *settings.connect_dlq_topics]
        self._lanes = [
            Lane(topics, Reader(partial(Fetcher, settings), self._decoder.read))
            for topics in (settings.status_topics, *[rejects] * self._most_writers)
        ]

    @property
    def joined(self) -> bool:
        return self._member.joined

    def step(self) -> None:
        """One iteration. It never blocks on the database or a broker, so it stays in the group during an outage."""
        self.turned_at = time.monotonic()
        try:
            # 1. If a write has finished, commit its offsets to Kafka.
            self._finish_writes()
            # 2. Read the partitions that the group gives us, from where the database has got to.
            self._follow_group()
            self._start_partitions()
            # 3. Decode, while the last write batches are still being written.
            waiting = self._fill()
            # 4. Start the next writes, from the lanes that have waited longest.
            self._finish_writes(POLL_SECONDS if waiting else 0)
            self._start_writes()
        except _PROBLEMS as problem:
            self._start_over(problem)
        self._metrics.partitions.set(len(self._member.owned))

    def _fill(self) -> bool:
        """True if there is nothing to do until a write has ended."""
        # To bound memory, no other write batch of the same topics is filled while there is an oversized one.
        oversized = [lane.topics for lane in self._lanes if lane.has_oversized]
        open_ = [lane for lane in self._lanes if lane.topics not in oversized and not lane.intake.full]
        waiting, busy = len(open_) < len(self._lanes), False
        for lane in open_:
            lane.reader.fill(lane.intake, 0 if waiting or busy or lane is not open_[-1] else POLL_SECONDS)
            busy |= lane.reader.has_backlog
            if lane.intake.oversized and lane is not self._lanes[0]:
                break
        return waiting and not busy

    def _start_writes(self) -> None:
        for lane in sorted(self._lanes, key=lambda lane: lane.written_at):
            writing = [other for other in self._lanes if other.writing]
            # A light load takes one writer, whose write batches grow with it. Two would only make more transactions.
            must_wait = not lane.intake.full and any(other.topics == lane.topics for other in writing)
            if len(writing) < self._most_writers and lane.is_due() and not must_wait:
                self._start_write(lane)

    def _start_write(self, lane: Lane) -> None:
        intake = lane.take()
        lane.writing = self._writers.submit(self._write, lane, intake), intake

    def _write(self, lane: Lane, intake: Intake) -> bool:
        """False if it is still bisecting a refused write batch after TURN_SECONDS."""
        began = time.monotonic()
        try:
            outcomes = intake.store(self._db, expect_repeats=lane.repeats, seconds=TURN_SECONDS, process=self._process)
        except TimedOut:  # a write batch of the same size might time out for ever
            lane.max_rows = max(1, intake.rows // 4) if intake.rows else lane.max_rows
            raise
        if outcomes is None:
            return False
        seconds = time.monotonic() - began
        if intake.rows:
            self._metrics.batch_seconds.observe(seconds)
            lane.repeats = outcomes["duplicate"] > 0
        if intake.full and seconds < self._db.timeout / 4:
            lane.max_rows = min(MAX_ROWS, intake.max_rows * 2)
        for outcome, count in outcomes.items():
            self._metrics.events.labels(outcome).inc(count)
        return True

    def _writes(self) -> list[Future[bool]]:
        return [lane.writing[0] for lane in self._lanes if lane.writing]

    def _finish_writes(self, timeout: float | None = 0) -> None:
        """`timeout` is how long to wait for the first of them to end."""
        done = wait(self._writes(), timeout, FIRST_COMPLETED).done
        for lane in self._lanes:
            if not lane.writing or lane.writing[0] not in done:
                continue
            (future, intake), lane.writing = lane.writing, None
            if not future.result():
                lane.unfinished = intake
                continue
            self._member.commit({partition: read.end for partition, read in intake.batch.ranges.items()})
            # An empty write does not show recovery at once: the events that failed may not have been read again yet.
            if intake.rows or time.monotonic() > self._failed_at + self._backoff + IDLE_CHECK_SECONDS:
                self._recovered()

    def _follow_group(self) -> None:
        # Take the watcher's topic ids only once: stale ids would look like a topic that was recreated.
        seen, self.watcher.topic_ids = self.watcher.topic_ids, {}
        self._rejoin_if_recreated(seen)
        self._member.subscribe(self.watcher.topics)
        self._member.poll()
        for lane in self._lanes:
            lane.reader.stop(lane.reader.progress.keys() - self._member.owned)

    def _rejoin_if_recreated(self, topic_ids: dict[str, str | None]) -> None:
        """librdkafka may never read again from a partition that was deleted under it; a new client does."""
        if replaced := [topic for topic, known in self._topic_ids.items() if topic_ids.get(topic, known) != known]:
            log.warning("the topic %s was deleted and made again; joining the group anew", replaced[0])
            self._finding = None
            try:
                self._drain()
            finally:
                self._abandoned += self._writes()
                self._disconnect()
                self._connect()

    def _not_started(self) -> set[Partition]:
        return self._member.owned.difference(*(lane.reader.progress for lane in self._lanes))

    def _start_partitions(self) -> None:
        self._abandoned = [write for write in self._abandoned if not write.done()]
        if self._abandoned:  # they still hold their writers and their memory
            return
        if self._finding and self._finding.done():
            finding, self._finding = self._finding, None
            starts = finding.result()
            self._migrated = self.started = True
            ids = {topic: start.topic_id for (topic, _), start in starts.items()}
            self._rejoin_if_recreated(ids)
            self._topic_ids |= ids
            for partition in sorted(starts.keys() & self._not_started()):
                lanes = [lane for lane in self._lanes if partition[0] in lane.topics]
                lane = min(lanes, key=lambda lane: len(lane.reader.progress))
                lane.reader.start(partition, *starts[partition])
            if not self._member.owned:  # a replica with no partition never writes, so this is its recovery
                self._recovered()
        if not self._finding and self.turned_at >= self._find_at and (self._not_started() or not self._migrated):
            self._finding = self._offset_finder.submit(self._find_starts, self._not_started(), self._migrated)
            self._find_at = self.turned_at + (FIND_AGAIN_SECONDS if self._not_started() else 0)

    def _find_starts(self, partitions: set[Partition], migrated: bool) -> dict[Partition, Start]:
        if not migrated:
            migrate(self._db)
            check_tables(self._db)
            self.watcher.database_ready = True
        try:
            starts = find_starts(self._db, self._cluster, partitions) if partitions else {}
        except KafkaUnavailable as problem:  # the watcher reports it, and the partitions already started go on
            log.debug("%s", problem)
            return {}
        # Offsets first, decisions second. A restore before the wait has its decisions applied again. One after it
        # leaves the database behind these offsets, which the next write detects.
        if starts:
            self._wait_for_decisions()
        return starts

    def _recovered(self) -> None:
        if self.problem:
            log.info("storing events again")
        self._backoff = self._warned_at = 0.0
        self._failures = 0
        self.problem = None
        self._metrics.writes_failing = False

    def _start_over(self, problem: LedgerError) -> None:
        """Reading twice is always safe, so drop what is buffered and find every partition's start offset again."""
        self._failures += isinstance(problem, Refused | QueryFailed)
        if self._failures >= MAX_FAILURES:
            raise LedgerError(f"{problem}. Mend that and start again; events wait in Kafka meanwhile")
        self._abandoned += self._writes()
        self._finding = None
        for lane in self._lanes:
            lane.reader.stop(list(lane.reader.progress))
            lane.intake, lane.unfinished, lane.writing = Intake(lane.max_rows), None, None
        self._migrated = False  # it may be a new database
        now = self._failed_at = time.monotonic()
        self._backoff = min(self._backoff * 2 or 0.1, MAX_BACKOFF_SECONDS)
        self._find_at = now + self._backoff
        if str(problem) != self.problem or now - self._warned_at > 60:
            log.warning("%s; %s", problem, "waiting" if isinstance(problem, Unavailable) else "reading again")
            self._warned_at = now
        self.problem = str(problem)
        self.started |= isinstance(problem, Unavailable)
        self._metrics.writes_failing = isinstance(problem, DatabaseUnavailable | Refused | QueryFailed)

    def _drain(self) -> None:
        while self._writes():
            self._finish_writes(None)
        for lane in self._lanes:
            if not lane.unfinished and (lane.intake.rows or lane.reader.has_moved):  # or it will be read again
                self._start_write(lane)
                self._finish_writes(None)

    def _disconnect(self) -> None:
        self._member.close()
        for lane in self._lanes:
            lane.reader.close()

    def close(self) -> None:
        """Store what is buffered, and leave the group."""
        try:
            self._drain()
        except _PROBLEMS as problem:
            log.warning("%s; the last messages will be read again", problem)
        self._disconnect()
        self._writers.shutdown()
        if self._process:
            self._process.close()
        self._offset_finder.shutdown()
