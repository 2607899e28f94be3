"""Confluent framing, through confluent-kafka's client and a stand-in registry on loopback."""

from contextlib import closing

import pytest

from etl_ledger.events.codec import avro
from etl_ledger.events.model import Reject
from tests.servers.local import wait_for
from tests.servers.registry import RegistryStandIn
from tests.support import cli, publish, python, reject, rows

JOB = "with Ledger().run('j') as run: run.reject({'id': 1})"


@pytest.fixture
def registry(monkeypatch):
    with closing(RegistryStandIn()) as server:
        monkeypatch.setenv("ETL_LEDGER_SCHEMA_REGISTRY_URL", server.url)
        yield server


def framed(schema_id):
    return avro.encode(reject(), b"\0" + schema_id.to_bytes(4))


def test_the_producer_registers_its_schemas_and_frames_with_their_ids(registry, start_service):
    service = start_service(schema_registry_url="")
    registry.outage = 503
    assert "schema registry answered 503" in python(JOB).stderr
    registry.outage = None
    python(JOB)
    assert len(registry.schemas) == 2
    letters = service.wait_for_rows("dead_letters", 6, reason="no_registry")
    assert {letter.value[:5] for letter in letters} == {b"\0\0\0\0\1", b"\0\0\0\0\2"}
    cli("dead-letters", "retry", "--all")
    assert [run.rejects_stored for run in rows(service.db, "job_control", status="SUCCEEDED")] == [1, 1]


@pytest.mark.parametrize("answer", [503, 404, 403])
def test_an_outage_waits_and_is_no_dead_letter(registry, service, answer):
    registry.schemas[1], registry.outage = avro.SCHEMA_TEXT[Reject], answer
    publish(reject(), framed(1), reject(), partition=0)
    wait_for(lambda: registry.refused >= 2)
    publish(reject(job="other"), partition=1)
    service.wait_for_rows("rejects", job="other")
    assert service.probe("/healthz") == 200
    registry.outage = None
    service.wait_for_rows("rejects", 4)
    assert rows(service.db, "dead_letters") == []
    assert "p%40ss" not in service.log.read_text()


def test_no_such_schema_is_a_dead_letter_that_can_be_retried(registry, service):
    publish(framed(9))
    (letter,) = service.wait_for_rows("dead_letters", reason="unknown_schema")
    assert "no schema 9" in cli("dead-letters", "retry", letter.id, code=1).stdout
    registry.schemas[9] = avro.SCHEMA_TEXT[Reject]
    cli("dead-letters", "retry", letter.id)
    assert (len(rows(service.db, "rejects")), rows(service.db, "dead_letters")) == (1, [])
    assert service.metrics().value("etl_ledger_dead_letters_waiting") == 0


@pytest.mark.parametrize("answer", [403, 500])
def test_any_refusal_of_one_id_is_a_dead_letter_and_the_rest_go_on(registry, service, answer):
    registry.unknown_id = (answer, answer)
    publish(framed(9), reject(), partition=0)
    service.wait_for_rows("rejects")
    (letter,) = rows(service.db, "dead_letters")
    assert (letter.reason, letter.detail) == ("unknown_schema", f"the registry answers {answer} for schema 9")


def test_a_subject_that_will_not_take_our_schema_is_named_and_the_events_arrive(registry, service):
    registry.registering = 409
    said = python(JOB).stderr
    assert f"answered 409 for the subject {service.db.settings.rejects_topic}-value" in said
    service.wait_for_rows("job_control", status="SUCCEEDED", rejects_stored=1)


def test_an_id_that_still_answers_shows_that_the_registry_is_up(registry, service):
    registry.schemas[1], registry.unknown_id, registry.listing = avro.SCHEMA_TEXT[Reject], (403, 403), 403
    publish(framed(1), framed(9), framed(1), partition=0)
    service.wait_for_rows("rejects", 2)
    assert [letter.kafka_offset for letter in rows(service.db, "dead_letters")] == [1]
