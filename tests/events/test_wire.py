"""Each framing, and what does not get through."""

import io
import json
from datetime import UTC, datetime, timedelta

import cramjam
import fastavro
import pytest
from fastavro.schema import to_parsing_canonical_form
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from etl_ledger.events.codec import avro
from etl_ledger.events.codec import container as foreign
from etl_ledger.events.codec.json_form import to_json
from etl_ledger.events.model import NOT_ON_THE_WIRE, JobStatus, Reject
from etl_ledger.events.truncate import encode_within
from tests.support import ROOT, T0, container, decoded, reject, rows, status, store

VECTORS = json.loads((ROOT / "schemas/vectors.json").read_text(encoding="utf-8"))
KINDS = {"Reject": Reject, "JobStatus": JobStatus}
NOW = max(datetime.now(UTC), datetime(2027, 1, 1, tzinfo=UTC))
BASE = {"event_id": "1", "occurred_at": T0.isoformat(), "job": "j", "run_id": "r"}


def read(value, kind=Reject, registry=None):
    events, fault = decoded(value, kind, NOW, registry)
    assert fault is None, fault
    (event,) = events
    return event


def fault_of(value, kind=Reject, registry=None):
    events, fault = decoded(value, kind, NOW, registry)
    assert events == []
    return f"{fault.reason}: {fault}"


def as_json(**fields):
    return json.dumps(BASE | fields).encode()


NEWEST = [vector for vector in VECTORS["vectors"] if (vector["record"], vector["version"]) != ("JobStatus", 1)]


@pytest.mark.parametrize("vector", NEWEST, ids=lambda vector: vector["name"])
def test_the_published_vectors_are_byte_exact(vector):
    kind = KINDS[vector["record"]]
    event = read(json.dumps(vector["json"]).encode(), kind)
    assert avro.encode(event).hex() == vector["single_object"]
    assert read(bytes.fromhex(vector["single_object"]), kind) == event
    assert read(bytes.fromhex(vector["confluent_with_id_7"]), kind, {7: [avro.SCHEMA_TEXT[kind]]}.get) == event
    assert read(to_json(event).encode(), kind) == event


@pytest.mark.parametrize("name", KINDS)
def test_a_schema_still_has_its_published_form(name):
    """Any change of form is a new fingerprint: add a version and keep reading this one, never edit the vectors."""
    published, schema = VECTORS["schemas"][name], avro.SCHEMAS[KINDS[name]]
    assert to_parsing_canonical_form(schema) == published["canonical_form"]
    assert avro.HEADERS[KINDS[name]].hex() == published["single_object_header"]
    assert schema["fields"][1]["type"] == {"type": "long", "logicalType": "timestamp-micros"}
    assert {field["name"] for field in schema["fields"]} == set(KINDS[name].__struct_fields__) - set(NOT_ON_THE_WIRE)
    assert all(field["doc"] for field in schema["fields"])
    required = {field["name"] for field in schema["fields"] if "default" not in field}
    assert required - {"status"} == set(BASE)


GOOD = avro.encode(reject())


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (None, "empty"),
        (b"[]", "neither"),
        (GOOD + b"x", "1 bytes are left"),
        (GOOD[:-3], "undecodable"),
        (GOOD[:-2] + b"\x01\x00", "enum index"),
        (GOOD[:-3] + b"\x01\x02\x00\x00", "undecodable"),  # a union index of -1
        (GOOD[:-3] + b"\x02\x80\x80\x80\x80\x80\x01\x00\x00", "error_count is too large"),
        (b"\xc3\x01" + bytes(9), "fingerprint"),
        (b"\0\0\0\0\1" + GOOD[10:], "ETL_LEDGER_SCHEMA_REGISTRY_URL"),
        (avro.encode(reject(job=" ")), "job is empty"),
        (avro.encode(reject(step="é" * 251)), "step is over 500 bytes"),
        (avro.encode(reject(occurred_at=datetime(1999, 12, 31, tzinfo=UTC))), "before 2000"),
        (avro.encode(reject(occurred_at=NOW + timedelta(hours=25))), "ahead"),
        (as_json(occurred_at="2026-01-01T00:00:00"), "occurred_at must be an RFC 3339 time with its offset"),
        (as_json(run_id=None), "run_id is missing"),
        (as_json(raw="not base64!"), "raw must be base64"),
        (as_json() + as_json(), "more follows"),
        (b'{"a":' + b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(18),
)
def test_a_bad_message_is_a_fault_that_says_why(value, said):
    assert said in fault_of(value)


def test_json_keeps_a_rows_order_and_spelling_and_takes_strings_for_numbers():
    event = read(as_json(key={"id": 7}, disposition="flagged", error_count="2")[:-1] + b',"record":{"z":1.50,"a":1e3}}')
    assert (event.record, event.key) == ('{"z":1.50,"a":1e3}', {"id": "7"})
    assert (event.disposition, event.error_count, event.original) == ("FLAGGED", 2, None)


def test_json_loses_no_unknown_field_or_symbol():
    sent = as_json(status="Paused", rows_red=5, rows_read=10**30)
    event = read(sent, JobStatus)
    assert (event.status, event.attributes, event.rows_read) == ("UNKNOWN", {"rows_red": "5"}, None)
    assert event.original == sent


@pytest.mark.parametrize(
    "record", ['{"a":NaN}', "[1]", "a;b", '{"a":1} x', "", '{"a":' + "[" * 5000 + "]" * 5000 + "}"], ids=range(6)
)
def test_a_record_that_is_no_strict_json_object_is_kept_raw(record):
    event = read(avro.encode(reject(record=record)))
    assert (event.record, event.raw) == (None, record.encode())


def test_what_no_database_holds_is_changed_and_what_was_sent_is_kept(db):
    sent = avro.encode(reject(record='{"a":"\\u0000 \\\\u0000 \\ud800 \\ud83d\\ude00"}', key={"k": "XX\0"}))
    sent = sent.replace(b"XX", b"\xff\xfe")
    store(db, read(sent))
    (row,) = rows(db, "rejects")
    assert json.loads(row.record) == {"a": "␀ \\u0000 \ufffd 😀"}
    assert (row.record_key, row.original) == ({"k": "\ufffd\ufffd␀"}, sent)


def test_any_text_in_any_field_can_be_stored(db):
    text = st.text(st.sampled_from('a\0\\"u0\ud800\udc00😀{}:\n'), max_size=12)

    @settings(max_examples=60)
    @given(text, text, text)
    def holds(first, second, third):
        errors = [{"code": first, "field": second, "message": third}]
        bad = as_json(event_id=f"e{next(ids)}", step=first, key={first: second}, record=third, errors=errors)
        ended = as_json(event_id=f"e{next(ids)}", status="FAILED", owner=first, message=second, schedule=third)
        assert store(db, read(bad), read(ended, JobStatus)) == {"stored": 2}

    ids = iter(range(10**6))
    holds()


@given(st.integers(10, len(GOOD) - 1), st.binary(max_size=4))
def test_a_damaged_message_is_an_event_or_a_fault_and_never_an_exception(position, noise):
    events, fault = decoded(GOOD[:position] + noise + GOOD[position + 1 :], Reject, NOW)
    assert bool(events) != bool(fault)


def foreign_schema(*more):
    time = {"type": "long", "logicalType": "timestamp-millis"}
    fields = [("run_id", "string"), ("job", ["null", "string"]), ("occurred_at", time), ("event_id", "long"), *more]
    return {"type": "record", "name": "nifiRecord", "fields": [{"name": n, "type": t} for n, t in fields]}


ROW = {"run_id": "r", "job": "j", "occurred_at": T0, "event_id": 1}


def test_another_writers_schema_is_read_by_field_name():
    schema = foreign_schema(("host", "string"), ("disposition", "string"))
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, ROW | {"host": "h", "disposition": "FLAGGED"})
    event = read(b"\0\0\0\0\1" + out.getvalue(), registry={1: [json.dumps(schema)]}.get)
    assert event == Reject(**ROW | {"event_id": "1"}, attributes={"host": "h"}, disposition="FLAGGED")


def test_our_schema_in_milliseconds_is_not_taken_for_ours():
    text = avro.SCHEMA_TEXT[JobStatus].replace("timestamp-micros", "timestamp-millis")
    out = io.BytesIO()
    fastavro.schemaless_writer(out, json.loads(text), asdict(status("STARTED")))
    assert read(b"\0\0\0\0\1" + out.getvalue(), JobStatus, {1: [text]}.get).occurred_at == T0


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "bzip2", "xz"])
def test_a_containers_valid_events_are_kept_beside_its_fault(codec):
    records = [ROW, ROW | {"job": None}, ROW | {"event_id": 3}]
    events, fault = decoded(container(foreign_schema(), records, codec), Reject, NOW)
    assert [event.event_id for event in events] == ["1", "3"]
    assert str(fault) == "record 2: job is missing"


def test_a_zstandard_container_is_read():
    plain = io.BytesIO(container(foreign_schema(), [ROW])[4:])
    header, block = (fastavro.schemaless_reader(plain, part) for part in (foreign.HEADER, foreign._BLOCK))
    header["meta"]["avro.codec"] = b"zstandard"
    out = io.BytesIO()
    fastavro.schemaless_writer(out, foreign.HEADER, header)
    fastavro.schemaless_writer(out, foreign._BLOCK, block | {"data": bytes(cramjam.zstd.compress(block["data"]))})
    assert read(b"Obj\1" + out.getvalue()).job == "j"


@pytest.mark.parametrize("codec", ["deflate", "snappy", "bzip2"])
def test_a_container_past_the_size_limit_is_refused(codec):
    big = container(foreign_schema(("raw", "bytes")), [ROW | {"raw": bytes(foreign.MAX_DECOMPRESSED_BYTES)}], codec)
    assert fault_of(big).startswith("too_large")


def test_a_container_is_bounded_for_each_record_and_once_decoded():
    schema = foreign_schema(
        ("raw", "bytes"), ("x", {"type": "array", "items": {"type": "enum", "name": "e", "symbols": ["S" * 60]}})
    )
    large = ROW | {"raw": bytes(900_000), "x": []}
    assert len(decoded(container(schema, [large] * 5, "deflate", sync_interval=10**7), Reject, NOW)[0]) == 5
    assert "record of the container is over" in fault_of(
        container(schema, [large | {"raw": bytes(3_000_000)}], "deflate")
    )
    assert "decodes to over" in fault_of(container(schema, [ROW | {"raw": b"", "x": ["S" * 60] * 600_000}], "deflate"))


def doubling(depth):
    node = {"type": "record", "name": "n0", "fields": []}
    for level in range(1, depth):
        halves = [{"name": "a", "type": node}, {"name": "b", "type": f"n{level - 1}"}]
        node = {"type": "record", "name": f"n{level}", "fields": halves}
    return node


@pytest.mark.parametrize(
    "extra",
    [
        {"type": "array", "items": "null"},
        {"type": "array", "items": {"type": "record", "name": "e", "fields": []}},
        ["null", "nifiRecord"],
        doubling(40),
        {"type": "array", "items": {"type": "enum", "name": "e", "symbols": ["S" * 1000]}},
    ],
    ids=["nulls", "empty records", "recursive", "doubling", "long symbols"],
)
def test_a_schema_that_can_expand_without_bound_is_refused(extra):
    registry = {1: [json.dumps(foreign_schema(("x", extra)))]}.get
    assert fault_of(b"\0\0\0\0\1\2", registry=registry).startswith("too_large")


def test_a_row_that_is_too_large_is_cut_and_keeps_its_key_errors_and_small_columns():
    event = reject(key={"id": "1"}, record=json.dumps({"id": 1, "text": "é" * 3_000_000, "amount": 2.5}))
    cut = read(encode_within(event))
    record = json.loads(cut.record)
    assert (cut.truncated, cut.key, cut.errors) == (True, event.key, event.errors)
    assert (record["id"], record["amount"], record["text"][:3]) == (1, 2.5, "ééé")
    assert len(record["text"]) > 100_000


@pytest.mark.parametrize(
    "event",
    [
        reject(raw=bytes(5_000_000)),
        reject(record=json.dumps({f"column{n}": n for n in range(200_000)})),
        reject(errors=[{"code": "C", "field": None, "message": "m" * 50} for _ in range(50_000)]),
        reject(key={"id": "k" * 2_000_000}),
        status("FAILED", stack_trace="t" * 3_000_000, attributes={"a": "b" * 2_000_000}),
    ],
    ids=["raw", "columns", "errors", "key", "trace"],
)
def test_any_event_can_be_cut_to_fit(event):
    value = encode_within(event)
    assert len(value) <= 980_000
    assert read(value).event_id == event.event_id


short = st.none() | st.sampled_from(["", "a", "ab", "é"])
error = st.fixed_dictionaries({"code": short, "field": short, "message": short})


@given(
    st.lists(
        st.builds(
            reject,
            step=short,
            source=short,
            record=short,
            attributes=st.sampled_from([{}, {"a": "b"}]),
            errors=st.lists(error, max_size=2),
            truncated=st.booleans(),
        ),
        max_size=8,
    )
)
def test_the_parts_that_are_converted_once_give_what_plain_fastavro_gives(events):
    for event in events:
        plain = io.BytesIO()
        fastavro.schemaless_writer(plain, avro.SCHEMAS[Reject], asdict(event))
        assert avro.encode(event)[10:] == plain.getvalue()
        assert avro.decode(Reject, plain.getvalue(), 0) == event
