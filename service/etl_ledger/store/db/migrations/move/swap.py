"""Put the views in the place of the old tables, in one transaction, with all that users have on them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, exc, text

from etl_ledger.store.db import privileges, sql
from etl_ledger.store.db.migrations import narrow_0002
from etl_ledger.store.db.migrations.move import VIEWS, obstacles, set_aside, users_views
from etl_ledger.store.db.migrations.move.users_views import View, run
from etl_ledger.store.db.owner import as_owner

log = logging.getLogger(__name__)

# SQLSTATE classes that are about the statement itself, and not about locks, the connection or the disk.
_OWN_FAULTS = ("0A", "21", "22", "23", "2B", "2F", "3F", "42", "P0")


def rehearse(conn: Connection) -> None:
    """Raises LedgerError now for whatever would stop the swap later, such as a view that needs the primary key."""
    with conn.begin_nested() as savepoint:
        (_on_postgres if sql.is_postgres(conn) else _on_sqlite)(conn)
        savepoint.rollback()


def swap(conn: Connection) -> None:
    """On SQLite it leaves the old tables, set aside, to be emptied in chunks."""
    obstacles.check(conn)
    dropped = obstacles.users_indexes(conn)
    if sql.is_postgres(conn):
        for view in _on_postgres(conn):
            _refresh(conn, view)
    else:
        _on_sqlite(conn)
    for definition in dropped:
        log.warning("your index was dropped with the table that it was on: %s", definition)


def _on_sqlite(conn: Connection) -> None:
    run(conn, "DELETE FROM sqlite_sequence WHERE name = 'reject_rows'")
    run(conn, "INSERT INTO sqlite_sequence SELECT 'reject_rows', seq FROM sqlite_sequence WHERE name = 'rejects'")
    run(conn, "PRAGMA legacy_alter_table = ON")  # or users' views would follow the tables to their new names
    try:
        run(conn, *(f"ALTER TABLE {table} RENAME TO {set_aside(table)}" for table in VIEWS))
    finally:
        run(conn, "PRAGMA legacy_alter_table = OFF")
    narrow_0002.add_views(conn)
    # SQLite reads a view's text anew each time, so a new column can break one that has `SELECT *` or a join.
    failures = []
    for name in conn.scalars(text("SELECT name FROM sqlite_master WHERE type = 'view' ORDER BY name")).all():
        try:
            run(conn, f"SELECT * FROM {sql.qualified(conn, name)} LIMIT 0")
        except exc.OperationalError as error:
            failures.append(f"the view {name} ({error.orig})")
    obstacles.refuse(failures)


def _on_postgres(conn: Connection) -> list[View]:
    """Gives the materialized views that must be filled again."""
    # 1. Note how everything is defined, while the names still mean the old tables.
    theirs = [view for view in users_views.find(conn) if view.must_change]
    remade = [view for view in theirs if view.materialized]
    names = [*(sql.qualified(conn, table) for table in VIEWS), *(view.name for view in remade)]
    extras = {name: users_views.grants_and_comments(conn, name) for name in names}
    for view in remade:
        extras[view.name] += users_views.indexes(conn, view.name)
    _continue_ids(conn)

    # 2. Set the old tables aside, and make our views.
    with as_owner(conn):
        run(conn, *(f"ALTER TABLE {sql.qualified(conn, table)} RENAME TO {set_aside(table)}" for table in VIEWS))
        narrow_0002.add_views(conn)

    # 3. Point theirs at ours. A plain view is changed in place, and so keeps its grants and the views above it.
    failures: list[str] = []
    for view in theirs:
        with _noting_failure(conn, failures, f"the view {view.name}"):
            run(conn, *_pointed_anew(view))
    obstacles.refuse(failures)

    # 4. Drop what was set aside, and give its grants, comments and indexes to what took its place.
    with _noting_failure(conn, failures, "what depends on the old tables"):
        if remade:
            run(conn, f"DROP MATERIALIZED VIEW {', '.join(f'{view.schema}.{_aside(view)}' for view in remade)}")
        run(conn, f"DROP TABLE {', '.join(sql.qualified(conn, set_aside(table)) for table in VIEWS)}")
    obstacles.refuse(failures)
    for name, statements in extras.items():
        privileges.revoke_defaults(conn, name)
        run(conn, *statements)
    return [view for view in remade if view.populated]


def _continue_ids(conn: Connection) -> None:
    """From the old sequence and not from the highest id, which a purge may have removed."""
    find = text("SELECT pg_get_serial_sequence(:table, 'id')")
    old, new = (conn.scalar(find, {"table": sql.qualified(conn, table)}) for table in ("rejects", "reject_rows"))
    conn.execute(text(f"SELECT setval(:new, last_value, is_called) FROM {old}"), {"new": new})


def _aside(view: View) -> str:
    return f"etl_ledger_replaced_{view.oid}"


def _pointed_anew(view: View) -> list[str]:
    if not view.materialized:
        return [f"CREATE OR REPLACE VIEW {view.name}{view.definition}"]
    return [
        f"ALTER MATERIALIZED VIEW {view.name} RENAME TO {_aside(view)}",
        f"CREATE MATERIALIZED VIEW {view.name}{view.definition} WITH NO DATA",  # a refresh runs as its owner
        f"ALTER MATERIALIZED VIEW {view.name} OWNER TO {view.owner}",
    ]


def _refresh(conn: Connection, view: View) -> None:
    """One that cannot be filled stays unpopulated, which PostgreSQL tells whoever reads it."""
    try:
        with conn.begin_nested():
            run(conn, "SET LOCAL enable_seqscan TO DEFAULT", f"REFRESH MATERIALIZED VIEW {view.name}")
    except exc.DBAPIError as error:
        state = _own_fault(error).sqlstate  # its message may quote a row
        log.warning("the materialized view %s could not be filled (SQLSTATE %s); mend and refresh it", view.name, state)


@contextmanager
def _noting_failure(conn: Connection, failures: list[str], subject: str) -> Iterator[None]:
    try:
        with conn.begin_nested():
            yield
    except exc.DBAPIError as error:
        said = _own_fault(error)
        failures.append(f"{subject} ({' '.join((said.message_detail or said.message_primary).split())})")


def _own_fault(error: exc.DBAPIError) -> Any:
    """What the server said. It raises any other error again."""
    cause: Any = error.orig
    if not (cause.sqlstate or "").startswith(_OWN_FAULTS):
        raise error
    return cause.diag
