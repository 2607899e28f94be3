"""Lock rows, read them into structs, and save what Python has changed in them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, Executable, Select, Table, bindparam, select, tuple_

from etl_ledger.store.db import sql

Row = TypeVar("Row", bound=Struct)


def select_as(kind: type[Struct], table: Table) -> Select[Any]:
    """The columns that the struct has fields for."""
    return select(*(table.c[name] for name in kind.__struct_fields__))


def read_as(kind: type[Row], conn: Connection, query: Executable, **parameters: Any) -> list[Row]:
    result = conn.execute(query, parameters)
    names = list(map(str, result.keys()))  # msgspec takes no subclass of str
    return [msgspec.convert(dict(zip(names, row, strict=True)), kind) for row in result]


def lock_rows(
    conn: Connection, table: Table, kind: type[Row], key: Sequence[str], blanks: Mapping[Any, Mapping[str, Any]]
) -> dict[Any, Row]:
    """Lock the rows with these keys in sorted order, first inserting the blank of each that is missing.

    A key of one column is its value, and of several a tuple.
    """
    columns = [table.c[name] for name in key]
    identity = tuple_(*columns) if len(key) > 1 else columns[0]

    def key_of(row: Any) -> Any:
        return tuple(getattr(row, name) for name in key) if len(key) > 1 else getattr(row, key[0])

    # PostgreSQL turns a list of pairs into nested ORs, which get slow to plan.
    chunks = list(sql.chunks(sorted(blanks), 200))
    there = {key_of(row) for chunk in chunks for row in conn.execute(select(*columns).where(identity.in_(chunk)))}
    # Only the missing ones, since even a skipped insert uses up a number of the sequence.
    if missing := [blanks[name] for name in sorted(blanks.keys() - there)]:
        conn.execute(sql.insert(conn, table).on_conflict_do_nothing(index_elements=key), missing)
    locking = select_as(kind, table).order_by(*columns).with_for_update()
    return {key_of(row): row for chunk in chunks for row in read_as(kind, conn, locking.where(identity.in_(chunk)))}


def save_changes(conn: Connection, table: Table, versions: Iterable[tuple[Row, Row]]) -> None:
    """Write back the columns that differ between any row's before and after."""
    changed = [(asdict(before), asdict(after)) for before, after in versions if before != after]
    names = {name for before, after in changed for name, value in before.items() if after[name] != value}
    save_rows(conn, table, (after for _, after in changed), only=sorted(names))


def save_rows(
    conn: Connection, table: Table, rows: Iterable[Struct | Mapping[str, Any]], only: Sequence[str] = ()
) -> None:
    """Write back all columns, or `only` some, to rows of a table whose primary key is one column."""
    (key,) = table.primary_key
    names = only or [column.name for column in table.columns if column is not key]
    mappings = (asdict(row) if isinstance(row, Struct) else row for row in rows)
    if values := [{"_key": row[key.name], **{name: row[name] for name in names}} for row in mappings]:
        conn.execute(table.update().where(key == bindparam("_key")), values)
