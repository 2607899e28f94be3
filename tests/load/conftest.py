import uuid
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from sqlalchemy import create_engine, make_url

from etl_ledger import Ledger
from etl_ledger.events.codec import avro
from etl_ledger.events.model import JobStatus, Reject
from etl_ledger.load import load_rows
from tests.servers.kafka import create_embedded_topics
from tests.servers.local import wait_for


class Log:
    """Two topics that these tests share, and read back by job."""

    def __init__(self, address, embedded):
        name = f"load-{uuid.uuid4().hex[:10]}"
        self.topics = {Reject: f"{name}.rejects", JobStatus: f"{name}.status"}
        if embedded:
            partitions = create_embedded_topics(address, self.topics.values())
        else:
            admin, partitions = AdminClient({"bootstrap.servers": address}), 1
            for made in admin.create_topics([NewTopic(topic, 1) for topic in self.topics.values()]).values():
                made.result(60)
        # The embedded broker drops old messages, and those of earlier tests may go unread.
        config = {"group.id": name, "fetch.wait.max.ms": 10, "auto.offset.reset": "earliest"}
        self.consumer = Consumer({"bootstrap.servers": address, **config})
        self.read_to = {(topic, number): 0 for topic in self.topics.values() for number in range(partitions)}
        self.consumer.assign([TopicPartition(*partition, 0) for partition in self.read_to])
        self.events = {kind: [] for kind in self.topics}
        self.close = self.consumer.close

    def read(self, kind):
        for partition in [partition for partition in self.read_to if partition[0] == self.topics[kind]]:
            _, end = self.consumer.get_watermark_offsets(TopicPartition(*partition), 30)
            while self.read_to[partition] < end:
                message = wait_for(lambda: self.consumer.consume(1, 1), what="an event")[0]
                self.read_to[message.topic(), message.partition()] = message.offset() + 1
                own = Reject if message.topic() == self.topics[Reject] else JobStatus
                self.events[own].append(avro.decode(own, message.value(), 10))
        return sorted(self.events[kind], key=lambda event: event.occurred_at)  # partitions are read in any order


class Job:
    """A job with a database of its own, and what it has reported."""

    def __init__(self, url, log):
        self.url, self.log, self.name = url, log, f"job-{uuid.uuid4().hex[:8]}"
        self.postgres = url.startswith("postgres")
        self.engine = create_engine(make_url(url).set(drivername="postgresql+psycopg") if self.postgres else url)
        self.close = self.engine.dispose

    def sql(self, *statements):
        with self.engine.begin() as conn:
            for statement in statements:
                result = conn.exec_driver_sql(statement)
            return [tuple(row) for row in result] if result.returns_rows else None

    def move_abroad(self):
        """Give the server settings under which it reads and writes text in another way."""
        if self.postgres:
            settings = ["DateStyle = 'SQL, DMY'", "IntervalStyle = sql_standard", "TimeZone = 'America/Sao_Paulo'"]
            settings.append("extra_float_digits = 0")
            self.sql(*(f'ALTER DATABASE "{self.engine.url.database}" SET {setting}' for setting in settings))
            self.engine.dispose()

    def ids(self, table="t"):
        return [id_ for (id_,) in self.sql(f"SELECT id FROM {table} ORDER BY 1")]

    def run(self, **options):
        self.last = Ledger().run(self.name, **options)
        return self.last

    def load(self, rows, target="t", using=load_rows, **options):
        with self.run() as run:
            return using(run, self.engine, target, rows, **options)

    def rejects(self, disposition="REJECTED"):
        """The last run's."""
        return [e for e in self.log.read(Reject) if (e.run_id, e.disposition) == (self.last.run_id, disposition)]

    def errors(self, disposition="REJECTED"):
        """Each reject's codes and fields, by its id."""
        return {e.key.get("id"): [(x["code"], x["field"]) for x in e.errors] for e in self.rejects(disposition)}

    def statuses(self):
        return [e for e in self.log.read(JobStatus) if self.last.run_id in (e.run_id, e.parent_run_id)]

    def end(self, job=None):
        return [e for e in self.statuses() if e.job == (job or self.name) and not e.step][-1]


@pytest.fixture(scope="session")
def log(kafka_server):
    with closing(Log(kafka_server.address, embedded=bool(kafka_server.why_embedded))) as log:
        yield log


@pytest.fixture
def make_job(log, kafka, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("ETL_LEDGER_KAFKA", kafka)
    monkeypatch.setenv("ETL_LEDGER_REJECTS_TOPIC", log.topics[Reject])
    monkeypatch.setenv("ETL_LEDGER_STATUS_TOPIC", log.topics[JobStatus])
    monkeypatch.setenv("ETL_LEDGER_SPOOL_DIR", str(tmp_path_factory.getbasetemp() / "load-spool"))  # one publisher
    return lambda url: closing(Job(url, log))


@pytest.fixture
def job(make_job, database_url):
    with make_job(database_url) as job:
        yield job


@pytest.fixture
def elsewhere(job):
    job.move_abroad()
    return job


@pytest.fixture
def pg(make_job, postgres_url):
    with make_job(postgres_url) as job:
        yield job


@pytest.fixture
def lite(make_job, tmp_path):
    with make_job(f"sqlite:///{tmp_path / 'warehouse.db'}") as job:
        yield job
