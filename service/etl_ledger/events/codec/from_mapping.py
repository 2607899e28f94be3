"""Build an event from fields by name, as JSON or another writer's Avro schema gives them."""

import base64
import difflib
import json
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, get_args

from etl_ledger.errors import InvalidEvent
from etl_ledger.events import choices
from etl_ledger.events.codec.json_form import Number
from etl_ledger.events.key_text import key_text, number_text
from etl_ledger.events.model import (
    ADDED_IN_VERSION_2,
    COUNTS,
    NOT_ON_THE_WIRE,
    Disposition,
    Event,
    JobStatus,
    Kind,
    Reject,
    RowError,
    Status,
)

_ERROR_PARTS = ("code", "field", "message")


def json_text(value: Any) -> str:
    if isinstance(value, Number | Decimal):
        return str(value)
    if isinstance(value, dict):
        return "{" + ",".join(f"{json_text(name)}:{json_text(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(json_text, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=_any_text)


def _any_text(value: Any) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime):
        return value.isoformat()
    return json_text(value) if isinstance(value, dict | list | bool) else str(value)


def _text_or_none(value: Any) -> str | None:
    return None if value is None else _any_text(value)


def _name(value: Any) -> str:
    if isinstance(value, dict | list):
        raise ValueError("must be text")
    return _any_text(value)


def _time(value: Any) -> datetime:
    if type(value) is int:  # an Avro long with no logical type
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=value)
    if isinstance(value, str) and not isinstance(value, Number):
        try:
            value = datetime.fromisoformat(value.strip().upper())
        except ValueError:
            value = None
    if not isinstance(value, datetime) or value.tzinfo is None:
        raise ValueError("must be an RFC 3339 time with its offset, such as 2026-12-31T02:00:00Z")
    return value.astimezone(UTC)


def _whole(bits: int, *, else_unknown: bool = False) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        try:
            number = Decimal(str(value))
            whole = number.is_finite() and number == number.to_integral_value()
        except ArithmeticError:
            whole = False
        if not whole:
            raise ValueError("must be a whole number")
        if -(2 ** (bits - 1)) <= number < 2 ** (bits - 1):
            return int(number)
        if else_unknown:
            return -1
        raise ValueError(f"must fit in {bits} bits")

    return convert


def _ratio(value: Any) -> float:
    try:
        return float(str(value))
    except ValueError:
        raise ValueError("must be a number, such as 0.05") from None


def _bytes(value: Any) -> bytes:
    try:
        return value if isinstance(value, bytes) else base64.b64decode("".join(value.split()), validate=True)
    except (ValueError, AttributeError):
        raise ValueError("must be base64") from None


def _map(value: Any, text: Callable[[Any], str | None] = _text_or_none) -> dict[str, str | None]:
    if not isinstance(value, dict):
        raise ValueError('must be an object, such as {"order_id": "42"}')
    return {name: text(item) for name, item in value.items()}


def _key_part(value: Any) -> str | None:
    if isinstance(value, Number):
        return None if value == "NaN" else number_text(str(value))
    return key_text(value) if isinstance(value, float | Decimal) else _text_or_none(value)


def key_of(value: Any) -> dict[str, str | None]:
    return _map(value, _key_part)


def _attributes(value: Any) -> dict[str, str]:
    return {name: item for name, item in _map(value).items() if item is not None}


def _error(parts: Mapping[str, Any]) -> RowError:
    code, field, message = (_text_or_none(parts.get(part)) for part in _ERROR_PARTS)
    return {"code": code, "field": field, "message": message}


def _errors(value: Any) -> list[RowError]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError("must be a list of objects with code, field and message")
    return [_error(item) for item in value]


_SYMBOLS = {"status": get_args(Status), "disposition": get_args(Disposition)}
# Tools that send only strings write "" for a null number.
_TYPED: dict[str, Callable[[Any], Any]] = {
    "occurred_at": _time,
    "attributes": _attributes,
    "key": key_of,
    "record": _any_text,
    "raw": _bytes,
    "errors": _errors,
    "error_count": _whole(32),
    "truncated": choices.flag,
    "status_code": _whole(64),
    "silence_limit_seconds": _whole(32),
    "max_reject_ratio": _ratio,
    "max_rejects": _whole(64),
    "cumulative": choices.flag,
    "retry_grace_seconds": _whole(32),
    "max_duration_seconds": _whole(32),
    "min_rows": _whole(64),
    **dict.fromkeys(COUNTS, _whole(64, else_unknown=True)),
    **dict.fromkeys(_SYMBOLS, lambda value: _name(value).strip().upper()),
}
_READERS: dict[str, Callable[[Any], Any]] = _TYPED | choices.WORD_FIELDS
_FIELDS = {kind: set(kind.__struct_fields__) - set(NOT_ON_THE_WIRE) for kind in (Reject, JobStatus)}
_REQUIRED = ("event_id", "occurred_at", "job", "run_id")


def build(kind: Kind, given: Mapping[str, Any], *, strict: bool, sent: bytes | None = None) -> Event:
    """Raises InvalidEvent that names the field, never its value.

    `strict` is for a sender who is there to hear the answer: an unknown field or symbol is refused.
    Otherwise such a field is kept in `attributes`, and such a symbol reads as UNKNOWN with `sent` kept.
    So is one of ADDED_IN_VERSION_2 that cannot be read, since a sender may have a field of its own by that name.
    """
    fields: dict[str, Any] = {}
    unknown: dict[str, Any] = {}
    for name, value in given.items():
        if name not in _FIELDS[kind]:
            unknown[name] = value
        elif value is not None and not (name in _TYPED and value in ("", b"")):
            try:
                fields[name] = _READERS[name](value) if name in _READERS else _name(value)
            except ValueError as error:
                if strict or name not in ADDED_IN_VERSION_2:
                    raise InvalidEvent("invalid", f"{name} {error}") from None
                unknown[name], fields["original"] = value, sent
            except (OverflowError, RecursionError):
                raise InvalidEvent("invalid", f"{name} is out of range") from None
    for name in (*_REQUIRED, "status") if kind is JobStatus else _REQUIRED:
        if name not in fields:
            raise InvalidEvent("invalid", f"{name} is missing")

    if kind is Reject and any((flat := _error({p: unknown.pop(p, None) for p in _ERROR_PARTS})).values()):
        fields["errors"] = [flat, *fields.get("errors", ())]
    for name, symbols in _SYMBOLS.items():
        if fields.get(name, "UNKNOWN") not in symbols:
            if strict:
                raise InvalidEvent("invalid", f"{name} must be one of {', '.join(symbols)}")
            fields |= {name: "UNKNOWN", "original": sent}
    if unknown and strict:
        name = next(iter(unknown))
        near = difflib.get_close_matches(name[:100].lower(), _FIELDS[kind], n=1)
        hint = f"did you mean {near[0]}?" if near else "put it in attributes"
        raise InvalidEvent("invalid", f"{name[:100]!r} is not a field of {kind.__name__}; {hint}")
    if unknown:
        fields["attributes"] = _attributes(unknown) | fields.get("attributes", {})
    if any(item.keys() - set(_ERROR_PARTS) for item in (kind is Reject and given.get("errors")) or ()):
        if strict:
            raise InvalidEvent("invalid", "errors may hold only code, field and message")
        fields["original"] = sent
    return kind(**fields)
