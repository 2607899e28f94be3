"""demo."""

import os
import shlex
import shutil
import socket
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from etl_ledger.cli.output import print_table
from etl_ledger.errors import LedgerError

if TYPE_CHECKING:
    from etl_ledger.server.service import Service

app = typer.Typer()

BANNER = "This is the demo. Runs whose id starts with “generated” are made-up history; the others really ran."
_LANDING_SECONDS = 90
# Where the demo's broker cannot follow a user's job.
_IN_THE_WAY = ("KAFKA_CONFIG", "SCHEMA_REGISTRY_URL", "REJECTS_TOPIC", "STATUS_TOPIC")


@app.command(rich_help_panel="Run the service")
def demo(once: Annotated[bool, typer.Option("--once", help="Exit after showing what landed.")] = False) -> None:
    """See it work, with nothing to set up: an embedded broker, SQLite, three little jobs and the console."""
    from etl_ledger.demo import history, jobs
    from etl_ledger.demo.broker import EmbeddedBroker
    from etl_ledger.producer.ledger import Ledger
    from etl_ledger.server import logs
    from etl_ledger.server.service import Service
    from etl_ledger.settings import PREFIX, Settings
    from etl_ledger.store.db import schema
    from etl_ledger.store.ingest.batch import Batch
    from etl_ledger.store.ingest.write import write

    # Nothing of the demo's may reach the user's own Kafka or database, nor their spooled events this broker.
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
        settings = Settings.load(http_port=0 if once else defaults.http_port, **own)
        service = Service(settings, banner=BANNER)
        schema.migrate(service.db)
        now = datetime.now(UTC)
        write(service.db, Batch.of(history.events(now)))
        print("Running three jobs: each publishes Avro to an embedded Kafka broker, and the service stores it.")
        service.start()
        try:
            broker.send(settings.rejects_topic, b"1017;SKU-017;-42.00 (the demo sent this line, which is no event)")
            jobs.run_all(Ledger(kafka=settings.kafka, spool_dir=settings.spool_dir), f"{now.astimezone():%Y-%m-%d}")
            if runs := _landed(service, now):
                _show(service, runs)
            if once:
                service.stopping.set()
            elif runs:
                _invite(service.url, own, [PREFIX + name for name in _IN_THE_WAY if theirs.get(name)])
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


def _landed(service: "Service", since: datetime) -> list[Any]:
    """The live jobs' runs once all of their events are stored; none if the demo is stopped first."""
    from etl_ledger.demo.jobs import NAMES
    from etl_ledger.store.queries import find_runs

    deadline = time.monotonic() + _LANDING_SECONDS
    while not service.stopping.is_set():
        with service.db.read() as conn:
            runs = find_runs.page(conn, find_runs.RunFilter(since=since), in_order=True).items
        if sum(bool(run.ended_at) and run.rejects_stored == run.rows_rejected for run in runs) == len(NAMES):
            return runs
        if time.monotonic() > deadline:
            raise LedgerError(f"the demo's events were not stored within {_LANDING_SECONDS} s; is loopback blocked?")
        time.sleep(0.05)
    return []


def _show(service: "Service", runs: list[Any]) -> None:
    from prometheus_client import generate_latest

    from etl_ledger.metrics.service import ServiceMetrics
    from etl_ledger.reports import formatting
    from etl_ledger.store.queries import find_rejects

    print("\nThe control table, job_control:\n")
    print_table(
        ["job", "status", "read", "written", "rejected", "message"],
        ([r.job, r.status, r.rows_read, r.rows_written, r.rows_rejected, formatting.brief(r.message)] for r in runs),
    )
    with service.db.read() as conn:
        rejects = find_rejects.page(conn, find_rejects.RejectFilter(since=runs[0].first_event_at)).items[::-1]
    print("\nThe rejects table:\n")
    causes = ([f"{error['code']} ({error['field']})" for error in r.errors] for r in rejects)
    print_table(
        ["job", "step", "key", "errors"],
        (
            [r.job, r.step, formatting.key_text(r.record_key), ", ".join(own)]
            for r, own in zip(rejects, causes, strict=True)
        ),
    )
    print("\nSome of /metrics:\n")
    wanted = (
        'etl_job_last_run_failed{job_name="load_shipments"',
        'etl_job_last_run_reject_ratio{job_name="load_orders"',
    )
    scraped = generate_latest(ServiceMetrics(service.db).registry).decode().splitlines()
    print(*(line for line in scraped if line.startswith(wanted)), sep="\n", flush=True)


def _invite(url: str, own: dict[str, str], in_the_way: list[str]) -> None:
    # Outside an activated environment, the bare name would not be found.
    command = "etl-ledger" if shutil.which("etl-ledger") else shlex.quote(os.path.abspath(sys.argv[0]))
    lines = [
        *([f"unset {' '.join(in_the_way)}"] if in_the_way else []),
        *(f"export ETL_LEDGER_{name.upper()}={shlex.quote(value)}" for name, value in own.items()),
        f"{command} explain load_shipments",
        f"{command} run --job my_job -- echo hello",
    ]
    print("\nTo look closer, or to report a job of your own, in another terminal:\n")
    print(*(f"  {line}" for line in lines), sep="\n")
    print(f"\nThe console, with a fortnight of generated history:  {url}")
    print("Ctrl-C stops the demo and deletes its data.", flush=True)
