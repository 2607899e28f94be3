"""Draining a backlog into PostgreSQL: the service, and Spark as its peer."""

import json
import os
import random
import subprocess
import time
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import psycopg
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import make_url

from benchmarks import figures, workload
from etl_ledger.events.model import Reject
from etl_ledger.settings import Settings
from etl_ledger.store.db.database import Database
from tests.servers.local import jars
from tests.servers.postgres import fresh_database
from tests.support import ROOT, Service

HERE = Path(__file__).parent
MOST_SECONDS = 3600
RATE = "events a second"
MEMORY = "peak memory of a replica, MB (target: under 300, or 250 in one process)"
BYTES = "database bytes a reject, with its bad record (target: 900 or less)"


def connect():
    return psycopg.connect(os.environ["ETL_LEDGER_DATABASE_URL"], autocommit=True)


@contextmanager
def new_ledger():
    """An empty database and a new group, on the same topics."""
    with (
        fresh_database(os.environ["ETL_LEDGER_DATABASE_URL"]) as url,
        patch.dict(os.environ, ETL_LEDGER_DATABASE_URL=url, ETL_LEDGER_GROUP=uuid.uuid4().hex),
    ):
        yield


def checkpoint():
    """So that no measurement pays for writing what the last one left."""
    with connect() as conn:
        conn.execute("CHECKPOINT")


def database_bytes():
    """Of every table and partition with its indexes, but not of PostgreSQL's own catalog."""
    sizes = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"
    with connect() as conn:
        return conn.execute(sizes).fetchone()[0]


def _cpu_seconds(services):
    used = {name: figures.cpu_seconds(pid) for name, pid in figures.SERVERS.items()}
    return {"the service": sum(figures.cpu_seconds(service.process.pid) for service in services), **used}


def measure(services, events):
    """Until the stored offsets add up to `events`. It counts from the first commit, and so leaves out start-up."""
    query = "SELECT coalesce(sum(next_offset), 0)::bigint FROM kafka_offsets WHERE topic = ANY (%s)"
    topics, deadline = list(workload.topics().values()), time.monotonic() + MOST_SECONDS
    first = before = None
    with connect() as conn:
        while True:
            for service in services:
                assert service.process.poll() is None and time.monotonic() < deadline, service.log.read_text()
            done = 0
            with suppress(psycopg.errors.UndefinedTable):
                (done,) = conn.execute(query, [topics]).fetchone()
            if first and done >= events:
                break
            before = done if before is None else before
            if not first and done > before:
                first = done, time.monotonic(), _cpu_seconds(services)
            assert first or done < events, "it was over before the measurement began; raise BENCH_SCALE"
            time.sleep(0.1)
    count, seconds = max(1, events - first[0]), time.monotonic() - first[1]
    used = {name: now - first[2][name] for name, now in _cpu_seconds(services).items()}
    return {
        RATE: count / seconds,
        **{f"CPU of {name}, µs an event": spent / count * 10**6 for name, spent in used.items()},
        "cores that those kept busy": sum(used.values()) / seconds,
        MEMORY: max(figures.peak_megabytes(service.process.pid) for service in services),
    }


def drain(service, events):
    """Events a second."""
    return measure([service], events)[RATE]


def _released_table(conn):
    """`rejects` and its five indexes, as revision 0001 makes them."""
    settings = Settings.load()
    with closing(Database(settings)) as db, db.write() as own, Operations.context(MigrationContext.configure(own)):
        import_module("etl_ledger.store.db.migrations.versions.0001_initial").upgrade()
    assert conn.execute("SELECT count(*) FROM pg_indexes WHERE tablename = 'rejects'").fetchone() == (5,)


def _spark(conn, folder, rejects):
    _released_table(conn)
    conn.execute("CREATE TABLE peer (LIKE rejects INCLUDING ALL)")
    conn.execute("CREATE UNLOGGED TABLE peer_staging (LIKE rejects)")
    conn.execute("ALTER TABLE peer_staging DROP id")
    conn.execute("CHECKPOINT")
    settings, url = Settings.load(), make_url(os.environ["ETL_LEDGER_DATABASE_URL"])
    jdbc = f"jdbc:postgresql://{url.host}:{url.port}/{url.database}?user={url.username}"
    packages = ("java.lang", "java.lang.invoke", "java.nio", "java.util", "sun.nio.ch", "sun.util.calendar")
    java = ["java", "-Xmx1g", "-XX:+UseParallelGC", *(f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in packages)]
    arguments = [settings.kafka, settings.rejects_topic, jdbc, ROOT / "schemas/reject.avsc", folder / "checkpoint"]
    arguments.append(str(rejects // 10))
    command = [*java, "-cp", f"{jars(HERE / 'spark.pom.xml')}/*", HERE / "SparkPeer.java", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=MOST_SECONDS)
    assert done.returncode == 0, done.stderr[-4000:]
    assert conn.execute("SELECT count(*) FROM peer").fetchone() == (rejects,)
    rate, kilobytes = map(float, done.stdout.split()[-2:])
    return rate, kilobytes * 1024 / 10**6


def _replicas(folder, events, count):
    with new_ledger(), ExitStack() as stack:
        checkpoint()
        services = [stack.enter_context(closing(Service(folder))) for _ in range(count)]
        taken = measure(services, events)
        with connect() as conn:
            for table in ("reject_rows", "record_rows"):
                assert conn.execute(f"SELECT count(*) FROM {table}").fetchone() == (workload.REJECTS_A_NIGHT,)
        return taken | {BYTES: database_bytes() / workload.REJECTS_A_NIGHT}


def against_spark(folder):
    """One backlog, which one replica, Spark and two replicas drain in turn, each into an empty database."""
    events, size = workload.backlog(workload.nights(1))
    runs = []
    for number in range(figures.REPEATS):
        one = _replicas(folder, events, 1)
        (own := folder / f"spark{number}").mkdir()
        with new_ledger(), connect() as conn:
            peer, peer_memory = _spark(conn, own, workload.REJECTS_A_NIGHT)
        two = _replicas(folder, events, 2)
        print(f"  a second: one replica {one[RATE]:,.0f}, Spark {peer:,.0f}, two replicas {two[RATE]:,.0f}", flush=True)
        runs.append(
            {
                "mean size of an event, bytes": size,
                **one,
                "Spark, events a second": peer,
                "Spark's peak memory, MB": peer_memory,
                "against Spark, times (target: 1.5 or more)": one[RATE] / peer,
                **{f"two replicas: {name}": value for name, value in two.items() if name not in (MEMORY, BYTES)},
                "two replicas against one, times": two[RATE] / one[RATE],
            }
        )
    return figures.medians(runs)


def large_rows(folder):
    chance = random.Random(1)
    common = {"job": "wide", "run_id": "r", "occurred_at": datetime.now(UTC)}
    records = (json.dumps({"id": n, "scan": chance.randbytes(450_000).hex()}) for n in range(2000))
    events, _ = workload.backlog(Reject(event_id=str(n), record=text, **common) for n, text in enumerate(records))
    with closing(Service(folder)) as service:
        return {
            "900 kB rows a second": drain(service, events),
            MEMORY: figures.peak_megabytes(service.process.pid),
        }
