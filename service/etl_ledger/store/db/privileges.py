"""Who may read a table of rejected rows that the service has just made, on PostgreSQL."""

from sqlalchemy import Connection, text

GRANTEE = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"
_REVOKES = f"""
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', c.oid::regclass, {GRANTEE}) FROM pg_class c, aclexplode(relacl)
    WHERE c.oid IN (SELECT to_regclass(:name) UNION SELECT relid FROM pg_partition_tree(to_regclass(:name)))
        AND grantee <> relowner AND grantee NOT IN (
            SELECT readers.grantee FROM pg_class, aclexplode(relacl) readers
            WHERE oid = to_regclass(:readers_of) AND readers.privilege_type = 'SELECT')"""


def revoke_defaults(conn: Connection, name: str, *, but_for_readers_of: str | None = None) -> None:
    """Default privileges would open a new table, and its partitions, to roles that had been kept from the old one."""
    for statement in conn.scalars(text(_REVOKES), {"name": name, "readers_of": but_for_readers_of}).all():
        conn.exec_driver_sql(statement, execution_options={"no_parameters": True})
