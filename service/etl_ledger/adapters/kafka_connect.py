"""A message of one of Kafka Connect's dead-letter topics, as a reject of the job that is named after its connector."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any

import msgspec

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.codec import from_mapping, json_form, registered
from etl_ledger.events.codec.registered import Headers, SchemaById
from etl_ledger.events.connect import CONNECT_RUN, UNDATED
from etl_ledger.events.hiding import without_secrets
from etl_ledger.events.model import Reject, RowError
from etl_ledger.events.sanitize import make_storable
from etl_ledger.events.truncate import middle_cut
from etl_ledger.events.validity import EARLIEST, check
from etl_ledger.rules import clocks

_CONTEXT = "__connect.errors."
_REQUIRED = ("connector.name", "topic", "partition", "offset")
_FREE_TEXTS = (f"{_CONTEXT}exception.message", f"{_CONTEXT}exception.stacktrace")
_NO_HEADERS = (
    "it does not say which connector failed on it, or why; give the connector"
    " errors.deadletterqueue.context.headers.enable=true"
)
# A stage or a class becomes a metric's label, so nothing else may pass for one.
_JAVA_NAME = re.compile(r"[A-Za-z_$][\w$.]{0,199}", re.ASCII)
_CAUSE = re.compile(r"^Caused by: (.*(?:\n(?!\t|Caused by: ).+)*)", re.MULTILINE)
_MOST_MESSAGE, _MOST_TRACE = 2000, 4000  # characters
_MOST_KEY_BYTES = 1000
_KEY_COLUMN = "key"  # for a key that has no columns of its own

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_json_value = msgspec.json.Decoder(msgspec.Raw).decode


def to_reject(
    key: bytes | None, value: bytes | None, headers: Headers, timestamp: int, now: datetime, registry: SchemaById | None
) -> Reject:
    """Raises InvalidEvent if the headers do not say whose it is, and Unavailable while the registry is down."""
    # A record that has failed before has that failure's headers too, ahead of these.
    context = {
        name.removeprefix(_CONTEXT): content.decode(errors="replace")
        for name, content in headers
        if name.startswith(_CONTEXT) and content
    }
    if not all(name in context for name in _REQUIRED):
        raise InvalidEvent("no_headers", _NO_HEADERS)
    topic, position = context["topic"], f"{context['partition']}:{context['offset']}"
    trace = without_secrets(context.get("exception.stacktrace", ""))
    attributes = {"connect.task": context.get("task.id"), "connect.stack_trace": middle_cut(trace, _MOST_TRACE)}
    occurred_at = _time(timestamp, now)
    if occurred_at is None:
        attributes[UNDATED] = str(timestamp)
    if value is None:
        attributes["connect.tombstone"] = "true"
    record = _row(value, headers, registry) if value else None
    event = Reject(
        # With the bytes, since a source topic that is made again reuses its offsets.
        event_id=blake2b(msgspec.msgpack.encode((topic, position, key, value)), digest_size=16).hexdigest(),
        occurred_at=occurred_at or now,
        job=context["connector.name"],
        run_id=CONNECT_RUN,
        step=_java_name(context.get("stage")),
        transformation=_java_name(context.get("class.name")),
        dataset=topic,
        source=topic,
        source_position=position,
        key=_key(key, headers, registry) if key else {},
        record=record,
        raw=value if record is None else None,
        original=value if record is not None and record.encode(errors="replace") != value else None,
        errors=[_error(context, trace)],
        attributes={name: text for name, text in attributes.items() if text},
    )
    check(event, now)
    make_storable(event, value or b"")
    return event


def headers_without_secrets(headers: Headers) -> list[tuple[str, bytes | None]]:
    """For a message that has to be set aside whole."""

    def clean(content: bytes) -> bytes:
        return without_secrets(content.decode(errors="replace")).encode()

    return [(name, clean(content) if content and name in _FREE_TEXTS else content) for name, content in headers]


def _time(milliseconds: int, now: datetime) -> datetime | None:
    """Not a time that is ahead, which would move the run's clock past the rejects that follow."""
    if EARLIEST.timestamp() <= milliseconds / 1000 <= (now + clocks.TOLERANCE).timestamp():
        return datetime.fromtimestamp(milliseconds / 1000, UTC)
    return None


def _java_name(text: str | None) -> str | None:
    return text if text and _JAVA_NAME.fullmatch(text) else None


def _error(context: Mapping[str, str], trace: str) -> RowError:
    """Connect's own message seldom says more than that a stage failed, so the root cause is added."""
    message = without_secrets(context.get("exception.message", "")).strip()
    causes = [cause for cause in _CAUSE.findall(trace)[-1:] if cause not in message]
    text = "\nCaused by: ".join(middle_cut(part, _MOST_MESSAGE) for part in (message, *causes) if part)
    return {"code": _java_name(context.get("exception.class.name")), "field": None, "message": text or None}


def _row(value: bytes, headers: Headers, registry: SchemaById | None) -> str | None:
    text = _as_json(value, headers, registered.VALUE_HEADER, registry)
    return text if text and text.startswith("{") else None


def _key(key: bytes, headers: Headers, registry: SchemaById | None) -> dict[str, str | None]:
    text = _as_json(key, headers, registered.KEY_HEADER, registry)
    if text and len(text) <= _MOST_KEY_BYTES:
        with suppress(InvalidEvent, RecursionError):
            if text.startswith("{"):
                return from_mapping.key_of(json_form.read_only_object(text))
            if text.startswith('"') or text.encode() != key.strip():  # a bare 1.10 may be a string converter's text
                return from_mapping.key_of(json_form.read_only_object(f'{{"{_KEY_COLUMN}":{text}}}'))
    if len(key) > _MOST_KEY_BYTES:
        return {_KEY_COLUMN: f"blake2b:{blake2b(key, digest_size=16).hexdigest()}"}
    with suppress(UnicodeDecodeError):
        if (plain := key.decode()).isprintable():
            return {_KEY_COLUMN: plain}
    return {_KEY_COLUMN: f"0x{key.hex()}"}


def _as_json(data: bytes, headers: Headers, id_header: str, registry: SchemaById | None) -> str | None:
    """What a converter would have read, as JSON text. None where it cannot be read, as is usual for a dead letter."""
    with suppress(InvalidEvent, ValueError, RecursionError):
        if registry and (frame := registered.in_header(headers, id_header) or registered.in_prefix(data)):
            datum: Any = registered.read(data, frame, registered.schema_of(frame, registry))[0]
            return from_mapping.json_text(datum)
    with suppress(InvalidEvent, ValueError, RecursionError):
        json_form.check_size(data.decode())
        document = _json_value(data)
        if data.lstrip().startswith(b"{") and (members := _members(data)).keys() == {"schema", "payload"}:
            is_envelope = bytes(members["schema"]).startswith((b"{", b"null"))
            document = members["payload"] if is_envelope else document
        return bytes(document).decode()
    return None
