"""Databases as the first release left them."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from etl_ledger.settings import Settings
from etl_ledger.store import tables
from etl_ledger.store.db import partitions, revisions
from etl_ledger.store.db.database import Database

FOLDER = Path(__file__).with_name("release_0001")


@contextmanager
def loaded(database_url, dump_for):
    """`dump_for` gives the SQL for "postgresql" or for "sqlite"."""
    with closing(Database(Settings.load(database_url=database_url))) as db:
        if db.postgres:
            with psycopg.connect(database_url) as conn:
                conn.execute(dump_for("postgresql").encode())
        else:
            with closing(sqlite3.connect(db.file)) as conn:
                conn.executescript(dump_for("sqlite"))
        yield db


def differences_from_declared(conn):
    own = {partition.name for partition in partitions.listed(conn)}
    options = {"version_table": revisions.VERSION_TABLE, "include_name": lambda name, *_: name not in own}
    return compare_metadata(MigrationContext.configure(conn, opts=options), tables.metadata)


def first_release(dialect):
    return (FOLDER / f"{dialect}.sql").read_text(encoding="utf-8")


def run(url, statements):
    """As a person does, on a connection of their own. Gives the last statement's rows."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)) as conn:
            return [conn.execute(statement).fetchall() for statement in statements.split(";\n")][-1]
    with psycopg.connect(url, autocommit=True) as conn:
        cursor = conn.execute(statements.encode())
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else []


def revision(url):
    return run(url, f"SELECT version_num FROM {revisions.VERSION_TABLE}")[0][0]
