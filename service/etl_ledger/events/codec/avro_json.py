"""Avro's own JSON encoding of our records, as the same fields by name that any other framing gives.

It differs from our plain JSON in ways that a row could imitate: {"string": "x"} may be a row with a column of that
name, and "QUJD" is both base64 and Latin-1 text. So one thing decides for the whole event: only Avro's encoding
has `occurred_at` as a number.
"""

import re
from typing import Any

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.codec.avro import SCHEMAS
from etl_ledger.events.codec.json_form import Number, Verbatim, read_object

# A count of seconds or milliseconds is shorter, and is plain JSON with a mistake in it.
_MICROSECONDS = re.compile(r"[0-9]{15,18}")
_TYPES = {field["name"]: field["type"] for schema in SCHEMAS.values() for field in schema["fields"]}
_PRIMITIVES = ["string", "long", "int", "double", "float", "boolean", "bytes"]


def unwrapped(fields: dict[str, Any]) -> dict[str, Any]:
    """Plain JSON's fields are given back as they are. Raises InvalidEvent for a mixture of the two encodings."""
    time = fields.get("occurred_at")
    if not (isinstance(time, Number) and _MICROSECONDS.fullmatch(time)):
        return fields
    known = {name: _datum(value, _TYPES[name], name) for name, value in fields.items() if name in _TYPES}
    added = {name: _branch(value, _PRIMITIVES, name) for name, value in fields.items() if _is_added(name, value)}
    return fields | known | added | {"occurred_at": int(time)}


def _is_added(name: str, value: Any) -> bool:
    """Whether it is an optional field of a later version, or of the sender's own schema."""
    return name not in _TYPES and _is_wrapped(value, _PRIMITIVES)


def _is_wrapped(value: Any, branches: list[str]) -> bool:
    return isinstance(value, dict) and len(value) == 1 and next(iter(value)) in branches


def _datum(value: Any, schema: Any, name: str) -> Any:
    """A value of the wrong type is left for from_mapping to name."""
    match schema, value:
        case list(), _:
            return None if value is None else _branch(value, schema, name)
        case {"type": "array", "items": items}, list():
            return [_datum(item, items, name) for item in value]
        case {"type": "map", "values": values}, dict():
            return {key: _datum(item, values, name) for key, item in value.items()}
        case {"type": "record", "fields": fields}, dict():
            return value | {f["name"]: _datum(value.get(f["name"]), f["type"], name) for f in fields}
    return value


def _branch(value: Any, branches: list[str], name: str) -> Any:
    if isinstance(value, Verbatim) and value.startswith("{"):
        value = read_object(value)[0]
    if not _is_wrapped(value, branches):
        form = f'null or {{"{branches[-1]}": …}}'
        detail = f"occurred_at is a number, so this is Avro's JSON encoding, where a value of {name} is {form}"
        raise InvalidEvent("invalid", f"{detail}; for plain JSON give an RFC 3339 time")
    ((branch, datum),) = value.items()
    if branch != "bytes":
        return datum
    if type(datum) is not str or max(datum, default="") > "\xff":
        raise InvalidEvent("invalid", f"{name} must be text with one character, up to U+00FF, for each byte")
    return datum.encode("latin-1")
