"""Decisions on Kafka: the thread that keeps them there, and a real service whose database is restored."""

import socket
import threading
from contextlib import closing, contextmanager

from confluent_kafka.admin import AdminClient, NewTopic

from etl_ledger.consumer import decisions_topic
from etl_ledger.consumer.decisions_topic import DecisionsTopic
from etl_ledger.demo.broker import EmbeddedBroker
from etl_ledger.store import decisions
from etl_ledger.store.database import Database
from tests.ledger_state import empty_ledger
from tests.servers.local import wait_for
from tests.support import publish, rows, status, store


@contextmanager
def running(db, **settings):
    stop = threading.Event()
    with closing(Database(db.settings.model_copy(update=settings))) as own:
        topic = DecisionsTopic(own)
        thread = threading.Thread(target=topic.run, args=[stop])
        thread.start()
        try:
            topic.wait_until_read()
            yield
        finally:
            stop.set()
            thread.join()


def retired(db, job):
    store(db, status("SUCCEEDED", job=job))
    decisions.retire(db, job, None, "steward")


def sent(db):
    return wait_for(lambda: not rows(db, "outbox", sent=False))


def known_elsewhere(db, **settings):
    """The jobs that a new database knows to be retired by the time its gate opens."""
    with empty_ledger(db) as other, running(other, **settings):
        return [entry.job for entry in rows(other, "audit_log")]


def test_a_decision_waits_while_kafka_is_down_and_storing_does_not(topics, db, monkeypatch):
    retired(db, "a")
    with socket.socket() as closed, monkeypatch.context() as patch:
        patch.setattr(decisions_topic, "GATE_SECONDS", 0.2)
        patch.setattr("etl_ledger.kafka.cluster.TIMEOUT", 0.5)
        closed.bind(("127.0.0.1", 0))
        with running(db, kafka=f"127.0.0.1:{closed.getsockname()[1]}"):
            assert len(rows(db, "outbox", sent=False)) == 1
    with running(db):
        sent(db)
    assert decisions_topic.check(topics) is None
    assert known_elsewhere(db) == ["a"]


def test_a_topic_that_is_made_again_is_filled_again_and_a_stray_message_is_passed_over(topics, db):
    admin, name = AdminClient({"bootstrap.servers": topics.kafka}), topics.topic_of_decisions
    retired(db, "a")
    with running(db):
        sent(db)
    admin.delete_topics([name])[name].result()
    wait_for(lambda: admin.create_topics([NewTopic(name, 3)])[name].exception() is None)
    naive = b'{"kind":"retire","at":"2026-01-01T00:00:00","actor":"x","job":"x"}'
    publish(b"\xff garbage", None, b'{"kind":"of a later release"}', naive, topic=name, partition=0)
    assert "set its cleanup.policy to compact" in decisions_topic.check(topics)
    retired(db, "b")
    with running(db):
        sent(db)
    assert known_elsewhere(db) == ["a", "b"]


def test_the_embedded_broker_carries_decisions(db):
    broker = EmbeddedBroker([])
    retired(db, "a")
    with running(db, kafka=broker.address):
        sent(db)
    assert known_elsewhere(db, kafka=broker.address) == ["a"]
