"""`load_rows`: a load in one transaction."""

from typing import Unpack

from sqlalchemy import Connection

from etl_ledger.errors import LedgerError
from etl_ledger.load.dialects.database import Database, TableName, execute, is_sqlite
from etl_ledger.load.engine.loader import Loader, loading
from etl_ledger.load.engine.source_rows import Source, load_all, open_rows, verify_full
from etl_ledger.load.options import LoadOptions, Options
from etl_ledger.load.outcomes import Loaded
from etl_ledger.producer.run import Run


def load_rows(
    run: Run,
    database: Database,
    target: TableName,
    rows: Source,
    *,
    replace: bool = False,
    allow_empty: bool = False,
    expected_rows: int | None = None,
    **options: Unpack[LoadOptions],
) -> Loaded:
    """Add rows to a table in one transaction, and report those that fail a check or that the database refuses.

    `rows` is any iterable of rows with named columns, a frame, or a query on the same database. With `replace`
    it is a full load, and takes the place of the table's rows. docs/load.md has the options.
    """
    why = "replace=True would leave only the repaired rows in the table" if replace else None
    with (
        loading(run, database, target, Options.of(options), not_in_repair=why) as loader,
        loader.transaction(full=replace) as conn,
    ):
        if replace:
            _prepare_to_empty(conn, loader)
        with open_rows(conn, loader, rows, ahead=replace) as stream:
            if replace:
                conn.execute(loader.target.stored.delete())
            load_all(loader, stream, expected_rows)
        if replace:
            verify_full(conn, loader, allow_empty)
    return loader.counts


def _prepare_to_empty(conn: Connection, loader: Loader) -> None:
    target = loader.target
    if child := target.changed_by_delete(conn):
        raise LedgerError(f"replacing {target.name} would change {child} through its ON DELETE rule: use a snapshot")
    if not is_sqlite(conn):
        # Readers go on, and see the old rows; TRUNCATE would hold them up.
        execute(conn, f"LOCK TABLE {target.sql_name} IN SHARE ROW EXCLUSIVE MODE")
        # Other tables' rows lack their parents only until the new ones are in.
        if waiting := target.deferrable_references_to_it(conn):
            execute(conn, f"SET CONSTRAINTS {', '.join(waiting)} DEFERRED")
