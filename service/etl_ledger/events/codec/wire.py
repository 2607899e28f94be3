"""From a Kafka message's value to events that are fit to store."""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.codec import avro, avro_json, container, from_mapping, json_form, registered, unpack, usual
from etl_ledger.events.codec.registered import Frame, Headers, SchemaById
from etl_ledger.events.model import Event, Kind, Reject
from etl_ledger.events.sanitize import make_storable
from etl_ledger.events.validity import check

MAX_ERRORS = 10_000
_GLUE = (b"\3\0", b"\3\5")  # a version, and whether the data is compressed
_REJECT = avro.HEADERS[Reject]
_usual = usual.Reader()


def decode(
    value: bytes | None, kind: Kind, now: datetime, registry: SchemaById | None = None, headers: Headers = ()
) -> Iterator[Event | InvalidEvent]:
    """The message's valid events, and then the fault that makes it a dead letter, if it has one.

    `kind` is what the topic carries. Raises Unavailable when the registry is out.
    """
    try:
        if not value:
            raise InvalidEvent("empty", "the value is empty" if value == b"" else "the value is null")
        if (start := _start_of_our_reject(value, registry, headers)) and (reject := _usual.read(value, start, now)):
            yield reject
            return
        if own := avro.VERSIONS.get(value[: avro.HEADER_SIZE]):
            event = avro.decode(own.kind, value, avro.HEADER_SIZE, own.guarded)
        elif value.startswith(container.CONTAINER):
            yield from _container(value, kind, now)
            return
        elif any(name == registered.VALUE_HEADER for name, _ in headers):
            event = _named_in_header(value, kind, registry, headers)
        else:
            event = _by_its_start(value, kind, registry, headers)
        check(event, now)
    except InvalidEvent as fault:
        yield fault.with_traceback(None)
    else:
        yield make_storable(_with_fewer_errors(event, value), value)


def _start_of_our_reject(value: bytes, registry: SchemaById | None, headers: Headers) -> int | None:
    """Where its Avro begins, if the value's prefix names our own Reject schema."""
    if value.startswith(_REJECT):
        return avro.HEADER_SIZE
    frame = registered.in_prefix(value)
    if frame and frame.schema_id and not (headers and any(name == registered.VALUE_HEADER for name, _ in headers)):
        ours = registered.schema_of(frame, registry).ours
        return frame.start if ours and ours.kind is Reject else None
    return None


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


def _named_in_header(value: bytes, kind: Kind, registry: SchemaById | None, headers: Headers) -> Event:
    try:
        frame = registered.in_header(headers, registered.VALUE_HEADER)
        return _registered(value, frame, kind, registry) if frame else _by_its_start(value, kind, registry, headers)
    except InvalidEvent:
        # A stream processor copies its input's headers to its output, which may have a framing of its own.
        with suppress(InvalidEvent):
            return _by_its_start(value, kind, registry, ())
        raise


def _by_its_start(value: bytes, kind: Kind, registry: SchemaById | None, headers: Headers) -> Event:
    if (frame := registered.in_prefix(value)) and frame.schema_id:
        return _registered(value, frame, kind, registry)
    if value.startswith(avro.SINGLE_OBJECT):
        detail = f"no schema of ours has the fingerprint {value[2:10].hex()}; use a registry or a container"
        raise InvalidEvent("unknown_schema", f"{detail}, or upgrade the service if the job's etl-ledger is newer")
    body = value.removeprefix(codecs.BOM_UTF8)
    if not body.lstrip().startswith(b"{"):
        likeness = _looks_like(body, kind, headers)
        detail = "the value is neither framed Avro nor a JSON object"
        raise InvalidEvent("undecodable", f"{detail}; it looks like {likeness}" if likeness else detail)
    text = body.decode(errors="replace")
    json_form.check_size(text)
    replaced = "\ufffd" in text and text.encode() != body
    return _by_name(kind, avro_json.unwrapped(json_form.read_only_object(text)), replaced, value)


def _looks_like(value: bytes, kind: Kind, headers: Headers) -> str | None:
    """The framings that we know and do not read."""
    if any(name.startswith("apicurio.value.") for name, _ in headers):
        return "Avro with its id in Apicurio's headers: have the serializer write Confluent's framing"
    if value.startswith(bytes(5)) and any(value[5:9]):
        return "Apicurio's framing with an 8-byte id: have the serializer write Confluent's 4-byte id"
    if value.startswith(_GLUE) and len(value) > 18:
        return "AWS Glue's framing: use Avro's single-object encoding, which needs no registry"
    if value.startswith(unpack.COMPRESSED):
        return "a compressed value: leave compression to the producer's compression.type"
    if value.lstrip().startswith(b"["):
        return "a JSON array: send one event a message"
    for header, version in avro.VERSIONS.items():
        if version.kind is kind:
            with suppress(InvalidEvent):
                avro.decode(kind, value, 0, version.guarded)
                return f"our schema's Avro with no framing: put the bytes {header.hex(' ')} before it"
    return None


def _registered(value: bytes, frame: Frame, kind: Kind, registry: SchemaById | None) -> Event:
    schema = registered.schema_of(frame, registry)
    if schema.ours:
        return avro.decode(schema.ours.kind, value, frame.start, schema.ours.guarded)
    fields, replaced = registered.read(value, frame, schema)
    if not isinstance(fields, dict):
        raise InvalidEvent("undecodable", f"schema {frame.schema_id} is not an Avro record schema")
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
