"""A reject file's lines as bad rows: which columns are the errors, and which lines are one row."""

import itertools
import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from etl_ledger.adapters.files import layouts
from etl_ledger.adapters.files.table import Line
from etl_ledger.errors import LedgerError
from etl_ledger.events.key_text import key_text, untyped_text
from etl_ledger.events.model import RowError
from etl_ledger.events.rows import as_text, fold

UNPARSED = "UNPARSED_LINE"


@dataclass(frozen=True)
class RejectColumns:
    """The user's options for finding the key and the errors among the file's columns."""

    named: tuple[tuple[str, str], ...] = ()  # a role (code, field, message, count, raw, position) and its column
    keys: tuple[str, ...] = ()
    separator: str | None = None
    code: str | None = None  # for rows that have none
    row_per_error: bool | None = None  # None: if it has Kettle's columns
    redacted: tuple[str, ...] = ()

    @property
    def wanted(self) -> set[str]:
        return layouts.HEADER_NAMES | {fold(name) for name in (*self.keys, *dict(self.named).values())}

    def roles(self, names: Sequence[str]) -> Mapping[str, str]:
        """By role, the column that has it."""
        return _roles(tuple(names), self).columns


@dataclass
class BadRow:
    position: str | None
    line: int
    columns: dict[str, Any] | None
    raw: str | None
    key: dict[str, str | None] = field(default_factory=dict)  # empty if the line lacks one of its columns
    errors: list[RowError] = field(default_factory=list)
    error_count: int | None = None
    identity: str | None = None  # what the row's other lines have too, if it may have a line for each error
    scattered: bool = False  # whether the identity is sure enough to join lines that are apart


class _Roles(NamedTuple):
    columns: Mapping[str, str]
    keys: Mapping[str, str | None]
    row_per_error: bool
    not_of_row: set[str]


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
    named = {role: column for role, name in layout.named if (column := find(name, names))}
    columns = layouts.error_columns(names) | named
    not_of_row = layouts.panderas_own(names) if "value" in columns else set()
    # Under the name of its field, the value would escape the redaction of its own column.
    if "value" in columns and fold(columns["value"]) in map(fold, layout.redacted):
        del columns["value"]
    row_per_error = layouts.has_row_per_error(names) if layout.row_per_error is None else layout.row_per_error
    keys = {key: find(key, names) for key in layout.keys}
    return _Roles(columns, keys, row_per_error, not_of_row | set(columns.values()))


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


def _bad_row(line: Line, layout: RejectColumns) -> BadRow:
    if (columns := line.columns) is None:
        error: RowError = {"code": UNPARSED, "field": None, "message": line.fault}
        return BadRow(str(line.number), line.number, None, line.text, errors=[error])
    roles = _roles(tuple(columns), layout)
    given = {role: as_text(columns[name]) for role, name in roles.columns.items()}
    # A column of whole numbers that has a gap is written as floats by pandas, and a code or position as 3.0.
    one_spelling = key_text if line.typed else untyped_text
    given |= {role: one_spelling(columns[roles.columns[role]]) for role in ("code", "position") if role in given}
    own = {name: value for name, value in columns.items() if name not in roles.not_of_row}
    if (count := _count(given.get("count"))) is None and given.get("count"):  # it is no count, and so is data
        own[roles.columns["count"]] = columns[roles.columns["count"]]
    errors = _errors(given, layout)
    if "message" in given:
        errors = [one for error in errors for one in layouts.split_message(error, roles.columns["message"], own)]
    key = {key: one_spelling(columns[name]) for key, name in roles.keys.items() if name}
    if len(key) < len(roles.keys):  # a partial key would lump different rows together
        key = {}
    position = (given["position"] or None) if "position" in given else str(line.number)
    row = BadRow(position, line.number, own, given.get("raw"), key, errors, count)
    if "position" in given:
        row.identity, row.scattered = position and ascii((position, row.raw, key)), bool(position)
    elif roles.row_per_error:
        row.identity, row.scattered = ascii(sorted(own.items())), any(key.values())
    if "value" in given:  # under its field's name, where people and redaction look for it
        own[given.get("field") or roles.columns["value"]] = columns[roles.columns["value"]]
    return row


def _brought_together(rows: Iterator[BadRow]) -> Iterator[BadRow]:
    """Each line follows the first of its row. They are sorted on disk, since the last may belong to the first."""
    for first in rows:
        if first.scattered:
            break
        yield first
    else:
        return
    try:
        with closing(sqlite3.connect("")) as temporary:
            temporary.execute("CREATE TABLE lines (line INTEGER PRIMARY KEY, identity, row)")
            waiting = itertools.chain([first], rows)
            values = ((row.line, row.identity if row.scattered else row.line, pickle.dumps(row)) for row in waiting)
            temporary.executemany("INSERT INTO lines VALUES (?, ?, ?)", values)
            order = "SELECT line, min(line) OVER (PARTITION BY identity) AS first FROM lines"
            for (saved,) in temporary.execute(
                f"SELECT row FROM ({order}) JOIN lines USING (line) ORDER BY first, line"
            ):
                yield pickle.loads(saved)
    except sqlite3.OperationalError as error:
        raise LedgerError(f"its lines cannot be sorted in the temporary folder ({error}); set TMPDIR") from None
    except RecursionError:
        raise LedgerError("one of its rows is nested too deeply") from None


def _merged(lines: Sequence[BadRow]) -> BadRow:
    """Where the lines of a row differ in a column, it gets the list of their values."""
    first = lines[0]
    if len(lines) > 1:
        if any(row.error_count is not None for row in lines):
            first.error_count = min(sum(row.error_count or len(row.errors) for row in lines), 2**31 - 1)
        first.errors = [error for row in lines for error in row.errors]
        values: dict[str, dict[str, Any]] = {}
        for row in lines:
            for name, value in (row.columns or {}).items():
                values.setdefault(name, {})[repr(value)] = value
        first.columns = {name: [*one.values()] if len(one) > 1 else one.popitem()[1] for name, one in values.items()}
    return first


def bad_rows(lines: Iterable[Line], layout: RejectColumns) -> Iterator[BadRow]:
    held: list[BadRow] = []
    seen: set[tuple[object, ...]] = set()
    for row in _brought_together(_bad_row(line, layout) for line in lines):
        errors = {tuple(error.values()) for error in row.errors}
        # An error that repeats belongs to another row that looks the same.
        if held and not (row.identity and row.identity == held[0].identity and errors and seen.isdisjoint(errors)):
            yield _merged(held)
            held, seen = [], set()
        held.append(row)
        seen |= errors
    if held:
        yield _merged(held)
