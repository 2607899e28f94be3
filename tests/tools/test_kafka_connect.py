"""Kafka Connect itself, standalone, with the docs' properties."""

import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.adapters.connect_messages import SOURCE_RECORDS, check_stored, to_line
from tests.recipes import recipe
from tests.recorded import record
from tests.servers.local import free_port, jars, program, wait_for
from tests.support import cli, publish, required, rows

HERE = Path(__file__).parent


@contextmanager
def worker(folder, kafka, *connectors):
    """Gives a client of its REST API."""
    with required():
        classpath = f"{jars(HERE / 'connect.pom.xml')}/*:{folder}"
        subprocess.run([program("javac"), "-cp", classpath, "-d", folder, HERE / "RefusingSink.java"], check=True)
    url = f"http://127.0.0.1:{free_port()}"
    own = f"""
        bootstrap.servers={kafka}
        listeners={url}
        offset.storage.file.filename={folder / "offsets"}
        plugin.discovery=only_scan
        key.converter=org.apache.kafka.connect.storage.StringConverter
        value.converter=org.apache.kafka.connect.json.JsonConverter
    """
    files = [folder / f"{number}.properties" for number in range(len(connectors) + 1)]
    for file, text in zip(files, (own, *connectors), strict=True):
        file.write_text(text)
    small = ["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    command = ["java", *small, "-cp", classpath, "org.apache.kafka.connect.cli.ConnectStandalone", *files]
    with open(folder / "connect.log", "wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as rest:
            yield rest
    finally:
        process.kill()
        process.wait()


def messages(kafka, topic, count):
    with closing(Consumer({"bootstrap.servers": kafka, "group.id": "reader", "enable.auto.commit": False})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        found = consumer.consume(count, 120)
    assert [message.error() for message in found] == [None] * count
    return found


def test_each_dead_letter_is_one_reject_though_the_connector_fails_on_it_twice(
    real_kafka, topics, start_service, tmp_path, request
):
    script = recipe("kafka-connect", "service") + "printenv ETL_LEDGER_CONNECT_DLQ_TOPICS"
    dead_letters = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout.strip()
    source, admin = f"{topics.group}.orders", AdminClient({"bootstrap.servers": topics.kafka})
    request.addfinalizer(lambda: admin.delete_topics([dead_letters])[dead_letters].result())
    service = start_service(connect_dlq_topics=dead_letters)
    for key, value, timestamp in SOURCE_RECORDS:
        publish(value, topic=source, key=key, partition=0, timestamp=timestamp)

    def connector(name):
        own = f"name={name}\nconnector.class=RefusingSink\ntopics={source}\n"
        return f"{own}consumer.override.group.id={topics.group}-{name}\n" + recipe("kafka-connect", "connector")

    with worker(tmp_path, topics.kafka, connector("orders-sink")) as rest:
        wait_for(lambda: rows(service.db, "rejects"), 240, f"a reject; see {tmp_path / 'connect.log'}")
        service.wait_for_rows("rejects", 5)
        rest.put("/connectors/orders-sink/stop").raise_for_status()
        wait_for(lambda: rest.delete("/connectors/orders-sink/offsets").is_success)
        rest.put("/connectors/orders-sink/resume").raise_for_status()
        messages(topics.kafka, dead_letters, 10)

        lines = connector("no-headers").splitlines()
        config = dict(line.split("=", 1) for line in lines if "context.headers" not in line)
        rest.put("/connectors/no-headers/config", json=config).raise_for_status()
        sent = messages(topics.kafka, dead_letters, 15)

    letters = service.wait_for_rows("dead_letters", 5, reason="no_headers")
    assert [(letter.key, letter.value) for letter in letters] == [given[:2] for given in SOURCE_RECORDS[1:]]
    cli("replay", "--all", connect_dlq_topics=dead_letters)
    check_stored(service.db, source)
    assert service.metrics().value("etl_rejects_total", job_name="orders-sink", step="VALUE_CONVERTER") == 3
    assert rows(service.db, "incidents") == []
    record("kafka-connect/dead-letters.jsonl.gz", "".join(map(to_line, sent)).replace(source, "orders"))
