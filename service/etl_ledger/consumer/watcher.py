"""The slow work beside the loop: topics, lag, how far all is read, missing ends, incidents and bad records."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from etl_ledger.errors import LedgerError, Unavailable
from etl_ledger.kafka.cluster import Cluster, each_partition
from etl_ledger.metrics.service import ServiceMetrics
from etl_ledger.store.admin import ignoring
from etl_ledger.store.db.database import Database
from etl_ledger.store.incidents.review import review
from etl_ledger.store.ingest import offsets
from etl_ledger.store.ingest.batch import Partition
from etl_ledger.store.ingest.children import end_children
from etl_ledger.store.ingest.records import bad_records
from etl_ledger.store.ingest.runs import silence
from etl_ledger.store.repair.settling import Settler

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 2.0
# While Kafka is out, jobs cannot report either. After a long outage the clock waits for their next heartbeat.
LONG_OUTAGE_SECONDS = 60.0
SETTLE_SECONDS = 120.0
# A clock that is older than this may be that of a database which has just been restored.
BEHIND = timedelta(seconds=10)


class Watcher:
    def __init__(
        self, db: Database, cluster: Cluster, metrics: ServiceMetrics, wait_for_decisions: Callable[[], None]
    ) -> None:
        self._wait_for_decisions = wait_for_decisions
        self._was_behind = True
        self._db, self._cluster, self._metrics = db, cluster, metrics
        self._settler = Settler(db)
        self._marks: dict[Partition, tuple[str | None, int, datetime]] = {}
        self._stored: dict[Partition, int] = {}
        self._ends: dict[Partition, int] = {}  # as last seen
        self._leaderless: set[Partition] = set()
        self._not_judged: set[str] = set()
        self._warned: set[str] = set()
        self._answered_at = time.monotonic()
        self._settled_at = 0.0
        self.topics: frozenset[str] = frozenset()  # those of ours that Kafka shows
        self.topic_ids: dict[str, str | None] = {}
        self.database_ready = False
        self.problem: str | None = "starting"

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self.step()
                if self.database_ready:
                    ignoring.end_those_due(self._db, datetime.now(UTC))
                until = time.monotonic() + INTERVAL_SECONDS
                while self.database_ready and time.monotonic() < until and self._continue_with_records():
                    time.sleep(0.05)  # so that a batch that waits for the dataset's lock gets it
                stop.wait(max(0.0, until - time.monotonic()))
            except LedgerError as error:  # the loop reports the database's outages
                log.debug("%s", error)
                stop.wait(INTERVAL_SECONDS)

    def _continue_with_records(self) -> bool:
        """False if there was nothing to do."""
        checked, swept = bad_records.continue_check(self._db), ignoring.continue_sweep(self._db)
        return checked or swept is not None

    def step(self) -> None:
        # Taken before asking, so that the ends cover all that was there by then.
        moment = datetime.now(UTC)
        try:
            counts = self._ensure_topics()
            ids = self.topic_ids = self._cluster.topic_ids(counts)
            ends = self._cluster.ends(each_partition(counts))
        except Unavailable as error:
            if self.problem in (None, "starting"):
                log.warning("%s; waiting", error)
            self.problem = str(error)
            self._metrics.kafka_up.set(0)
            return
        now = time.monotonic()
        if self.problem and now - self._answered_at > LONG_OUTAGE_SECONDS:
            self._settled_at = now + SETTLE_SECONDS
        self._answered_at, self.problem, self.topics = now, None, frozenset(counts)
        self._metrics.kafka_up.set(1)
        self._ends = {p: ends.get(p, self._ends.get(p, 0)) for p in each_partition(counts)}
        leaderless = self._ends.keys() - ends.keys()
        for topic, number in sorted(leaderless - self._leaderless):
            log.warning("%s [%d] has no leader; the other partitions go on", topic, number)
        self._leaderless = leaderless
        try:
            if self.database_ready:
                self._keep_time(counts, {p: (ids[p[0]], end, moment) for p, end in ends.items()})
        finally:  # with the database down, against the offsets that it last gave
            for topic in self._with_absent(counts):
                behind = (end - self._stored.get(p, 0) for p, end in self._ends.items() if p[0] == topic)
                self._metrics.lag.labels(topic).set(sum(max(0, count) for count in behind))

    def _ensure_topics(self) -> dict[str, int]:
        settings = self._db.settings
        counts = self._cluster.partitions(settings.topics)
        for topic in (missing := set(settings.own_topics) - counts.keys()):
            refusal = self._cluster.create(topic, settings.topic_partitions)
            if refusal is not None and topic not in self._warned:
                self._warned.add(topic)
                log.warning("waiting for the topic %s, which cannot be created from here: %s", topic, refusal.str())
        if missing - self._warned:
            time.sleep(0.3)  # a new topic takes a moment to reach the brokers
            counts = self._cluster.partitions(settings.topics)
        for topic in set(settings.connect_dlq_topics) - counts.keys() - self._warned:
            self._warned.add(topic)
            log.warning("the topic %s is missing or hidden by an ACL; it is read once Kafka Connect has made it", topic)
        return counts

    def _with_absent(self, counts: dict[str, int]) -> dict[str, int]:
        """A dead-letter topic may go with its connector. It then has no partitions, and so is not behind."""
        return dict.fromkeys(self._db.settings.connect_dlq_topics, 0) | counts

    def _keep_time(self, counts: dict[str, int], seen: dict[Partition, tuple[str | None, int, datetime]]) -> None:
        # A mark is kept until it is reached: under a steady load the newest end never is.
        same_log = {p: mark for p, mark in self._marks.items() if p in seen and seen[p][0] == mark[0]}
        waiting = {p: mark for p, mark in same_log.items() if seen[p][1] > mark[1]}
        settled = time.monotonic() >= self._settled_at
        # After a restore, what people had acknowledged must be back before the clock lets anything alert.
        if has_decisions := self._was_behind:
            self._wait_for_decisions()
        with self._db.write() as conn:
            offsets.follow_topics(conn, self._with_absent(counts))
            clock = offsets.clock(conn, self._db.settings.status_topics)
            self._was_behind = clock is None or datetime.now(UTC) - clock > BEHIND
            if settled and (has_decisions or not self._was_behind):
                reached = offsets.mark_read(conn, seen)
                reached |= offsets.mark_read(conn, {p: mark for p, mark in waiting.items() if p not in reached})
                self._marks = seen | {p: mark for p, mark in waiting.items() if p not in reached}
            self._stored = offsets.next_offsets(conn)
        end_children(self._db)
        for job, run_id in silence.mark_lost(self._db):
            log.warning("run %r of job %r is LOST: it has been silent past its limit", run_id, job)
        self._review_incidents()
        self._settler.step()

    def _review_incidents(self) -> None:
        reviewed = review(self._db)
        for incident in reviewed.alerting:
            log.warning("incident %d of job %r alerts: %s", incident.id, incident.job, incident.kind)
        for job in reviewed.failed.keys() - self._not_judged:
            log.error("job %r cannot be judged, so its alerts neither fire nor end: %s", job, reviewed.failed[job])
        self._not_judged = set(reviewed.failed)
        self._metrics.jobs_not_judged.set(len(self._not_judged))
