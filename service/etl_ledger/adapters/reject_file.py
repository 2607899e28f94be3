"""A tool's reject file: which of its columns are the errors, and which of its lines are one row."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from etl_ledger.adapters.tabular import Line
from etl_ledger.errors import LedgerError
from etl_ledger.events.key_text import key_text, untyped_text
from etl_ledger.events.model import RowError
from etl_ledger.events.rows import as_text, fold

# Folded names. Kettle and Hop let the user name these columns, and these are the usual choices.
KETTLE = {
    "count": ("errorcount", "nrerrors", "nroferrors", "errornr"),
    "message": ("errordescriptions", "errordescription", "errordesc"),
    "field": ("errorfields",),
    "code": ("errorcodes",),
}
TALEND = {"code": ("errorcode",), "message": ("errormessage",), "field": ("errorfield",)}
KNOWN = {name for tool in (KETTLE, TALEND) for names in tool.values() for name in names}

UNPARSED = "UNPARSED_LINE"


@dataclass(frozen=True)
class RejectColumns:
    """The user's options for finding the key and the errors among the file's columns."""

    named: tuple[tuple[str, str], ...] = ()  # a role (code, field, message, count, raw, position) and its column
    keys: tuple[str, ...] = ()
    separator: str | None = None
    code: str | None = None  # for rows that have none
    row_per_error: bool | None = None  # None: if it has Kettle's columns

    @property
    def wanted(self) -> set[str]:
        return KNOWN | {fold(name) for name in (*self.keys, *dict(self.named).values())}


@dataclass
class BadRow:
    position: str
    line: int
    columns: dict[str, Any] | None
    raw: str | None
    key: dict[str, str | None] = field(default_factory=dict)  # empty if the line lacks one of its columns
    errors: list[RowError] = field(default_factory=list)
    error_count: int | None = None


class _Roles(NamedTuple):
    columns: Mapping[str, str]
    keys: Mapping[str, str | None]
    row_per_error: bool


def find(name: str, names: Sequence[str]) -> str | None:
    """The column that the user means by `name`."""
    if name in names:
        return name
    alike = [other for other in names if fold(other) == fold(name)]
    if len(alike) > 1:
        raise LedgerError(f"{name!r} could be the column {alike[0]!r} or {alike[1]!r}; spell it as the file does")
    return alike[0] if alike else None


@lru_cache(maxsize=256)
def _roles(names: tuple[str, ...], layout: RejectColumns) -> _Roles:
    folded = {fold(name): name for name in reversed(names)}
    kettle, talend = (
        {role: folded[name] for role, known in tool.items() for name in reversed(known) if name in folded}
        for tool in (KETTLE, TALEND)
    )
    named = {role: column for role, name in layout.named if (column := find(name, names))}
    # SSIS's ErrorDescription has a name of Kettle's, but SSIS writes each row once.
    is_kettle = bool(kettle.keys() - {"message"}) or "errordescriptions" in folded
    row_per_error = is_kettle if layout.row_per_error is None else layout.row_per_error
    return _Roles(talend | kettle | named, {key: find(key, names) for key in layout.keys}, row_per_error)


def _errors(given: Mapping[str, str | None], layout: RejectColumns) -> list[RowError]:
    parts = [given.get(role) or "" for role in ("code", "field", "message")]
    lists = [part.split(layout.separator) if layout.separator and part else [part] for part in parts]
    if len({len(items) for items in lists if items != [""]}) > 1:  # a message holds the separator: no guessing
        count = len(lists[0])
        lists = [items if len(items) == count else [part] * count for items, part in zip(lists, parts, strict=True)]
    errors: list[RowError] = [
        {"code": code.strip() or layout.code, "field": name.strip() or None, "message": message.strip() or None}
        for code, name, message in itertools.zip_longest(*lists, fillvalue="")
    ]
    return [error for error in errors if any(error.values())]


def _count(text: str | None) -> int | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return int(number) if number.is_integer() and 0 <= number < 2**31 else None


def _key(line: Line, columns: dict[str, Any], roles: _Roles) -> dict[str, str | None]:
    text = key_text if line.typed else untyped_text
    key = {key: text(columns[name]) for key, name in roles.keys.items() if name}
    return key if len(key) == len(roles.keys) else {}  # a partial key would lump different rows together


def _bad_row(line: Line, columns: dict[str, Any], roles: _Roles, layout: RejectColumns) -> BadRow:
    given = {role: as_text(columns[name]) for role, name in roles.columns.items()}
    count = _count(given.get("count"))
    # If the count column holds something that is not a count, it stays in the row as data.
    taken = {name for role, name in roles.columns.items() if role != "count" or count is not None or not given[role]}
    return BadRow(
        position=given.get("position") or str(line.number),
        line=line.number,
        columns={name: value for name, value in columns.items() if name not in taken},
        raw=given.get("raw"),
        key=_key(line, columns, roles),
        errors=_errors(given, layout),
        error_count=count,
    )


def bad_rows(lines: Iterable[Line], layout: RejectColumns) -> Iterator[BadRow]:
    held: BadRow | None = None
    seen: set[tuple[object, ...]] = set()
    for line in lines:
        if line.columns is None:
            error: RowError = {"code": UNPARSED, "field": None, "message": line.fault}
            row, again = BadRow(str(line.number), line.number, None, line.text, errors=[error]), False
        else:
            roles = _roles(tuple(line.columns), layout)
            row = _bad_row(line, line.columns, roles, layout)
            if "position" in roles.columns:  # DuckDB writes a line's number with each of its errors
                again = held is not None and (held.position, held.raw) == (row.position, row.raw)
            else:
                again = roles.row_per_error and held is not None and held.columns == row.columns
        errors = {tuple(error.values()) for error in row.errors}
        # An error that repeats belongs to another row that looks the same.
        if held and again and errors and seen.isdisjoint(errors):
            if held.error_count is not None or row.error_count is not None:
                total = (held.error_count or len(held.errors)) + (row.error_count or len(row.errors))
                held.error_count = min(total, 2**31 - 1)
            held.errors += row.errors
            seen |= errors
            continue
        if held:
            yield held
        held, seen = row, errors
    if held:
        yield held
