"""From a Kafka message's value to events that are fit to store."""

import codecs
from collections.abc import Callable
from datetime import datetime
from typing import Any

from etl_ledger.errors import InvalidEvent
from etl_ledger.events import avro, by_name, foreign, json_form
from etl_ledger.events.model import Event, Kind
from etl_ledger.events.validity import check, make_storable

SchemaById = Callable[[int], str]
Decoded = tuple[list[Event], InvalidEvent | None]

_KIND_BY_HEADER = {header: kind for kind, header in avro.HEADERS.items()}


def decode(value: bytes | None, kind: Kind, now: datetime, registry: SchemaById | None = None) -> Decoded:
    """The message's valid events, and the fault that makes it a dead letter, if it has one.

    `kind` is what the topic carries. Raises Unavailable when the registry is out.
    """
    try:
        if not value:
            raise InvalidEvent("empty", "the value is empty" if value == b"" else "the value is null")
        if own := _KIND_BY_HEADER.get(value[:10]):
            event = avro.decode(own, value, 10)
        elif value.startswith(foreign.CONTAINER):
            return _container(value, kind, now)
        elif value[0] == 0 and len(value) > 5:
            event = _registered(value, kind, registry)
        elif value.startswith(avro.SINGLE_OBJECT):
            detail = f"no schema of ours has the fingerprint {value[2:10].hex()}; use a registry or a container"
            raise InvalidEvent("unknown_schema", detail)
        else:
            event = _json(value, kind)
        check(event, now)
    except InvalidEvent as fault:
        return [], fault.with_traceback(None)
    return [make_storable(event, value)], None


def _by_name(kind: Kind, fields: Any, replaced: bool, sent: bytes) -> Event:
    try:
        event = by_name.build(kind, fields, strict=False, sent=sent)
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
    return _by_name(kind, json_form.read_only_object(text), text.encode() != body, value)


def _registered(value: bytes, kind: Kind, registry: SchemaById | None) -> Event:
    if registry is None:
        raise InvalidEvent("no_registry", "it has Confluent framing; set ETL_LEDGER_SCHEMA_REGISTRY_URL")
    schema = foreign.writer_schema(registry(int.from_bytes(value[1:5])))
    if schema.ours:
        return avro.decode(schema.ours, value, 5)
    fields, replaced = avro.read_whole(value, 5, schema.parsed)
    foreign.decoded_size(fields)
    return _by_name(kind, fields, replaced, value)


def _container(value: bytes, kind: Kind, now: datetime) -> Decoded:
    events: list[Event] = []
    first_fault = None
    try:
        for number, (fields, replaced, sent) in enumerate(foreign.read_container(value), 1):
            try:
                event = _by_name(kind, fields, replaced, sent)
                check(event, now)
                events.append(make_storable(event, sent))
            except InvalidEvent as fault:
                first_fault = first_fault or InvalidEvent(fault.reason, f"record {number}: {fault}")
    except InvalidEvent as fault:
        first_fault = fault.with_traceback(None)
    return events, first_fault
