"""Checks that a row meets before it is written. Only `required` and `check` can fail a missing value."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection, select, type_coerce
from sqlalchemy.types import NullType

from etl_ledger.errors import LedgerError
from etl_ledger.events.rows import as_text
from etl_ledger.load.dialects.database import TableName, full_name, reflect
from etl_ledger.load.dialects.query_rows import ExactRow, meanings, query_rows
from etl_ledger.load.dialects.refusals import VALUE_ERRORS
from etl_ledger.load.engine.column_names import ABSENT, matching_name, value_in
from etl_ledger.load.outcomes import Problem
from etl_ledger.load.values import numbers, times
from etl_ledger.load.values.column_types import column_types
from etl_ledger.load.values.python_values import is_missing, plain
from etl_ledger.load.values.readers import BY_KIND, BY_TYPE, Reader
from etl_ledger.load.values.source_format import InvalidValue, SourceFormat

Row = Mapping[str, Any]
RowTest = Callable[[Row], list[Problem]]

_USUAL = SourceFormat()


@dataclass(frozen=True)
class Check:
    """Make one with the functions of this module."""

    columns: tuple[str, ...]
    make_test: Callable[[Connection, SourceFormat], RowTest]
    by_meaning: bool = False  # it gets a query's values from `meanings`, not as the driver gives them

    def prepare(self, conn: Connection, fmt: SourceFormat = _USUAL) -> RowTest:
        """Once for each load, so that the check reads text as that load does."""
        return self.make_test(conn, fmt)


def _blank(value: Any) -> bool:
    return not value if isinstance(value, str) else is_missing(value)


def _value_test(column: str, passes: Reader, fmt: SourceFormat, code: str, message: str) -> RowTest:
    def test(row: Row) -> list[Problem]:
        try:
            if _blank(value := value_in(row, column)) or passes(plain(value), fmt):
                return []
        except InvalidValue as why:
            return [Problem(code, column, f"{message}; it {why}")]
        except VALUE_ERRORS:
            pass
        return [Problem(code, column, message)]

    return test


def _of_value(column: str, passes: Reader, code: str, message: str, *, by_meaning: bool = False) -> Check:
    return Check((column,), lambda _, fmt: _value_test(column, passes, fmt, code, message), by_meaning)


def _spelling(value: Any) -> str:
    return numbers.written_out(value) if isinstance(value, Decimal) else as_text(value) or ""


def required(*columns: str, code: str = "REQUIRED") -> Check:
    """Not absent, None, NaN, empty or only spaces."""

    def test(row: Row) -> list[Problem]:
        return [
            Problem(code, name, "is required")
            for name in columns
            if _blank(value := value_in(row, name)) or (isinstance(value, str) and value.isspace())
        ]

    return Check((), lambda *_: test)


def is_type(column: str, kind: type, *, code: str = "WRONG_TYPE") -> Check:
    """A value of that type, or text that a load would read as one."""
    if kind not in BY_TYPE:
        raise LedgerError(f"is_type knows {', '.join(known.__name__ for known in BY_TYPE)}; use `check` for others")

    def passes(value: Any, fmt: SourceFormat) -> bool:
        return bool(kind in (date, datetime) and times.infinity(value)) or BY_TYPE[kind](value, fmt) is not None

    return _of_value(column, passes, code, f"must be of type {kind.__name__}", by_meaning=kind is not str)


def _bounds(name: str, low: Any, high: Any) -> str:
    if (low is None and high is None) or (low is not None and high is not None and low > high):
        raise LedgerError(f"give {name} a min, a max or both, with min no greater than max")
    return f"at least {low}" if high is None else f"at most {high}" if low is None else f"from {low} to {high}"


def _between(value: Any, low: Any, high: Any) -> bool:
    return (low is None or low <= value) and (high is None or value <= high)


def length(column: str, *, min: int | None = None, max: int | None = None, code: str = "WRONG_LENGTH") -> Check:
    """So many characters, both ends included."""

    def passes(value: Any, _: SourceFormat) -> bool:
        return _between(len(value if isinstance(value, bytes) else _spelling(value)), min, max)

    return _of_value(column, passes, code, f"must be {_bounds('length', min, max)} characters long")


def in_range(column: str, *, min: Any = None, max: Any = None, code: str = "OUT_OF_RANGE") -> Check:
    """Both ends included. Text is read as a number, date or time, whichever the ends are."""
    bounds, end = _bounds("in_range", min, max), max if min is None else min
    kind = next((kind for kind in (datetime, date, time, str) if isinstance(end, kind)), Decimal)
    read = {date: _calendar_day, Decimal: numbers.amount}.get(kind, BY_TYPE[kind])
    try:
        for bound in (min, max):
            if bound is not None:
                read(plain(bound), _USUAL)
    except VALUE_ERRORS:
        raise LedgerError("give in_range finite numbers, dates, times or texts as its ends") from None
    message = f"must be {'a number, ' if kind is Decimal else ''}{bounds}"  # it serves for a value that is none too

    def make_test(_: Connection, fmt: SourceFormat) -> RowTest:
        low, high = (None if bound is None else read(plain(bound), SourceFormat(zone=fmt.zone)) for bound in (min, max))

        def passes(value: Any, fmt: SourceFormat) -> bool:
            if kind in (date, datetime) and (endless := times.infinity(value)):
                return (high if endless == "infinity" else low) is None
            return _between(read(value, fmt), low, high)

        return _value_test(column, passes, fmt, code, message)

    return Check((column,), make_test, by_meaning=True)


def _calendar_day(value: Any, fmt: SourceFormat) -> date:
    return times.as_written(value, fmt).date()


def matches(column: str, pattern: str | re.Pattern[str], *, code: str = "NO_MATCH") -> Check:
    """The whole value matches the regular expression."""
    compiled = re.compile(pattern)
    message = f"must match {compiled.pattern}"
    return _of_value(column, lambda value, _: compiled.fullmatch(_spelling(value)), code, message)


def lookup(column: str, table: TableName, table_column: str | None = None, *, code: str = "NOT_FOUND") -> Check:
    """The value is in a reference table of the target's database: by default, as its primary key."""

    def make_test(conn: Connection, fmt: SourceFormat) -> RowTest:
        reference = reflect(conn, table)
        keys = reference.primary_key.columns.keys()
        wanted = table_column or (keys[0] if len(keys) == 1 else column)
        if (name := matching_name(reference.c.keys(), wanted)) is ABSENT:
            raise LedgerError(f"{full_name(table)} has no column {wanted!r}: name the one to look in")
        stored = column_types(conn, reference)[name]
        is_text = stored.kind == "text" or stored.is_array or stored.is_range
        read = None if is_text else BY_KIND.get(stored.kind)
        is_padded = stored.name in ("character", "char", "bpchar")

        def form(value: Any, fmt: SourceFormat) -> Any:
            if read:
                return times.infinity(value) or read(value, fmt)
            return _spelling(value).rstrip(" ") if is_padded else _spelling(value)

        known, as_written = set(), SourceFormat(zone=fmt.zone, local_zone=fmt.local_zone)
        as_stored = type_coerce(reference.c[name], NullType()).label("value")
        for row in query_rows(conn, select(as_stored).where(as_stored.is_not(None)).distinct()):
            with suppress(*VALUE_ERRORS):  # SQLite keeps anything in any column
                known.add(form((meanings(*row) if isinstance(row, ExactRow) else row)["value"], as_written))
        message = f"is not in {full_name(table)}.{name}"
        return _value_test(column, lambda value, fmt: form(value, fmt) in known, fmt, code, message)

    return Check((column,), make_test, by_meaning=True)


def check(passes: Callable[[Row], Any], code: str, *, field: str | None = None, message: str | None = None) -> Check:
    """Any function of the row. The row fails if it returns a false value, or raises over one of the row's."""

    def test(row: Row) -> list[Problem]:
        try:
            return [] if passes(row) else [Problem(code, field, message or "failed its check")]
        except VALUE_ERRORS as error:
            return [Problem(code, field, f"could not be checked: {type(error).__name__}: {error}")]

    return Check((), lambda *_: test)
