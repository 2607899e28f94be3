"""What the library costs a job, with Kafka up and with Kafka silent."""

import os
import random
import socket
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime
from io import BytesIO

import fastavro
import msgspec
from confluent_kafka import Producer

from benchmarks import figures, workload
from etl_ledger import Ledger
from etl_ledger.events.codec import avro
from etl_ledger.events.model import Reject
from etl_ledger.settings import Settings

ROWS = 200_000
ERROR = {"code": "NEGATIVE_AMOUNT", "field": "amount", "message": "must be above zero"}


def _library(rows):
    began = time.monotonic()
    with Ledger().run("bench") as run, run.step("validate") as step:
        for row in rows:
            step.reject(row, key=["order_id"], dataset="ods.orders", **ERROR)
    return time.monotonic() - began


def _bare(rows):
    """The same events with nothing but the row's JSON, fastavro and produce()."""
    settings = Settings.load()
    producer = Producer({"bootstrap.servers": settings.kafka, "linger.ms": 10})
    fixed = {"job": "bench", "run_id": "r", "step": "validate", "dataset": "ods.orders", "errors": [ERROR]}
    began = time.monotonic()
    for number, row in enumerate(rows):
        own = {"event_id": str(number), "occurred_at": datetime.now(UTC), "key": {"order_id": str(row["order_id"])}}
        out = BytesIO()
        out.write(avro.HEADERS[Reject])
        fastavro.schemaless_writer(
            out, avro.SCHEMAS[Reject], fixed | own | {"record": msgspec.json.encode(row).decode()}
        )
        producer.produce(settings.rejects_topic, out.getvalue())
        if number % 64 == 0:
            producer.poll(0)
    assert producer.flush(60) == 0
    return time.monotonic() - began


def _job(count, kafka):
    """A job in a process of its own: its seconds, how many of them it was kept waiting, and its peak memory."""
    command = [sys.executable, "-m", "benchmarks.producer", str(count)]
    done = subprocess.run(command, env=os.environ | {"ETL_LEDGER_KAFKA": kafka}, check=True, capture_output=True)
    return [float(figure) for figure in done.stdout.split()]


def _rows(count):
    chance = random.Random(1)
    return (workload.row(number, chance) for number in range(count))


def run(folder):
    rows = list(_rows(ROWS))
    workload.backlog([Reject(event_id="1", occurred_at=datetime.now(UTC), job="j", run_id="r")])
    pairs = [(_library(rows), _bare(rows)) for _ in range(3)]
    ours, bare = (ROWS / statistics.median(seconds) for seconds in zip(*pairs, strict=True))
    figures = {
        "step.reject() a second (target: 40,000 or more)": ours,
        "a bare fastavro-and-produce loop, a second": bare,
        "against that loop, % (target: 50 or more)": 100 * ours / bare,
    }
    healthy = {count: _job(count, os.environ["ETL_LEDGER_KAFKA"]) for count in (100, 1_000_000)}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for count, (seconds, _, _) in healthy.items():
            slowed, waited, memory = _job(count, f"127.0.0.1:{silent.getsockname()[1]}")
            figures[f"Kafka silent, {count:,} rejects: kept waiting, s (target: 5 at most)"] = waited
            figures[f"Kafka silent, {count:,} rejects: the whole job, s"] = slowed
            figures[f"Kafka up, {count:,} rejects: the whole job, s"] = seconds
            figures[f"Kafka silent, {count:,} rejects: the job's peak memory, MB"] = memory
    return figures


if __name__ == "__main__":
    working = time.thread_time()
    taken = _library(_rows(int(sys.argv[1])))
    print(taken, taken - (time.thread_time() - working), figures.peak_megabytes(os.getpid()))
