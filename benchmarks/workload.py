"""The events that the benchmarks send: about 500 bytes each, ten columns, every key different."""

import os
import random
from datetime import UTC, datetime, timedelta

import msgspec
from confluent_kafka import Producer

from benchmarks.figures import SCALE
from etl_ledger.events.codec.avro import encode
from etl_ledger.events.model import JobStatus, Reject
from etl_ledger.kafka.cluster import Cluster
from etl_ledger.producer.run import new_run_id
from etl_ledger.settings import Settings

JOBS = [f"job{number:02}" for number in range(20)]
REJECTS_A_RUN = round(50_000 * SCALE)
REJECTS_A_NIGHT = REJECTS_A_RUN * len(JOBS)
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


def night(number, days_ago):
    """A million rejects: one run of each of twenty jobs, all running at once. Each `number` has its own keys."""
    chance, began = random.Random(number + 1), datetime.now(UTC) - timedelta(days=days_ago, hours=1)
    runs = [{"job": job, "run_id": new_run_id(), "batch_id": f"{began:%Y-%m-%d}"} for job in JOBS]
    yield from (JobStatus(event_id="start", occurred_at=began, status="STARTED", **run) for run in runs)
    for index in range(REJECTS_A_NIGHT):
        step, code, field, message = chance.choice(CAUSES)
        order_id = number * REJECTS_A_NIGHT + index + 1
        yield Reject(
            event_id=f"a1b2c3d4e5f6-{index:06x}",
            occurred_at=began + timedelta(milliseconds=index),
            step=step,
            dataset="ods.orders",
            source="orders.csv",
            source_position=str(index),
            key={"order_id": str(order_id)},
            record=msgspec.json.encode(row(order_id, chance)).decode(),
            errors=[{"code": code, "field": field, "message": message}],
            **runs[index % len(JOBS)],
        )
    end = {"occurred_at": began + timedelta(minutes=20), "rows_read": 10**7, "rows_rejected": REJECTS_A_RUN}
    yield from (JobStatus(event_id="end", status="SUCCEEDED", **end, **run) for run in runs)


def nights(count):
    for number in range(count):
        yield from night(number, days_ago=count - number - 1)


def topics():
    """By the variables that name them."""
    return {name: os.environ[name] for name in ("ETL_LEDGER_REJECTS_TOPIC", "ETL_LEDGER_STATUS_TOPIC")}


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
