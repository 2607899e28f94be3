"""Dates and times. Ambiguous text is refused, and the message says how to choose."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from etl_ledger.load.dialects.refusals import BAD_TIME, NO_SUCH_TIME
from etl_ledger.load.values.source_format import InvalidValue, SourceFormat

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 9)} | {"sept": 9}
# CST, IST, BST and the like are left out, since each is the name of several offsets.
_ZONE_HOURS = {"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "HKT": 8, "JST": 9, "KST": 9}
_ZONE_HOURS |= {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "SGT": 8, "AWST": 8, "SAST": 2}
_ZONE_HOURS |= {"HST": -10, "AKST": -9, "AKDT": -8}
_MAX_LENGTH = 100  # characters, which bounds the patterns' work

_FLAGS = re.ASCII | re.IGNORECASE
# What Python's own parser reads rightly, and fast. It also takes 12.30 for 0.3 seconds past noon.
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:T\d\d|[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-][01]\d:[0-5]\d)?)?", re.ASCII)
_ZONED_DAY = re.compile(r"\s*(\d{4}-\d\d-\d\d)(?:Z|[+-]\d\d:\d\d)\s*", re.ASCII)  # as XML writes one
_ZONE = r"(?:(?:UTC|GMT)?\s*(?P<offset>[+-][\d:]+)|(?P<zone>[a-z][\w/+-]*))"
_CLOCK = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,](?P<fraction>\d+))?)?|(?=\s*[ap]\.?m\b))"
    rf"\s*(?:(?P<half>[ap])\.?m\b\.?)?\s*{_ZONE}?"
    r"(?:\s*[(\[](?P<named>[\w /+-]+)[)\]]|(?(offset) (?-i:[A-Z]{3,4})|(?!)))?"  # an offset comes before a name
)
_PACKED_CLOCK = rf"(?P<hour>\d\d)(?P<minute>\d\d)(?:(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?\s*{_ZONE}?"
_TIMES = [re.compile(f"T?{clock}", _FLAGS) for clock in (_CLOCK, _PACKED_CLOCK)]
_MOMENTS = [
    re.compile(rf"(?P<day>.+?)(?:,?\s+(?:at\s+)?|(?<=\d)[T_]|(?<=/\d{{4}}):){_CLOCK}(?P<year>\s\d{{4}})?", _FLAGS),
    re.compile(rf"(?P<day>\d{{4}}-\d\d-\d\d(?=[T ])|\d{{8}})[T ]?{_PACKED_CLOCK}", _FLAGS),
]
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", _FLAGS)
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b", _FLAGS)
_DAY = re.compile(r"(\d+|[a-z]+)\b[-/., ]+(\d+|[a-z]+)\b[-/., ]+(\d+)\.?|(\d\d?)([a-z]{3})(\d+)", _FLAGS)
_PACKED_DAY = re.compile(r"\d{8}|\d{4}-?W\d\d-?\d", re.ASCII)
_OFFSET = re.compile(r"([+-])(\d\d?)(?::?([0-5]\d)(?::?([0-5]\d))?)?")


def infinity(value: Any) -> str | None:
    """PostgreSQL's name for the time after or before all others, which Python lacks."""
    if isinstance(value, str) and (word := value.strip().lower().removeprefix("+")) in ("infinity", "-infinity"):
        return word
    return None


def day(value: Any, fmt: SourceFormat) -> date:
    if type(value) is date:
        return value
    if isinstance(value, str) and (zoned := _ZONED_DAY.fullmatch(value)):
        value = zoned[1]
    found = as_written(value, fmt)
    if found.time() != time.min and not fmt.rounding:
        raise InvalidValue("has a time of day, which a date cannot keep: pass rounding=True to drop it", BAD_TIME)
    return found.date()


def local_moment(value: Any, fmt: SourceFormat, places: int = 6) -> datetime:
    """For a column that has no time zone."""
    found = _to_places(as_written(value, fmt), places, value, fmt)
    return found.astimezone(fmt.zone).replace(tzinfo=None) if found.tzinfo else found


def instant(value: Any, fmt: SourceFormat, places: int = 6) -> datetime:
    """For a column that has a time zone. It is not moved to UTC, where 9999-12-31 may be past Python's calendar."""
    found = _to_places(as_written(value, fmt), places, value, fmt)
    if not found.tzinfo and fmt.local_zone:
        found = _in_zone(found, fmt.local_zone)
    return _with_fixed_offset(found)


def time_of_day(value: Any, fmt: SourceFormat, places: int = 6, *, zoned: bool = False) -> time:
    if isinstance(value, str) and (parts := _first_match(_TIMES, value.strip())):
        since_midnight, zone = _clock(parts)
        if since_midnight.days:
            raise InvalidValue("is past the end of the day", NO_SUCH_TIME)
        found = (datetime.combine(date.min, time.min) + since_midnight).time().replace(tzinfo=zone)
    elif isinstance(value, time):
        found = value
    elif isinstance(value, timedelta) and not value.days:  # as MySQL's drivers give a time
        found = (datetime.combine(date.min, time.min) + value).time()
    else:
        found = _without_its_date(value, fmt, zoned=zoned)
    if found.tzinfo:
        if found.utcoffset() is None or (not zoned and fmt.zone.utcoffset(None) is None):
            raise InvalidValue("has no date, and the time zone's offset depends on it", BAD_TIME)
    elif zoned and fmt.local_zone:  # with today's offset, as in PostgreSQL
        found = found.replace(tzinfo=_with_fixed_offset(datetime.now(fmt.local_zone)).tzinfo)
    elif places == 6:
        return found
    moment = _to_places(datetime.combine(date(2000, 1, 2), found), places, value, fmt)
    if moment.day != 2:
        raise InvalidValue("rounds to the next day", NO_SUCH_TIME)
    return moment.timetz() if zoned or not found.tzinfo else moment.astimezone(fmt.zone).time()


def _without_its_date(value: Any, fmt: SourceFormat, *, zoned: bool) -> time:
    if not (isinstance(value, datetime) or (isinstance(value, str) and _first_match(_MOMENTS, value.strip()))):
        raise InvalidValue("is not a time of day", BAD_TIME)
    found = instant(value, fmt) if zoned else local_moment(value, fmt)
    if not fmt.rounding:
        raise InvalidValue("has a date, which a time cannot keep: pass rounding=True to drop it", BAD_TIME)
    return found.timetz()


def as_written(value: Any, fmt: SourceFormat) -> datetime:
    """With its own offset, or with none."""
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time.min)
    if isinstance(value, int | float) and 10**7 <= value < 10**8 and value == int(value):  # 20260304, from a frame
        value = str(int(value))
    if not isinstance(value, str) or len(text := value.strip()) > _MAX_LENGTH:
        raise InvalidValue("is not a date", BAD_TIME)
    if _ISO.fullmatch(text):
        with suppress(ValueError):  # the slower way says why
            return datetime.fromisoformat(text)
    if not (parts := _first_match(_MOMENTS, text)):
        return datetime.combine(_day(text, fmt), time.min)
    since_midnight, zone = _clock(parts)
    found = datetime.combine(_day(parts["day"] + (parts.get("year") or ""), fmt), time.min) + since_midnight
    return _in_zone(found, zone) if zone else found


def _first_match(patterns: list[re.Pattern[str]], text: str) -> dict[str, Any] | None:
    text = text.replace("\N{NARROW NO-BREAK SPACE}", " ").replace("\N{NO-BREAK SPACE}", " ")  # as before PM
    matches = (pattern.fullmatch(text) for pattern in patterns if len(text) <= _MAX_LENGTH)
    return next((match.groupdict() for match in matches if match), None)


def _day(text: str, fmt: SourceFormat) -> date:
    readings = set()
    if _PACKED_DAY.fullmatch(text):
        with suppress(ValueError):
            readings.add(date.fromisoformat(text))
    elif match := _DAY.fullmatch(_ORDINAL.sub("", _WEEKDAY.sub("", text))):
        parts = [part.lower() for part in match.groups() if part]
        for order in _orders(parts, fmt):
            year, month, day_ = (parts[order.index(letter)] for letter in "YMD")
            with suppress(ValueError):
                century = 0 if len(year) == 4 else 2000 if int(year) < 70 else 1900  # as in PostgreSQL
                readings.add(date(century + int(year), _MONTHS.get(month) or int(month), int(day_)))
    else:
        raise InvalidValue("is not a date", BAD_TIME)
    if not readings:
        told = f", with date_order={fmt.date_order!r}" if fmt.date_order else ""
        raise InvalidValue(f"is no day of the calendar{told}", NO_SUCH_TIME)
    if len(readings) > 1:
        raise InvalidValue("may have its day or its month first: pass date_order='DMY' or date_order='MDY'", BAD_TIME)
    return readings.pop()


def _orders(parts: list[str], fmt: SourceFormat) -> list[str]:
    first, second, last = parts
    if first.isdigit() and len(first) == 4:
        return ["YMD"]
    if len(last) == 4:
        is_open = not fmt.date_order or first in _MONTHS or second in _MONTHS
        return [order for order in ("DMY", "MDY") if is_open or order == fmt.date_order]
    if len(first if fmt.date_order == "YMD" else last) != 2:
        raise InvalidValue("is not a date", BAD_TIME)
    if not fmt.date_order:
        raise InvalidValue("has no year of four digits: pass date_order='DMY', 'MDY' or 'YMD'", BAD_TIME)
    if fmt.date_order != "YMD" and (first in _MONTHS or second in _MONTHS):
        return ["MDY" if first in _MONTHS else "DMY"]
    return [fmt.date_order]


def _clock(parts: dict[str, Any]) -> tuple[timedelta, tzinfo | None]:
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    microseconds = (int((parts["fraction"] or "").ljust(7, "0")[:7]) + 5) // 10
    half = parts.get("half")
    is_days_end = (hour, minute, second, microseconds) == (24, 0, 0, 0)
    if minute > 59 or second > 59 or (hour > 12 if half else hour > 23 and not is_days_end):
        raise InvalidValue("is no time of the day", NO_SUCH_TIME)
    if half:
        hour = hour % 12 + (12 if half in "pP" else 0)
    if (hour, minute, second) == (23, 59, 59):  # .NET's last moment of a day is still in that day
        microseconds = min(microseconds, 999_999)
    return timedelta(0, second, microseconds, 0, minute, hour), _zone(
        parts["offset"], parts["zone"] or parts.get("named")
    )


def _zone(offset: str | None, name: str | None) -> tzinfo | None:
    if offset:
        if not (match := _OFFSET.fullmatch(offset)) or int(match[2]) > 15:
            raise InvalidValue("has an offset that no time zone has", BAD_TIME)
        hours, minutes, seconds = (int(match[1] + (part or "0")) for part in match.groups()[1:])
        return timezone(timedelta(hours=hours, minutes=minutes, seconds=seconds))
    if not name:
        return None
    if name.upper() in _ZONE_HOURS:
        return timezone(timedelta(hours=_ZONE_HOURS[name.upper()]))
    if "/" in name:
        with suppress(LookupError, ValueError, OSError):
            return ZoneInfo(name)
    raise InvalidValue("names a time zone that is unknown, or has several meanings: write its offset", BAD_TIME)


def _in_zone(local: datetime, zone: tzinfo) -> datetime:
    found = local.replace(tzinfo=zone)
    if zone is UTC or local.fold or (before := found.utcoffset()) == (after := found.replace(fold=1).utcoffset()):
        return found
    if local.time() == time.min and (before or timedelta()) < (after or timedelta()):  # that day starts at one
        return found
    raise InvalidValue("falls in the hour that the clocks skip or repeat: write its offset", NO_SUCH_TIME)


def _with_fixed_offset(found: datetime) -> datetime:
    return found if (offset := found.utcoffset()) is None else found.replace(tzinfo=timezone(offset))


def _to_places(found: datetime, places: int, given: Any, fmt: SourceFormat) -> datetime:
    """A datetime is rounded, as a float is. Text with too many places is refused, unless rounding is on."""
    step = 10 ** (6 - places)
    if not (excess := found.microsecond % step):
        return found
    if isinstance(given, str) and not fmt.rounding:
        raise InvalidValue(
            f"has more than the column's {places} decimal places: pass rounding=True to round it", BAD_TIME
        )
    return _with_fixed_offset(found) + timedelta(microseconds=step - excess if 2 * excess >= step else -excess)
