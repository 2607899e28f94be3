"""A job's values as a column takes them, so that COPY, INSERT and SQLite store or refuse the same."""

import json
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

from sqlalchemy import JSON, Column, Dialect, Enum, String, TypeDecorator
from sqlalchemy.types import NullType, TypeEngine

_WORDS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True)
_WORDS |= dict.fromkeys(("false", "f", "no", "n", "off", "0"), False)
_INTEGER = re.compile(r"[+-]?[0-9]+")
_WITH_OFFSET = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.]+(Z|[+-][\d:]+)")
_NOTHING = type(None)
PANDAS_BLANKS = ("NAType", "NaTType")


def _boolean(value: Any) -> bool:
    if (word := str(value).strip().lower()) not in _WORDS:
        raise ValueError("not true or false")
    return _WORDS[word]


def _integer(value: Any) -> int:
    if isinstance(value, str):
        if _INTEGER.fullmatch(value.strip()):
            return int(value)
    elif value == int(value):  # pandas holds 42 as 42.0
        return int(value)
    raise ValueError("not a whole number")


def _decimal(value: Any) -> Decimal:
    try:
        number = Decimal(text := str(value))
    except InvalidOperation:
        raise ValueError("not a number") from None
    if not number.is_finite() or "_" in text:
        raise ValueError("not a number")
    return number


def _from_text(kind: type, parse: Callable[[str], Any]) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        return value if isinstance(value, kind) else parse(str(value).strip())

    return read


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("not text")
    return value


# Each takes a value of the type, or text that spells one, and raises for anything else.
READERS: dict[type, Callable[[Any], Any]] = {
    bool: _boolean,
    int: _integer,
    float: lambda value: float(_decimal(value)),
    Decimal: _decimal,
    date: _from_text(date, date.fromisoformat),
    datetime: _from_text(datetime, datetime.fromisoformat),
    time: _from_text(time, time.fromisoformat),
    UUID: _from_text(UUID, UUID),
    str: _text,
}


def python_type(kind: TypeEngine[Any]) -> type:
    try:
        return object if isinstance(kind, TypeDecorator | JSON) else kind.python_type
    except NotImplementedError:
        return object


class Fitter:
    """`fit` makes one value fit. It is not needed for a value whose type is in `as_they_are`."""

    def __init__(self, column: Column[Any], dialect: Dialect, *, process: bool, reflected: bool) -> None:
        """With `process`, it also does the work of SQLAlchemy's type, for a write that bypasses SQLAlchemy."""
        kind, self._sqlite = column.type, dialect.name == "sqlite"
        self._type = python_type(kind)
        self._own_code = isinstance(kind, TypeDecorator | JSON)
        self._json_text = reflected and isinstance(kind, JSON)  # a job's own Table keeps SQLAlchemy's meaning
        self._keeps_blank = isinstance(kind, String | NullType) and not isinstance(kind, Enum)
        self._drops_zone = self._type is datetime and (self._sqlite or not getattr(kind, "timezone", False))
        self._process = kind.dialect_impl(dialect).bind_processor(dialect) if process else None
        # PostgreSQL reads text better than Python does, unless SQLAlchemy's type is in the way.
        self._leaves_text = not self._sqlite and process and not self._own_code
        self.as_they_are: set[type] = set() if self._own_code else {_NOTHING}
        if self._type in (int, float, bool, str) or (not self._sqlite and self._type in (Decimal, date, UUID)):
            self.as_they_are.add(self._type)
        if self._type in (float, Decimal) and process:
            self.as_they_are |= {int, float}
        # A key that the row leaves empty would become a new rowid, or a NULL key.
        self.needs_value = self._sqlite and column.primary_key

    def needless(self, values: list[Any]) -> bool:
        kinds = set(map(type, values))
        if self._leaves_text and not self._drops_zone:
            kinds.discard(datetime)
            if str in kinds and (self._keeps_blank or "" not in values):
                kinds.remove(str)
        return kinds <= self.as_they_are

    def fit(self, value: Any) -> Any:
        if self._json_text and isinstance(value, str):
            if value:
                json.loads(value)  # SQLite would store anything
            return value or None
        if not self._own_code:
            if type(value).__module__.startswith(("numpy", "pandas")):  # SQLite would store these as bytes
                value = _plain(value)
            if value is None or (isinstance(value, str) and not value and not self._keeps_blank):
                return None
            if isinstance(value, float) and value != value and self._type not in (float, Decimal):
                return None
            if isinstance(value, str) and self._drops_zone and _WITH_OFFSET.fullmatch(value):
                value = datetime.fromisoformat(value)
            if isinstance(value, str) and self._leaves_text:
                return value
            value = self._convert(value)
        return self._process(value) if self._process else value

    def _convert(self, value: Any) -> Any:
        is_text = isinstance(value, str)
        if is_text and self._type is list:  # SQLAlchemy would make an array of its letters
            raise TypeError("an array column takes a list")
        if self._type is str and isinstance(value, bytes | list | tuple):  # it would be stored as hex, or in braces
            raise TypeError(f"a text column does not take {type(value).__name__}")
        if self._type in (int, bool) or (self._sqlite and is_text and self._type in READERS):
            value = READERS[self._type](value)
        if self._drops_zone and isinstance(value, datetime) and value.tzinfo:
            return value.astimezone(UTC).replace(tzinfo=None)  # COPY and SQLite would drop the offset unapplied
        if self._sqlite and self._keeps_blank and isinstance(value, Decimal | UUID | date | time):
            return str(value)
        return value


def _plain(value: Any) -> Any:
    if type(value).__name__ in PANDAS_BLANKS:
        return None
    if hasattr(value, "to_pydatetime"):
        return value.to_pydatetime()
    return value.tolist() if hasattr(value, "tolist") else value
