"""Shortcuts for a column whose values are all of one type and plainly fit.

Each must store just what the readers would. Clean rows take this path, so a shortcut takes the whole column, without
its Nones, and loops only in C. It gives what to send, or None to leave the column to the readers.
"""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from itertools import repeat
from operator import attrgetter, eq, methodcaller
from typing import Any
from uuid import UUID

from etl_ledger.load.values.column_types import UNTYPED, ColumnType
from etl_ledger.load.values.source_format import SourceFormat

Shortcut = Callable[[list[Any]], list[Any] | None]
Shortcuts = dict[str, dict[type, Shortcut]]  # by the column's kind, and the values' type

_DAY = r"\d{4}-\d\d-\d\d"
_zone = attrgetter("tzinfo")


def for_postgres(column: ColumnType, fmt: SourceFormat, *, by_copy: bool) -> dict[type, Shortcut]:
    found, scale = _for_both(column, fmt), column.scale
    found["decimal"][Decimal] = lambda values: values if _have_scale(values, scale) else None
    if by_copy:  # which rounds a float's text; INSERT would first cut it to 15 digits
        found["decimal"][float] = lambda values: values if _no_digits_lost(values) else None
    found["uuid"] = {UUID: _same}
    found["other"] = {str: lambda values: values if all(values) else None}  # empty text is NULL
    if scale in (None, 6):
        found["time"] = {time: _without_zones}
        found["timestamptz"] = {datetime: lambda values: values if all(map(_zone, values)) else None}
    return found.get(column.kind, {})


def for_sqlite(column: ColumnType, fmt: SourceFormat, write_time: Callable[[Any], Any]) -> dict[type, Shortcut]:
    found, scale = _for_both(column, fmt), column.scale

    def decimals(values: list[Decimal]) -> list[float] | None:
        fits = scale is not None and _have_scale(values, scale) and max(map(abs, values)) < 10 ** (15 - scale)
        return list(map(float, values)) if fits else None

    def floats(values: list[float]) -> list[float] | None:
        fits = _no_digits_lost(values) and (scale is None or all(map(eq, values, map(round, values, repeat(scale)))))
        return values if fits else None

    def as_text(first: Shortcut) -> Shortcut:
        return lambda values: list(map(write_time, times)) if (times := first(values)) else None

    found["decimal"] |= {Decimal: decimals, float: floats}
    if spelt := found["decimal"].get(str):  # SQLite's own reading of text is not always the nearest float
        found["decimal"][str] = lambda values: list(map(float, values)) if spelt(values) else None
    found["any"] = {int: _same, bytes: _same, float: _without_nan}
    if column.name in UNTYPED:
        found["any"][str] = _same
    for kind in ("date", "timestamp"):
        found[kind] = {given: as_text(shortcut) for given, shortcut in found[kind].items()}
    return found.get(column.kind, {})


def pandas_times(values: list[Any]) -> list[Any]:
    """As datetimes, if they are pandas's."""
    is_pandas = isinstance(values[0], datetime) and type(values[0]).__name__ == "Timestamp"
    return list(map(methodcaller("to_pydatetime", False), values)) if is_pandas else values


def _for_both(column: ColumnType, fmt: SourceFormat) -> Shortcuts:
    found: Shortcuts = {
        "integer": {int: _same, str: _spelt(r"-?\d{1,18}", int)},
        "boolean": {bool: _same},
        "text": {str: _same},
        "float": {float: _without_nan, int: lambda values: list(map(float, values))},
        "bytes": {bytes: _same},
        "decimal": {},
        "date": {date: _same, str: _spelt(_DAY, date.fromisoformat)},
        "timestamp": {},
    }
    if column.scale in (None, 6):
        spelt = _spelt(_DAY + r"[T ]\d\d:\d\d:\d\d(\.\d{1,6})?", datetime.fromisoformat)
        found["timestamp"] = {datetime: _without_zones, str: spelt}
    places = 6 if column.scale is None else min(column.scale, 6)
    if places >= 0:
        found["decimal"][int] = lambda values: values if max(map(abs, values)) < 2**63 else None
    if fmt.decimal_mark != ",":
        found["float"][str] = _spelt(r"-?\d{1,20}(\.\d{1,20})?", float)
        if places > 0:  # 15 digits at most, which SQLite keeps
            found["decimal"][str] = _spelt(rf"-?\d{{1,9}}(\.\d{{1,{places}}})?", str)
    return found


def _same(values: list[Any]) -> list[Any]:
    return values


def _spelt(pattern: str, read: Callable[[str], Any]) -> Shortcut:
    matches = re.compile(pattern, re.ASCII).fullmatch
    return lambda values: list(map(read, values)) if all(map(matches, values)) else None


def _without_nan(values: list[float]) -> list[float] | None:
    return None if any(map(math.isnan, values)) else values


def _without_zones(values: list[Any]) -> list[Any] | None:
    return None if any(map(_zone, values)) else values


def _no_digits_lost(values: list[float]) -> bool:
    return bool(_without_nan(values)) and max(map(abs, values)) < 2**53


def _have_scale(values: list[Decimal], scale: int | None) -> bool:
    if scale is None:
        return all(map(Decimal.is_finite, values))
    step = Decimal(f"1e{-scale}")
    return all(map(step.same_quantum, values)) or all(map(eq, values, map(Decimal.quantize, values, repeat(step))))
