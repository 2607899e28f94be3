"""The key columns that a staging table has and its target lacks. Its rejects hold them, and so a repair's rows do."""

import logging
from collections.abc import Collection

from sqlalchemy import Column, Engine, MetaData, Table, Text, select
from sqlalchemy.dialects import postgresql, sqlite

from etl_ledger.load.dialects.database import connect, create_if_missing, is_sqlite, may, transaction
from etl_ledger.load.outcomes import LoadFailed

log = logging.getLogger(__name__)


class StagingKeys:
    def __init__(self, engine: Engine, schema: str | None, job: str, dataset: str) -> None:
        self._engine, self._names = engine, {"job": job, "dataset": dataset}
        columns = (Column(name, Text, primary_key=True) for name in ("job", "dataset", "column_name"))
        self._table = Table("etl_ledger_staging_keys", MetaData(), *columns, schema=schema)

    def read(self) -> set[str]:
        with connect(self._engine) as conn:
            query = select(self._table.c.column_name).filter_by(**self._names)
            return set(conn.scalars(query)) if may(conn, self._table, "SELECT") else set()

    def note(self, columns: Collection[str]) -> None:
        try:
            if columns and (new := set(columns) - self.read()):
                create_if_missing(self._engine, self._table)
                with transaction(self._engine) as conn:
                    insert = (sqlite if is_sqlite(conn) else postgresql).insert(self._table).on_conflict_do_nothing()
                    conn.execute(insert, [self._names | {"column_name": name} for name in new])
        except LoadFailed as error:  # the load itself has no need of it, and a repair's error says what to do
            log.info("etl-ledger: a repair will need `ignore`, for want of %s (%s)", self._table.fullname, error)
