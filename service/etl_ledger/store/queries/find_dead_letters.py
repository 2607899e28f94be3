"""Finding dead letters, and counting those that wait."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from etl_ledger.errors import LedgerError
from etl_ledger.store.tables import dead_letter_totals, dead_letters


def listing(
    conn: Connection, *, reason: str | None = None, before: int | None = None, limit: int = 50
) -> Sequence[Any]:
    """Newest first, each with its `size` in place of its bytes. `before` is the last id of the previous page."""
    c = dead_letters.c
    columns = [column for column in c if column.name not in ("key", "value", "headers")]
    query = select(*columns, func.length(c.value).label("size")).order_by(c.id.desc()).limit(limit)
    if reason:
        query = query.where(c.reason == reason)
    return conn.execute(query.where(c.id < before) if before else query).all()


def get(conn: Connection, letter_id: int) -> Row[Any] | None:
    return conn.execute(select(dead_letters).where(dead_letters.c.id == letter_id)).first()


def require(conn: Connection, letter_id: int) -> Row[Any]:
    if letter := get(conn, letter_id):
        return letter
    raise LedgerError(f"there is no dead letter {letter_id}; `etl-ledger dead-letters` lists them")


def waiting(conn: Connection) -> dict[str, int]:
    c = dead_letter_totals.c
    return {row.reason: row.waiting for row in conn.execute(select(c.reason, c.waiting).where(c.waiting > 0))}
