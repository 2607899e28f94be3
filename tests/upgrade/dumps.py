"""Databases as the first release left them."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

from etl_ledger.settings import Settings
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
