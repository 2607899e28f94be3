"""Keep purged events from being stored again when they are replayed or imported a second time."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection, select

from etl_ledger.store import keys, tables
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.batch import WriteBatch
from etl_ledger.store.queries.cut_offs import last_cut_off


def without_expired(conn: Connection, batch: WriteBatch) -> WriteBatch:
    """Leave out what a purge has removed. An old event that was never stored, as of a file imported late, stays."""
    oldest = last_cut_off(conn)
    if oldest is None:
        return batch
    rejects: list[Any] = [*(row for row, _ in batch.rejects), *batch.resolutions]
    kinds: dict[Literal["rejects", "statuses"], Sequence[Any]] = {"rejects": rejects, "statuses": batch.statuses}
    old = {(kind, e.job, e.run_id) for kind, events in kinds.items() for e in events if e.occurred_at < oldest}
    if not old:
        return batch
    names = {keys.purged_id(*name): name for name in old}
    purged: dict[tuple[str, str, str], tuple[datetime, datetime]] = {}
    for chunk in sql.chunks(list(names)):
        found = conn.execute(select(tables.purged_runs).where(sql.one_of(conn, tables.purged_runs.c.id, chunk)))
        purged.update((names[id_], (first, last)) for id_, first, last in found)

    def stays(kind: str, event: Any) -> bool:
        times = purged.get((kind, event.job, event.run_id))
        return not (times and times[0] <= event.occurred_at <= times[1])

    return replace(
        batch,
        rejects=[keyed for keyed in batch.rejects if stays("rejects", keyed[0])],
        resolutions=[event for event in batch.resolutions if stays("rejects", event)],
        # Heartbeats are not in job_events, so no purged span covers them. An old one alone would make its run LOST.
        statuses=[
            e for e in batch.statuses if stays("statuses", e) and (e.status != "RUNNING" or e.occurred_at >= oldest)
        ],
    )
