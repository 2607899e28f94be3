"""Draining a backlog into PostgreSQL: the service, a peer, and a bare COPY."""

import json
import os
import random
import subprocess
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import psycopg
from sqlalchemy import make_url

from benchmarks import workload
from etl_ledger.events.model import Reject
from etl_ledger.settings import Settings
from etl_ledger.store.tables import metadata
from tests.servers.local import jars
from tests.support import ROOT, Service

HERE = Path(__file__).parent
MOST_SECONDS = 3600


def connect():
    return psycopg.connect(os.environ["ETL_LEDGER_DATABASE_URL"], autocommit=True)


def drain(service, events):
    """Events a second, from the first commit to the last, so that no one's start-up counts."""
    first, done, deadline = None, 0, time.monotonic() + MOST_SECONDS
    with connect() as conn:
        while done < events:
            assert service.process.poll() is None and time.monotonic() < deadline, service.log.read_text()
            time.sleep(0.1)
            with suppress(psycopg.errors.UndefinedTable):
                (done,) = conn.execute("SELECT coalesce(sum(next_offset), 0)::bigint FROM kafka_offsets").fetchone()
            first = first or (done and (done, time.monotonic()))
    return (events - first[0]) / (time.monotonic() - first[1])


def _copy(conn, folder):
    """Seconds to COPY all that the service wrote, in binary, into empty tables with the same indexes."""
    conn.execute("CREATE SCHEMA bare")
    for table in metadata.tables:
        conn.execute(f"CREATE TABLE bare.{table} (LIKE {table} INCLUDING ALL)")
        with open(folder / table, "wb") as file, conn.cursor().copy(f"COPY {table} TO STDOUT BINARY") as copy:
            file.writelines(copy)
    conn.execute("CHECKPOINT")
    seconds = {}
    for table in metadata.tables:
        began = time.monotonic()
        with open(folder / table, "rb") as file, conn.cursor().copy(f"COPY bare.{table} FROM STDIN BINARY") as copy:
            while chunk := file.read(2**17):
                copy.write(chunk)
        seconds[table] = time.monotonic() - began
    conn.execute("DROP SCHEMA bare CASCADE")
    return seconds


def _spark(conn, folder, rejects):
    conn.execute("CREATE TABLE peer (LIKE rejects INCLUDING ALL)")
    conn.execute("CREATE UNLOGGED TABLE peer_staging (LIKE rejects)")
    conn.execute("ALTER TABLE peer_staging DROP id")
    conn.execute("CHECKPOINT")
    settings, url = Settings.load(), make_url(os.environ["ETL_LEDGER_DATABASE_URL"])
    jdbc = f"jdbc:postgresql://{url.host}:{url.port}/{url.database}?user={url.username}"
    packages = ("java.lang", "java.lang.invoke", "java.nio", "java.util", "sun.nio.ch", "sun.util.calendar")
    java = ["java", "-Xmx1g", "-XX:+UseParallelGC", *(f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in packages)]
    arguments = [settings.kafka, settings.rejects_topic, jdbc, ROOT / "schemas/reject.avsc", folder / "checkpoint"]
    command = [*java, "-cp", f"{jars(HERE / 'spark.pom.xml')}/*", HERE / "SparkPeer.java", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=MOST_SECONDS)
    assert done.returncode == 0, done.stderr[-4000:]
    assert conn.execute("SELECT count(*) FROM peer").fetchone() == (rejects,)
    rate, kilobytes = map(float, done.stdout.split()[-2:])
    return rate, kilobytes * 1024 / 10**6


def against_the_peer_and_copy(folder):
    events, size = workload.backlog(workload.nights(1))
    with closing(Service(folder)) as service:
        ours, memory = drain(service, events), workload.peak_megabytes(service.process.pid)
    with connect() as conn:
        conn.execute("VACUUM ANALYZE")  # or autovacuum would do it during the others' turns
        (rejects,) = conn.execute("SELECT count(*) FROM rejects").fetchone()
        assert rejects == conn.execute("SELECT count(*) FROM bad_records").fetchone()[0] == 1_000_000
        seconds = _copy(conn, folder)
        peer, peer_memory = _spark(conn, folder, rejects)
    copy = rejects / sum(seconds.values())
    return {
        "mean size of an event, bytes": size,
        "the service, events a second": ours,
        "Spark, into rejects alone, events a second": peer,
        "bare COPY of every table, events a second": copy,
        "bare COPY of rejects alone, events a second": rejects / seconds["rejects"],
        "against Spark, times (target: 2 or more)": ours / peer,
        "against bare COPY, % (target: 50 or more)": 100 * ours / copy,
        "peak memory, MB (target: under 250)": memory,
        "Spark's peak memory, MB (target: four times ours)": peer_memory,
    }


def large_rows(folder):
    chance = random.Random(1)
    common = {"job": "wide", "run_id": "r", "occurred_at": datetime.now(UTC)}
    records = (json.dumps({"id": n, "scan": chance.randbytes(450_000).hex()}) for n in range(2000))
    events, _ = workload.backlog(Reject(event_id=str(n), record=text, **common) for n, text in enumerate(records))
    with closing(Service(folder)) as service:
        return {
            "900 kB rows a second": drain(service, events),
            "peak memory, MB (target: under 250)": workload.peak_megabytes(service.process.pid),
        }
