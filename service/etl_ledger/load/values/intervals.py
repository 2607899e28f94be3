"""Lengths of time, as months, days and microseconds: a month is not 30 days, nor is a day always 24 hours."""

import re
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from etl_ledger.load.dialects.refusals import BAD_TIME
from etl_ledger.load.values.source_format import InvalidValue, SourceFormat

_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_MAX_LENGTH = 200  # characters, which bounds the patterns' work


class Interval(NamedTuple):
    months: int = 0
    days: int = 0
    microseconds: int = 0

    def __str__(self) -> str:
        """With a sign on each part, every IntervalStyle reads it alike."""
        seconds, fraction = divmod(abs(self.microseconds), _SECOND)
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
        return f"{self.months:+} mons {self.days:+} days {'-' if self.microseconds < 0 else '+'}{clock}"


_UNITS = {
    name: unit
    for names, unit in {
        "millennium millennia": Interval(months=12_000),
        "century centuries": Interval(months=1200),
        "decade decades": Interval(months=120),
        "y yr yrs year years": Interval(months=12),
        "mon mons month months": Interval(months=1),
        "w week weeks": Interval(days=7),
        "d day days": Interval(days=1),
        "h hr hrs hour hours": Interval(microseconds=3600 * _SECOND),
        "m min mins minute minutes": Interval(microseconds=60 * _SECOND),
        "s sec secs second seconds": Interval(microseconds=_SECOND),
        "ms msec msecs millisecond milliseconds": Interval(microseconds=1000),
        "us usec usecs microsecond microseconds": Interval(microseconds=1),
    }.items()
    for name in names.split()
}
_AMOUNT = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)"
_PART = re.compile(
    rf"(?:([+-]?)(\d+):([0-5]?\d)(?::([0-5]?\d(?:\.\d+)?))?|({_AMOUNT})\s*([a-z]+))(?![:.])[\s,]*", re.ASCII
)
_BARE = re.compile(_AMOUNT, re.ASCII)
_MINUTES_AND_SECONDS = re.compile(r"(?<!\S)([+-]?)(\d+):([0-5]?\d(?:\.\d+)?)(?!\S)", re.ASCII)
_ISO_DATE, _ISO_TIME = ("".join(f"(?:({_AMOUNT}){letter})?" for letter in letters) for letters in ("ymwd", "hms"))
_ISO = re.compile(rf"(-?)p(?=.*\d){_ISO_DATE}(?:t{_ISO_TIME})?", re.ASCII)
_ISO_UNITS = ("y", "mon", "w", "d", "h", "min", "s")
_SQL_MONTHS = re.compile(r"^([+-]?)(\d+)-(\d|0\d|1[01])(?=$| [+-]?\d+ )", re.ASCII)
_SQL_DAYS = re.compile(r"(?<!\S)([+-]?\d+) (?=([+-]?)\d+:)", re.ASCII)


def interval(value: Any, fmt: SourceFormat, units: tuple[str, ...] = (), places: int = 6) -> Interval:
    """`units` are those that the column's type names, as `interval day to minute` does two."""
    last_field = units[-1] if units else "second"
    if len(units) == 1 and type(value) in (str, int, float, Decimal) and _BARE.fullmatch(str(value).strip()):
        value = f"{value} {last_field}"
    elif units == ("minute", "second") and isinstance(value, str) and value.count(":") == 1:
        value = _MINUTES_AND_SECONDS.sub(r"\1\2 minutes \1\3 seconds", value)
    if isinstance(value, timedelta):
        whole = abs(value)  # Python has an hour ago as -1 day and 23 hours
        sign = 1 if value == whole else -1
        found = Interval(0, sign * whole.days, sign * (whole.seconds * _SECOND + whole.microseconds))
    elif isinstance(value, str) and len(value) <= _MAX_LENGTH:
        found = _add_up(_amounts(value.strip().lower()))
    else:
        raise InvalidValue("is not a length of time with its unit", BAD_TIME)
    if not fmt.rounding:
        months, _, microseconds = _UNITS[last_field]
        if last_field == "second":
            microseconds = 10 ** (6 - places) if isinstance(value, str) else 1
        finer_days = months and (found.months % months or found.days)
        if finer_days or (found.microseconds % microseconds if microseconds else found.microseconds):
            raise InvalidValue("is finer than the column keeps: pass rounding=True to drop the rest", BAD_TIME)
    return found


def _amounts(text: str) -> list[tuple[Fraction, str]]:
    if iso := _ISO.fullmatch(text):
        given = zip(iso.groups()[1:], _ISO_UNITS, strict=True)
        return [(Fraction(amount) * (-1 if iso[1] else 1), unit) for amount, unit in given if amount]
    if (days := _SQL_DAYS.search(text)) and text.startswith("-") and not days[2]:
        raise InvalidValue("has a sign that may be for its first part or for all: give each part a sign", BAD_TIME)
    text = _SQL_DAYS.sub(r"\1 days ", _SQL_MONTHS.sub(r"\1\2 years \1\3 months", text))
    sign = -1 if text.endswith(" ago") else 1
    text, place = text.removesuffix(" ago").removeprefix("@").strip(), 0
    amounts: list[tuple[Fraction, str]] = []
    while place < len(text) or not amounts:
        if not (part := _PART.match(text, place)) or (part[6] and part[6] not in _UNITS):
            raise InvalidValue("is not a length of time with its unit", BAD_TIME)
        if part[6]:
            amounts.append((sign * Fraction(part[5]), part[6]))
        else:
            clock = zip(part.group(2, 3, 4), ("h", "min", "s"), strict=True)
            amounts += [(sign * Fraction(part[1] + amount), unit) for amount, unit in clock if amount]
        place = part.end()
    return amounts


def _add_up(amounts: list[tuple[Fraction, str]]) -> Interval:
    months, days, microseconds = (sum(amount * _UNITS[unit][part] for amount, unit in amounts) for part in range(3))
    if months != int(months):
        raise InvalidValue("has a fraction of a month, which has no fixed length", BAD_TIME)
    return Interval(int(months), int(days), round(microseconds + (days - int(days)) * _DAY))
