"""Rows that are derived in Python under their own lock: read, changed as dicts, and written back."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Table, bindparam, select, tuple_

from etl_ledger.store.db import sql

Row = dict[str, Any]


def lock_rows(
    conn: Connection,
    table: Table,
    key: Sequence[str],
    blanks: Mapping[Any, Mapping[str, Any]],
    unread: Collection[str] = (),
) -> dict[Any, Row]:
    """Lock the rows with these keys in sorted order, first making each missing one from its blank.

    A key of one column is its value, and of several a tuple. The `unread` columns are left out of the rows.
    """
    columns = [table.c[name] for name in key]
    identity = tuple_(*columns) if len(key) > 1 else columns[0]

    def key_of(row: Any) -> Any:
        return tuple(row[name] for name in key) if len(key) > 1 else row[key[0]]

    # PostgreSQL turns a list of pairs into nested ORs, which get slow to plan.
    parts = list(sql.chunks(sorted(blanks), 200))
    there = {
        key_of(row) for part in parts for row in conn.execute(select(*columns).where(identity.in_(part))).mappings()
    }
    # Only the missing ones, since even a skipped insert uses up a number of the sequence.
    if missing := [blanks[name] for name in sorted(blanks.keys() - there)]:
        conn.execute(sql.insert(conn, table).on_conflict_do_nothing(index_elements=key), missing)
    locking = select(*(column for column in table.c if column.name not in unread)).order_by(*columns).with_for_update()
    return {
        key_of(row): dict(row) for part in parts for row in conn.execute(locking.where(identity.in_(part))).mappings()
    }


def save_changes(conn: Connection, table: Table, versions: Iterable[tuple[Row, Row]]) -> None:
    """Write back the columns that differ between any row's before and after, and those that were set unread."""
    changed = [(before, after) for before, after in versions if before != after]
    names = {name for before, after in changed for name, value in before.items() if after[name] != value}
    alike: defaultdict[frozenset[str], list[Row]] = defaultdict(list)
    for before, after in changed:
        alike[frozenset(after.keys() - before.keys())].append(after)
    for unread, rows in alike.items():
        save_rows(conn, table, rows, only=sorted(names | unread))


def save_rows(conn: Connection, table: Table, rows: Iterable[Row], only: Sequence[str] = ()) -> None:
    """Write back all columns, or `only` some, to rows of a table whose primary key is one column."""
    (key,) = table.primary_key
    names = only or [column.name for column in table.columns if column is not key]
    if values := [{"_key": row[key.name], **{name: row[name] for name in names}} for row in rows]:
        conn.execute(table.update().where(key == bindparam("_key")), values)
