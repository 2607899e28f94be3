"""Parse times, keys and ids as people type them, on the command line or in the console."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from etl_ledger.errors import LedgerError
from etl_ledger.rules.visible_text import as_it_looks

_YEARS = range(1000, 9001)  # leaves room for arithmetic
_UNITS = {
    spelling: unit
    for unit, short in {"second": "s sec", "minute": "m min", "hour": "h hr", "day": "d", "week": "w wk"}.items()
    for word in (unit, *short.split())
    for spelling in ([word] if len(word) == 1 else [word, f"{word}s"])
}
_AGE = re.compile(r"(?:last |past )?([0-9]+) ?([a-z]+)(?: ago)?")
_FROM_NOW = re.compile(r"(?:in )?([0-9]+) ?([a-z]+)")
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
# The console's own forms among them. None has the day and the month both as numbers first: 1/2/2026 has two meanings.
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_CLOCK = re.compile(r"(.+?)(?: ([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?)?")


def _tidy(text: str) -> str:
    return as_it_looks(text.replace(", ", " ")).lower()


def _day(words: str, zone: tzinfo | None) -> date | None:
    if words in _DAYS:
        return datetime.now(UTC).astimezone(zone).date() + timedelta(days=_DAYS[words])
    with suppress(ValueError):
        return date.fromisoformat(words.upper())
    for form in _DATES:
        with suppress(ValueError):
            return datetime.strptime(words, form).replace(tzinfo=UTC).date()
    return None


def _moment(text: str, zone: tzinfo | None, ahead: bool) -> datetime:
    words = _tidy(text)
    if words == "now":
        return datetime.now(UTC)
    # 6M may mean months, and a purge that took it for minutes could not be undone.
    if (age := (_FROM_NOW if ahead else _AGE).fullmatch(words)) and not re.search(r"[0-9 ]M\b", text):
        return datetime.now(UTC) + timedelta(**{f"{_UNITS[age[2]]}s": int(age[1])}) * (1 if ahead else -1)
    if (found := _CLOCK.fullmatch(words)) and (day := _day(found[1], zone)):
        hour, minute, second = (int(part or 0) for part in found.groups()[1:])
        return datetime.combine(day, time(hour, minute, second), zone)
    moment = datetime.fromisoformat(words.upper())
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def parse_time(text: str, zone: tzinfo | None = None, *, ahead: bool = False) -> datetime:
    """An age, a day or a time. With no offset it is in `zone`, by default the local one.

    With `ahead`, "2h" is two hours from now, and not two hours ago.
    """
    with suppress(KeyError, ValueError, OverflowError, OSError):
        if (moment := _moment(text, zone, ahead).astimezone(UTC)).year in _YEARS:
            return moment
    length, day = ("a time from now", "tomorrow") if ahead else ("an age", "yesterday")
    raise LedgerError(
        f"{text[:100]!r} is not a time; give {length} such as 90m, 12h, 30d or 2w, or a day such as {day} or 2026-12-31"
    )


def is_date(text: str) -> bool:
    """With no time of day."""
    return _day(_tidy(text), UTC) is not None


def parse_key(pairs: Iterable[str]) -> dict[str, str]:
    key: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise LedgerError("give each part of a key as name=value, such as order_id=42")
        if key.setdefault(name, value) != value:
            raise LedgerError(f"the key names {name!r} twice; give one key at a time")
    return key


def parse_day(text: str, zone: tzinfo | None) -> date:
    if (day := _day(_tidy(text), zone)) and day.year in _YEARS:
        return day
    raise LedgerError(f"{text[:100]!r} is not a day; give today, yesterday or a date such as 2026-12-31")


@cache
def _zones_by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def parse_zone(name: str) -> tzinfo:
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    if known := _zones_by_lower_case().get(_tidy(name).replace(" ", "_")):
        return ZoneInfo(known)
    raise LedgerError(f"{name[:100]!r} is not a time zone; give a name such as Europe/Paris or UTC")


def parse_disposition(text: str | None) -> str | None:
    word = text and _tidy(text).upper()
    if text and word not in ("REJECTED", "FLAGGED", "UNKNOWN"):
        raise LedgerError(f"{text[:100]!r} is not a disposition; give rejected or flagged")
    return word


def parse_record_id(text: str) -> bytes:
    try:
        if len(found := bytes.fromhex(text)) == 16:
            return found
    except ValueError:
        pass
    raise LedgerError("a bad record's id is 32 hexadecimal digits; `etl-ledger records` lists them")
