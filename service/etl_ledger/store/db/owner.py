"""Make things as the role that owns the ledger, though a superuser runs the migration."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, text

from etl_ledger.store.db import sql
from etl_ledger.store.db.revisions import VERSION_TABLE

_OTHER_OWNER = text(
    "SELECT pg_get_userbyid(relowner), current_setting('role') FROM pg_class WHERE oid = to_regclass(:table)"
    " AND pg_get_userbyid(relowner) <> current_user AND pg_has_role(relowner, 'MEMBER')"
)
# "$user" in the search path would come to mean another schema.
_KEEP_PATH = text(
    "SELECT set_config('search_path', string_agg(quote_ident(name), ','), true)"
    " FROM unnest(current_schemas(false)) name"
)
_SET_ROLE = text("SELECT set_config('role', :role, true)")


@contextmanager
def as_owner(conn: Connection) -> Iterator[None]:
    """It changes nothing for the owner itself, or for a role that may not act as it."""
    table = {"table": sql.qualified(conn, VERSION_TABLE)}
    found = conn.execute(_OTHER_OWNER, table).first() if sql.is_postgres(conn) else None
    if found:
        conn.execute(_KEEP_PATH)
        conn.execute(_SET_ROLE, {"role": found[0]})
    yield
    if found:
        conn.execute(_SET_ROLE, {"role": found[1]})
