"""SSIS's error output. It quotes nothing, and both the bad line and the description may hold the delimiter."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from etl_ledger.adapters.files.table import without_blank_end
from etl_ledger.adapters.files.unquoted import NUMBER, Lookahead, Unquoted

_OWN_CODE = re.compile(r" *-[12]\d{9}(?:\.0+)? *")  # an HRESULT, such as -1071607767


class Places(NamedTuple):
    """Of its columns, which the user may put in any order."""

    code: int
    raw: int | None
    description: int | None


@dataclass
class Ssis(Unquoted):
    places: Places
    blank_end: int  # the delimiters at the end of the header, and so of each line

    def continues(self, before: list[str], cells: list[str]) -> bool:
        """Whether these are the columns after a bad line that has kept its line break."""
        if self.places.raw is None or cells[0] or (self.places.raw == self.width - 1 and any(cells)):
            return False
        has_code = [any(map(_OWN_CODE.fullmatch, one)) for one in (before, cells)]
        return has_code == ([False, True] if self.places.raw < self.places.code else [True, False])

    @property
    def _message(self) -> int | None:
        return self.places.description

    def _joined(self, line: str, ahead: Lookahead) -> tuple[list[str], int] | None:
        following = ahead.get(1)
        if following and self.continues(line.split(self.delimiter), following.split(self.delimiter)):
            return (both, 2) if (both := self._fitted(f"{line}\n{following}")) else None
        return None

    def _in_quotes(self, first: str, ahead: Lookahead) -> tuple[list[str], int] | None:
        """The quotes may be the bad line's own, and then the code is out of its place."""
        found = super()._in_quotes(first, ahead)
        return found if found and self.places.code in _likeliest_codes(found[0]) else None

    def _fitted(self, text: str) -> list[str] | None:
        """The code's place shows how many of the spare cells are on each side of it."""
        cells, code = text.split(self.delimiter), self.places.code
        # Blank cells at the end of the bad line are a part of it.
        keep = len(cells) - self.blank_end if self.places.raw == self.width - 1 else 0
        cells = without_blank_end(cells, max(keep, self.width))
        # With no column on a side to take spare cells, the code has one place.
        free = [at for at in (self.places.raw, self.places.description) if at is not None]
        last = code + len(cells) - self.width
        possible = range(code if max(free) > code else last, (last if min(free) < code else code) + 1)
        found = [at for at in _likeliest_codes(cells) if at in possible]
        if last < code or len(found) != 1:
            return None
        at = found[0]
        before, after = self._side(cells[:at], range(code)), self._side(cells[at + 1 :], range(code + 1, self.width))
        return [*before, cells[at], *after]

    def _side(self, cells: list[str], columns: range) -> list[str]:
        raw, description = (at if at in columns else None for at in (self.places.raw, self.places.description))
        spare = len(cells) - len(columns)
        in_description = 0 if description is None else spare
        if raw is not None and description is not None:  # a sentence has a space after its comma
            start = description - columns.start
            later = cells[start + 1 : start + 1 + spare] if description < raw else cells[start + spare : start : -1]
            in_description = next((n for n, cell in enumerate(later) if not cell.startswith(" ")), spare)
        fitted, start = [], 0
        for column in columns:
            end = start + 1 + {description: in_description, raw: spare - in_description}.get(column, 0)
            fitted.append(self.delimiter.join(cells[start:end]))
            start = end
        return fitted


def _likeliest_codes(cells: list[str]) -> list[int]:
    own = [at for at, cell in enumerate(cells) if _OWN_CODE.fullmatch(cell)]
    return own or [at for at, cell in enumerate(cells) if NUMBER.fullmatch(cell)]
