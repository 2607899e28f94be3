"""The runs whose children are still to be brought into line with their end. `children.py` does that."""

from collections.abc import Iterable

from sqlalchemy import Connection

from etl_ledger.events.hints import CHILDREN
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.runs.control import RunChange
from etl_ledger.store.tables import ended_parents


def note(conn: Connection, changes: Iterable[RunChange]) -> None:
    rows = []
    for change in changes:
        run = change.after
        ends = [event for event in change.statuses if run.overruled or CHILDREN in event.attributes]
        if arrivals := [end.arrived_at or end.occurred_at for end in ends]:
            rows.append({"job": run.job, "run_id": run.run_id, "arrived_at": max(arrivals)})
    sql.upsert(conn, ended_parents, rows, greatest=["arrived_at"])
