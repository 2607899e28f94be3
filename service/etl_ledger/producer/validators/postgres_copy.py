"""PostgreSQL's `COPY … ON_ERROR ignore`, which names a skipped row only in a notice, by its line and column."""

import re
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike, fspath
from typing import Any, NamedTuple

from etl_ledger.errors import LedgerError
from etl_ledger.events import rows
from etl_ledger.producer.frames.details import RowDetails
from etl_ledger.producer.scope import Scope

_FIRST_VERSION = 170000
_COLUMNS = """
SELECT attrelid::regclass::text, attname::text, quote_ident(attname), format_type(atttypid, atttypmod)
FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
"""
# In any of the server's languages: the line's number, and then the column in quotes.
_SKIPPED = re.compile(r'(\d+)[^"«»„“]*["«»„“]\s?(.+?)\s?["«»“”](?::|\s|$)')


class _Column(NamedTuple):
    table: str  # quoted, if it has to be
    name: str
    quoted: str
    type: str


class _Record(NamedTuple):
    line: int  # where it starts in the file
    sent_line: int  # where it ends in what is sent, which is how PostgreSQL names it
    text: str


def copy_csv(
    scope: Scope,
    connection: Any,
    table: str,
    path: str | PathLike[str],
    *,
    delimiter: str = ",",
    encoding: str = "utf-8-sig",
    **details: Any,
) -> int:
    """COPY a CSV file with a header through a psycopg connection, and return how many rows it has loaded.

    It rejects the rows that PostgreSQL skips, and adds the counts. `details` are those of `reject_frame`.
    """
    if connection.info.server_version < _FIRST_VERSION:
        raise LedgerError("COPY's ON_ERROR needs PostgreSQL 17 or later; etl_ledger.load.load_rows works with any")
    if not (header := next(_records(path, encoding), None)):
        raise LedgerError(f"{path} is empty; it needs a header")
    names = _fields(header.text, delimiter)
    skipped: dict[int, str] = {}

    def note(notice: Any) -> None:
        if notice.source_file == "copyfromparse.c" and (found := _SKIPPED.search(notice.message_primary)):
            skipped[int(found[1])] = found[2]

    read = 0
    connection.add_notice_handler(note)
    try:
        with connection.transaction(), connection.cursor() as cursor:
            columns = _columns(cursor, table, names)
            level = _values(cursor.execute("SHOW client_min_messages"))[0][0]
            cursor.execute("SET LOCAL client_min_messages = notice")
            with cursor.copy(_statement(cursor, columns, delimiter)) as copy:
                copy.write("header\n")  # PostgreSQL learns how lines end from the first, and counts them by that
                for record in _records(path, encoding, after_header=True):
                    copy.write(record.text + "\n")
                    read += 1
            written: int = cursor.rowcount
            cursor.execute("SELECT set_config('client_min_messages', %s, true)", [level])
    finally:
        connection.remove_notice_handler(note)

    types = {column.name: column.type for column in columns}
    each = RowDetails({"source": fspath(path), "dataset": table} | details)
    for record in _records(path, encoding, after_header=True) if skipped else ():
        if name := skipped.get(record.sent_line):
            row = dict(zip(types, _fields(record.text, delimiter), strict=False))
            error = {"code": "BAD_TYPE", "field": name, "message": f"is not a valid {types.get(name, 'value')}"}
            scope.reject(row, **each.with_errors(row, None, [error], record.line))
    scope.add(read=read, written=written, filtered=0)
    return written


def _values(cursor: Any) -> list[list[Any]]:
    """Whatever the connection's row factory."""
    return [list((rows.columns_of(row) or dict(enumerate(row))).values()) for row in cursor]


def _columns(cursor: Any, table: str, names: Sequence[str]) -> list[_Column]:
    """The table's, in the header's order. Names match in any letter case and with any separators."""
    known = [_Column(*values) for values in _values(cursor.execute(_COLUMNS, [table]))]
    by_name: Mapping[str, _Column] = {rows.fold(one.name): one for one in known} | {one.name: one for one in known}
    found = [by_name.get(name) or by_name.get(rows.fold(name)) for name in names]
    if None in found:  # by its number, since a file with no header has a row's values there
        raise LedgerError(f"field {found.index(None) + 1} of the header is no column of {table}; check the delimiter")
    return [column for column in found if column]


def _statement(cursor: Any, columns: Sequence[_Column], delimiter: str) -> str:
    quoted = _values(cursor.execute("SELECT quote_literal(%s::text)", [delimiter]))[0][0]
    return (
        f"COPY {columns[0].table} ({', '.join(column.quoted for column in columns)}) FROM STDIN"
        f" (FORMAT csv, HEADER, DELIMITER {quoted}, ON_ERROR ignore, LOG_VERBOSITY verbose)"
    )


def _records(path: str | PathLike[str], encoding: str, *, after_header: bool = False) -> Iterator[_Record]:
    """Without blank lines, which would fail the COPY. As in PostgreSQL, a quote anywhere opens or closes a text."""
    sent, quotes, lines, is_header = 1, 0, [], after_header
    with open(path, encoding=encoding, newline="") as file:
        for number, line in enumerate(file, 1):
            lines.append(line)
            quotes += line.count('"')
            if quotes % 2 == 0:
                if (text := "".join(lines).rstrip("\r\n")) and not is_header:
                    sent += 1 + text.count("\n")
                    yield _Record(number - len(lines) + 1, sent, text)
                lines, is_header = [], is_header and not text
    if lines:
        raise LedgerError(f"a quote that opens on line {number - len(lines) + 1} of {path} is never closed")


def _fields(text: str, delimiter: str) -> list[str]:
    """As PostgreSQL splits them. The csv module reads a quote inside a field as text, and limits a field's size."""
    fields = [""]
    for number, piece in enumerate(pieces := text.split('"')):
        if number % 2:
            fields[-1] += piece
        elif not piece and 0 < number < len(pieces) - 1:
            fields[-1] += '"'
        else:
            first, *rest = piece.split(delimiter)
            fields[-1] += first
            fields += rest
    return fields
