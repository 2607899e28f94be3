"""From messages to stored write batches, on both databases."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka import Message
from msgspec.structs import asdict

from etl_ledger.consumer import intake as intake_module
from etl_ledger.consumer.decoder import Decoder
from etl_ledger.consumer.intake import Intake
from etl_ledger.events.codec import avro, usual, wire
from etl_ledger.events.model import JobStatus
from etl_ledger.store.db.database import QueryFailed
from tests.support import container, reject, rows, status


def take(db, *values, intake=None, max_rows=5000):
    """Store messages as the loop does, in as many write batches as they need."""
    intake, topic, outcomes = intake or Intake(max_rows), db.settings.status_topic, Counter()
    for offset, value in enumerate(values):
        value = value if isinstance(value, bytes) else avro.encode(value)
        message = Message(topic=topic, partition=0, offset=offset, value=value)
        items = Decoder(db.settings).read(message)
        while not intake.add(message, items):
            outcomes += intake.store(db)
            intake = Intake(max_rows)
    return outcomes + intake.store(db)


def test_a_write_batch_that_has_waited_for_days_stamps_its_first_event_with_the_present(db):
    waiting = Intake()
    waiting.batch.received_at = datetime.now(UTC) - timedelta(days=2)
    assert take(db, status("FAILED"), intake=waiting) == {"stored": 1}
    assert rows(db, "job_events")[0].received_at > datetime.now(UTC) - timedelta(days=1)


def test_a_large_container_is_stored_in_several_transactions(db):
    value = container(avro.SCHEMAS[JobStatus], [asdict(status("FAILED", run_id=str(n))) for n in range(16)])
    assert take(db, value, max_rows=40) == {"stored": 16}
    assert len({row.received_at for row in rows(db, "job_events")}) == 4


def test_no_schedule_stops_a_write_batch(db):
    for zone in ("Europe/__init__/x", "a/" * 400 + "b"):
        assert take(db, status("STARTED", job=zone[:9], schedule=f"CRON_TZ={zone} 0 2 * * *")) == {"stored": 1}


def test_a_trigger_that_fails_for_one_event_makes_one_dead_letter(db):
    """With an error that is no refusal of data, and no outage."""
    with db.write() as conn:
        if db.postgres:
            body = "BEGIN IF NEW.source = 'x' THEN PERFORM no_such_column FROM jobs; END IF; RETURN NEW; END"
            conn.exec_driver_sql(f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
            conn.exec_driver_sql("CREATE TRIGGER t BEFORE INSERT ON reject_origins FOR EACH ROW EXECUTE FUNCTION f()")
        else:
            conn.exec_driver_sql(
                "CREATE TRIGGER t BEFORE INSERT ON reject_origins WHEN NEW.source = 'x' BEGIN SELECT json('{'); END"
            )
    assert take(db, reject(), reject(source="x"), reject()) == {"stored": 2, "dead_letter": 1}
    assert [(letter.reason, letter.kafka_offset) for letter in rows(db, "dead_letters")] == [("refused", 1)]


def test_a_missing_column_is_named_and_blamed_on_no_event(db):
    with db.write() as conn:
        conn.exec_driver_sql("ALTER TABLE reject_origins RENAME COLUMN errors_start TO other")
    with pytest.raises(QueryFailed, match=r"errors_start.*not as etl-ledger made them"):
        take(db, reject())
    assert rows(db, "dead_letters") == []


def test_a_bug_that_one_event_brings_out_stops_no_other(db, monkeypatch, caplog):
    def storable(event, sent):
        return 1 / 0 if event.source == "decoding" else event

    def write(db, batch, **options):
        return (
            {}["secret".upper()]
            if any(row.origin.source == "storing" for row, _ in batch.rejects)
            else real(db, batch, **options)
        )

    real = intake_module.write
    monkeypatch.setattr(wire, "make_storable", storable)
    monkeypatch.setattr(usual, "make_storable", storable)
    monkeypatch.setattr(intake_module, "write", write)
    assert take(db, reject(source="decoding"), reject(), reject(source="storing")) == {"stored": 1, "dead_letter": 2}
    assert [letter.reason for letter in rows(db, "dead_letters")] == ["undecodable", "refused"]
    assert ("KeyError" in caplog.text, "SECRET" in caplog.text) == (True, False)
