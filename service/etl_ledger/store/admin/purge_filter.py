"""Keep purged events from being stored again when they are replayed or imported a second time."""

from dataclasses import replace
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, select

from etl_ledger.events.connect import CONNECT_RUN
from etl_ledger.events.model import JobStatus
from etl_ledger.store.admin.retention import blanking, marks
from etl_ledger.store.admin.retention.marks import Kind
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.batch import WriteBatch
from etl_ledger.store.queries import cut_offs
from etl_ledger.store.tables import purged_runs

Name = tuple[Kind, str, str]  # of a span: its kind, job and run


def _span_of(reject: Any) -> Name:
    return "rejects", reject.job, marks.connect_run(reject.event_id) if reject.run_id == CONNECT_RUN else reject.run_id


def without_expired(conn: Connection, batch: WriteBatch) -> WriteBatch:
    """Leave out what a purge has removed. An old event that was never stored, as of a file imported late, stays."""
    others: list[Any] = [*batch.resolutions, *batch.statuses]
    found = cut_offs.of_jobs(conn, {one.job for one in (*batch.groups.values(), *others)})
    if not found.by_job:
        return batch
    latest = max(found.by_job.values())

    def is_old(event: Any) -> bool:
        return bool((cut_off := found.by_job.get(event.job)) and event.occurred_at < cut_off)

    rejects: list[Any] = [*(row for row, _ in batch.rejects), *batch.resolutions]
    old = {_span_of(e) for e in rejects if (e.occurred_at < latest and is_old(e)) or e.run_id == CONNECT_RUN}
    for event in filter(is_old, batch.statuses):
        old.update([("statuses", event.job, event.run_id), ("texts", event.job, event.run_id)])
    if not old:
        return batch
    spans = _spans(conn, old)

    def within(name: Name, event: Any) -> bool:
        return name in spans and spans[name][0] <= event.occurred_at <= spans[name][1]

    def forgotten(event: Any) -> bool:
        return bool(found.of_runs and event.occurred_at < found.of_runs)

    def reject_stays(event: Any) -> bool:
        if event.run_id == CONNECT_RUN:
            return _span_of(event) not in spans
        return not (forgotten(event) or within(_span_of(event), event))

    def status_stays(event: JobStatus) -> bool:
        # Heartbeats are not in job_events, so no span covers them. An old one alone would make its run LOST.
        old_heartbeat = event.status == "RUNNING" and is_old(event)
        return not (old_heartbeat or forgotten(event) or within(("statuses", event.job, event.run_id), event))

    return replace(
        batch,
        rejects=[keyed for keyed in batch.rejects if reject_stays(keyed[0])],
        resolutions=list(filter(reject_stays, batch.resolutions)),
        statuses=[
            msgspec.structs.replace(e, **blanking.without_texts(e)) if within(("texts", e.job, e.run_id), e) else e
            for e in filter(status_stays, batch.statuses)
        ],
    )


def _spans(conn: Connection, wanted: set[Name]) -> dict[Name, tuple[datetime, datetime]]:
    names = {marks.span_id(*name): name for name in wanted}
    return {
        names[id_]: (first, last)
        for chunk in sql.chunks(list(names))
        for id_, first, last in conn.execute(select(purged_runs).where(sql.one_of(conn, purged_runs.c.id, chunk)))
    }
