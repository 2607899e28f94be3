"""The ledger that a command works on."""

from typing import TYPE_CHECKING

from etl_ledger.settings import Settings

if TYPE_CHECKING:
    from etl_ledger.store.database import Database


def open_ledger() -> "Database":
    from etl_ledger.store.schema import open_database

    return open_database(Settings.load())
