"""The function that parses each kind of value. Loads and checks both use these."""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from etl_ledger.load.values import numbers, times
from etl_ledger.load.values.source_format import InvalidValue, SourceFormat

Reader = Callable[[Any, SourceFormat], Any]

_BYTE_ESCAPE = re.compile(rb"\\(?:([0-3][0-7][0-7])|\\)")


def text(value: Any, _: SourceFormat) -> Any:
    """Left to the drivers, True would be t, true or 1. A type that is not named here is theirs to write."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        numbers.check_float_is_exact(value)
        return str(int(value)) if value.is_integer() else repr(float(value))  # pandas holds 42 as 42.0
    if isinstance(value, Decimal):
        return numbers.written_out(value)
    if type(value) is int or isinstance(value, UUID | date | time | timedelta):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview | list | tuple | set | dict):
        raise InvalidValue(f"a text column does not take {type(value).__name__}")
    return value


def uuid(value: Any, _: SourceFormat) -> UUID:
    if isinstance(value, UUID):
        return value
    if isinstance(value, bytes) and len(value) == 16:
        return UUID(bytes=value)
    if isinstance(value, str):
        digits = value.strip().lower().removeprefix("urn:uuid:").strip("{}").replace("-", "")
        if len(digits) == 32 and not digits.strip("0123456789abcdef"):
            return UUID(digits)
    raise InvalidValue("is not a UUID")


def binary(value: Any, _: SourceFormat) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str) and value.startswith("\\x"):
        return bytes.fromhex(value[2:])
    if isinstance(value, str) and b"\\" not in _BYTE_ESCAPE.sub(b"", given := value.encode()):
        return _BYTE_ESCAPE.sub(lambda match: bytes([int(match[1], 8)]) if match[1] else b"\\", given)
    raise InvalidValue(
        "is not bytes, \\x and hex digits, or text in which each backslash starts one of PostgreSQL's escapes"
    )


def _only_text(value: Any, _: SourceFormat) -> str:
    if not isinstance(value, str):
        raise InvalidValue("is not text")
    return value


BY_KIND: dict[str, Reader] = {
    "integer": numbers.integer,
    "decimal": numbers.decimal,
    "money": numbers.amount,
    "float": numbers.real,
    "boolean": numbers.boolean,
    "text": text,
    "date": times.day,
    "timestamp": times.local_moment,
    "timestamptz": times.instant,
    "time": times.time_of_day,
    "uuid": uuid,
    "bytes": binary,
}
BY_TYPE: dict[type, Reader] = {
    bool: numbers.boolean,
    int: numbers.integer,
    float: numbers.number,
    Decimal: numbers.decimal,
    date: times.day,
    datetime: times.local_moment,
    time: times.time_of_day,
    UUID: uuid,
    str: _only_text,
}
