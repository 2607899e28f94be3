"""Keep purged events from being stored again when they are replayed or imported a second time."""

from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection, select

from etl_ledger.events.connect import CONNECT_RUN
from etl_ledger.store import keys, tables
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.batch import WriteBatch
from etl_ledger.store.queries.cut_offs import last_cut_off


def purged_with(reject: Any) -> tuple[str, str]:
    """The job and run under which a purge records it.

    Each of Kafka Connect's is recorded on its own, since a new one may have a time within the span of purged ones.
    """
    return reject.job, f"{CONNECT_RUN} {reject.event_id}" if reject.run_id == CONNECT_RUN else reject.run_id


def without_expired(conn: Connection, batch: WriteBatch) -> WriteBatch:
    """Leave out what a purge has removed. An old event that was never stored, as of a file imported late, stays."""
    oldest = last_cut_off(conn)
    if oldest is None:
        return batch
    rejects: list[Any] = [*(row for row, _ in batch.rejects), *batch.resolutions]
    old: set[tuple[Literal["rejects", "statuses"], str, str]] = set()
    old.update(("rejects", *purged_with(e)) for e in rejects if e.occurred_at < oldest or e.run_id == CONNECT_RUN)
    old.update(("statuses", e.job, e.run_id) for e in batch.statuses if e.occurred_at < oldest)
    if not old:
        return batch
    names = {keys.purged_id(*name): name for name in old}
    purged: dict[tuple[str, str, str], tuple[datetime, datetime]] = {}
    for chunk in sql.chunks(list(names)):
        found = conn.execute(select(tables.purged_runs).where(sql.one_of(conn, tables.purged_runs.c.id, chunk)))
        purged.update((names[id_], (first, last)) for id_, first, last in found)

    def stays(kind: str, event: Any) -> bool:
        if kind == "rejects" and event.run_id == CONNECT_RUN:
            return (kind, *purged_with(event)) not in purged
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
