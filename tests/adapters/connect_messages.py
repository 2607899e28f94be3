"""The records that a connector is given, what the ledger must make of its dead letters, and those as JSON lines."""

import json
import time

from confluent_kafka import Message

from tests.support import rows

DATA_EXCEPTION = "org.apache.kafka.connect.errors.DataException"
CONNECT_EXCEPTION = "org.apache.kafka.connect.errors.ConnectException"
_ORDER = {"type": "struct", "fields": [{"field": name, "type": "int32"} for name in ("id", "amount")]}


def enveloped(payload, schema=_ORDER):
    return json.dumps({"schema": schema, "payload": payload}).encode()


# Each one's key, value and timestamp. The connector reads keys as text, and values as JSON in an envelope.
SOURCE_RECORDS = [
    (b"o-1", enveloped({"id": 1, "amount": 10}), int(time.time() * 1000)),
    (b"o-2", b'{"id": 2, "amount": 1.10}', int(time.time() * 1000)),
    (b"o-3", b'{"id": 3, "amo', 1_600_000_000_000),
    (None, b"\0\0\0\0\7\xff\xfe", 1_600_000_000),  # seconds, by mistake
    (b'{"id": 5}', enveloped({"id": 5, "amount": -1}), int(time.time() * 1000)),
    (b"o-6", None, int(time.time() * 1000)),
]


def check_stored(db, source_topic):
    found = sorted(rows(db, "rejects"), key=lambda row: row.source_position)
    assert {(row.job, row.source, row.dataset) for row in found} == {("orders-sink", source_topic, source_topic)}
    assert [(r.source_position, r.step, r.errors[0]["code"], r.record_key, r.record, r.raw) for r in found] == [
        ("0:1", "VALUE_CONVERTER", DATA_EXCEPTION, {"key": "o-2"}, '{"id": 2, "amount": 1.10}', None),
        ("0:2", "VALUE_CONVERTER", DATA_EXCEPTION, {"key": "o-3"}, None, b'{"id": 3, "amo'),
        ("0:3", "VALUE_CONVERTER", DATA_EXCEPTION, {}, None, b"\0\0\0\0\7\xff\xfe"),
        ("0:4", "TASK_PUT", CONNECT_EXCEPTION, {"id": "5"}, '{"id": 5, "amount": -1}', None),
        ("0:5", "TASK_PUT", CONNECT_EXCEPTION, {"key": "o-6"}, None, None),
    ]
    _, cut_short, undated, refused, tombstone = found
    assert (cut_short.occurred_at.year, undated.occurred_at.year > 2020) == (2020, True)
    assert cut_short.transformation == "org.apache.kafka.connect.json.JsonConverter"
    assert "Unexpected end-of-input" in cut_short.errors[0]["message"]
    assert 'violates check constraint "positive"' in refused.errors[0]["message"]
    assert "RefusingSink" in refused.attributes["connect.stack_trace"]
    assert (refused.original, tombstone.attributes["connect.tombstone"]) == (SOURCE_RECORDS[4][1], "true")
    assert [secret for secret in ("hunter2", "ann@example.org") if secret in repr(found)] == []
    assert [(run.status, run.rejects_stored) for run in rows(db, "job_control")] == [("UNKNOWN", 5)]
    assert [record.times_seen for record in rows(db, "bad_records")] == [1] * 4


def to_line(message):
    """Bytes are written as Latin-1."""
    fields = {"key": message.key(), "value": message.value(), "headers": message.headers() or []}
    return json.dumps(fields | {"timestamp": message.timestamp()}, default=lambda data: data.decode("latin-1")) + "\n"


def from_line(line, topic, offset):
    fields = json.loads(line)
    key, value = (None if fields[name] is None else fields[name].encode("latin-1") for name in ("key", "value"))
    headers = [(name, text.encode("latin-1")) for name, text in fields["headers"]]
    place = {"topic": topic, "partition": 0, "offset": offset}
    return Message(**place, key=key, value=value, headers=headers, timestamp=tuple(fields["timestamp"]))
