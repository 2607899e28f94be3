"""The records of a file whose writer quotes nothing, as Talend and SSIS by default.

A quote is then a character like any other, and a value may hold the delimiter or a line break. The column with the
error's code, which is short and has no lower-case letters, shows whether the other cells are in their places.
The same file may have been written with quotes, or saved again by a spreadsheet, so a record that reads well with
its quotes is read that way.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from etl_ledger.adapters.files.quoted import Record
from etl_ledger.adapters.files.table import MAX_LINE, without_blank_end

_MOST_LINES = 200  # of one record whose line breaks are not in quotes
_CODE = re.compile(r" *[A-Z0-9_.-]* *")
NUMBER = re.compile(r" *-?\d+(?:\.0+)? *")
# Talend ends a database's message with the row's number.
_MESSAGE_END = re.compile(r" - Line: \d+\W?\s*$")


class FreeText(NamedTuple):
    """The places of the column that takes a line's spare cells, and of the code beside it."""

    text: int
    code: int


class Lookahead:
    def __init__(self, lines: Iterable[str]) -> None:
        self._source, self._held = iter(lines), deque[str]()

    def get(self, index: int) -> str | None:
        while len(self._held) <= index:
            if (line := next(self._source, None)) is None:
                return None
            self._held.append(line.removesuffix("\n"))
        return self._held[index]

    def take(self, count: int) -> str:
        return "\n".join([self._held.popleft() for _ in range(count)])


@dataclass
class Unquoted:
    delimiter: str
    width: int
    free: FreeText | None

    def records(self, lines: Iterable[str], first_number: int) -> Iterator[Record]:
        csv.field_size_limit(MAX_LINE)
        ahead, number = Lookahead(lines), first_number
        while (line := ahead.get(0)) is not None:
            cells, count = self._joined(line, ahead) or self._in_quotes(line, ahead) or self._plain(line, ahead)
            text = ahead.take(count)
            if any(cell.strip() for cell in cells or line.split(self.delimiter)):
                yield Record(number, cells, text, None if cells else self._fault(line))
            number += count

    def _fault(self, line: str) -> str:
        said = f"the header has {self.width} fields, and it has {line.count(self.delimiter) + 1}"
        return said if line.count(self.delimiter) + 1 != self.width else "its error code is not a number"

    def _fitted(self, text: str) -> list[str] | None:
        """The cells of a whole record, or None if nothing shows which value holds a spare delimiter."""
        cells = without_blank_end(text.split(self.delimiter), self.width)
        spare = len(cells) - self.width
        if spare < 0 or not self.free:
            return None if spare else cells
        at, code = self.free
        pieces = cells[at : at + spare + 1]
        cells[at : at + spare + 1] = [self.delimiter.join(pieces)]
        if code > at:
            return cells if NUMBER.fullmatch(cells[code]) else None
        # A delimiter in one of the row's own values moves the code in among the pieces of the message.
        in_place = not spare or (_CODE.fullmatch(cells[code]) and not any(map(_CODE.fullmatch, pieces[:-1])))
        return cells if in_place else None

    def _has_code(self, cells: list[str] | None) -> bool:
        return cells is not None and (not self.free or bool(_CODE.fullmatch(cells[self.free.code])))

    def _is_row(self, line: str) -> bool:
        """Whether it begins a row, though perhaps one whose cells cannot be told apart."""
        cells = line.split(self.delimiter)
        if len(cells) < self.width:
            return False
        return not line[:1].isspace() or self._has_code(self._fitted(line))

    def continues(self, before: list[str], cells: list[str]) -> bool:
        """Whether a line that looks like a row is surely the rest of the one before."""
        return False

    def _joined(self, line: str, ahead: Lookahead) -> tuple[list[str], int] | None:
        """The record of a line that the next one `continues`."""
        return None

    def reads_otherwise(self, record: Record) -> bool:
        """Whether a record of valid CSV is also whole rows with stray quotes, or the end of a message."""
        if "\n" not in record.text:
            return record.text[:1].isspace() and bool(_MESSAGE_END.search(record.text))
        lines = record.text.split("\n")
        return all(self._has_code(self._fitted(line)) for line in lines) and not self._opens_message(lines[0])

    def _opens_message(self, line: str) -> bool:
        """Whether a quote that it leaves open is the message's, which may well repeat a row."""
        return len(next(csv.reader([line], delimiter=self.delimiter))) - 1 == self._message

    @property
    def _message(self) -> int | None:
        return self.free.text if self.free else None

    def _in_quotes(self, first: str, ahead: Lookahead) -> tuple[list[str], int] | None:
        if not (first.startswith('"') or f'{self.delimiter}"' in first):
            return None
        is_row = self._is_row(first)
        rows_from = _MOST_LINES if self._opens_message(first) else 1

        def feed() -> Iterator[str]:
            yield first + "\n"
            index = 1
            # A quote that reaches from one whole row into another is a character of a value.
            while (line := ahead.get(index)) is not None:
                if is_row and index >= rows_from and self._has_code(self._fitted(line)):
                    return
                yield line + "\n"
                index += 1

        reader = csv.reader(feed(), delimiter=self.delimiter, strict=True)
        try:
            cells = without_blank_end(next(reader), self.width)
        except csv.Error:
            return None
        return (cells, reader.line_num) if len(cells) == self.width else None

    def _plain(self, line: str, ahead: Lookahead) -> tuple[list[str] | None, int]:
        cells, count = self._fitted(line), 1
        if not (self.free and line.strip()):
            return cells, count
        at, code = self.free
        if cells is None and (code > at or not self._is_row(line)):
            cells, count = self._broken(line, ahead, code > at)
        if cells and code < at and not _MESSAGE_END.search(cells[at]):
            rest = self._rest_of_message(ahead, count)
            cells[at] = "\n".join([cells[at], *rest])
            count += len(rest)
        return cells, count

    def _broken(self, text: str, ahead: Lookahead, code_is_after: bool) -> tuple[list[str] | None, int]:
        """A record with a line break in a value before its code."""
        for index in range(1, _MOST_LINES):
            if (line := ahead.get(index)) is None or len(text) > MAX_LINE:
                break
            if self._fitted(line) if code_is_after else self._is_row(line):
                break
            text = f"{text}\n{line}"
            if self._has_code(cells := self._fitted(text)):
                return cells, index + 1
        return None, 1

    def _rest_of_message(self, ahead: Lookahead, start: int) -> list[str]:
        """The lines up to the message's end. With no such end, only indented ones: any other may be a damaged row."""
        lines: list[str] = []
        while len(lines) < _MOST_LINES and (line := ahead.get(start + len(lines))) is not None:
            if self._is_row(line) or (line[:1].strip() and self._begins_row(line, ahead.get(start + len(lines) + 1))):
                break
            lines.append(line)
            if _MESSAGE_END.search(line):
                return lines
        indented = next((index for index, line in enumerate(lines) if not line[:1].isspace()), len(lines))
        return lines[:indented]

    def _begins_row(self, line: str, following: str | None) -> bool:
        if following is None or self.delimiter not in line or _MESSAGE_END.search(line) or self._is_row(following):
            return False
        return self._has_code(self._fitted(f"{line}\n{following}"))
