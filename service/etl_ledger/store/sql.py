"""The few statements that differ between PostgreSQL and SQLite, or that must be fast."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Table, any_, bindparam, case, func, select
from sqlalchemy.dialects import postgresql, sqlite

from etl_ledger.store.types import Time

Item = TypeVar("Item")
Values = Sequence[Any]  # a row for the driver itself: JSON as text, times in UTC


def is_postgres(conn: Connection) -> bool:
    return conn.dialect.name == "postgresql"


def insert(conn: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    return postgresql.insert(table) if is_postgres(conn) else sqlite.insert(table)


def chunks(items: Sequence[Item], size: int = 10_000) -> Iterator[Sequence[Item]]:
    """SQLite takes at most 32,766 parameters in a statement."""
    return (items[start : start + size] for start in range(0, len(items), size))


def one_of(conn: Connection, column: ColumnElement[Any], values: Sequence[Any]) -> ColumnElement[bool]:
    """IN, but on PostgreSQL as one array, which is far quicker to send than a parameter for each value."""
    if is_postgres(conn):
        return column == any_(bindparam(None, list(values), type_=postgresql.ARRAY(column.type)))
    return column.in_(values)


def lock(conn: Connection, name: str, *, shared: bool = False) -> None:
    """Hold a named lock until the transaction ends. On SQLite a writer holds the whole database already."""
    if is_postgres(conn):
        take = func.pg_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
        conn.execute(select(take(func.hashtextextended(f"etl-ledger {_schema(conn)} {name}", 0))))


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
    """Insert rows, or merge each into the one with its primary key; in key order, against deadlocks."""
    key = [column.name for column in table.primary_key]
    ordered = sorted(rows, key=lambda row: [row[name] for name in key])
    if not ordered:
        return
    statement = insert(conn, table)
    old, new = table.c, statement.excluded
    merged = {
        **{name: old[name] + new[name] for name in add},
        **{name: case((new[name] < old[name], new[name]), else_=old[name]) for name in least},
        **{name: case((new[name] > old[name], new[name]), else_=old[name]) for name in greatest},
        **{name: new[name] for name in replace},
    }
    conn.execute(
        statement.on_conflict_do_update(index_elements=key, set_=merged)
        if merged
        else statement.on_conflict_do_nothing(),
        ordered,
    )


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


def _sqlite_rows(table: Table, columns: Sequence[str], rows: Iterable[Values]) -> Iterator[Values]:
    times = [index for index, name in enumerate(columns) if isinstance(table.c[name].type, Time)]
    for row in map(list, rows):
        for index in times:
            if isinstance(moment := row[index], datetime):
                row[index] = moment.isoformat(" ", "microseconds")[:26]
        yield row


def append(conn: Connection, table: Table, columns: Sequence[str], rows: Iterable[Values]) -> None:
    """Insert rows that are taken to be new, by the fastest means: binary COPY on PostgreSQL."""
    cursor: Any = conn.connection.cursor()
    if not is_postgres(conn):
        statement = f"INSERT INTO {_target(conn, table, columns)} VALUES ({','.join('?' * len(columns))})"
        cursor.executemany(statement, _sqlite_rows(table, columns, rows))
        return
    with cursor.copy(f"COPY {_target(conn, table, columns)} FROM STDIN (FORMAT BINARY)") as copy:
        # The binary form of json is its text.
        copy.set_types(["text" if name == "json" else name for name in _type_names(conn, table, columns)])
        for row in rows:
            copy.write_row(row)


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
        statement = f"{start} VALUES ({','.join('?' * len(columns))}) {skip}"
        adapted = _sqlite_rows(table, columns, rows)
        return [index for index, row in enumerate(adapted) if cursor.execute(statement, row).rowcount]
    where = [columns.index(name) for name in unique]
    positions: dict[tuple[Any, ...], int] = {}
    for index, row in enumerate(rows):
        positions.setdefault(tuple(row[column] for column in where), index)
    ordered = [rows[positions[key]] for key in sorted(positions)]  # opposite orders would deadlock
    arrays, values = [], []
    for name, column in zip(_type_names(conn, table, columns), zip(*ordered, strict=True), strict=True):
        given = any(value is not None for value in column)
        arrays.append(f"%b::{name}[]" if given else f"array_fill(NULL::{name}, ARRAY[%s::int])")
        values.append(list(column) if given else len(column))
    select_rows = f"SELECT * FROM unnest({', '.join(arrays)})"
    cursor.execute(f"{start} {select_rows} {skip} RETURNING {', '.join(unique)}", values, binary=True)
    return sorted(positions[key] for key in cursor)
