"""A scrape, and the clock of what has been read, without Kafka."""

from contextlib import closing

from prometheus_client import generate_latest

from etl_ledger.metrics.service import ServiceMetrics
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.tables import kafka_offsets
from tests.support import Metrics


def scrape(db, replica=None):
    """Of a replica that has just started, unless its ServiceMetrics are given."""
    return Metrics(generate_latest((replica or ServiceMetrics(db)).registry).decode())


def with_settings(db, **settings):
    return closing(Database(db.settings.model_copy(update=settings)))


def read_through(db, moment, topic=None, partition=0):
    row = {"topic": topic or db.settings.status_topic, "kafka_partition": partition, "read_through": moment}
    with db.write() as conn:
        sql.upsert(conn, kafka_offsets, [row], replace=["read_through"])
