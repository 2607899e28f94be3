"""Rows as jobs hold them, as the JSON text and the key that an event carries."""

import base64
import dataclasses
import json
import math
import re
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec

_AS_THEY_ARE = {str, int, bool, type(None), date, bytes}
_USUAL = _AS_THEY_ARE | {float}
_SCALARS = (str, int, float, Decimal, date, time, Enum, type)
_MISSING = ("NAType", "NaTType")  # pandas's, known by name since pandas is no dependency

_encode = msgspec.json.Encoder().encode


@lru_cache(maxsize=4096)
def fold(name: Any) -> str:
    """A column's name without its letter case and separators: errorCodes, ERROR_CODES and "Error Codes" are one."""
    return re.sub(r"[\W_]", "", str(name).casefold()) or str(name)


def columns_of(row: Any) -> Mapping[Any, Any] | None:
    """None for a row with no column names, such as a line of text or a list."""
    if isinstance(row, dict | Mapping):
        return row
    if hasattr(row, "_asdict"):  # SQLAlchemy's rows, and named tuples
        return dict(row._asdict())
    if dataclasses.is_dataclass(row):
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    if hasattr(row, "keys"):  # sqlite3's rows, and pandas's
        return {name: row[name] for name in row.keys()}  # noqa: SIM118
    names = getattr(row, "__dict__", None) or getattr(row, "__slots__", ())  # ORM and pydantic models
    return {name: getattr(row, name, None) for name in names if not name.startswith("_")} or None


def nested_columns(value: Any) -> Mapping[Any, Any] | None:
    """The columns of a value that is itself a row or a model. Other objects are written as their text."""
    if type(value) is dict:
        return value
    if type(value) in _AS_THEY_ARE or isinstance(value, _SCALARS) or hasattr(value, "tolist"):
        return None
    is_model = any(hasattr(value, mark) for mark in ("model_dump", "_sa_instance_state", "__attrs_attrs__"))
    has_own_text = any("__str__" in vars(base) for base in type(value).__mro__[:-1])
    return columns_of(value) if is_model or isinstance(value, Mapping) or not has_own_text else None


def _plain(value: Any) -> Any:
    """The same value in a type that JSON can hold. NaN and infinity become text, since null would hide them."""
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(value)
    if isinstance(value, Decimal):
        return msgspec.Raw(str(value)) if value.is_finite() else str(value)
    if kind.__name__ in _MISSING:
        return None
    if isinstance(value, datetime | date | time):
        return value.isoformat()
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if (columns := nested_columns(value)) is not None:
        return {str(name): _plain(item) for name, item in columns.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)  # NumPy's have tolist


def _escaped(value: Any) -> str:
    """JSON with lone surrogates as escapes, so that the undecodable bytes behind them stay recoverable."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(str(name))}:{_escaped(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_escaped, value)) + "]"
    return json.dumps(value) if isinstance(value, str) else _encode(value).decode()


def to_json(row: Mapping[Any, Any] | list[Any] | tuple[Any, ...]) -> str:
    try:
        if type(row) is dict and _USUAL.issuperset(kinds := set(map(type, row.values()))):
            text = _encode(row).decode()
            if float not in kinds or "null" not in text:  # as NaN is written
                return text
        return _encode(_plain(row)).decode()
    except (UnicodeEncodeError, TypeError):  # a lone surrogate, or a column that is named None
        return _escaped(_plain(row))


def as_text(value: Any) -> str | None:
    """A key's value as text, the same however the job happened to hold it: pandas turns 42 into 42.0."""
    if value is None or type(value) is str:
        return value
    if type(value) is int or isinstance(value, Decimal):
        return str(value)
    if isinstance(value, float) and math.isnan(value):
        return None
    value = _plain(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, bool | dict | list):
        return _escaped(value)
    return None if value is None else str(value)
