"""Locks that a killed process gives up by itself, and that work through PgBouncer."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import blake2b

from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError

log = logging.getLogger(__name__)

_WAITING = "etl-ledger: waiting for another %s to end"


def _number(names: tuple[str, ...]) -> int:
    return int.from_bytes(blake2b(repr(("etl-ledger", *names)).encode(), digest_size=8).digest(), signed=True)


def lock_for_transaction(conn: Connection, *names: str) -> None:
    """Take an advisory lock until the transaction ends. SQLite needs none, since it has one writer at a time."""
    if conn.dialect.name == "postgresql":
        conn.execute(select(func.pg_advisory_xact_lock(_number(names))))


@contextmanager
def batch_lock(conn: Connection, job: str, batch_id: str) -> Iterator[None]:
    """Keep other drivers of this batch waiting, while other connections go on writing."""
    if conn.dialect.name == "sqlite":
        path = conn.exec_driver_sql("SELECT file FROM pragma_database_list WHERE name = 'main'").scalar()
        conn.rollback()
        with _file_lock(f"{path}-driver-{_number((job,)) % 2**32:08x}" if path else ":memory:", job):
            yield
        return
    limits = "'idle_in_transaction_session_timeout', 'transaction_timeout', 'statement_timeout', 'lock_timeout'"
    conn.exec_driver_sql(f"SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN ({limits})")
    if not conn.scalar(select(func.pg_try_advisory_xact_lock(_number((job, batch_id))))):
        log.warning(_WAITING, job)
        lock_for_transaction(conn, job, batch_id)
    try:
        yield
    finally:
        with suppress(DBAPIError):  # a lost connection has given the lock up already
            conn.rollback()


@contextmanager
def _file_lock(path: str, job: str) -> Iterator[None]:
    """An empty database is a file lock that works wherever SQLite does."""
    with closing(sqlite3.connect(path, timeout=0.2, isolation_level=None)) as lock:
        told = False
        while not lock.in_transaction:
            try:
                lock.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                if not told:
                    log.warning(_WAITING, job)
                told = True
        yield
