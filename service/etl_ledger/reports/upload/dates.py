"""Dates and times as people and spreadsheets write them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

DAY_ZERO = date(1899, 12, 30)  # a spreadsheet holds a date as the days since
SHORT_YEARS = range(1950, 2030)  # every spreadsheet reads these back from two digits

# How their names begin, in English, German, French, Spanish, Italian, Dutch and Portuguese.
_MONTHS = (
    "jan|ene|gen",
    "feb|fev",
    "mar|mrz|mrt|maa",
    "apr|avr|abr",
    "may|mai|mag|mei",
    "jun|juin|giu",
    "jul|juil|lug",
    "aug|aou|ago",
    "sep|set",
    "oct|okt|ott|out",
    "nov",
    "dec|dez|dic",
)
_MONTH = re.compile("|".join(f"({names})" for names in _MONTHS))
_PART = r"[0-9]{1,4}|[^\W\d_]{3,10}"
_CLOCK = (
    r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-5]?[0-9])(?::(?P<second>[0-5]?[0-9])(?:[.,](?P<fraction>[0-9]{1,9}))?)?"
    r"(?:\s?(?P<half>[AaPp])\.?[Mm]\.?)?(?P<zone>\s?(?:Z|UTC|[-+][0-9]{2}(?::?[0-9]{2})?))?"
)
_DATE = re.compile(
    rf"(?P<a>{_PART})(?P<mark>[-/. ]) ?(?P<b>{_PART})[-/., ] ?(?P<c>[0-9]{{1,4}})(?:(?P<joint>T|,? +){_CLOCK})?"
)
_TIME = re.compile(_CLOCK)
_PARTS = re.compile(rf"({_PART})[-/. ]{{0,2}}({_PART})\.?(?:[-/. ]([0-9]{{1,4}}))?")


class Style(NamedTuple):
    """How a column writes its dates. The default is ISO 8601."""

    mark: str = "-"  # empty for a time alone
    year_first: bool = True
    joint: str = ""  # what stands between the date and the time
    seconds: bool = False
    zone: bool = False


class WrittenDate(NamedTuple):
    readings: Mapping[str, date]  # by order: YMD, DMY or MDY. A time alone has none
    clock: timedelta | None
    unit: timedelta  # of the last part that it gives
    style: Style
    short_year: bool = False
    shape: tuple[object, ...] = ()  # a spreadsheet treats dates of one shape alike
    named_month: bool = False

    @property
    def is_iso(self) -> bool:
        return self.style.year_first and self.style.mark in ("-", "") and not self.named_month

    @property
    def needed_order(self) -> str | None:
        """The only order of day and month in which it can be read."""
        telling = len(self.readings) == 1 and not (self.style.year_first or self.named_month)
        return next(iter(self.readings)) if telling else None

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1


def _number(part: str) -> int:
    """A month's name is its number, and any other word 0."""
    if part.isascii() and part.isdigit():
        return int(part)
    found = _MONTH.match(unicodedata.normalize("NFKD", part).encode("ascii", "ignore").decode().lower())
    return found.lastindex or 0 if found else 0


def _clock(found: re.Match[str]) -> tuple[timedelta | None, timedelta]:
    if not found["hour"]:
        return None, timedelta(days=1)
    hour, fraction = int(found["hour"]), (found["fraction"] or "")[:6]
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"] in "Pp")
    seconds = timedelta(seconds=int(found["second"] or 0), microseconds=int(fraction.ljust(6, "0")))
    unit = timedelta(microseconds=10 ** (6 - len(fraction))) if found["second"] else timedelta(minutes=1)
    return timedelta(hours=hour, minutes=int(found["minute"])) + seconds, unit


def _in_full(year: int) -> int:
    return SHORT_YEARS.start + (year - SHORT_YEARS.start) % 100


def read(text: str) -> WrittenDate | None:
    """None for a day that no calendar has, too."""
    if found := _TIME.fullmatch(text):
        style = Style("", seconds=bool(found["second"]), zone=bool(found["zone"]))
        return WrittenDate({}, *_clock(found), style, shape=(style, text[0] == "0", found["half"]))
    if not (found := _DATE.fullmatch(text)):
        return None
    first, second, last = found["a"], found["b"], found["c"]
    a, b, c = map(_number, (first, second, last))
    year_first, short_year = first.isdigit() and len(first) == 4, False
    if year_first:
        orders = {"YMD": (a, b, c)}
    elif len(last) in (2, 4):
        year = _in_full(c) if (short_year := len(last) == 2) else c
        orders = {"DMY": (year, b, a)} if first.isdigit() else {}
        if second.isdigit() and not (orders and found["mark"] == "." and b <= 12):  # no locale writes 01.02. for Jan 2
            orders["MDY"] = (year, a, b)
    else:
        return None
    readings = {}
    for order, parts in orders.items():
        with suppress(ValueError):
            readings[order] = date(*parts)
    if not readings:
        return None
    style = Style(found["mark"], year_first, found["joint"] or "", bool(found["second"]), bool(found["zone"]))
    named = not (first.isdigit() and second.isdigit())
    local = () if year_first else (*readings, first[0] == "0", second[0] == "0", short_year)
    shape = (style, named, bool(found["fraction"]), min(readings.values()).year < 1900, *local)
    return WrittenDate(readings, *_clock(found), style, short_year, shape, named)


def of_cell(value: date | time | timedelta) -> WrittenDate:
    second = timedelta(seconds=1)
    if isinstance(value, timedelta):
        return WrittenDate({}, value, second, Style("", seconds=True))
    if isinstance(value, time):
        return of_cell(timedelta(hours=value.hour, minutes=value.minute, seconds=value.second))
    if isinstance(value, datetime):
        clock = value - datetime.combine(value, time())
        return WrittenDate({"YMD": value.date()}, clock, second, Style(joint=" ", seconds=True))
    return WrittenDate({"YMD": value}, None, timedelta(days=1), Style())


def same_day(old: date, new: date, short_year: bool) -> bool:
    return (old.month, old.day) == (new.month, new.day) and (old.year - new.year) % (100 if short_year else 10_000) == 0


def parts(text: str) -> Counter[int] | None:
    """The numbers of what a spreadsheet may take for a date, such as 1-2, 12.5 or SEPT2. Years have two digits."""
    found = _PARTS.fullmatch(text)
    if not found or text.isdigit() or text.isalpha():
        return None
    given = list(filter(None, found.groups()))
    return Counter(_number(part) % 100 for part in given) if all(p.isdigit() or _number(p) for p in given) else None


def write(day: date | None, clock: timedelta | None, style: Style, order: str) -> str:
    texts = []
    if day:
        fields = {"Y": f"{day.year:04}", "M": f"{day.month:02}", "D": f"{day.day:02}"}
        texts.append((style.mark or "-").join(fields[letter] for letter in order))
    if clock or style.joint or not day:
        clock = clock or timedelta()
        minutes, second = divmod(clock // timedelta(seconds=1), 60)
        fraction = f".{clock.microseconds:06}".rstrip("0") if clock.microseconds else ""
        seconds = f":{second:02}{fraction}" if style.seconds or second or fraction else ""
        texts.append(f"{minutes // 60:02}:{minutes % 60:02}{seconds}")
    return (style.joint or " ").join(texts)
