"""Bring the database's schema up to date, or check that it is."""

import logging
from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect
from sqlalchemy.schema import CreateSchema

from etl_ledger.errors import LedgerError
from etl_ledger.settings import Settings
from etl_ledger.store.db import kettle, sql
from etl_ledger.store.db.database import Database, create_private_file

log = logging.getLogger(__name__)

# Not Alembic's own name: the user's application may keep its versions in the same schema.
VERSION_TABLE = "etl_ledger_version"
_FOLDER = str(Path(__file__).with_name("migrations"))


@cache
def _revisions() -> list[str]:
    """Newest first."""
    return [script.revision for script in ScriptDirectory(_FOLDER).walk_revisions()]


def is_current(db: Database, conn: Connection) -> bool:
    options = {"version_table": VERSION_TABLE, "version_table_schema": db.schema}
    revision = MigrationContext.configure(conn, opts=options).get_current_revision()
    if revision and revision not in _revisions():
        raise LedgerError(f"a newer etl-ledger has migrated the database (to {revision}); upgrade this one")
    return revision == _revisions()[0]


def migrate(db: Database) -> bool:
    """Apply what is missing, under a lock, so that replicas may start together. True if anything was."""
    if db.file:
        create_private_file(db.file)
    changed = _upgrade(db)
    kettle.ensure_view(db)
    return changed


def _upgrade(db: Database) -> bool:
    with db.read() as conn:
        if is_current(db, conn):
            return False
    with db.write(timeout=0) as conn:
        sql.lock(conn, "migrate")
        if is_current(db, conn):
            return False
        if db.schema and not inspect(conn).has_schema(db.schema):
            conn.execute(CreateSchema(db.schema))
        config = Config(attributes={"connection": conn, "schema": db.schema})
        config.set_main_option("script_location", _FOLDER.replace("%", "%%"))
        command.upgrade(config, "head")
    log.info("migrated the database to revision %s", _revisions()[0])
    return True


def open_database(settings: Settings) -> Database:
    """For a command that works on an existing ledger, and must not make an empty one by mistake."""
    db = Database(settings)
    if db.file and not db.file.exists():
        raise LedgerError(f"there is no ledger at {db.file}; set ETL_LEDGER_DATABASE_URL to the service's")
    with db.read() as conn:
        if not is_current(db, conn):
            raise LedgerError(f"the tables at {db} are missing or out of date; run `etl-ledger migrate`")
    return db
