"""With Kafka down or refusing, the job goes on and its events arrive later."""

import json
import shutil
import socket

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from etl_ledger.events.model import JobStatus, Reject
from tests.support import ROOT, cli, only, published, python

JOB = """
    with Ledger().run("j") as run:
        for number in range({count}):
            run.reject(dict(id=number, text="x" * 400), key="id")
"""


@pytest.fixture
def silent(topics):
    """An address that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


def keys():
    return sorted(int(event.key["id"]) for event in only(Reject, published()))


def test_more_than_the_queue_holds_is_spooled_privately_and_flush_sends_it(real_kafka, silent, tmp_path):
    assert "etl-ledger flush" in python(JOB.format(count=60_000), kafka=silent).stderr
    spooled = [tmp_path / "spool", *(tmp_path / "spool").rglob("*")]
    assert all(path.stat().st_mode & 0o077 == 0 for path in spooled)
    assert "Sent 60,002 events" in cli("flush").stdout
    assert keys() == list(range(60_000))
    assert "Nothing waits" in cli("flush").stdout


def test_the_next_run_sends_the_spool_but_not_one_for_other_topics(topics, tmp_path):
    (tmp_path / "broken").write_text("security.protocol=SSL")  # so that the same brokers take nothing
    python(JOB.format(count=3), kafka_config=tmp_path / "broken")
    python(JOB.format(count=0), rejects_topic=topics.rejects_topic + "-dev")
    assert keys() == []
    python(JOB.format(count=0), kafka=f" PLAINTEXT://{topics.kafka}, {topics.kafka}")
    assert keys() == [0, 1, 2]


def test_a_run_leaves_what_was_spooled_for_other_brokers_and_flush_sends_it(silent, topics):
    python(JOB.format(count=3), kafka=silent)
    assert f"events that were spooled for {silent} wait" in python(JOB.format(count=0)).stderr
    assert keys() == []
    assert f"Sent 5 events to {topics.kafka}. They were spooled for {silent}." in cli("flush").stdout
    assert keys() == [0, 1, 2]


def test_flush_sends_the_first_releases_spool(kafka, monkeypatch, tmp_path):
    """Version 0.1.0 wrote this folder, for two rejects on the topics below."""
    shutil.copytree(ROOT / "tests/released/spool", tmp_path / "spool")
    for name, value in {"KAFKA": kafka, "REJECTS_TOPIC": "released.rejects", "STATUS_TOPIC": "released.status"}.items():
        monkeypatch.setenv(f"ETL_LEDGER_{name}", value)
    assert "Sent 4 events" in cli("flush").stdout
    assert keys() == [0, 1]


def test_a_damaged_file_is_kept_and_holds_up_no_other(silent, tmp_path):
    python(JOB.format(count=2), kafka=silent)
    (folder,) = (tmp_path / "spool").glob("*/*")
    (folder / "0.spool").write_bytes(b"\x92\xc4")
    assert "cannot be read" in cli("flush", code=1).stderr
    assert keys() == [0, 1]
    assert sorted(path.name for path in folder.iterdir()) == ["0.unreadable", "brokers"]


def create(topics, **config):
    admin = AdminClient({"bootstrap.servers": topics.kafka})
    admin.create_topics([NewTopic(topics.rejects_topic, 1, config=config)])[topics.rejects_topic].result()


def test_with_no_spool_either_it_says_so_and_the_declared_count_shows_the_gap(topics, tmp_path):
    create(topics, **{"cleanup.policy": "compact"})  # which refuses a message with no key
    (tmp_path / "file").touch()
    assert "5 EVENTS WERE LOST" in python(JOB.format(count=5), spool_dir=tmp_path / "file").stderr
    assert keys() == []
    assert only(JobStatus, published())[-1].rows_rejected == 5


def test_a_topic_with_a_small_limit_cuts_only_the_row_that_is_over_it(topics):
    create(topics, **{"max.message.bytes": "20000"})
    python("""
        with Ledger().run("j") as run:
            for number in range(100):
                run.reject(dict(id=number, text="x" * (50_000 if number == 7 else 400)), key="id")
    """)
    cli("flush")
    events = only(Reject, published())
    assert keys() == list(range(100))
    assert [json.loads(event.record)["id"] for event in events if event.truncated] == [7]


def test_sigterm_during_the_last_wait_loses_nothing(silent):
    stopping = (
        "    import os, signal, threading\n    threading.Timer(1.5, os.kill, [os.getpid(), signal.SIGTERM]).start()"
    )
    python(stopping + JOB.format(count=100), code=143, kafka=silent)
    cli("flush")
    assert keys() == list(range(100))
