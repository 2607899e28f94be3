"""From messages to stored batches, on both databases."""

from datetime import UTC, datetime, timedelta

from confluent_kafka import Message
from msgspec.structs import asdict

from etl_ledger.consumer import intake
from etl_ledger.consumer.intake import Decoder, Intake
from etl_ledger.events import avro
from etl_ledger.events.model import JobStatus
from tests.support import container, rows, status


def take(db, filling, value):
    topic = db.settings.status_topic
    filling.add(Message(topic=topic, partition=0, offset=0, value=value), topic)
    return filling.store(db)


def test_a_batch_that_has_waited_for_days_judges_its_first_event_by_the_present(db):
    waiting = Intake(Decoder(db.settings))
    waiting.batch.received_at = datetime.now(UTC) - timedelta(days=2)
    assert take(db, waiting, avro.encode(status("FAILED"))) == {"stored": 1}


def test_a_large_container_is_stored_in_several_transactions(db, monkeypatch):
    monkeypatch.setattr(intake, "MAX_EVENTS", 20)
    value = container(avro.SCHEMAS[JobStatus], [asdict(status("FAILED", run_id=str(n))) for n in range(16)])
    assert take(db, Intake(Decoder(db.settings)), value) == {"stored": 16}
    assert len({row.received_at for row in rows(db, "job_events")}) == 4


def test_no_schedule_stops_a_batch(db):
    for zone in ("Europe/__init__/x", "a/" * 400 + "b"):
        value = avro.encode(status("STARTED", job=zone[:9], schedule=f"CRON_TZ={zone} 0 2 * * *"))
        assert take(db, Intake(Decoder(db.settings)), value) == {"stored": 1}
