"""Open the ledger for a command, and name the user who runs it."""

import getpass
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from etl_ledger.store.db.database import Database


@contextmanager
def ledger() -> Iterator["Database"]:
    from etl_ledger.settings import Settings
    from etl_ledger.store.db.schema import open_database

    with closing(open_database(Settings.load())) as db:
        yield db


def actor() -> str:
    """Who is at the keyboard, for the audit trail."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "command line"
