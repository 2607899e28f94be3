"""Whether a cell that differs from the stored value is only another spelling of it, and who would spell it so."""

import re
import unicodedata
from collections import Counter
from datetime import timedelta
from enum import Enum, auto
from typing import NamedTuple

from etl_ledger.events.codec.json_form import Number
from etl_ledger.reports.upload import cells, dates, numbers
from etl_ledger.reports.upload.cells import Cell
from etl_ledger.reports.upload.dates import WrittenDate
from etl_ledger.reports.upload.numbers import DIGITS_KEPT, OTHER_MARK, WrittenNumber

_FORMULA = re.compile(r"=.+|[-+][0-9.]+([-+*/][0-9.]+)+", re.DOTALL)
_SHOWN_DIGITS = 9  # a CSV file gets about as many as a cell of the usual width shows


class By(Enum):
    """Who makes such a change."""

    SPREADSHEET = auto()  # 1.23457E+17, ?ód?
    MOSTLY_SPREADSHEET = auto()  # 007 to 7, 2026-12-31 to 31.12.2026
    EITHER = auto()  # 31/12/2026 to 2026-12-31, 1,234.56 to 1234.56
    MOSTLY_PERSON = auto()  # " A1" to "A1", 12.345 to 12.35
    PERSON = auto()  # 7 to 007, 12,90 to 12.90


class Respelling(NamedTuple):
    kind: str  # completes "a spreadsheet may have …"
    by: By
    only_if: str | None = None  # the decimal mark or date order without which it is another value
    other_value: bool = False  # it is another value even so


GARBLED, _CHARACTERS = "read it in another encoding", "changed its characters"
_NUMBER, _DATE = "respelt the number", "respelt the date or time"
ROUNDED, _MADE_DATE, _SPACES = "rounded it", "taken it for a date", "removed spaces or marks"


def of(stored: str, cell: Cell, encoding: str) -> Respelling | None:
    """None if it is another value, which only a person can have put there."""
    old, new = cells.written(stored), cell.written
    are_numbers = isinstance(old, WrittenNumber) and isinstance(new, WrittenNumber)
    if not (cell.has_type or are_numbers) and (found := _of_text(stored, cell.text, encoding)):
        return found
    if cell.is_error and stored.lstrip()[:1] in ("=", "+", "-", "@", "#"):
        return Respelling("taken it for a formula", By.SPREADSHEET)
    if isinstance(new, WrittenNumber) and _FORMULA.fullmatch(stored) and not cell.as_typed:
        return Respelling("taken it for a formula", By.MOSTLY_SPREADSHEET, other_value=True)
    if isinstance(old, bool) and old is new:
        by_spreadsheet = cell.has_type or cell.text.isupper()
        return Respelling("respelt it", By.MOSTLY_SPREADSHEET if by_spreadsheet else By.PERSON)
    if isinstance(old, WrittenNumber) and isinstance(new, WrittenNumber):
        return _of_number(stored, old, new, cell)
    if isinstance(old, WrittenDate) and isinstance(new, WrittenDate):
        return _of_date(old, new, cell)
    if isinstance(old, WrittenDate) and isinstance(new, WrittenNumber):
        return _of_days(old, new)
    return _of_made_date(stored, cell)


def visible(text: str) -> str:
    shown = (" " if c == "\u00a0" else c for c in text if c in "\t\n" or unicodedata.category(c) not in ("Cc", "Cf"))
    return "".join(shown).strip()


def _of_text(stored: str, text: str, encoding: str) -> Respelling | None:
    old, new = cells.with_plain_line_ends(stored), cells.with_plain_line_ends(text)
    if len(new) <= len(old) and new.strip() in (old.strip(), visible(old), old.removeprefix("'")):
        return Respelling(_SPACES, By.MOSTLY_PERSON)
    if old.isascii():
        return None
    if unicodedata.normalize("NFC", old) == unicodedata.normalize("NFC", new):
        return Respelling("composed its accents otherwise", By.EITHER)
    if new in (old.encode().decode(page, "replace") for page in ("cp1252", "latin-1", "mac-roman")):
        return Respelling(GARBLED, By.SPREADSHEET)
    if not encoding.startswith("utf") and len(old) <= len(new):
        # Where the encoding lacks a character, Excel writes ? or a letter like it; or the wrong encoding was given.
        lacking = "".join(re.escape(c) if c.isascii() else f"(?:{re.escape(c)}|{_stand_in(c, encoding)})" for c in old)
        if len(old) < 2000 and re.fullmatch(lacking, new):
            return Respelling(_CHARACTERS, By.SPREADSHEET)
        if len(old) == len(new) and all(a == b or min(a, b) > "\x7f" for a, b in zip(old, new, strict=True)):
            return Respelling(_CHARACTERS, By.MOSTLY_PERSON)
    return None


def _stand_in(character: str, encoding: str) -> str:
    if character.encode(encoding, "ignore"):
        return "(?!)"
    return r"(?:\?\?|\?)" if character > "\uffff" else "."


def _of_number(stored: str, old: WrittenNumber, new: WrittenNumber, cell: Cell) -> Respelling | None:
    value = old.values()[old.mark or next(iter(old.readings))]
    given = {".": new.values()["."]} if cell.has_type else new.values()
    if same := [mark for mark, number in given.items() if number == value]:
        only_if = same[0] if len(same) < len(given) else None
        return Respelling(_NUMBER, _who_respells(stored, old, new, cell), only_if)
    if old.digits > _SHOWN_DIGITS or old.exponent:
        for number in given.values():
            shown = new.exponent or (new.fraction and new.digits >= _SHOWN_DIGITS)
            cut = (
                old.digits > DIGITS_KEPT and len("".join(map(str, number.as_tuple().digits)).rstrip("0")) <= DIGITS_KEPT
            )
            if (shown and numbers.is_rounded(value, number)) or (
                cut and numbers.is_rounded(value, number, DIGITS_KEPT)
            ):
                by_hand = old.fraction and not new.exponent and cell.as_typed
                return Respelling(ROUNDED, By.MOSTLY_PERSON if by_hand else By.SPREADSHEET)
    if len(old.fraction) >= 3 and not old.grouped and value.scaleb(len(old.fraction)) in given.values():
        kind = "taken its decimal mark for a thousands separator"
        return Respelling(kind, By.MOSTLY_SPREADSHEET, OTHER_MARK[old.mark], other_value=True)
    if len(new.fraction) < len(old.fraction) and any(numbers.is_rounded(value, one) for one in given.values()):
        # A workbook holds the whole number, however few digits its cell shows.
        return None if cell.has_type else Respelling(ROUNDED, By.MOSTLY_PERSON, other_value=True)
    return None


def _who_respells(stored: str, old: WrittenNumber, new: WrittenNumber, cell: Cell) -> By:
    has_extras = old.grouped or old.bracketed or old.unit not in ("", "%") or stored != stored.strip()
    if cell.has_type:
        return By.EITHER if has_extras or old.mark == "," else By.MOSTLY_SPREADSHEET
    if new.leading_zero or new.plus or cell.text != cell.text.strip():
        return By.PERSON
    if old.mark == "," and new.mark == "." and not new.grouped:  # a spreadsheet writes the mark that it reads
        return By.PERSON
    if old.unit and not new.unit:
        return By.EITHER
    padded = len(new.fraction) > len(old.fraction) and not (new.unit or new.exponent or isinstance(stored, Number))
    return By.EITHER if new.is_plain and (has_extras or padded) else By.MOSTLY_SPREADSHEET


def _of_date(old: WrittenDate, new: WrittenDate, cell: Cell) -> Respelling | None:
    same = [
        (was, now)
        for was, before in old.readings.items()
        for now, after in new.readings.items()
        if dates.same_day(before, after, old.short_year or new.short_year)
    ]
    if not old.style.year_first and not new.style.year_first and not (old.named_month or new.named_month):
        same = [(was, now) for was, now in same if was == now]  # a spreadsheet writes the order in which it reads
    apart = (old.clock or timedelta()) - (new.clock or timedelta())
    # A spreadsheet rounds a fraction of a second, but cuts off whole seconds.
    is_same_time = -min(new.unit, timedelta(seconds=1)) / 2 <= apart < new.unit
    if (not same and (old.readings or new.readings)) or not is_same_time or new.style.zone:
        return None
    if old.style.zone or (apart and new.clock is None):
        return Respelling("dropped its time or zone", By.MOSTLY_PERSON, other_value=True)
    only_if = same[0][1] if len(same) == 1 and new.is_ambiguous else None
    return Respelling(_DATE, By.EITHER if new.is_iso and not old.is_iso else By.MOSTLY_SPREADSHEET, only_if)


def _of_days(old: WrittenDate, new: WrittenNumber) -> Respelling | None:
    """A date whose cell has lost its format is a number of days."""
    starts = [day - dates.DAY_ZERO for day in old.readings.values()] or [timedelta()]
    days = [(start + (old.clock or timedelta())) / timedelta(days=1) for start in starts]
    is_same = any(abs(float(number) - one) < 2e-5 for number in new.values().values() for one in days)
    return Respelling(_DATE, By.SPREADSHEET) if is_same and any(days) else None


def _of_made_date(stored: str, cell: Cell) -> Respelling | None:
    old, new = dates.parts(stored.strip()), cell.written
    if not old or cell.as_typed:
        return None
    if isinstance(new, WrittenDate) and new.readings and not new.clock:
        day = next(iter(new.readings.values()))
        is_same = old <= Counter((day.day, day.month, day.year % 100))
        # A person may well complete 2026-12, or 26-12-31.
        by = By.EITHER if new.is_iso and not cell.has_type else By.MOSTLY_SPREADSHEET
        return Respelling(_MADE_DATE, by, other_value=by is By.MOSTLY_SPREADSHEET) if is_same else None
    names_month = new is None and re.search(r"[^\W\d]", cell.text)
    if names_month and dates.parts(cell.text) == old:
        return Respelling(_MADE_DATE, By.MOSTLY_SPREADSHEET if re.search(r"[^\W\d]", stored) else By.SPREADSHEET)
    return None
