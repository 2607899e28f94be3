"""CSV and JSON lines as people really save them, row by row."""

import csv
import itertools
import json
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from etl_ledger.errors import LedgerError
from etl_ledger.events.rows import fold

DELIMITERS = ",;\t|"
MAX_LINE = 16 * 2**20
_HEAD_LINES = 200


class Line(NamedTuple):
    """A row by its columns; or, where it has none to go by, its text and what is wrong with it."""

    number: int
    columns: dict[str, Any] | None
    text: str = ""
    fault: str | None = None
    typed: bool = False  # whether the format tells a number from text


def _records(lines: Iterable[str], delimiter: str, spaced: bool = False) -> Iterator[tuple[int, list[str] | None, str]]:
    """The line number, cells and text of each record that is not blank. A stray quote costs only its own line."""
    source = iter(lines)
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while (line := again.popleft() if again else next(source, None)) is not None:
            taken.append(line)
            yield line

    csv.field_size_limit(MAX_LINE)
    number = 1
    while True:
        try:
            for cells in csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=spaced):
                if any(cell.strip() for cell in cells):
                    yield number, cells, "".join(taken).rstrip("\n")
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            yield number, None, taken[0].rstrip("\n")
            number += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()


class _Layout(NamedTuple):
    score: tuple[float, ...]
    delimiter: str
    header_line: int
    names: list[str]


def _layout(head: Sequence[str], delimiter: str, wanted: Collection[str]) -> _Layout | None:
    """The header is the row with most of the names that we look for; with none, the first that looks full."""
    rows = [(number, cells) for number, cells, _ in _records(head, delimiter, spaced=True) if cells]
    if not rows:
        return None
    widths = Counter(len(cells) for _, cells in rows)
    width = max(widths, key=lambda size: (size > 1, widths[size], size))
    known = [sum(fold(cell) in wanted for cell in cells) for _, cells in rows]
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
    if any(known):
        index = max(range(len(rows)), key=lambda i: (known[i], -i))
    else:
        # A title fills one or two cells, even where a spreadsheet has padded it to the full width.
        usual = (i for i, (_, cells) in enumerate(rows) if len(cells) == width and filled[i] * 2 > max(filled))
        index = next(usual, 0)
    number, names = rows[index]
    agreeing = sum(len(cells) == len(names) for _, cells in rows[index:]) / len(rows)
    return _Layout((known[index], len(names) > 1 and agreeing > 0.5, agreeing), delimiter, number, names)


def _choose(head: Sequence[str], delimiter: str | None, wanted: Collection[str]) -> _Layout | None:
    layouts = filter(None, (_layout(head, mark, wanted) for mark in delimiter or DELIMITERS))
    ranked = sorted(layouts, key=lambda layout: layout.score, reverse=True)
    if len(ranked) > 1 and ranked[0].score == ranked[1].score and ranked[0].names != ranked[1].names:
        marks = f"{ranked[0].delimiter!r} or {ranked[1].delimiter!r}"
        raise LedgerError(f"its columns could be separated by {marks}; say which with --delimiter")
    return ranked[0] if ranked else None


def _unique(names: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        name = name.strip() or f"column_{number}"
        while name in found:
            name = f"{name}_{number}"
        found[name] = None
    return list(found)


def read_csv(
    lines: Iterable[str], wanted: Collection[str], delimiter: str | None = None, names: Sequence[str] = ()
) -> tuple[list[str], Iterator[Line]]:
    """The column names and the rows. `wanted` holds folded names that mark the header; `names` stands for one."""
    source = iter(lines)
    head = list(itertools.islice(source, _HEAD_LINES))
    while head and not "".join(head[-_HEAD_LINES:]).strip() and (more := list(itertools.islice(source, _HEAD_LINES))):
        head += more
    if head and (hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE)):  # Excel's
        delimiter, head[0] = delimiter or hint[1], "\n"
    layout = _choose(head, delimiter, wanted)
    if layout is None:
        return list(names), (Line(n, None, text, "its quotes do not pair up") for n, _, text in _records(head, ","))
    header = list(names or layout.names)
    if "\0" in "".join(header):
        raise LedgerError("its header holds NUL bytes, as UTF-16 does; try --encoding utf-16-le")
    while not header[-1].strip():  # a delimiter at the end of each line
        header.pop()
    after = 0 if names else layout.header_line
    # "a, b" as typed by hand. Spaces that the header does not have belong to the values.
    spaced = not names and len(header) > 1 and head[after - 1].count(f"{layout.delimiter} ") >= len(header) - 1
    columns = _unique(header)

    def rows() -> Iterator[Line]:
        for number, cells, text in _records(itertools.chain(head, source), layout.delimiter, spaced):
            if number <= after:
                continue
            if cells is None:
                yield Line(number, None, text, "its quotes do not pair up")
            elif not names and cells == layout.names:  # files that were appended to one another
                continue
            elif len(cells) < len(columns) or any(cell.strip() for cell in cells[len(columns) :]):
                yield Line(number, None, text, f"the header has {len(columns)} fields, and it has {len(cells)}")
            else:
                yield Line(number, dict(zip(columns, cells, strict=False)))

    return columns, rows()


class _VerbatimNumber(Decimal):
    """A number that is written out again as it was read."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def read_json_lines(lines: Iterable[str]) -> Iterator[Line]:
    decoder = json.JSONDecoder(parse_float=_VerbatimNumber, parse_int=_VerbatimNumber, strict=False)
    for number, line in enumerate(lines, 1):
        if not (text := line.strip().lstrip("\ufeff")):
            continue
        if text in ("{", "[") or (number == 1 and re.match(r"\[\s*\{", text)):
            raise LedgerError("it is a JSON document, not an object a line; `jq -c '.[]'` converts an array")
        try:
            row = decoder.decode(text)
        except (ValueError, ArithmeticError, RecursionError):
            row = None
        if isinstance(row, dict):
            yield Line(number, row, typed=True)
        else:
            yield Line(number, None, text, "it is not a JSON object")
