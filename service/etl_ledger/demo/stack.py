"""The demo's own broker, database and service, in a temporary folder."""

import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prometheus_client import generate_latest

from etl_ledger.demo import backdate, history, jobs
from etl_ledger.demo.broker import EmbeddedBroker
from etl_ledger.errors import LedgerError
from etl_ledger.metrics.service import ServiceMetrics
from etl_ledger.producer.ledger import Ledger
from etl_ledger.server import logs
from etl_ledger.server.service import Service
from etl_ledger.settings import PREFIX, Settings
from etl_ledger.store.db import schema
from etl_ledger.store.queries import find_rejects, find_runs

BANNER = "This is the demo. Runs whose id starts with “generated” are made-up history; the others really ran."
_STORE_TIMEOUT_SECONDS = 90
# With any of these set, a job of the user's could not report to the demo's broker.
_CONFLICTING = ("KAFKA_CONFIG", "SCHEMA_REGISTRY_URL", "REJECTS_TOPIC", "STATUS_TOPIC")
_SAMPLE_METRICS = (
    'etl_job_last_run_failed{job_name="load_shipments"',
    'etl_job_last_run_reject_ratio{job_name="load_orders"',
)


@dataclass(frozen=True)
class Demo:
    service: Service
    broker: EmbeddedBroker
    started_at: datetime
    to_export: dict[str, str]  # the variables that point another terminal at the demo
    to_unset: list[str]

    def run_jobs(self) -> list[Any]:
        """Run the live jobs, and return their runs once all is stored; none if the demo is stopped first."""
        settings = self.service.db.settings
        self.broker.send(settings.rejects_topic, b"1017;SKU-017;-42.00 (the demo sent this line, which is no event)")
        ledger = Ledger(kafka=settings.kafka, spool_dir=settings.spool_dir)
        jobs.run_all(ledger, f"{self.started_at.astimezone():%Y-%m-%d}")
        deadline = time.monotonic() + _STORE_TIMEOUT_SECONDS
        while not self.service.stopping.is_set():
            with self.service.db.read() as conn:
                runs = find_runs.page(conn, find_runs.RunFilter(since=self.started_at), in_order=True).items
            if sum(bool(run.ended_at) and run.rejects_stored == run.rows_rejected for run in runs) == len(jobs.NAMES):
                return runs
            if time.monotonic() > deadline:
                raise LedgerError(
                    f"the demo's events were not stored within {_STORE_TIMEOUT_SECONDS} s; is loopback blocked?"
                )
            time.sleep(0.05)
        return []

    def rejects_since(self, moment: datetime) -> list[Any]:
        """Oldest first."""
        with self.service.db.read() as conn:
            return find_rejects.page(conn, find_rejects.RejectFilter(since=moment)).items[::-1]

    def sample_metrics(self) -> list[str]:
        scraped = generate_latest(ServiceMetrics(self.service.db).registry).decode().splitlines()
        return [line for line in scraped if line.startswith(_SAMPLE_METRICS)]


@contextmanager
def running(*, once: bool) -> Iterator[Demo]:
    """After the block it serves until Ctrl-C, or with `once` stops at once. Its data is then deleted."""
    # Drop the user's settings: the demo must not reach their Kafka or database, or send their spooled events.
    theirs = {n.upper()[len(PREFIX) :]: os.environ.pop(n) for n in list(os.environ) if n.upper().startswith(PREFIX)}
    logs.set_up("ERROR")
    with tempfile.TemporaryDirectory(prefix="etl-ledger-demo-", ignore_cleanup_errors=True) as folder:
        defaults = Settings.load(http_port=theirs.get("HTTP_PORT") or _free_port())
        broker = EmbeddedBroker(defaults.topics)
        own = {
            "kafka": broker.address,
            "spool_dir": str(Path(folder, "spool")),
            "database_url": f"sqlite:///{Path(folder, 'ledger.db')}",
        }
        service = Service(Settings.load(http_port=0 if once else defaults.http_port, **own), banner=BANNER)
        schema.migrate(service.db)
        now = datetime.now(UTC)
        backdate.store(service.db, history.events(now))
        to_export = {PREFIX + name.upper(): value for name, value in own.items()}
        service.start()
        try:
            yield Demo(service, broker, now, to_export, [PREFIX + name for name in _CONFLICTING if theirs.get(name)])
            if once:
                service.stopping.set()
        except BaseException:
            service.stopping.set()
            raise
        finally:
            service.wait()


def _free_port() -> int:
    """8080, or else 0 for any."""
    try:
        socket.create_server(("127.0.0.1", 8080)).close()
    except OSError:
        return 0
    return 8080
