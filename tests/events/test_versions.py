"""Version 1 of JobStatus stays readable, and version 2's fields are read as people write them."""

import json
from datetime import UTC, datetime

import fastavro
import pytest
from fastavro.schema import to_parsing_canonical_form
from msgspec.structs import asdict

from etl_ledger.adapters import openlineage, submitted
from etl_ledger.errors import InvalidEvent
from etl_ledger.events.codec import avro
from etl_ledger.events.model import ADDED_IN_VERSION_2, JobStatus
from tests.events.test_wire import BASE, VECTORS, as_json, fault_of, read
from tests.support import ROOT, T0, container, status

FIRST_TEXT = (ROOT / "schemas/job_status.v1.avsc").read_text(encoding="utf-8")
FIRST = json.loads(FIRST_TEXT)
RELEASED = [vector for vector in VECTORS["vectors"] if (vector["record"], vector["version"]) == ("JobStatus", 1)]

TYPED = {"part": 0, "run_kind": " repair", "cumulative": "Yes", "retry_grace_seconds": "0"}
TYPED |= {"max_duration_seconds": -5, "min_rows": "1e3", "severity": "WARNING"}
READ = ["0", "REPAIR", True, 0, -5, 1000, "warning"]
UNREADABLE = [
    ("part", ["eu"]),
    ("run_kind", "backfill"),
    ("cumulative", "maybe"),
    ("retry_grace_seconds", 2**31),
    ("max_duration_seconds", "2h"),
    ("min_rows", 2**63),
    ("severity", "high"),
]


def new_fields(event):
    return [getattr(event, name) for name in ADDED_IN_VERSION_2]


def test_version_1_is_as_it_was_published_and_version_2_only_adds_nulls_at_its_end():
    assert to_parsing_canonical_form(FIRST) == VECTORS["schemas"]["JobStatus.v1"]["canonical_form"]
    newest, count = json.loads(avro.SCHEMA_TEXT[JobStatus]), len(FIRST["fields"])
    # A registry refuses another name, or a new field with no default.
    assert (newest["name"], newest["namespace"]) == (FIRST["name"], FIRST["namespace"])
    assert to_parsing_canonical_form(newest | {"fields": newest["fields"][:count]}) == to_parsing_canonical_form(FIRST)
    added = [(field["name"], field["type"][0], field["default"]) for field in newest["fields"][count:]]
    assert added == [(name, "null", None) for name in ADDED_IN_VERSION_2]


@pytest.mark.parametrize("vector", RELEASED, ids=lambda vector: vector["name"])
def test_version_1_is_read_in_every_framing(vector):
    event = read(json.dumps(vector["json"]).encode(), JobStatus)
    value = bytes.fromhex(vector["single_object"])
    assert read(value, JobStatus) == event
    assert read(bytes.fromhex(vector["confluent_with_id_7"]), JobStatus, {7: [FIRST_TEXT]}.get) == event
    assert read(container(fastavro.parse_schema(FIRST), [asdict(event)]), JobStatus) == event
    assert avro.in_newest_version(value) == avro.in_newest_version(avro.encode(event)) == avro.encode(event)
    assert fault_of(value + bytes(7), JobStatus).startswith("undecodable")


def test_json_is_taken_as_people_type_it():
    assert new_fields(read(as_json(status="failed", **TYPED), JobStatus)) == READ
    assert new_fields(submitted.to_event(JobStatus, BASE | TYPED | {"status": "failed"})) == READ
    empty = read(as_json(status="failed", **dict.fromkeys(ADDED_IN_VERSION_2, "")), JobStatus)
    assert (new_fields(empty), empty.original) == ([None] * 6 + [""], None)


@pytest.mark.parametrize(("name", "value"), UNREADABLE)
def test_a_bad_value_is_named_to_a_sender_who_listens_and_on_kafka_costs_only_its_field(name, value):
    with pytest.raises(InvalidEvent, match=f"^{name} must"):
        submitted.to_event(JobStatus, BASE | {"status": "failed", name: value})
    sent = as_json(status="failed", **{name: value})
    event = read(sent, JobStatus)
    assert (event.status, getattr(event, name), list(event.attributes), event.original) == (
        "FAILED",
        None,
        [name],
        sent,
    )


def test_avro_may_hold_any_word_and_any_number():
    event = read(avro.encode(status("FAILED", run_kind="Import", severity="Critical")), JobStatus)
    assert (event.run_kind, event.severity, event.original) == ("IMPORT", "critical", None)
    sent = avro.encode(status("FAILED", run_kind="x" * 600, severity="high\0"))
    event = read(sent, JobStatus)
    assert (event.run_kind, event.severity, event.original) == (None, None, sent)
    assert event.attributes["severity"] == "high\u2400"
    assert fault_of(avro.encode(status("FAILED", part="x" * 501)), JobStatus) == "invalid: part is over 500 bytes"
    wide = json.loads(avro.SCHEMA_TEXT[JobStatus].replace('"int"', '"long"'))
    value = container(wide, [asdict(status("FAILED", retry_grace_seconds=2**40))])
    assert read(value, JobStatus).retry_grace_seconds is None


def lineage(*tags, **run_facets):
    job = {"namespace": "n", "name": "j", "facets": {"tags": {"tags": list(tags)}}}
    run = {"runId": "r", "facets": run_facets}
    sent = {"eventTime": T0.isoformat(), "eventType": "FAIL", "job": job, "run": run}
    (event,) = openlineage.decode(json.dumps(sent).encode(), datetime.now(UTC))
    return event


def test_openlineage_declares_them_in_tags_or_a_facet():
    assert new_fields(lineage(*({"key": f"{name}:{value}"} for name, value in TYPED.items()))) == READ
    assert new_fields(lineage(etl_ledger=TYPED)) == READ
    event = lineage({"key": "severity", "value": "high"})
    assert (event.severity, event.attributes) == (None, {"unread_severity": "high"})
