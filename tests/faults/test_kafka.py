import signal

import pytest
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from tests.faults.conftest import QUICK
from tests.faults.rig import LONG
from tests.servers.local import wait_for
from tests.support import cli, python, rows


def done(futures):
    try:
        for future in futures.values():
            future.result()
    except KafkaException:
        return False
    return True


def test_a_broker_restart(rig, broker):
    rig.start()
    for _ in range(3 if LONG else 1):
        broker.stop()
        broker.start()
        rig.wait_for_progress()
    rig.verify()


@pytest.mark.parametrize(("partitions", "more"), [(2, 3), (3, 0)], ids=["longer", "shorter"])
def test_a_topic_deleted_and_made_again(rig, partitions, more):
    """A longer one is the harder case: the old offsets are valid in it, and only its id tells."""
    rig.start()
    rig.settle()
    topic = rig.settings.rejects_topic
    for replica in rig.replicas:
        replica.process.send_signal(signal.SIGSTOP)
    assert done(rig.admin.delete_topics([topic]))
    wait_for(lambda: done(rig.admin.create_topics([NewTopic(topic, partitions)])))
    rig.load.burst(len(rig.load.acknowledged) * more + 20)
    for replica in rig.replicas:
        replica.process.send_signal(signal.SIGCONT)
    rig.verify()


def test_the_whole_topic_replayed(rig):
    rig.start()
    rig.stop_all()
    stored = rig.stored()
    wait_for(lambda: done(rig.admin.delete_consumer_groups([rig.settings.group])))
    rig.add(2)
    for replica in rig.replicas:
        replica.wait_until_ready()
    wait_for(
        lambda: sum(r.metrics().value("etl_ledger_events_total", outcome="duplicate") for r in rig.replicas) >= stored
    )
    cli("replay", "--since", "1h")
    rig.verify()


def test_events_that_kafka_expired_unread_are_counted_and_logged(rig):
    rig.start()
    rig.settle()
    rig.stop_all()
    before = set(rig.load.acknowledged)
    rig.load.burst(300)
    ends = [TopicPartition(topic, number, -1) for topic in rig.settings.topics for number in range(3)]
    assert done(rig.admin.delete_records(ends))
    expired = rig.load.acknowledged - before
    rig.load.burst(100)
    rig.add(2)
    rig.verify(expired)
    assert rig.replicas[0].metrics().value("etl_ledger_expired_unread_total") == len(expired) == 300
    assert any("before they were read" in replica.log.read_text() for replica in rig.replicas)


def test_sasl_over_tls_with_no_right_to_create_topics(rig, broker, tmp_path):
    def allow(kind, operation):
        where = (kind, rig.settings.group, ResourcePatternType.PREFIXED)
        return AclBinding(*where, "User:service", "*", operation, AclPermissionType.ALLOW)

    rights = [(ResourceType.TOPIC, AclOperation.READ), (ResourceType.TOPIC, AclOperation.WRITE)]
    assert done(rig.admin.create_acls([allow(*right) for right in [*rights, (ResourceType.GROUP, AclOperation.READ)]]))
    (tmp_path / "secure.properties").write_text(QUICK + broker.secure_properties)
    secure = {"kafka": broker.secure_address, "kafka_config": tmp_path / "secure.properties"}
    rig.options = secure
    rig.add()
    wait_for(lambda: "cannot be created from here" in rig.replicas[0].log.read_text())
    assert done(rig.admin.create_topics([NewTopic(topic, 3) for topic in rig.settings.topics]))
    rig.start(1, **secure)
    rig.verify()

    python("with Ledger().run('secure'): pass", **secure)
    rig.replicas[0].wait_for_rows("job_control", job="secure", status="SUCCEEDED")
    assert len(rows(rig.db, "job_events", job="secure")) == 2
    assert not any("open-sesame" in replica.log.read_text() for replica in rig.replicas)

    (tmp_path / "secure.properties").write_text(broker.secure_properties.replace("open-sesame", "wrong"))
    assert "Authentication failed" in cli("doctor", code=1, **secure).stdout
