"""How far back the purges have gone."""

from datetime import datetime

from sqlalchemy import Connection, func, select

from etl_ledger.store import tables


def last_cut_off(conn: Connection) -> datetime | None:
    """Nothing later than this has been purged."""
    moment: datetime | None = conn.execute(select(func.max(tables.purges.c.cut_off))).scalar()
    return moment


def oldest_reject_time(conn: Connection) -> datetime | None:
    """No stored reject is older than this. None if nothing was ever purged."""
    last = last_cut_off(conn)
    return last and min(last, conn.execute(select(func.min(tables.reject_rows.c.occurred_at))).scalar() or last)
