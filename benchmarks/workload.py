"""The events that the benchmarks send: about 500 bytes each, ten columns, every key different."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

from confluent_kafka import Producer

from etl_ledger.events.codec.avro import encode
from etl_ledger.events.model import JobStatus, Reject
from etl_ledger.kafka.cluster import Cluster
from etl_ledger.producer.run import new_run_id
from etl_ledger.settings import Settings

JOBS = [f"job{number:02}" for number in range(20)]
REJECTS_A_RUN = 50_000
CAUSES = [
    ("validate", "NEGATIVE_AMOUNT", "amount", "must be above zero"),
    ("validate", "BAD_EMAIL", "email", "is not an email address"),
    ("lookup", "UNKNOWN_CUSTOMER", "customer_id", "is not among the customers"),
    ("load", "22001", "note", "value too long for type character varying(20)"),
]


def row(number, chance):
    return {
        "order_id": number,
        "customer_id": f"C{chance.getrandbits(24):08}",
        "ordered_on": "2026-12-30",
        "amount": chance.getrandbits(16) / -100,
        "currency": "EUR",
        "quantity": number % 9,
        "sku": f"SKU-{chance.getrandbits(32):08X}",
        "email": f"{chance.getrandbits(40):x}@example.com",
        "city": "Rotterdam",
        "note": f"{chance.getrandbits(288):072x}",
    }


def nights(count):
    """A million rejects a night: one run of each of twenty jobs, all running at once."""
    chance, number = random.Random(1), 0
    for night in range(count):
        began = datetime.now(UTC) - timedelta(days=count - night - 1, hours=1)
        runs = [{"job": job, "run_id": new_run_id(), "batch_id": f"{began:%Y-%m-%d}"} for job in JOBS]
        yield from (JobStatus(event_id="start", occurred_at=began, status="STARTED", **run) for run in runs)
        for index in range(REJECTS_A_RUN * len(JOBS)):
            step, code, field, message = chance.choice(CAUSES)
            number += 1
            yield Reject(
                event_id=f"a1b2c3d4e5f6-{index:06x}",
                occurred_at=began + timedelta(milliseconds=index),
                step=step,
                dataset="ods.orders",
                source="orders.csv",
                source_position=str(index),
                key={"order_id": str(number)},
                record=json.dumps(row(number, chance), separators=(",", ":")),
                errors=[{"code": code, "field": field, "message": message}],
                **runs[index % len(JOBS)],
            )
        end = {"occurred_at": began + timedelta(minutes=20), "rows_read": 10**7, "rows_rejected": REJECTS_A_RUN}
        yield from (JobStatus(event_id="end", status="SUCCEEDED", **end, **run) for run in runs)


def backlog(events):
    """Put the events on Kafka, and give their number and mean size."""
    settings = Settings.load()
    for topic in settings.topics:
        Cluster(settings).create(topic, settings.topic_partitions)
    producer = Producer({"bootstrap.servers": settings.kafka, "enable.idempotence": True, "log_level": 3})
    count = size = 0
    for event in events:
        value = encode(event)
        count, size = count + 1, size + len(value)
        producer.produce(settings.rejects_topic if isinstance(event, Reject) else settings.status_topic, value)
        if count % 1000 == 0 or len(value) > 10_000:
            producer.poll(0)
            while len(producer) > (50_000 if len(value) < 10_000 else 100):
                producer.poll(0.05)
    assert producer.flush(120) == 0
    return count, size / count


def peak_megabytes(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 10**6
