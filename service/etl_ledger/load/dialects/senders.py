"""Sends rows by COPY or INSERT, and after an error says which row seems to have caused it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import length_hint
from typing import Any

import sqlalchemy
from sqlalchemy import Connection
from sqlalchemy.types import UserDefinedType

from etl_ledger.load.dialects import refusals
from etl_ledger.load.dialects.database import driver_of, execute, is_sqlite, literal, quoted
from etl_ledger.load.dialects.target import Target
from etl_ledger.load.values.column_types import is_own_type

Values = Sequence[tuple[Any, ...]]


class _AlreadyConverted(UserDefinedType[Any]):
    """Stops SQLAlchemy from converting a value a second time."""

    cache_ok = True


class Sender:
    def __init__(self, conn: Connection, target: Target) -> None:
        self._conn, self._target = conn, target
        self.cursor = driver_of(conn).cursor()
        self.suspect: int | None = None  # after an error, the index of the row that seems to have caused it
        if target.has_python_side or not (target.takes_copy or is_sqlite(conn)):
            self.send = self._insert
        else:
            self.send = self._copy if target.takes_copy else self._execute_many

    def _copy(self, names: tuple[str, ...], values: Values) -> int:
        left = iter(values)
        try:
            with self.cursor.copy(f"COPY {self._target.sql_name} ({', '.join(map(quoted, names))}) FROM STDIN") as copy:
                write_row = copy.write_row
                for row in left:
                    write_row(row)
        except Exception as error:
            by_server = refusals.sql_state(error)
            self.suspect = refusals.copy_line(error) if by_server else len(values) - length_hint(left) - 1
            raise
        return int(self.cursor.rowcount)

    def _execute_many(self, names: tuple[str, ...], values: Values) -> int:
        left, marks = iter(values), ", ".join("?" * len(names))
        try:
            statement = f"INSERT INTO {self._target.sql_name} ({', '.join(map(quoted, names))}) VALUES ({marks})"
            return int(self.cursor.executemany(statement, left).rowcount)
        finally:
            self.suspect = len(values) - length_hint(left) - 1

    def _insert(self, names: tuple[str, ...], values: Values) -> int:
        table = self._target.table
        if self._target.has_python_side:
            fitted = (name for name in names if not is_own_type(table.c[name].type))
            statement = table.insert().values(
                {name: sqlalchemy.bindparam(name, type_=_AlreadyConverted()) for name in fitted}
            )
        else:  # with no types, since the values have been through them already
            statement = sqlalchemy.table(table.name, *map(sqlalchemy.column, names), schema=table.schema).insert()
        rows = [dict(zip(names, row, strict=True)) for row in values]
        count = self._conn.execute(statement, rows, execution_options={"preserve_rowcount": True}).rowcount
        return count if count >= 0 else len(rows)


@contextmanager
def constraints_at_once(conn: Connection, target: Target) -> Iterator[None]:
    """A constraint that waited for the commit would fail the whole load, and name no row."""
    if not is_sqlite(conn):
        execute(conn, "SET CONSTRAINTS ALL IMMEDIATE")
        yield
        return
    # SQLite cannot be told so, and never says which key failed. These triggers last for this transaction.
    for number, (columns, parent, parent_columns) in enumerate(target.references):
        given = " AND ".join(f"NEW.{quoted(name)} IS NOT NULL" for name in columns)
        pairs = zip(parent_columns, columns, strict=False)
        same = " AND ".join(f"p.{quoted(theirs)} = NEW.{quoted(own)}" for theirs, own in pairs) or "1"
        message = literal("FOREIGN KEY constraint failed: " + ", ".join(columns))
        execute(
            conn,
            f"""CREATE TEMP TRIGGER etl_ledger_reference_{number} AFTER INSERT ON {target.sql_name}
            WHEN {given} AND NOT EXISTS (SELECT 1 FROM {quoted(target.table.schema, parent)} p WHERE {same})
            BEGIN SELECT RAISE(ABORT, {message}); END""",
        )
    yield
    for number in range(len(target.references)):
        execute(conn, f"DROP TRIGGER temp.etl_ledger_reference_{number}")
