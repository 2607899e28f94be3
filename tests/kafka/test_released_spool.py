"""The first release's spool holds version 1 of JobStatus."""

import shutil
from contextlib import closing
from datetime import UTC, datetime

from confluent_kafka import Consumer, TopicPartition

from etl_ledger.events.model import JobStatus
from etl_ledger.producer.delivery.publisher import Publisher
from etl_ledger.settings import Settings
from tests.servers.registry import RegistryStandIn
from tests.support import ROOT, decoded


def test_through_a_registry_each_status_has_the_id_of_the_schema_that_it_is_written_in(topics, tmp_path):
    (released,) = (ROOT / "tests/released/spool").iterdir()
    folder = shutil.copytree(released, tmp_path / "released")
    consumer = Consumer({"bootstrap.servers": topics.kafka, "group.id": "reader"})
    with closing(RegistryStandIn()) as registry, closing(consumer):
        assert Publisher(Settings.load(schema_registry_url=registry.url)).send_spool(folder) == 4
        partitions = consumer.list_topics(topics.status_topic, 30).topics[topics.status_topic].partitions
        consumer.assign([TopicPartition(topics.status_topic, number, 0) for number in partitions])
        values = [message.value() for message in consumer.consume(2, 60)]
    assert [value[0] for value in values] == [0, 0]
    read = [decoded(value, JobStatus, datetime.now(UTC), lambda number: [registry.schemas[number]]) for value in values]
    assert sorted((event.status, fault) for (event,), fault in read) == [("STARTED", None), ("SUCCEEDED", None)]
