"""Apache Kafka's own jars as one KRaft node, and topics on the embedded broker that stands in for it."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient

from tests.servers.local import free_port, jars, listens, wait_for

POM = Path(__file__).with_name("kafka.pom.xml")


class KafkaServer(NamedTuple):
    address: str
    why_embedded: str | None = None  # None for real Kafka


def create_embedded_topics(address, names):
    """The embedded broker makes a topic when a producer asks about it. Gives the number of partitions of each."""
    producer = Producer({"bootstrap.servers": address})
    (partitions,) = {len(producer.list_topics(name, timeout=30).topics[name].partitions) for name in names}
    return partitions


class LocalKafka:
    """`listeners` adds to the plain one, as {protocol: port}; `properties` adds to the broker's settings.

    With `joins`, it is a second broker in that one's cluster.
    """

    def __init__(self, listeners=None, properties=None, joins=None):
        self.classpath = f"{jars(POM)}/*"
        self.folder = Path(tempfile.mkdtemp(prefix="etl-ledger-kafka-"))
        self.port, controller = free_port(), free_port()
        self.controller = joins.controller if joins else controller
        self.node = 2 if joins else 1
        self.address = f"127.0.0.1:{self.port}"
        self.process = None
        ports = {"PLAINTEXT": self.port, **(listeners or {})}
        advertised = ",".join(f"{protocol}://127.0.0.1:{port}" for protocol, port in ports.items())
        settings = {
            "process.roles": "broker" if joins else "broker,controller",
            "node.id": self.node,
            "controller.quorum.voters": f"1@127.0.0.1:{self.controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": advertised if joins else f"{advertised},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": advertised,
            "listener.security.protocol.map": ",".join(["CONTROLLER:PLAINTEXT", *(f"{p}:{p}" for p in ports)]),
            "log.dirs": self.folder / "data",
            "num.partitions": 3,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 2**21,
            **(properties or {}),
        }
        self.config = self.folder / "server.properties"
        self.config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        formatting = ["format", "-t", "ZXRsLWxlZGdlci10ZXN0cw", "-c", self.config]
        subprocess.run(self._java("kafka.tools.StorageTool", *formatting), check=True, capture_output=True)

    def _java(self, *arguments):
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        small = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        return ["java", *small, quiet, "-cp", self.classpath, *arguments]

    def start(self):
        with open(self.folder / "kafka.log", "ab") as log:
            self.process = subprocess.Popen(self._java("kafka.Kafka", self.config), stdout=log, stderr=log)
        wait_for(self._answers, 120, "Kafka to start")
        return self

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "kafka.log").read_text()[-3000:]
        try:
            admin = listens(self.port) and AdminClient({"bootstrap.servers": self.address, "log_level": 0})
            return admin is not False and self.node in admin.list_topics(timeout=2).brokers
        except KafkaException:
            return False

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        shutil.rmtree(self.folder)
