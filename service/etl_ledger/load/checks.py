"""Checks that a row meets before it is written. Only `required` and `check` mind a missing value."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from sqlalchemy import CHAR, Connection, select, type_coerce
from sqlalchemy.types import NullType

from etl_ledger.errors import LedgerError
from etl_ledger.events.rows import as_text
from etl_ledger.load.database import TableName, full_name, reflect
from etl_ledger.load.outcomes import Problem
from etl_ledger.load.refusals import VALUE_ERRORS
from etl_ledger.load.values import PANDAS_BLANKS, READERS, python_type

Row = Mapping[str, Any]
RowTest = Callable[[Row], list[Problem]]


@dataclass(frozen=True)
class Check:
    """Make one with the functions of this module."""

    columns: tuple[str, ...]
    prepare: Callable[[Connection], RowTest]  # once for each load


def _blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value
    return value is None or (isinstance(value, float) and value != value) or type(value).__name__ in PANDAS_BLANKS


def _value_test(column: str, passes: Callable[[Any], Any], code: str, message: str) -> RowTest:
    def test(row: Row) -> list[Problem]:
        try:
            if _blank(value := row.get(column)) or passes(value):
                return []
        except VALUE_ERRORS:
            pass
        return [Problem(code, column, message)]

    return test


def _of_value(column: str, passes: Callable[[Any], Any], code: str, message: str) -> Check:
    return Check((column,), lambda _: _value_test(column, passes, code, message))


def required(*columns: str, code: str = "REQUIRED") -> Check:
    """Not absent, None, NaN, empty or only spaces."""

    def test(row: Row) -> list[Problem]:
        return [
            Problem(code, name, "is required")
            for name in columns
            if _blank(value := row.get(name)) or (isinstance(value, str) and value.isspace())
        ]

    return Check((), lambda _: test)


def is_type(column: str, kind: type, *, code: str = "WRONG_TYPE") -> Check:
    """A value of that type, or text that spells one. Dates and times are spelt as in ISO 8601."""
    if kind not in READERS:
        raise LedgerError(f"is_type knows {', '.join(known.__name__ for known in READERS)}; use `check` for others")
    return _of_value(column, lambda value: READERS[kind](value) is not None, code, f"must be of type {kind.__name__}")


def _bounds(name: str, low: Any, high: Any) -> str:
    if (low is None and high is None) or (low is not None and high is not None and low > high):
        raise LedgerError(f"give {name} a min, a max or both, with min no greater than max")
    return f"at least {low}" if high is None else f"at most {high}" if low is None else f"from {low} to {high}"


def _between(value: Any, low: Any, high: Any) -> bool:
    return (low is None or low <= value) and (high is None or value <= high)


def length(column: str, *, min: int | None = None, max: int | None = None, code: str = "WRONG_LENGTH") -> Check:
    """So many characters, both ends included."""

    def passes(value: Any) -> bool:
        return _between(len(value if isinstance(value, bytes) else as_text(value) or ""), min, max)

    return _of_value(column, passes, code, f"must be {_bounds('length', min, max)} characters long")


def in_range(column: str, *, min: Any = None, max: Any = None, code: str = "OUT_OF_RANGE") -> Check:
    """Both ends included. Text is read as a number, date or time, whichever the ends are."""
    bounds, end = _bounds("in_range", min, max), max if min is None else min
    read = READERS[next((kind for kind in (datetime, date, time, str) if isinstance(end, kind)), Decimal)]
    try:
        low, high = (None if bound is None else read(bound) for bound in (min, max))
    except VALUE_ERRORS:
        raise LedgerError("give in_range finite numbers, dates, times or texts as its ends") from None

    def passes(value: Any) -> bool:
        value = read(value)
        return _between(value.date() if type(end) is date and isinstance(value, datetime) else value, low, high)

    kind = "a number, " if read is READERS[Decimal] else ""  # the same error serves for a value that is none
    return _of_value(column, passes, code, f"must be {kind}{bounds}")


def matches(column: str, pattern: str | re.Pattern[str], *, code: str = "NO_MATCH") -> Check:
    """The whole value matches the regular expression."""
    compiled = re.compile(pattern)
    message = f"must match {compiled.pattern}"
    return _of_value(column, lambda value: compiled.fullmatch(as_text(value) or ""), code, message)


def lookup(column: str, table: TableName, table_column: str | None = None, *, code: str = "NOT_FOUND") -> Check:
    """The value is in a reference table of the target's database: by default, as its primary key."""

    def prepare(conn: Connection) -> RowTest:
        reference = reflect(conn, table)
        keys = reference.primary_key.columns.keys()
        name = table_column or (keys[0] if len(keys) == 1 else column)
        if name not in reference.c:
            raise LedgerError(f"{full_name(table)} has no column {name!r}: name the one to look in")
        kind = reference.c[name].type
        read = as_text if python_type(kind) is str else READERS.get(python_type(kind), as_text)

        def form(value: Any) -> Any:
            return str(read(value)).rstrip(" ") if isinstance(kind, CHAR) else read(value)

        known = set()
        as_stored = type_coerce(reference.c[name], NullType())
        for value in conn.scalars(select(as_stored).where(as_stored.is_not(None)).distinct()):
            with suppress(*VALUE_ERRORS):  # SQLite keeps anything in any column
                known.add(form(value))
        return _value_test(column, lambda value: form(value) in known, code, f"is not in {full_name(table)}.{name}")

    return Check((column,), prepare)


def check(passes: Callable[[Row], Any], code: str, *, field: str | None = None, message: str | None = None) -> Check:
    """Any function of the row. The row fails if it returns a false value, or raises over one of the row's."""

    def test(row: Row) -> list[Problem]:
        try:
            return [] if passes(row) else [Problem(code, field, message or "failed its check")]
        except VALUE_ERRORS as error:
            return [Problem(code, field, f"could not be checked: {type(error).__name__}: {error}")]

    return Check((), lambda _: test)
