"""A Spark row as JSON, and back again as Python's values. Types are in the form of Spark's `jsonValue()`.

Spark writes the JSON itself. So each time has the session's offset, where PySpark would give the executor's local
time with no zone; and a value that Python cannot hold, such as the year 10000, stays text and fails no task.
"""

import base64
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import msgspec

OPTIONS = {
    "ignoreNullFields": "false",
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}

_Convert = Callable[[Any], Any]
_CONVERSIONS: dict[str, _Convert] = {
    "float": float,
    "double": float,
    "decimal": Decimal,
    "binary": base64.b64decode,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "timestamp_ntz": datetime.fromisoformat,
}
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def reader(kind: Any) -> Callable[[str], Any]:
    convert = _conversion(kind)
    return lambda text: _converted(convert, _decode(text))


def _conversion(kind: Any) -> _Convert | None:
    """None where JSON's own value is the right one."""
    match kind:
        case {"type": "struct", "fields": fields}:
            by_name = {field["name"]: convert for field in fields if (convert := _conversion(field["type"]))}
            return lambda row: row | {name: _converted(convert, row[name]) for name, convert in by_name.items()}
        case {"type": "array", "elementType": element} if inner := _conversion(element):
            return lambda items: [_converted(inner, item) for item in items]
        case {"type": "map", "valueType": value} if inner := _conversion(value):
            return lambda entries: {name: _converted(inner, item) for name, item in entries.items()}
        case str():
            return _CONVERSIONS.get(kind.partition("(")[0])
    return None


def _converted(convert: _Convert | None, value: Any) -> Any:
    try:
        return value if convert is None or value is None else convert(value)
    except ValueError:
        return value
