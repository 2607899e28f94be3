"""Rows as jobs hold them, as the JSON text and the key that an event carries."""

import base64
import dataclasses
import io
import json
import math
import re
from collections import UserList, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, MappingView, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec

from etl_ledger.events.log_once import warn_once

UNPRINTABLE = "[unprintable]"

_AS_THEY_ARE = {str, int, bool, type(None), date, bytes}
_USUAL = _AS_THEY_ARE | {float}
_SCALARS = (str, int, float, Decimal, date, time, Enum, type)
_MISSING = ("NAType", "NaTType")  # pandas's, known by name since pandas is no dependency
_TO_PYTHON = ("tolist", "to_list", "as_py")  # NumPy's, pandas's and Arrow's arrays; Polars's; Arrow's scalars
_MOST_BITS = 14_000  # Python refuses to write an integer of over 4,300 digits

_encode = msgspec.json.Encoder().encode


@lru_cache(maxsize=4096, typed=True)
def fold(name: Any) -> str:
    """A column's name without its letter case and separators: errorCodes, ERROR_CODES and "Error Codes" are one."""
    return re.sub(r"[\W_]", "", str(name).casefold()) or str(name)


def columns_of(row: Any) -> Mapping[Any, Any] | None:
    """None for a row with no column names, such as a line of text or a list."""
    if isinstance(row, dict | Mapping):
        return row
    if hasattr(row, "_asdict"):  # SQLAlchemy's rows, and named tuples
        return dict(row._asdict())
    if names := _positional_names(row):
        return dict(zip(names, row, strict=False))
    if dataclasses.is_dataclass(row):
        return {field.name: getattr(row, field.name, None) for field in dataclasses.fields(row)}
    if hasattr(row, "keys"):  # sqlite3's rows, and pandas's
        return {name: row[name] for name in row.keys()}  # noqa: SIM118
    if isinstance(row, Collection) and not hasattr(row, "model_dump"):
        return None
    names = [*getattr(row, "__dict__", ()), *slots_of(row), *(getattr(row, "__pydantic_extra__", None) or ())]
    return _primary_key(row) | {name: getattr(row, name, None) for name in names if not name.startswith("_")} or None


def slots_of(value: Any) -> Iterator[str]:
    for base in reversed(type(value).__mro__):
        slots = vars(base).get("__slots__", ())
        yield from [slots] if isinstance(slots, str) else slots


def _primary_key(row: Any) -> dict[str, Any]:
    """All that SQLAlchemy's object holds after a commit. To load the rest would run SQL in the job's session."""
    if not ((state := getattr(row, "_sa_instance_state", None)) and state.expired_attributes and state.identity):
        return {}
    names = (state.mapper.get_property_by_column(column).key for column in state.mapper.primary_key)
    return dict(zip(names, state.identity, strict=True))


def _positional_names(row: Any) -> Sequence[str] | None:
    """The column names of PySpark's rows, pyodbc's, and NumPy's records."""
    if isinstance(row, tuple):
        return getattr(row, "__fields__", None)
    if hasattr(row, "cursor_description"):
        return [column[0] for column in row.cursor_description]
    return getattr(row.dtype, "names", None) if getattr(row, "shape", None) == () else None


def nested_columns(value: Any) -> Mapping[Any, Any] | None:
    """The columns of a value that is itself a row or a model. Other objects are written as their text."""
    if type(value) is dict:
        return value
    if type(value) in _AS_THEY_ARE or isinstance(value, _SCALARS):
        return None
    if isinstance(value, Mapping) or _positional_names(value):
        return columns_of(value)
    if any(hasattr(value, name) for name in _TO_PYTHON):
        return None
    is_model = any(hasattr(value, mark) for mark in ("model_dump", "_sa_instance_state", "__attrs_attrs__"))
    return columns_of(value) if is_model or not _defines(value, "__str__") else None


def _defines(value: Any, method: str) -> bool:
    return any(method in vars(base) for base in type(value).__mro__[:-1])


def plain(value: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """The same value in a type that JSON can hold. One that cannot be read becomes a text that says so."""
    if type(value) in _AS_THEY_ARE and not (type(value) is int and value.bit_length() > _MOST_BITS):
        return value
    if id(value) in enclosing:
        return unprintable(value)
    try:
        return _convert(value, (*enclosing, id(value)))
    except Exception:  # any of the value's own methods may raise
        with suppress(Exception):
            if _defines(value, "__repr__"):
                return repr(value)
        return unprintable(value)


def unprintable(value: Any) -> str:
    warn_once(f"a value of type {type(value).__name__} cannot be written as text; the rest of its event is kept")
    return UNPRINTABLE


def _convert(value: Any, enclosing: tuple[int, ...]) -> Any:
    """NaN and infinity become text, since null would hide them."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(value)
    if isinstance(value, Decimal):
        return msgspec.Raw(str(value)) if value.is_finite() else str(value)
    if type(value).__name__ in _MISSING:
        return None
    if isinstance(value, datetime | date | time):
        return value.isoformat()
    if isinstance(value, Enum):
        return plain(value.value, enclosing)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, io.IOBase):
        return str(getattr(value, "name", value))
    if (columns := nested_columns(value)) is not None:
        return {_name(name): plain(item, enclosing) for name, item in columns.items()}
    is_record_array = getattr(getattr(value, "dtype", None), "names", None)
    if isinstance(value, list | tuple | set | frozenset | deque | UserList | MappingView) or is_record_array:
        return [plain(item, enclosing) for item in value]
    to_python = next((name for name in _TO_PYTHON if hasattr(value, name)), None)
    if to_python and type(converted := getattr(value, to_python)()) is not type(value):
        return plain(converted, enclosing)
    return str.__str__(str(value))  # a subclass of str may give itself, and no encoder takes that


def _name(name: Any) -> str:
    try:
        return str.__str__(str(name))
    except Exception:
        return unprintable(name)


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
    except (ValueError, TypeError):  # a lone surrogate, an endless integer, or a column that is named None
        pass
    return plain_to_json(plain(row))


def plain_to_json(value: Any) -> str:
    """For what `plain` has given."""
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:
        return _escaped(value)


def csv_line(cells: Iterable[str | None]) -> bytes:
    """Null is nothing, and all else is quoted, as PostgreSQL's COPY reads it. The csv module needs 3.12 for that."""
    return (",".join(["" if c is None else '"' + c.replace('"', '""') + '"' for c in cells]) + "\r\n").encode()


def on_one_line(json_text: str) -> str:
    """In JSON a line break can only be white space."""
    return json_text.replace("\n", " ").replace("\r", " ")


def as_text(value: Any) -> str | None:
    """Any value as text. A whole float has no fraction, since pandas turns 42 into 42.0."""
    if value is None or type(value) is str:
        return value
    if (type(value) is int and value.bit_length() <= _MOST_BITS) or isinstance(value, Decimal):
        return str(value)
    if isinstance(value, float) and math.isnan(value):
        return None
    return plain_to_text(plain(value))


def plain_to_text(value: Any) -> str | None:
    """For what `plain` has given."""
    if isinstance(value, msgspec.Raw):
        return bytes(value).decode()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, bool | dict | list):
        return _escaped(value)
    return None if value is None else str(value)
