"""An executor's part in rejecting a Spark frame, without Spark. tests/tools/test_spark_frames.py has the whole."""

import json
import multiprocessing
import os
import pickle
from dataclasses import replace
from datetime import UTC, datetime
from operator import itemgetter

import pytest

from etl_ledger import Ledger
from etl_ledger.events.model import JobStatus, Reject
from etl_ledger.kafka.producer import EventProducer
from etl_ledger.producer.delivery import remote
from etl_ledger.producer.delivery.remote import Destination
from etl_ledger.producer.frames.spark_task import Computed, Task
from etl_ledger.producer.redaction.redactor import Redactor, hashed
from etl_ledger.producer.rejects import Origin
from etl_ledger.settings import ProducerSettings
from tests.recorded import recorded
from tests.servers.local import free_port
from tests.support import only, published, rows, store

RECORD = (
    '{"id":9007199254740993,"id.1":"again","price":12345678901234567890.10,"rate":0.1,"nan":"NaN","blob":"AP8=",'
    '"day":"2026-01-02","nothing":null,"summer":"2026-10-25T02:30:00.000001+02:00",'
    '"winter":"2026-10-25T02:30:00+01:00","wall":"2026-01-02T03:04:05","far":"+10000-01-01",'
    '"wait":"INTERVAL \'2\' DAY","customer":{"name":"Zoë","seen":["2026-01-01T01:00:00+01:00",null]},'
    '"by_day":[{"key":"2026-01-02","value":1.50}],"deep":[{"7":{"a":"AQ==","a.1":2}},null],"extra":{"a":[1.1]}}'
)
NO_COLUMNS = {"type": "struct", "fields": []}


@pytest.fixture(autouse=True)
def _a_new_worker(monkeypatch):
    monkeypatch.setattr(remote, "_retry_at", {})


def task(redactor=None, row_type=NO_COLUMNS, computed_type=NO_COLUMNS, settings=None, **details):
    """As an executor gets it."""
    made = Task(
        Origin("orders", "r1", None, "validate", redactor),
        Destination.of(settings or ProducerSettings.load(), 900_000),
        datetime.now(UTC),
        os.urandom(16),
        row_type,
        computed_type,
        {name: pickle.dumps(value) for name, value in details.items()},
    )
    return pickle.loads(pickle.dumps(made))


def partition(*numbers):
    return [(json.dumps({"id": number}), "{}") for number in numbers]


def test_rows_count_once_wherever_a_retry_finds_them_and_identical_rows_stay_apart(topics, db, monkeypatch):
    monkeypatch.setattr(remote, "BATCH_EVENTS", 2)
    rejecting = task(key="id")

    def dying():
        yield from partition(4, 2, 2, 1)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        rejecting.run(dying())
    assert len(published()) == 4
    tallies = [rejecting.run(rows) for rows in (partition(1, 3), partition(2, 2, 2, 4))]
    store(db, *published())
    assert sorted(row.record_key["id"] for row in rows(db, "rejects")) == ["1", "2", "2", "2", "3", "4"]
    assert [(tally.rejected, tally.unsent) for tally in tallies] == [(2, 0), (4, 0)]


def test_the_same_row_in_another_call_is_another_reject(topics):
    for _ in range(2):
        task().run(partition(1))
    assert len(published()) == 2


def test_the_values_that_spark_wrote_keep_their_types(topics):
    given = json.loads(recorded("spark/frame-values.json"))
    task(row_type=given["type"], key=["price", "summer"], raw=itemgetter("blob")).run([(given["row"], "{}")])
    (event,) = published()
    assert (event.record, event.raw) == (RECORD, b"\x00\xff")
    assert event.key == {"price": "12345678901234567890.1", "summer": "2026-10-25T02:30:00.000001+02:00"}


def test_an_executor_redacts_and_goes_by_no_variable_of_its_own(topics, monkeypatch):
    redactor = Redactor(["ssn"], "pepper")
    redactor.remember({"ssn": 111223333}, {"ssn": "111223333"})
    computed = {"type": "struct", "fields": [{"name": "c0", "type": "string"}]}
    flagging = task(redactor, computed_type=computed, key="ssn", errors=[("BAD", "ssn", Computed("c0"))])
    flagging = replace(flagging, details=flagging.details | {"disposition": pickle.dumps("FLAGGED")})
    monkeypatch.setenv("ETL_LEDGER_REJECTS_TOPIC", "not a topic")
    tally = flagging.run([('{"ssn":"078-05-1120"}', '{"c0":"078-05-1120 is not 111-22-3333"}')])
    (event,) = published(topics)
    assert (event.record, event.key) == ('{"ssn":"[redacted]"}', {"ssn": hashed("078-05-1120", "pepper")})
    assert event.errors == [{"code": "BAD", "field": "ssn", "message": "[redacted] is not [redacted]"}]
    assert (tally.rejected, tally.flagged) == (0, 1)
    assert "pepper" not in repr(flagging) + repr(flagging.destination)


def test_the_driver_hears_of_a_missing_key_and_of_a_function_that_is_not_there(topics):
    rejecting = task(key="misspelt", dataset="d")
    rejecting = replace(rejecting, details=rejecting.details | {"message": b"cdrivers_module\ndescribe\n."})
    for _ in range(2):  # the first try's result may be thrown away
        tally = rejecting.run(partition(1))
        assert (tally.rejected, tally.keyed) == (1, {("d", False)})
        assert "No module named 'drivers_module'" in tally.warnings[0]
        assert "no column 'misspelt'" in tally.warnings[1]


def test_with_kafka_down_one_task_waits_and_each_says_what_it_has_not_sent(monkeypatch, tmp_path):
    monkeypatch.setattr(remote, "WAIT_SECONDS", 0.1)
    waits, deliver = [], EventProducer.deliver
    monkeypatch.setattr(EventProducer, "deliver", lambda *given: waits.append(given[2]) or deliver(*given))
    rejecting = task(settings=ProducerSettings.load(kafka=f"127.0.0.1:{free_port()}"))
    tallies = [rejecting.run(partition(1, 2)), rejecting.run(partition(3))]
    assert [(tally.rejected, tally.unsent) for tally in tallies] == [(2, 2), (1, 1)]
    assert all("Kafka at 127.0.0.1" in tally.fault for tally in tallies)
    assert waits == [0.1]
    assert len(list((tmp_path / "spool").rglob("*.spool"))) == 2


def test_the_next_task_that_reaches_kafka_sends_what_was_spooled(topics):
    rejecting = task()
    remote._retry_at[topics.kafka] = float("inf"), "it is down"
    assert rejecting.run(partition(1, 2)).unsent == 2
    remote._retry_at.clear()
    assert rejecting.run(partition(3)).unsent == 0
    assert len(published()) == 3


def test_the_drivers_properties_and_certificates_travel_with_the_task(monkeypatch, tmp_path):
    monkeypatch.delenv("ETL_LEDGER_KAFKA")
    (tmp_path / "ca.pem").write_text("the certificate")
    path = tmp_path / "kafka.properties"
    path.write_text(f"bootstrap.servers=127.0.0.1:1\nacks=0\nsasl.password=p\nssl.ca.location={tmp_path}/ca.pem\n")
    destination = Destination.of(ProducerSettings.load(kafka_config=path), 1000)
    assert destination.properties == {"sasl.password": "p", "ssl.ca.pem": "the certificate"}
    assert destination.settings["kafka"] == "127.0.0.1:1"


def test_what_a_forked_worker_has_had_published_elsewhere_is_counted(topics):
    with Ledger().run("orders") as run:
        counting = run._reporter.count_elsewhere
        worker = multiprocessing.get_context("fork").Process(target=counting, args=(None, "REJECTED", 3))
        worker.start()
        worker.join()
    events = published()
    assert (only(JobStatus, events)[-1].rows_rejected, only(Reject, events)) == (3, [])
