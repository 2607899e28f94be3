"""What users have put on the old tables that a view cannot have, or that our role may not change."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, inspect, text

from etl_ledger.errors import LedgerError
from etl_ledger.store import views
from etl_ledger.store.db import sql
from etl_ledger.store.db.migrations.move import VIEWS, fence, users_views

_OUR_INDEXES = ("rejects_group", "rejects_identity", "rejects_key", "rejects_time", "bad_records_state")
_TABLES = "to_regclass(:rejects), to_regclass(:bad_records)"

_ATTACHED = f"""
    SELECT pg_describe_object(classid, objid, 0) FROM pg_depend d
    WHERE deptype IN ('n', 'a')
        AND (refclassid = 'pg_class'::regclass AND refobjid IN ({_TABLES})
            OR refclassid = 'pg_type'::regclass AND refobjid IN (SELECT reltype FROM pg_class WHERE oid IN ({_TABLES})))
        AND CASE classid::regclass::text
            WHEN 'pg_class' THEN (SELECT relkind NOT IN ('i', 'S') FROM pg_class WHERE oid = objid)
            WHEN 'pg_constraint' THEN (SELECT contype NOT IN ('p', 'n') FROM pg_constraint WHERE oid = objid)
            WHEN 'pg_rewrite' THEN (SELECT rulename <> '_RETURN' FROM pg_rewrite WHERE oid = objid)
            WHEN 'pg_trigger' THEN (SELECT tgname <> '{fence.NAME}' FROM pg_trigger WHERE oid = objid)
            ELSE classid::regclass::text NOT IN ('pg_attrdef', 'pg_publication_rel', 'pg_statistic_ext') END
    UNION SELECT format('publication %I of table %I', pubname, tablename) FROM pg_publication_tables
        JOIN pg_namespace n ON nspname = schemaname JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
        WHERE c.oid IN ({_TABLES})
    UNION SELECT format('row-level security on table %I', relname) FROM pg_class
        WHERE oid IN ({_TABLES}) AND relrowsecurity
    UNION SELECT pg_describe_object(classid, objid, 0) || ', which reads jobs.last_started_at'
        FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE refobjid = to_regclass(:jobs) AND attname = 'last_started_at' AND deptype = 'n'
    ORDER BY 1"""
_SQLITE_ATTACHED = f"""
    SELECT 'trigger ' || name || ' on table ' || tbl_name FROM sqlite_master
        WHERE type = 'trigger' AND lower(tbl_name) IN {VIEWS} AND name NOT LIKE '{fence.NAME}%'
    UNION SELECT 'a foreign key on table ' || name FROM sqlite_master, pragma_foreign_key_list(name)
        WHERE type = 'table' AND lower("table") IN {VIEWS}
    UNION SELECT 'the view ' || name || ', which reads jobs.last_started_at' FROM sqlite_master
        WHERE type = 'view' AND instr(lower(sql), 'last_started_at')
    ORDER BY 1"""


def _names(conn: Connection) -> dict[str, str]:
    return {name: sql.qualified(conn, name) for name in (*VIEWS, "jobs")}


def check(conn: Connection) -> None:
    """Raises LedgerError, which names each obstacle and the way through."""
    postgres = sql.is_postgres(conn)
    attached = list(conn.scalars(text(_ATTACHED if postgres else _SQLITE_ATTACHED), _names(conn)))
    not_ours = [view for view in users_views.find(conn) if view.must_change and not view.is_ours] if postgres else []
    refuse([*attached, *_added_columns(conn)], [f"{view.name} (owned by {view.owner})" for view in not_ours])


def refuse(must_go: Sequence[str], not_ours: Sequence[str] = ()) -> None:
    ways = []
    if must_go:
        ways.append(f"These cannot be kept, so drop them first: {'; '.join(must_go)}.")
    if not_ours:
        ways.append(
            f"This role may not point these views at them: {'; '.join(not_ours)}. Run `etl-ledger migrate` once as a"
            " superuser, with the service's other settings, or drop the views and make them again afterwards."
        )
    if ways:
        raise LedgerError(
            f"the upgrade turns the tables rejects and bad_records into views, and has left them as they are."
            f" {' '.join(ways)} See docs/upgrade.md"
        )


def _added_columns(conn: Connection) -> Iterator[str]:
    schema = conn.get_execution_options().get("schema_translate_map", {}).get(None)
    for table in VIEWS:
        ours = {*views.metadata.tables[table].c.keys(), "last_event_id"}
        for column in inspect(conn).get_columns(table, schema):
            if column["name"] not in ours:
                yield f"column {column['name']} of table {table}"


def users_indexes(conn: Connection) -> list[str]:
    """The definition of each."""
    query = (
        "SELECT pg_get_indexdef(indexrelid) FROM pg_index JOIN pg_class ON oid = indexrelid"
        f" WHERE indrelid IN ({_TABLES}) AND NOT indisprimary AND relname NOT IN {_OUR_INDEXES}"
        if sql.is_postgres(conn)
        else f"SELECT sql FROM sqlite_master WHERE type = 'index' AND lower(tbl_name) IN {VIEWS}"
        f" AND sql IS NOT NULL AND name NOT IN {_OUR_INDEXES}"
    )
    return list(conn.scalars(text(query), _names(conn)))
