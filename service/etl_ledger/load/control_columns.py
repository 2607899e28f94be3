"""The control columns that say how far a restartable load has come, in the staging table or beside it."""

from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple

import sqlalchemy
from sqlalchemy import JSON, Column, ColumnElement, Connection, DateTime, Engine, MetaData, Table, Text, func, select
from sqlalchemy.types import NullType, TypeEngine

from etl_ledger.errors import LedgerError
from etl_ledger.load.dialects import database as db
from etl_ledger.load.dialects.locks import lock_for_transaction
from etl_ledger.load.dialects.query_rows import ExactRow, QueryRow, query_rows
from etl_ledger.load.engine.column_names import matching_name
from etl_ledger.load.outcomes import LoadFailed

CONTROL: dict[str, TypeEngine[Any]] = {
    "etl_run_id": Text(),
    "etl_loaded_at": DateTime(timezone=True),
    "etl_status": Text(),
}
LOADED, FLAGGED, FILTERED, WAITING, REPAIRED = "LOADED", "FLAGGED", "FILTERED", "WAITING", "REPAIRED"

RowKey = tuple[Any, ...]
Where = list[ColumnElement[bool]]


class Claim(NamedTuple):
    last: RowKey
    rejected_before: list[RowKey]


def add_control_columns(database: db.Database, staging: db.TableName) -> None:
    """Give a staging table those of etl_run_id, etl_loaded_at and etl_status that it lacks."""
    with db.engine_for(database) as engine, db.transaction(engine) as conn:
        lock_for_transaction(conn, "create", db.split(staging)[1])
        table = db.reflect(conn, staging)
        for name, kind in CONTROL.items():
            if name not in table.c:
                where = db.quoted(table.schema, table.name)
                db.execute(conn, f"ALTER TABLE {where} ADD COLUMN {name} {kind.compile(conn.dialect)}")


def _untyped(table: Table, *, sqlite: bool) -> sqlalchemy.TableClause:
    """Values go as the driver has them: a key must come back unchanged, and a bad date must get to be rejected."""
    kinds = {c.name: CONTROL.get(c.name, c.type if sqlite and isinstance(c.type, JSON) else None) for c in table.c}
    return sqlalchemy.table(table.name, *(sqlalchemy.column(*item) for item in kinds.items()), schema=table.schema)


class Staging:
    def __init__(
        self, engine: Engine, name: db.TableName, key: list[str], side_table: db.TableName | None, zone: tzinfo | None
    ) -> None:
        self._zone = zone
        with db.transaction(engine) as conn:
            source = db.reflect(conn, name)
            self.key = [matching_name(source.c.keys(), one) for one in key] or source.primary_key.columns.keys()
            if not self.key or not set(self.key) <= set(source.c.keys()):
                raise LedgerError(f"give {source.fullname} a primary key, or name its unique columns as staging_key")
            self._source = self._control = _untyped(source, sqlite=db.is_sqlite(conn))
            self._check_key(conn, source)
        self.full_name = source.fullname
        if side_table is not None:
            source = _side_table(engine, side_table, [source.c[name] for name in self.key])
            self._control = _untyped(source, sqlite=db.is_sqlite(conn))
        if not {*CONTROL, *self.key} <= set(source.c.keys()):
            raise LedgerError(f"{source.fullname} lacks control columns: call add_control_columns or name a side_table")
        self.name = source.name
        self._keys = [self._control.c[name] for name in self.key]
        c = self._control.c
        self._pending: Where = [c.etl_loaded_at.is_(None), c.etl_status.is_distinct_from(FILTERED)]
        self._same_key = sqlalchemy.and_(*(c[name] == self._source.c[name] for name in self.key))
        if side_table is not None:
            self._pending.append(sqlalchemy.exists().where(self._same_key).correlate(self._control))
            with db.transaction(engine) as conn:
                self.lock_for_transaction(conn)
                new = select(*(self._source.c[name] for name in self.key))
                new = new.where(~sqlalchemy.exists().where(self._same_key).correlate(self._source))
                conn.execute(self._control.insert().from_select(self.key, new))

    def _check_key(self, conn: Connection, source: Table) -> None:
        """A row with no key would never be loaded, and one that shares its key could be marked unread."""
        keys = [self._source.c[name] for name in self.key]
        faults = []
        if any(source.c[name].nullable for name in self.key):
            faults.append(select(*keys).where(sqlalchemy.or_(*(key.is_(None) for key in keys))))
        if set(self.key) != set(source.primary_key.columns.keys()):
            faults.append(select(*keys).group_by(*keys).having(func.count() > 1))
        if any(list(query_rows(conn, query.limit(1))) for query in faults):
            raise LedgerError(f"({', '.join(self.key)}) is empty or repeated in {source.fullname}: use a unique key")

    def lock_for_transaction(self, conn: Connection) -> None:
        lock_for_transaction(conn, "staging", self.name)

    def count(self, conn: Connection) -> int:
        return conn.execute(select(func.count()).select_from(self._source)).scalar_one()

    def _between(self, after: RowKey | None, last: RowKey | None) -> Where:
        def row(key: RowKey) -> sqlalchemy.Tuple:
            return sqlalchemy.tuple_(*(sqlalchemy.bindparam(None, value, type_=NullType()) for value in key))

        keys = sqlalchemy.tuple_(*self._keys)
        return ([keys > row(after)] if after else []) + ([keys <= row(last)] if last else [])

    def claim(self, conn: Connection, run_id: str, after: RowKey | None, size: int) -> Claim | None:
        """Put the run's id and no status on the next rows. None if there are no more."""
        self.lock_for_transaction(conn)
        query = select(*self._keys).where(*self._pending, *self._between(after, None)).order_by(*self._keys)
        if not (keys := list(query_rows(conn, query.limit(size)))):
            return None
        last = self.key_of(keys[-1])
        claiming = self._control.update().where(*self._pending, *self._between(after, last))
        # A pending row's status is none, WAITING, or the code of its error.
        rejected = query.where(self._control.c.etl_status != WAITING, *self._between(None, last))
        rejected_before = [self.key_of(row) for row in query_rows(conn, rejected, zone=self._zone)]
        conn.execute(claiming.values(etl_run_id=run_id, etl_status=None))
        return Claim(last, rejected_before)

    def key_of(self, row: QueryRow) -> RowKey:
        """The row's key, in a form that can be bound as a parameter."""
        values, exact = row if isinstance(row, ExactRow) else (row, {})
        return tuple(exact[name].text if name in exact else values[name] for name in self.key)

    def in_flight(self, after: RowKey | None, last: RowKey) -> Where:
        """The claimed rows, by any run: of two loaders, the one that gets the lock first loads them."""
        c = self._control.c
        return [*self._between(after, last), c.etl_run_id.is_not(None), c.etl_status.is_(None)]

    def waiting(self) -> Where:
        return [self._control.c.etl_status == WAITING]

    def read(self, conn: Connection, where: Where) -> list[QueryRow]:
        """Lock the rows and read them."""
        self.lock_for_transaction(conn)
        query = self._rows(self._control.c.etl_loaded_at.is_(None), *where)
        # The advisory lock keeps other loaders out; the row locks keep out someone who is fixing a row.
        query = query.with_for_update() if self._control is self._source else query
        return list(query_rows(conn, query, zone=self._zone))

    def flagged(self, conn: Connection, after: RowKey | None, size: int) -> list[QueryRow]:
        """The next rows that were loaded in spite of a check."""
        query = self._rows(self._control.c.etl_status == FLAGGED, *self._between(after, None))
        return list(query_rows(conn, query.limit(size), zone=self._zone))

    def tried(self, conn: Connection, after: RowKey | None, size: int, *, in_flight: bool) -> list[QueryRow]:
        """The next rows that an earlier load has claimed, and left with an error or else with no status."""
        c = self._control.c
        status = c.etl_status.is_(None) if in_flight else c.etl_status != FILTERED
        query = self._rows(c.etl_run_id.is_not(None), c.etl_loaded_at.is_(None), status, *self._between(after, None))
        return list(query_rows(conn, query.limit(size), zone=self._zone))

    def _rows(self, *where: ColumnElement[bool]) -> sqlalchemy.Select[Any]:
        query = select(*(column for column in self._source.c if column.name not in CONTROL))
        query = query.where(*where).order_by(*self._keys)
        return query if self._control is self._source else query.where(self._same_key)

    def mark(
        self, conn: Connection, run_id: str, where: Where, count: int, unusual: Sequence[tuple[RowKey, str]]
    ) -> None:
        """Give the `unusual` rows their statuses, and the rest of the `count` that were read LOADED."""
        now = datetime.now(UTC)
        self._set_statuses(conn, run_id, unusual, now)
        rest = self._control.update().where(*self._pending, *where)
        marked = conn.execute(rest.values(etl_run_id=run_id, etl_status=LOADED, etl_loaded_at=now))
        if marked.rowcount != count - len(unusual):  # or a row would be lost, or load twice
            raise LoadFailed(f"the keys or control columns of {self.name} changed under the load: run it again")

    def mark_repaired(self, conn: Connection, run_id: str, keys: Sequence[RowKey]) -> None:
        self._set_statuses(conn, run_id, [(key, REPAIRED) for key in keys], datetime.now(UTC))

    def _set_statuses(self, conn: Connection, run_id: str, rows: Sequence[tuple[RowKey, str]], now: datetime) -> None:
        loaded_at = dict.fromkeys((FLAGGED, REPAIRED), now)
        marks = [f"etl_key_{number}" for number in range(len(self.key))]
        same = [key == sqlalchemy.bindparam(mark) for key, mark in zip(self._keys, marks, strict=True)]
        changes = [
            dict(zip(marks, key, strict=True))
            | {"etl_run_id": run_id, "etl_status": status, "etl_loaded_at": loaded_at.get(status)}
            for key, status in rows
        ]
        if changes:
            conn.execute(self._control.update().where(*same), changes)


def _side_table(engine: Engine, name: db.TableName, keys: Sequence[Column[Any]]) -> Table:
    schema, bare = db.split(name)
    columns = [
        Column(
            key.name,
            sqlalchemy.BLOB() if isinstance(key.type, NullType) else key.type,  # SQLite's type for "as it comes"
            primary_key=True,
            autoincrement=False,
        )
        for key in keys
    ]
    control = [Column(*item) for item in CONTROL.items()]
    db.create_if_missing(engine, Table(bare, MetaData(), *columns, *control, schema=schema))
    with db.transaction(engine) as conn:
        return db.reflect(conn, name)
