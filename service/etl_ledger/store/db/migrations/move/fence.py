"""Keep the first release from writing to an upgraded database. Its replicas do not look at the revision as they go.

They take a broken constraint or a trigger's own error for an event's fault, and would make it a dead letter. So these
triggers fail in a way that they take for an outage: they then look at the revision, and stop.
"""

from sqlalchemy import Connection

from etl_ledger.store.db import revisions, sql
from etl_ledger.store.db.migrations.move import VIEWS

NAME = "etl_ledger_fence"

# Each of that release's write transactions changes one of these.
_TABLES = ("kafka_offsets", "job_control", "dead_letters", "audit_log", "purges", "erasures")
# Its write transactions set the first and not the second. What a person runs by hand sets neither.
_IS_FIRST_RELEASE = (
    "current_setting('enable_seqscan') = 'off'"
    f" AND coalesce(current_setting('{revisions.POSTGRES_SETTING}', true), '') = ''"
)
_CHANGES = ("INSERT", "UPDATE", "DELETE")


def wait_for_writers(conn: Connection) -> None:
    """Its write batches begin by sharing this lock. They queue here, and so do not deadlock with the migration."""
    sql.lock(conn, "removal")


def put_up(conn: Connection) -> None:
    run = conn.exec_driver_sql
    if not sql.is_postgres(conn):
        for table in (*_TABLES, *VIEWS):
            for change in _CHANGES:  # a statement cannot even be prepared where the function is unknown
                body = f"SELECT {revisions.SQLITE_FUNCTION}() WHERE 0;"
                run(f"CREATE TRIGGER {NAME}_{table}_{change.lower()} BEFORE {change} ON {table} BEGIN {body} END")
        return
    function = sql.qualified(conn, NAME)
    run(
        f"CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        " RAISE object_not_in_prerequisite_state USING MESSAGE = 'a newer etl-ledger is taking over this table'; END $$"
    )
    for table in (*_TABLES, *VIEWS):
        only = "" if table in VIEWS else f"WHEN ({_IS_FIRST_RELEASE})"  # the copy would miss anyone's change
        run(
            f"CREATE TRIGGER {NAME} BEFORE {' OR '.join(_CHANGES)} OR TRUNCATE ON {sql.qualified(conn, table)}"
            f" FOR EACH STATEMENT {only} EXECUTE FUNCTION {function}()"
        )
