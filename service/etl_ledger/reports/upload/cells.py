"""A cell of an uploaded file, and what it or a stored value can be read as."""

import re
from datetime import date, time, timedelta
from functools import lru_cache
from typing import NamedTuple

from etl_ledger.reports import export
from etl_ledger.reports.upload import dates, numbers
from etl_ledger.reports.upload.dates import WrittenDate
from etl_ledger.reports.upload.numbers import WrittenNumber

Value = str | bool | int | float | date | time | timedelta
Written = WrittenNumber | WrittenDate | bool | None

_LONGEST = 60  # of a number or a date
_TRUE = ("true", "wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro", "sant", "sand", "prawda")
_FALSE = ("false", "falsch", "faux", "falso", "onwaar", "falskt", "falsk", "fałsz")
_BOOLEANS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
_ERROR = re.compile(r"#(N/A|NV|[A-Z¡¿/0]{3,12}[!?]|#{2,})|(Err|Fehler):\d{3}")
_LINE_END = re.compile(r"\r\n?")


class Cell(NamedTuple):
    value: Value  # empty text if it is blank
    as_typed: bool = False  # it is text that no spreadsheet has read as a number or a date

    @property
    def has_type(self) -> bool:
        """Whether a workbook holds it as a number, a date or a boolean."""
        return not isinstance(self.value, str)

    @property
    def text(self) -> str:
        if isinstance(self.value, bool):
            return str(self.value).lower()
        return numbers.of_cell(self.value) if isinstance(self.value, int | float) else str(self.value)

    @property
    def written(self) -> Written:
        return dates.of_cell(self.value) if isinstance(self.value, date | time | timedelta) else written(self.text)

    @property
    def is_error(self) -> bool:
        return bool(_ERROR.fullmatch(self.text))


def written(text: str) -> Written:
    return _written(text.strip()) if len(text) <= _LONGEST else None


@lru_cache(maxsize=4096)
def _written(text: str) -> Written:
    return numbers.read(text) or dates.read(text) or _BOOLEANS.get(text.lower())


def with_plain_line_ends(text: str) -> str:
    return _LINE_END.sub("\n", text)


def without_guard(cell: Cell, stored: str) -> Cell:
    """The apostrophe that the export, or a person, has put first to keep it as text."""
    text = cell.value
    if not isinstance(text, str) or not text.startswith("'") or (stored.startswith("'") and not text.startswith("''")):
        return cell
    rest = text[1:]
    is_guard = rest == stored or export.needs_guard(rest) or written(rest) is not None or dates.parts(rest)
    return Cell(rest, as_typed=True) if is_guard else cell


def is_cut(stored: str, text: str) -> bool:
    """Whether `text` is as much of a long value as a cell holds, changed or not. Excel counts an emoji as two."""
    return (
        len(stored) > len(text) > 0.45 * export.CELL_LENGTH and len(stored.encode("utf-16-le")) > 2 * export.CELL_LENGTH
    )


def is_same(stored: str, cell: Cell) -> bool:
    """Whether it is what the export wrote, with no spreadsheet's change but to its line ends."""
    if not isinstance(cell.value, str):
        return False
    text, old = with_plain_line_ends(cell.value), with_plain_line_ends(stored)
    return text == old or (
        is_cut(stored, cell.value) and old.startswith(text.removesuffix("…")) and _is_full(text, stored)
    )


def _is_full(text: str, stored: str) -> bool:
    return len(text.encode("utf-16-le")) // 2 + stored.count("\r") >= export.CELL_LENGTH - 2


def gist(cell: Cell) -> str:
    """The same however a spreadsheet spells it."""
    found = cell.written
    if isinstance(found, WrittenNumber):
        return (found.whole + found.fraction).strip("0") + f"e{max(found.values().values()).adjusted()}"
    if isinstance(found, WrittenDate):
        day = next(iter(found.readings.values()), date.min)
        return f"{sorted((day.day, day.month))} {day.year % 100} {(found.clock or timedelta()).seconds // 60}"
    return str(found) if found is not None else with_plain_line_ends(cell.text).strip()[:200]
