"""The few statements that differ between PostgreSQL and SQLite, or that must be fast."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from psycopg.adapt import PyFormat
from sqlalchemy import (
    ColumnElement,
    Connection,
    LargeBinary,
    Table,
    any_,
    bindparam,
    cast,
    func,
    literal,
    select,
    tuple_,
)
from sqlalchemy.dialects import postgresql, sqlite

from etl_ledger.store.db.column_types import Time

Item = TypeVar("Item")
Values = Sequence[Any]  # a row for the driver itself: JSON as text, times in UTC

# But for these, an array in JSON is written as PostgreSQL's is.
_JSON_ESCAPE = re.compile(r'\\[^"\\]')


def is_postgres(conn: Connection) -> bool:
    return conn.dialect.name == "postgresql"


def insert(conn: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    return postgresql.insert(table) if is_postgres(conn) else sqlite.insert(table)


def chunks(items: Sequence[Item], size: int = 10_000) -> Iterator[Sequence[Item]]:
    """SQLite takes at most 32,766 parameters in a statement."""
    return (items[start : start + size] for start in range(0, len(items), size))


def one_of(conn: Connection, column: ColumnElement[Any], values: Sequence[Any]) -> ColumnElement[bool]:
    """IN, but on PostgreSQL as one array, which is far quicker to send than a parameter for each value."""
    if not is_postgres(conn):
        return column.in_(values)
    array = postgresql.ARRAY(column.type)
    if isinstance(column.type, LargeBinary):  # psycopg takes ten times as long to write this array
        return column == any_(cast(literal("{" + ",".join([f"\\\\x{value.hex()}" for value in values]) + "}"), array))
    return column == any_(bindparam(None, list(values), type_=array))


def one_of_runs(table: Table, runs: Sequence[tuple[str, str]]) -> ColumnElement[bool]:
    """For a few hundred at most. SQLite would scan the table for a list of pairs alone."""
    job, run_id = table.c.job, table.c.run_id
    each = job.in_({run[0] for run in runs}) & run_id.in_({run[1] for run in runs})
    return each & tuple_(job, run_id).in_(runs)


def lock(conn: Connection, name: str, *, shared: bool = False) -> None:
    """Hold a named lock until the transaction ends. On SQLite a writer holds the whole database already."""
    if is_postgres(conn):
        take = func.pg_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
        conn.execute(select(take(func.hashtextextended(f"etl-ledger {_schema(conn)} {name}", 0))))


def lock_each(conn: Connection, name: str, exclusive: Mapping[int, bool]) -> None:
    """Hold numbered locks, in their order. Those that are not exclusive are shared."""
    if is_postgres(conn) and exclusive:
        numbers = sorted(exclusive)
        key = "hashtextextended(%(name)s || number, 0)"
        conn.exec_driver_sql(
            f"SELECT CASE WHEN alone THEN pg_advisory_xact_lock({key}) ELSE pg_advisory_xact_lock_shared({key}) END"
            " FROM unnest(%(numbers)s::int[], %(alone)s::boolean[]) AS wanted (number, alone)",
            {
                "name": f"etl-ledger {_schema(conn)} {name} ",
                "numbers": numbers,
                "alone": list(map(exclusive.get, numbers)),
            },
        )


def give_way_to_restore(conn: Connection, table_names: Sequence[str]) -> None:
    """Lock the tables at the start, or give up before PostgreSQL looks for a deadlock, which it does after 1 s.

    pg_restore locks them one by one in its own order, and would lose a deadlock to a busy service every time.
    """
    if is_postgres(conn):
        locking = (
            f"LOCK TABLE {', '.join(f'ONLY {qualified(conn, name)}' for name in table_names)} IN ACCESS SHARE MODE"
        )
        conn.exec_driver_sql(f"SET LOCAL lock_timeout = '500ms'; {locking}; SET LOCAL lock_timeout TO DEFAULT")


def upsert(
    conn: Connection,
    table: Table,
    rows: Iterable[Mapping[str, Any]],
    *,
    add: Sequence[str] = (),
    least: Sequence[str] = (),
    greatest: Sequence[str] = (),
    replace: Sequence[str] = (),
) -> None:
    """Insert rows (JSON as text), or merge each into the one with its key; in key order, against deadlocks."""
    key = [column.name for column in table.primary_key]
    ordered = sorted(rows, key=lambda row: [row[name] for name in key])
    if not ordered:
        return
    old, new = "stored.{0}", "excluded.{0}"
    merges = (
        (add, f"{old} + {new}"),
        (least, f"CASE WHEN {new} < {old} THEN {new} ELSE {old} END"),
        (greatest, f"CASE WHEN {new} > {old} THEN {new} ELSE {old} END"),
        (replace, new),
    )
    merged = ", ".join(f"{name} = {merge.format(name)}" for names, merge in merges for name in names)
    conflict = f"ON CONFLICT ({', '.join(key)}) DO {f'UPDATE SET {merged}' if merged else 'NOTHING'}"
    columns = list(ordered[0])
    start = f"INSERT INTO {qualified(conn, table.name)} AS stored ({', '.join(columns)})"
    values = [[row[name] for name in columns] for row in ordered]
    cursor: Any = conn.connection.cursor()
    if is_postgres(conn):
        select_rows, arrays = _as_arrays(conn, table, columns, values)
        cursor.execute(f"{start} {select_rows} {conflict}", arrays)
    else:
        cursor.executemany(f"{start} {_marks(columns)} {conflict}", _sqlite_rows(table, columns, values))


def _schema(conn: Connection) -> str | None:
    schema: str | None = conn.get_execution_options().get("schema_translate_map", {}).get(None)
    return schema


def qualified(conn: Connection, name: str) -> str:
    """A table's or view's name for SQL that is written by hand."""
    quote, schema = conn.dialect.identifier_preparer.quote_identifier, _schema(conn)
    return f"{quote(schema)}.{quote(name)}" if schema else quote(name)


def _target(conn: Connection, table: Table, columns: Sequence[str]) -> str:
    return f"{qualified(conn, table.name)} ({', '.join(columns)})"


def _type_names(conn: Connection, table: Table, columns: Sequence[str]) -> list[str]:
    return [table.c[name].type.compile(conn.dialect).partition(" COLLATE")[0].lower() for name in columns]


def _as_array(type_name: str, values: Sequence[Any]) -> tuple[str, list[Any]]:
    """SQL for an array, and its parameters. psycopg writes a list in Python, at several times the cost of these."""
    if values.count(values[0]) == len(values):
        return f"array_fill(%s::{type_name}, ARRAY[%s::int])", [values[0], len(values)]
    if type_name == "bytea":
        listed = ",".join(["NULL" if value is None else f"\\\\x{value.hex()}" for value in values])
    elif type_name == "double precision" or _JSON_ESCAPE.search(listed := msgspec.json.encode(values).decode()[1:-1]):
        return f"%b::{type_name}[]", [list(values)]
    return f"%s::{type_name}[]", [f"{{{listed}}}"]


def _as_arrays(conn: Connection, table: Table, columns: Sequence[str], rows: Sequence[Values]) -> tuple[str, list[Any]]:
    """A SELECT of the rows, with an array for each column: one short statement, however many they are."""
    arrays = list(map(_as_array, _type_names(conn, table, columns), zip(*rows, strict=True)))
    return f"SELECT * FROM unnest({', '.join(text for text, _ in arrays)})", [one for _, own in arrays for one in own]


def _marks(columns: Sequence[str]) -> str:
    return f"VALUES ({','.join('?' * len(columns))})"


def _sqlite_rows(table: Table, columns: Sequence[str], rows: Iterable[Values]) -> Iterator[Values]:
    times = [index for index, name in enumerate(columns) if isinstance(table.c[name].type, Time)]
    for row in map(list, rows):
        for index in times:
            if isinstance(moment := row[index], datetime):
                row[index] = moment.astimezone(UTC).isoformat(" ", "microseconds")[:26]
        yield row


def append(conn: Connection, table: Table, columns: Sequence[str], rows: Iterable[Values]) -> None:
    """Insert rows that are taken to be new, by the fastest means: binary COPY on PostgreSQL."""
    cursor: Any = conn.connection.cursor()
    if not is_postgres(conn):
        statement = f"INSERT INTO {_target(conn, table, columns)} {_marks(columns)}"
        cursor.executemany(statement, _sqlite_rows(table, columns, rows))
        return
    # By type name alone psycopg would pick a dumper for bytea that is written in Python.
    cursor.adapters.register_dumper(None, cursor.adapters.get_dumper(bytes, PyFormat.BINARY))
    with cursor.copy(f"COPY {_target(conn, table, columns)} FROM STDIN (FORMAT BINARY)") as copy:
        # The binary form of json is its text.
        copy.set_types(["text" if name == "json" else name for name in _type_names(conn, table, columns)])
        for row in rows:
            copy.write_row(row)


def merge(
    conn: Connection, table: Table, columns: Sequence[str], rows: Sequence[Values], rest: str, summary: str
) -> list[Any]:
    """Insert rows, in their order, with `rest`: an ON CONFLICT clause that calls the table `stored`, and RETURNING.

    On PostgreSQL the result is that of `summary`, a query on the returned rows as `merged`. On SQLite it is those rows.
    """
    cursor: Any = conn.connection.cursor()
    start = f"INSERT INTO {qualified(conn, table.name)} AS stored ({', '.join(columns)})"
    if not is_postgres(conn):
        statement = f"{start} {_marks(columns)} {rest}"
        return [cursor.execute(statement, row).fetchone() for row in _sqlite_rows(table, columns, rows)]
    select_rows, values = _as_arrays(conn, table, columns, rows)
    return list(cursor.execute(f"WITH merged AS ({start} {select_rows} {rest}) {summary}", values))


def append_new(
    conn: Connection, table: Table, columns: Sequence[str], rows: Sequence[Values], unique: Sequence[str]
) -> list[int]:
    """Insert the rows that the unique index on `unique` does not know yet, and give their positions."""
    if not rows:
        return []
    cursor: Any = conn.connection.cursor()
    start = f"INSERT INTO {_target(conn, table, columns)}"
    skip = f"ON CONFLICT ({', '.join(unique)}) DO NOTHING"
    if not is_postgres(conn):
        statement = f"{start} {_marks(columns)} {skip}"
        adapted = _sqlite_rows(table, columns, rows)
        return [index for index, row in enumerate(adapted) if cursor.execute(statement, row).rowcount]
    where = [columns.index(name) for name in unique]
    positions: dict[tuple[Any, ...], int] = {}
    for index, row in enumerate(rows):
        positions.setdefault(tuple(row[column] for column in where), index)
    ordered = [rows[positions[key]] for key in sorted(positions)]  # opposite orders would deadlock
    select_rows, values = _as_arrays(conn, table, columns, ordered)
    cursor.execute(f"{start} {select_rows} {skip} RETURNING {', '.join(unique)}", values, binary=True)
    return sorted(positions[key] for key in cursor)
