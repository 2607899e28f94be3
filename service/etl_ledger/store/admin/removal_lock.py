"""The lock that keeps a purge or an erasure from overlapping with the storing of a write batch."""

from sqlalchemy import Connection

from etl_ledger.store.db import sql

_LOCK = "removal"


def block_removals(conn: Connection) -> None:
    """Keep a purge or an erasure from starting until this transaction ends."""
    sql.lock(conn, _LOCK, shared=True)


def wait_for_writers(conn: Connection) -> None:
    """Once this transaction commits, every write batch has either ended before it or sees what it wrote."""
    sql.lock(conn, _LOCK)
