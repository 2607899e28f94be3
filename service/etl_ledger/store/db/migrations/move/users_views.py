"""Users' views, grants and comments on PostgreSQL, where they belong to a table itself and not to its name."""

from typing import NamedTuple

from sqlalchemy import Connection, text

from etl_ledger.store.db import sql
from etl_ledger.store.db.migrations.move import VIEWS
from etl_ledger.store.db.privileges import GRANTEE

# Views can be made to read each other in a circle, so the depth has a limit.
_FIND = """
    WITH RECURSIVE above (oid, depth, must_change, is_replaced) AS (
        SELECT oid, 0, true, true FROM pg_class WHERE oid IN (to_regclass(:rejects), to_regclass(:bad_records))
        UNION
        SELECT view.oid, depth + 1, is_replaced, is_replaced AND view.relkind = 'm'
        FROM above
        JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = above.oid
        JOIN pg_rewrite rule ON classid = 'pg_rewrite'::regclass AND rule.oid = objid AND rulename = '_RETURN'
        JOIN pg_class view ON view.oid = ev_class AND view.oid <> above.oid
        WHERE depth < 100
    )
    SELECT c.oid, format('%I.%I', nspname, relname), quote_ident(nspname), relowner::regrole::text,
        pg_has_role(relowner, 'USAGE'), must_change, relkind = 'm', relispopulated,
        concat(
            (SELECT ' USING ' || quote_ident(amname) FROM pg_am WHERE oid = relam),
            (SELECT ' WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')'
                FROM pg_options_to_table(reloptions)),
            (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = reltablespace),
            ' AS ', rtrim(pg_get_viewdef(c.oid), ';'))
    FROM (SELECT oid, max(depth) AS depth, bool_or(must_change) AS must_change FROM above GROUP BY oid) AS found
    JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    WHERE depth > 0 ORDER BY depth, 2"""

_GRANTS_AND_COMMENTS = f"""
    WITH own AS (
        SELECT c.*, format('%I.%I', nspname, relname) AS name
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass(:name)
    ), parts AS (
        SELECT NULL AS attname, relacl AS acl, obj_description(oid, 'pg_class') AS comment FROM own
        UNION ALL
        SELECT quote_ident(attname), attacl, col_description(attrelid, attnum) FROM own
        JOIN pg_attribute ON attrelid = own.oid AND attnum > 0 AND NOT attisdropped
    )
    SELECT format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || attname || ')', name, {GRANTEE},
        CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
    FROM own, parts, aclexplode(acl) WHERE grantee <> relowner
    UNION ALL
    SELECT format('COMMENT ON %s %s%s IS %L',
        CASE WHEN attname IS NOT NULL THEN 'COLUMN' WHEN relkind = 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END,
        name, '.' || attname, comment)
    FROM own, parts WHERE comment IS NOT NULL"""
_INDEXES = """
    SELECT statement FROM pg_index, LATERAL (VALUES
        (1, pg_get_indexdef(indexrelid)),
        (2, format('COMMENT ON INDEX %s IS %L', indexrelid::regclass, obj_description(indexrelid, 'pg_class')))
    ) AS each_index (position, statement)
    WHERE indrelid = to_regclass(:name) ORDER BY position"""


class View(NamedTuple):
    """Names are quoted for SQL."""

    oid: int
    name: str
    schema: str
    owner: str
    is_ours: bool
    must_change: bool  # it reads an old table, or a materialized view that must be made again
    materialized: bool
    populated: bool
    definition: str  # what follows the name in its CREATE


def find(conn: Connection) -> list[View]:
    """Every view above the old tables, each after those that it reads."""
    return [View(*row) for row in conn.execute(text(_FIND), {name: sql.qualified(conn, name) for name in VIEWS})]


def grants_and_comments(conn: Connection, name: str) -> list[str]:
    """The statements that give them to the view that will have this name."""
    return list(conn.scalars(text(_GRANTS_AND_COMMENTS), {"name": name}))


def indexes(conn: Connection, name: str) -> list[str]:
    return list(conn.scalars(text(_INDEXES), {"name": name}))


def run(conn: Connection, *statements: str) -> None:
    """They hold users' own text, in which a % is no parameter."""
    for statement in statements:
        conn.exec_driver_sql(statement, execution_options={"no_parameters": True})
