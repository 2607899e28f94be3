"""What a load must know of the table that it writes to."""

from itertools import groupby
from typing import NamedTuple

from sqlalchemy import Column, Connection, Table, text
from sqlalchemy.dialects.postgresql import DOMAIN

from etl_ledger.load.dialects.database import TableName, full_name, is_sqlite, quoted, reflect
from etl_ledger.load.values.column_types import is_own_type


class Reference(NamedTuple):
    """A foreign key."""

    columns: list[str]
    parent: str
    parent_columns: list[str]


class Target:
    def __init__(self, conn: Connection, name: TableName) -> None:
        self.name = full_name(name)
        self.stored = reflect(conn, name)
        self.table = name if isinstance(name, Table) else self.stored
        self.sql_name = quoted(self.table.schema, self.table.name)
        self.columns = set(self.table.c.keys())
        # Only SQLAlchemy's own INSERT applies these.
        self.has_python_side = self.table is not self.stored and any(map(_has_python_side, self.table.c))
        # COPY ignores rules, and refuses views and row security.
        plain = "SELECT relkind IN ('r', 'p') AND NOT (relhasrules OR relrowsecurity) FROM pg_class"
        self.takes_copy = conn.dialect.driver == "psycopg" and bool(
            conn.scalar(text(plain + " WHERE oid = to_regclass(:name)"), {"name": self.sql_name})
        )
        self.references = self._sqlite_references(conn) if is_sqlite(conn) else self._references_to_itself()
        self.self_references = [ref for ref in self.references if ref.parent.lower() == self.table.name.lower()]
        # The columns for which no value is the same as NULL. A view hides its table's defaults.
        self.without_default = {
            column.name
            for column in self.stored.c
            if (self.takes_copy or self.stored.primary_key) and not self.has_python_side
            if not (column.server_default or column.primary_key or isinstance(column.type, DOMAIN))
        }

    def _references_to_itself(self) -> list[Reference]:
        found = []
        for constraint in self.stored.foreign_key_constraints:
            parents = [element.target_fullname.rsplit(".", 1) for element in constraint.elements]
            if parents[0][0] in (self.stored.fullname, self.stored.name):
                found.append(Reference(list(constraint.column_keys), self.stored.name, [end for _, end in parents]))
        return found

    def _sqlite_references(self, conn: Connection) -> list[Reference]:
        listing = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?, ?) ORDER BY id, seq'
        key = "SELECT name FROM pragma_table_info(?, ?) WHERE pk ORDER BY pk"
        found = []
        parts = conn.exec_driver_sql(listing, (self.table.name, self.table.schema)).all()
        for (_, parent), group in groupby(parts, lambda part: (part[0], part[1])):
            own, theirs = zip(*(part[2:] for part in group), strict=True)
            named = theirs if all(theirs) else conn.exec_driver_sql(key, (parent, self.table.schema)).scalars()
            found.append(Reference(list(own), parent, list(named)))
        return found

    def makes_value_of(self, name: str) -> bool:
        column = self.stored.c[name]
        return bool(column.server_default) or column is self.stored.autoincrement_column

    def deferrable_references_to_it(self, conn: Connection) -> list[str]:
        """Other tables' foreign keys that can wait for the commit, by their SQL names."""
        query = """SELECT nspname, conname FROM pg_constraint JOIN pg_namespace n ON n.oid = connamespace
            WHERE confrelid = to_regclass(:name) AND conrelid <> confrelid AND condeferrable AND conparentid = 0
            AND has_schema_privilege(n.oid, 'USAGE')"""
        return [quoted(*name) for name in conn.execute(text(query), {"name": self.sql_name})]

    def changed_by_delete(self, conn: Connection) -> str | None:
        """Another table that would lose rows or references if this one were emptied."""
        if is_sqlite(conn):
            query = f"""SELECT t.name FROM {quoted(self.table.schema, "sqlite_master")} t,
                pragma_foreign_key_list(t.name, ?2) f WHERE t.type = 'table' AND f."table" = ?1 COLLATE NOCASE
                AND t.name <> ?1 COLLATE NOCASE AND f.on_delete NOT IN ('NO ACTION', 'RESTRICT')"""
            return conn.exec_driver_sql(query, (self.table.name, self.table.schema)).scalar()
        query = """SELECT CAST(CAST(conrelid AS regclass) AS text) FROM pg_constraint WHERE conparentid = 0
            AND confrelid = to_regclass(:name) AND conrelid <> confrelid AND confdeltype IN ('c', 'n', 'd')"""
        return conn.execute(text(query), {"name": self.sql_name}).scalar()


def _has_python_side(column: Column[object]) -> bool:
    return is_own_type(column.type) or column.default is not None or column.key != column.name
