"""From a Kafka message's value to events that are fit to store."""

import codecs
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.codec import avro, container, from_mapping, json_form
from etl_ledger.events.model import Event, Kind, Reject
from etl_ledger.events.sanitize import make_storable
from etl_ledger.events.validity import check

SchemaById = Callable[[int], str]

MAX_ERRORS = 10_000


def decode(
    value: bytes | None, kind: Kind, now: datetime, registry: SchemaById | None = None
) -> Iterator[Event | InvalidEvent]:
    """The message's valid events, and then the fault that makes it a dead letter, if it has one.

    `kind` is what the topic carries. Raises Unavailable when the registry is out.
    """
    try:
        if not value:
            raise InvalidEvent("empty", "the value is empty" if value == b"" else "the value is null")
        if own := avro.VERSIONS.get(value[: avro.HEADER_SIZE]):
            event = avro.decode(own.kind, value, avro.HEADER_SIZE, own.guarded)
        elif value.startswith(container.CONTAINER):
            yield from _container(value, kind, now)
            return
        elif value[0] == 0 and len(value) > 5:
            event = _registered(value, kind, registry)
        elif value.startswith(avro.SINGLE_OBJECT):
            detail = f"no schema of ours has the fingerprint {value[2:10].hex()}; use a registry or a container"
            detail += ", or upgrade the service if the job's etl-ledger is newer"
            raise InvalidEvent("unknown_schema", detail)
        else:
            event = _json(value, kind)
        check(event, now)
    except InvalidEvent as fault:
        yield fault.with_traceback(None)
    else:
        yield make_storable(_with_fewer_errors(event, value), value)


def _with_fewer_errors(event: Event, sent: bytes) -> Event:
    """An error may take three bytes to send, and takes hundreds in every write batch and page that holds it."""
    if isinstance(event, Reject) and (count := len(event.errors)) > MAX_ERRORS:
        event.error_count = count if event.error_count is None else event.error_count
        event.errors, event.truncated, event.original = event.errors[:MAX_ERRORS], True, sent
    return event


def _by_name(kind: Kind, fields: Any, replaced: bool, sent: bytes) -> Event:
    try:
        event = from_mapping.build(kind, fields, strict=False, sent=sent)
    except RecursionError:
        raise InvalidEvent("undecodable", "a field is nested too deeply") from None
    if replaced:
        event.original = sent
    return event


def _json(value: bytes, kind: Kind) -> Event:
    body = value.removeprefix(codecs.BOM_UTF8)
    if not body.lstrip().startswith(b"{"):
        raise InvalidEvent("undecodable", "the value is neither framed Avro nor a JSON object")
    text = body.decode(errors="replace")
    json_form.check_size(text)
    replaced = "\ufffd" in text and text.encode() != body
    return _by_name(kind, json_form.read_only_object(text), replaced, value)


def _registered(value: bytes, kind: Kind, registry: SchemaById | None) -> Event:
    if registry is None:
        raise InvalidEvent("no_registry", "it has Confluent framing; set ETL_LEDGER_SCHEMA_REGISTRY_URL")
    schema = container.writer_schema(registry(int.from_bytes(value[1:5])))
    if schema.ours:
        return avro.decode(schema.ours.kind, value, 5, schema.ours.guarded)
    fields, replaced = avro.read_whole(value, 5, schema.parsed)
    container.decoded_size(fields)
    return _by_name(kind, fields, replaced, value)


def _container(value: bytes, kind: Kind, now: datetime) -> Iterator[Event]:
    """Raises for its first bad record, once the good ones have all been given."""
    first_fault = None
    for number, (fields, replaced, sent) in enumerate(container.read_container(value), 1):
        try:
            event = _by_name(kind, fields, replaced, sent)
            check(event, now)
        except InvalidEvent as fault:
            first_fault = first_fault or InvalidEvent(fault.reason, f"record {number}: {fault}")
        else:
            yield make_storable(_with_fewer_errors(event, sent), sent)
    if first_fault:
        raise first_fault
