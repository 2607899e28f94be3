"""Parse times, keys and ids as people type them, on the command line or in the console."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from etl_ledger.errors import LedgerError

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_time(text: str, zone: tzinfo | None = None, *, ahead: bool = False) -> datetime:
    """An age, or an ISO date or time. With no offset it is in `zone`, by default the local one.

    With `ahead`, "2h" is two hours from now, and not two hours ago.
    """
    given = text.strip()
    try:
        if age := re.fullmatch(r"(\d+)([smhdw])", given):
            moment = datetime.now(UTC) + timedelta(**{_UNITS[age[2]]: int(age[1])}) * (1 if ahead else -1)
        else:
            moment = datetime.fromisoformat(given)
            moment = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
        if 1000 <= moment.year <= 9000:  # leaves room for arithmetic
            return moment
    except (ValueError, OverflowError, OSError):
        pass
    length = "a time from now" if ahead else "an age"
    raise LedgerError(
        f"{text!r} is not a time; give {length} such as 90m, 12h, 30d or 2w, or a date such as 2026-12-31"
    )


def is_date(text: str) -> bool:
    """With no time of day."""
    return bool(re.fullmatch(r"\d{4}-?\d\d-?\d\d", text.strip()))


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
    if text in ("today", "yesterday"):
        return datetime.now(UTC).astimezone(zone).date() - timedelta(days=text == "yesterday")
    try:
        if 1000 <= (day := date.fromisoformat(text)).year <= 9000:
            return day
    except ValueError:
        pass
    raise LedgerError(f"{text!r} is not a day; give today, yesterday or a date such as 2026-12-31")


def parse_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise LedgerError(f"{name!r} is not a time zone; give a name such as Europe/Paris or UTC") from None


def parse_disposition(text: str | None) -> str | None:
    if text and text.upper() not in ("REJECTED", "FLAGGED", "UNKNOWN"):
        raise LedgerError(f"{text!r} is not a disposition; give rejected or flagged")
    return text and text.upper()


def parse_record_id(text: str) -> bytes:
    try:
        if len(found := bytes.fromhex(text)) == 16:
            return found
    except ValueError:
        pass
    raise LedgerError("a bad record's id is 32 hexadecimal digits; `etl-ledger records` lists them")
