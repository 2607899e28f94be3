"""Full loads behind a view that shows the last good one.

The view reads the current load id from a table, so a switch is one UPDATE. It takes no lock that a reader
waits for, and leaves the view's grants and dependants alone.
"""

from dataclasses import replace
from typing import Unpack

from sqlalchemy import BigInteger, Column, Connection, Integer, MetaData, Table, Text, func, inspect, select

from etl_ledger.errors import LedgerError
from etl_ledger.load.dialects import database as db
from etl_ledger.load.dialects.locks import lock_for_transaction
from etl_ledger.load.engine.keys import KeyColumns
from etl_ledger.load.engine.loader import loading
from etl_ledger.load.engine.source_rows import Source, load_all, open_rows, verify_full
from etl_ledger.load.engine.tickets import drop_tickets
from etl_ledger.load.options import LoadOptions, Options
from etl_ledger.load.outcomes import Loaded
from etl_ledger.producer.run import Run


def _pointers(schema: str | None) -> Table:
    return Table(
        "etl_ledger_snapshots",
        MetaData(),
        Column("table_name", Text, primary_key=True),
        Column("current_load_id", BigInteger),
        Column("prior_load_id", BigInteger),
        Column("withdrawn_load_id", BigInteger),  # rolled back, and kept for inspection until the next load
        schema=schema,
    )


def load_snapshot(
    run: Run,
    database: db.Database,
    target: db.TableName,
    rows: Source,
    *,
    view: str,
    load_id_column: str = "load_id",
    allow_empty: bool = False,
    expected_rows: int | None = None,
    **options: Unpack[LoadOptions],
) -> Loaded:
    """Write all rows under a new load id, then switch `view` to them, and keep the snapshot before."""
    given = Options.of(options)
    given, why = replace(given, dataset=given.dataset or view), "a snapshot would show only the repaired rows"
    with loading(run, database, target, given, not_in_repair=why) as loader:
        table = loader.target.stored
        pointers = _pointers(table.schema)
        loader.key = KeyColumns(name for name in loader.key.names if name != load_id_column)
        db.create_if_missing(loader.engine, pointers)
        with loader.transaction(full=True) as conn:
            lock_for_transaction(conn, "snapshot", table.name)
            _check_table(conn, table, load_id_column)
            _make_view(conn, view, table, load_id_column, pointers)
            load_id, own = table.c[load_id_column], pointers.c.table_name == table.name
            if not conn.execute(select(pointers).where(own)).first():
                conn.execute(pointers.insert().values(table_name=table.name))
            _, current, prior, withdrawn = conn.execute(select(pointers).where(own)).one()
            highest = conn.scalar(select(func.max(load_id)))
            new = loader.shaper.stamps[load_id_column] = 1 + max(n or 0 for n in (highest, current, prior, withdrawn))

            with open_rows(conn, loader, rows) as stream:
                load_all(loader, stream, expected_rows)
            verify_full(conn, loader, allow_empty, load_id == new)

            conn.execute(table.delete().where(load_id.in_([n for n in (prior, withdrawn) if n is not None])))
            switch = pointers.update().where(own)
            conn.execute(switch.values(current_load_id=new, prior_load_id=current, withdrawn_load_id=None))
    return loader.counts


def roll_back_snapshot(database: db.Database, target: db.TableName) -> int:
    """Show the prior snapshot of the table again, and give its load id."""
    schema, name = db.split(target)
    pointers = _pointers(schema)
    c = pointers.c
    with db.engine_for(database) as engine, db.transaction(engine) as conn:
        drop_tickets(conn, schema, name)
        lock_for_transaction(conn, "snapshot", name)
        found = db.exists(conn, pointers) and conn.execute(select(pointers).where(c.table_name == name)).first()
        if not found:
            raise LedgerError(f"{db.full_name(target)} has no snapshots: name the table that is loaded, not its view")
        if found.prior_load_id is None:
            raise LedgerError(f"{db.full_name(target)} has no prior snapshot to go back to: load it again")
        back = {"current_load_id": c.prior_load_id, "prior_load_id": None, "withdrawn_load_id": c.current_load_id}
        conn.execute(pointers.update().where(c.table_name == name).values(back))
        return int(found.prior_load_id)


def _check_table(conn: Connection, table: Table, load_id: str) -> None:
    if load_id not in table.c or not isinstance(table.c[load_id].type, Integer):
        raise LedgerError(f"{table.fullname} needs an integer column {load_id!r}, or name another as load_id_column")
    if db.is_sqlite(conn):
        listing = """SELECT 1 FROM pragma_index_list(?1, ?2) l WHERE l."unique" AND NOT EXISTS
            (SELECT 1 FROM pragma_index_info(l.name, ?2) i WHERE i.name = ?3)"""
        lacking = bool(conn.exec_driver_sql(listing, (table.name, table.schema, load_id)).first())
    else:
        indexes = inspect(conn).get_indexes(table.name, table.schema)
        lacking = any(index["unique"] and load_id not in index["column_names"] for index in indexes)
    if lacking or (table.primary_key and load_id not in table.primary_key.columns):
        raise LedgerError(f"add {load_id} to each unique key of {table.fullname}, or two snapshots cannot share it")


def _make_view(conn: Connection, view: str, table: Table, load_id: str, pointers: Table) -> None:
    schema, name = db.split(view)
    schema = schema or table.schema
    condition = (
        f"{db.quoted(load_id)} = (SELECT current_load_id FROM {db.quoted(pointers.schema, pointers.name)}"
        f" WHERE table_name = {db.literal(table.name)})"
    )
    inspector = inspect(conn)
    if not inspector.has_table(name, schema):
        columns = ", ".join(db.quoted(column.name) for column in table.c if column.name != load_id)
        source = db.quoted(table.schema, table.name)
        db.execute(conn, f"CREATE VIEW {db.quoted(schema, name)} AS SELECT {columns} FROM {source} WHERE {condition}")
        return
    definition = inspector.get_view_definition(name, schema) if name in inspector.get_view_names(schema) else ""
    if pointers.name not in definition or db.literal(table.name) not in definition:
        raise LedgerError(f"{view} exists and would not follow the snapshots: make it a view WHERE {condition}")
