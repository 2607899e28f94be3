"""Purge the corrections of rows that were rejected before the cut-off. One that is still on its way stays."""

from sqlalchemy import ColumnElement, Connection, exists, func, select

from etl_ledger.rules.corrections import UNDER_WAY
from etl_ledger.store.admin.retention.scope import Scope, in_chunks
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.repair import ending
from etl_ledger.store.repair.latest_rows import OWN_STATE
from etl_ledger.store.tables import corrections, record_rows

_c = corrections.c


def _old(scope: Scope) -> list[ColumnElement[bool]]:
    is_open = exists().where(record_rows.c.id == _c.record_id, OWN_STATE == "open")
    return [scope.covers(_c.job), _c.rejected_at < scope.before, _c.state.not_in(UNDER_WAY) | ~is_open]


def count(conn: Connection, scope: Scope) -> int:
    return conn.execute(select(func.count()).select_from(corrections).where(*_old(scope))).scalar_one()


def purge(db: Database, scope: Scope) -> int:
    deleted = 0
    for rows in in_chunks(db, select(_c.id).where(*_old(scope))):
        with db.write() as conn:
            ending.lock(conn)
            these = sql.one_of(conn, _c.id, [id_ for (id_,) in rows])
            deleted += conn.execute(corrections.delete().where(these, *_old(scope))).rowcount
    return deleted
