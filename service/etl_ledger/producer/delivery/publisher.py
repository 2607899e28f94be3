"""Sending that never holds a job up and never drops an event: what Kafka does not take is spooled."""

import ctypes
import logging
import os
import threading
import time
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from etl_ledger.errors import Unavailable
from etl_ledger.kafka.producer import EventProducer
from etl_ledger.producer.delivery import signals
from etl_ledger.producer.delivery.spool import Spool
from etl_ledger.settings import ProducerSettings

log = logging.getLogger(__name__)

# The longest that a process waits for Kafka, over all of its runs. The budget refills by a second each minute.
WAIT_BUDGET_SECONDS = 3.0
# A round trip to a healthy cluster is not counted against that.
FREE_WAIT_SECONDS = 0.1
RETRY_SECONDS = 5.0
FILE_TIMEOUT_SECONDS = 15.0
_SENDS_PER_POLL = 64


class Publisher:
    def __init__(self, settings: ProducerSettings) -> None:
        self._settings = settings
        self._producer = EventProducer(settings, **{"delivery.report.only.error": True})
        self.spool = Spool(settings)
        self.max_bytes = self._producer.max_bytes
        self._sends = self._sends_at_tick = self._failures = self._lost_logged = 0
        self._budget, self._budget_at = WAIT_BUDGET_SECONDS, time.monotonic()
        self.healthy = True  # whether Kafka took every event during the last `flush_or_spool`
        self._resender: threading.Thread | None = None
        self._retry_at = 0.0
        self._lock = threading.RLock()
        self._warned_of: set[Path] = set()
        if self._producer.headers is None:
            asking = threading.Thread(target=self._producer.find_headers, daemon=True)
            asking.start()
            asking.join(1)
            self._budget -= time.monotonic() - self._budget_at

    def send(self, value: bytes, job: str | None = None) -> None:
        self._sends += 1
        # Poll here, not in a thread, which would wait for the GIL once for each delivery report.
        if self._sends % _SENDS_PER_POLL == 0 or len(value) > 50_000:
            self._producer.client.poll(0)
        try:
            self._producer.produce(value, self._on_failure, job)
        except (BufferError, KafkaException):
            self.spool.add(value)

    def _on_failure(self, fault: KafkaError | None, message: Any) -> None:
        if fault is not None:
            self._failures += 1
            if fault.code() > 0:  # the broker's own refusal says more than a time-out
                self._producer.fault = fault.str()
            self.spool.add(self._producer.unframed(message))

    def tick(self) -> None:
        """Each open run calls this every second or so."""
        if self._sends - self._sends_at_tick < _SENDS_PER_POLL:
            self._producer.client.poll(0)
        self._sends_at_tick = self._sends
        self.spool.sync()
        if time.monotonic() >= self._retry_at:
            self._start_resending()

    def _start_resending(self) -> threading.Thread | None:
        with self._lock:
            if not (self._resender and self._resender.is_alive()) and self.spool.files():
                self._resender = threading.Thread(target=self._resend, name="etl-ledger-spool", daemon=True)
                self._resender.start()
            return self._resender

    def _resend(self) -> None:
        try:
            self.send_spool()
        except (Unavailable, OSError):
            self._retry_at = time.monotonic() + RETRY_SECONDS

    def send_spool(self, folder: Path | None = None) -> int:
        """Send its own spool, or one of `spool.others()`, and say how many events it held. Raises Unavailable."""
        # A new producer each time, since an outage may have left the last one stuck.
        producer = EventProducer(self._settings)
        sent = self.spool.drain(lambda values: producer.deliver(values, FILE_TIMEOUT_SECONDS), folder)
        if sent:
            self.healthy = True
            self._producer.headers = producer.headers
        return sent

    def flush(self) -> None:
        """Wait a moment for Kafka. What it has not taken by then stays on its way."""
        self._producer.client.flush(FREE_WAIT_SECONDS)

    def flush_or_spool(self) -> None:
        """On return every event is acknowledged or on disk, or its loss has been logged."""
        began = time.monotonic()
        self._budget = min(WAIT_BUDGET_SECONDS, self._budget + (began - self._budget_at) / 60)
        free = FREE_WAIT_SECONDS if self.healthy else 0.0
        deadline = began + free + self._budget
        producer, failures, spooled = self._producer.client, self._failures, self.spool.spooled
        with signals.deferred() as interrupted:
            while producer.flush(min(0.05, max(0.0, deadline - time.monotonic()))):
                if interrupted or time.monotonic() >= deadline:
                    producer.purge(in_queue=True, in_flight=True, blocking=False)
                    producer.flush(0.5)
                    break
            self.healthy = self._failures == failures
            self.spool.sync()
        if time.monotonic() < deadline and (resender := self._start_resending()):
            resender.join(max(0.0, deadline - time.monotonic()))
        self._budget_at = time.monotonic()
        self._budget = max(0.0, self._budget - max(0.0, self._budget_at - began - free))

        lost, self._lost_logged = self.spool.lost - self._lost_logged, self.spool.lost
        if lost:
            log.error("etl-ledger: %d EVENTS WERE LOST: neither Kafka nor the spool took them", lost)
        if (self.spool.spooled > spooled or deadline > began + 1) and self.spool.files():
            log.warning(
                "etl-ledger: Kafka at %s has not taken every event (%s). They are safe in %s;"
                " the next run here, or `etl-ledger flush`, sends them.",
                self._producer.address,
                self._producer.fault or "it is slow",
                self.spool.folder,
            )
        for folder, brokers in self.spool.others().items():
            if folder not in self._warned_of:
                self._warned_of.add(folder)
                log.warning(
                    "etl-ledger: events that were spooled for %s wait in %s, and this job does not send them;"
                    " run `etl-ledger flush` with the settings of the cluster that they belong to",
                    brokers,
                    folder,
                )


_DESTINATION = ("kafka", "kafka_config", "rejects_topic", "status_topic", "schema_registry_url", "spool_dir")
_publishers: dict[tuple[object, ...], Publisher] = {}


def publisher_for(settings: ProducerSettings) -> Publisher:
    """One for each process, so that its runs share one connection and one timeout budget."""
    key = tuple(getattr(settings, name) for name in _DESTINATION)
    return _publishers.get(key) or _publishers.setdefault(key, Publisher(settings))


def _forget_after_fork() -> None:
    """A forked producer sends nothing, and freeing it would wait for threads that the child does not have."""
    for publisher in _publishers.values():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(publisher))
    _publishers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
