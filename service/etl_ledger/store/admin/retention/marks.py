"""The record of what has been purged, which purge_filter.py goes by and the decisions topic carries."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import Connection, exists

from etl_ledger.events.connect import CONNECT_RUN
from etl_ledger.store import keys
from etl_ledger.store.admin import outbox
from etl_ledger.store.admin.retention.scope import Scope
from etl_ledger.store.db import sql
from etl_ledger.store.tables import job_purges, purged_runs, purges

Kind = Literal["rejects", "statuses", "texts"]  # "texts" are statuses that stay, without their texts


class Span(NamedTuple):
    """The times between which a run's events of one kind are purged."""

    kind: Kind
    job: str
    run_id: str
    first_at: datetime
    last_at: datetime


def span_id(kind: Kind, job: str, run_id: str) -> bytes:
    return keys.digest("purged", kind, job, run_id) if kind == "texts" else keys.purged_id(kind, job, run_id)


def connect_run(event_id: str) -> str:
    """Each of Kafka Connect's rejects has its own span, since a new one may have a time between purged ones."""
    return f"{CONNECT_RUN} {event_id}"


def add_cut_off(conn: Connection, scope: Scope) -> None:
    decisions = [outbox.Purged(scope.before, with_runs=scope.with_runs)]
    if scope.jobs is not None:
        decisions = [
            outbox.JobsPurged(scope.before, jobs=list(some)) for some in sql.chunks(scope.jobs, outbox.MAX_RUNS)
        ]
    for decision in decisions:
        apply(conn, decision, pending=False)
        outbox.add(conn, decision)


def add_spans(conn: Connection, scope: Scope, spans: Sequence[Span]) -> None:
    """Wait for the writers before deleting the events, or one that has not seen this could store them again."""
    for some in sql.chunks(spans, outbox.MAX_ITEMS if scope.jobs is None else outbox.MAX_RUNS):
        runs = [(span_id(span.kind, span.job, span.run_id), span.first_at, span.last_at) for span in some]
        decision = outbox.Purged(scope.before, runs)
        if scope.jobs is not None:
            decision = outbox.JobsPurged(scope.before, runs, jobs=sorted({span.job for span in some}))
        _store_spans(conn, decision)
        outbox.add(conn, decision)


def apply(conn: Connection, purged: outbox.Purged, *, pending: bool) -> None:
    """From now on these events are not stored. `pending` says that those in the tables are still to be deleted."""
    row = {"cut_off": purged.at, "pending": pending}
    if isinstance(purged, outbox.JobsPurged):
        sql.upsert(conn, job_purges, (row | {"job": job} for job in set(purged.jobs)), greatest=["cut_off", "pending"])
    else:
        sql.upsert(conn, purges, [row | {"with_runs": purged.with_runs}], greatest=["pending", "with_runs"])
    _store_spans(conn, purged)


def _store_spans(conn: Connection, purged: outbox.Purged) -> None:
    rows = [{"id": id_, "first_at": first, "last_at": last} for id_, first, last in purged.runs]
    sql.upsert(conn, purged_runs, rows, least=["first_at"], greatest=["last_at"])


def delete_outdated_cut_offs(conn: Connection) -> None:
    own, later = purges.c, purges.alias("later").c
    outdated = exists().where(later.cut_off > own.cut_off, later.with_runs | ~own.with_runs)
    conn.execute(purges.delete().where(~own.pending, outdated))
