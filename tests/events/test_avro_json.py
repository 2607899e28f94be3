"""Avro's own JSON encoding, as an Avro library writes it, beside our plain JSON."""

import io
import json

import fastavro
import pytest
from msgspec.structs import asdict

from etl_ledger.adapters import submitted
from etl_ledger.events.codec import avro
from etl_ledger.events.model import JobStatus, Reject
from tests.events.test_wire import KINDS, NEWEST, as_json, fault_of, read
from tests.support import T0, reject, status

MICROSECONDS = int(T0.timestamp()) * 10**6


def written(event):
    out = io.StringIO()
    fastavro.json_writer(out, avro.SCHEMAS[type(event)], [asdict(event)])
    return out.getvalue()


EVENTS = [
    *(read(bytes.fromhex(vector["single_object"]), KINDS[vector["record"]]) for vector in NEWEST),
    reject(raw=bytes(range(256)), key={"string": "1.10", "b": None}, attributes={"long": "x"}),
    reject(record='{"string": "Zoë", "n": 1.10}', raw=b"QUJD", error_count=7),
    status("FAILED", cumulative=False, max_reject_ratio=0.25, rows_read=0, message="é"),
]


@pytest.mark.parametrize("event", EVENTS, ids=range(len(EVENTS)))
def test_it_gives_the_same_event_as_binary_avro_on_kafka_and_when_submitted(event):
    text = written(event)
    assert read(text.encode(), type(event)) == event
    assert [submitted.to_event(type(event), fields) for fields in submitted.objects(f"[{text}]")] == [event]
    assert [submitted.to_event(type(event), fields) for fields in submitted.objects(text * 2)] == [event] * 2


def test_the_same_fields_mean_what_the_form_of_the_time_says():
    plain = read(as_json(record={"string": '{"a": 1}'}, raw="QUJD"))
    assert (json.loads(plain.record), plain.raw) == ({"string": '{"a": 1}'}, b"ABC")
    own = read(as_json(occurred_at=MICROSECONDS, record={"string": '{"a": 1}'}, raw={"bytes": "QUJD"}))
    assert (own.record, own.raw, own.occurred_at) == ('{"a": 1}', b"QUJD", T0)


def test_a_field_of_a_later_version_is_kept():
    event = read(as_json(occurred_at=MICROSECONDS, status="FAILED", region={"string": "eu"}), JobStatus)
    assert event.attributes == {"region": "eu"}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"raw": "QUJD"}, 'a value of raw is null or {"bytes": …}; for plain JSON give an RFC 3339 time'),
        ({"record": {"id": 1}}, 'a value of record is null or {"string": …}'),
        ({"key": {"id": "1"}}, "a value of key is"),
        ({"errors": [{"code": "BAD"}]}, "a value of errors is"),
        ({"errors": "BAD"}, "errors must be a list"),
        ({"raw": {"bytes": "€"}}, "raw must be text with one character, up to U+00FF, for each byte"),
        ({"raw": {"bytes": 12}}, "raw must be text"),
        ({"occurred_at": MICROSECONDS // 1000}, "occurred_at must be an RFC 3339 time"),
        ({"occurred_at": 10**18 - 1}, "occurred_at is out of range"),
    ],
)
def test_a_mixture_of_the_two_is_refused_and_the_field_named(fields, said):
    assert said in fault_of(as_json(**{"occurred_at": MICROSECONDS} | fields), Reject)
