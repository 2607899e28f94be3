"""What every reader gives, and how a header is told from a title or a row."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from etl_ledger.errors import LedgerError
from etl_ledger.events.rows import fold

HEAD_LINES = 200
MAX_LINE = 16 * 2**20

_VALUE = re.compile(r"[-+($€£]*\d[\d\s.,:/TZ%)+-]*|\S+@\S+\.\w+")  # a number, a time or an address
_DIGITS = re.compile(r"\d+")


class NoHeader(LedgerError):
    """Say how the file is laid out: its columns cannot be told from its first lines."""


class TooLarge(LedgerError):
    """Save the workbook in a format that can be read row by row."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}; save it as CSV or Parquet")
        self.what = what


class Line(NamedTuple):
    """A row by its columns; or, where it has none to go by, its text and what is wrong with it."""

    number: int
    columns: dict[str, Any] | None
    text: str = ""
    fault: str | None = None
    typed: bool = False  # whether the format tells a number from text


class Table(NamedTuple):
    names: list[str] | None  # None where each row has its own, or has more inside its values
    lines: Iterator[Line]


def known_names(cells: Iterable[str], wanted: Collection[str]) -> int:
    return sum(fold(cell) in wanted for cell in cells)


def header_index(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    """The header is the row with most of the `wanted` folded names; with none, the first that looks full."""
    known = [known_names(cells, wanted) for cells in rows]
    return known.index(max(known)) if any(known) else _first_full(rows)


def _first_full(rows: Sequence[Sequence[str]]) -> int:
    """A title fills one or two cells, even where a spreadsheet has padded it to the full width."""
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda size: (size > 1, widths[size], size))
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
    half = max(filled) / 2
    return next((index for index, cells in enumerate(rows) if len(cells) == width and filled[index] > half), 0)


def check_header(rows: Sequence[Sequence[str]], index: int, wanted: Collection[str]) -> None:
    """Refuse a row that was taken for the header: it would be lost, and its values would become every row's names."""
    header = rows[index]
    others = [cells for cells in rows if len(cells) == len(header) and not is_header(cells, header)]
    columns = [(cell.strip(), {cells[at].strip() for cells in others}) for at, cell in enumerate(header)]
    has_values = any(_is_like(cell, values) for cell, values in columns)
    repeated = [cell for cell, values in columns if cell and cell in values]
    if known_names(header, wanted):  # a row may name a column too, as the field at fault
        is_row = has_values and (bool(known_names(repeated, wanted)) or _has_row_above(rows, index))
    else:
        is_row = has_values or bool(repeated)
    if is_row:
        raise NoHeader(f"it seems to have no header; name its {len(header)} columns, as in --columns a,b,c")


def _is_like(cell: str, values: Iterable[str]) -> bool:
    """E-17 above E-204 is a value, and address2 above Elm Road is a name."""
    shape = _DIGITS.sub("0", cell)
    return bool(_VALUE.fullmatch(cell)) or ("0" in shape and any(_DIGITS.sub("0", one) == shape for one in values))


def _has_row_above(rows: Sequence[Sequence[str]], index: int) -> bool:
    return (first := _first_full(rows)) < index and len(rows[first]) == len(rows[index])


def is_header(cells: Sequence[Any], header: Sequence[str]) -> bool:
    """Whether a row only repeats the column names, as where files were appended to one another."""
    for cell, name in itertools.zip_longest(cells, header, fillvalue=""):
        if str("" if cell is None else cell).strip().casefold() != name.strip().casefold():
            return False
    return True


def header_names(rows: Sequence[Sequence[str]], index: int) -> list[str]:
    """A blank one at the end is a column only if most rows have a value there."""
    widths = sorted(len(without_blank_end(cells)) for cells in rows[index + 1 :]) or [1]
    return without_blank_end(rows[index], widths[(len(widths) - 1) // 2])


def without_blank_end(cells: Sequence[str], keep: int = 1) -> list[str]:
    """Some writers put a delimiter at the end of each line."""
    end = len(cells)
    while end > keep and not cells[end - 1].strip():
        end -= 1
    return list(cells[:end])


def unique_names(names: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        name = name.strip() or f"column_{number}"
        while name in found:
            name = f"{name}_{number}"
        found[name] = None
    return list(found)
