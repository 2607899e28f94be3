"""Purge RESOLVED events, status events and dead letters."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, exists, false, func, select

from etl_ledger.events.connect import CONNECT_RUN
from etl_ledger.events.validity import EARLIEST
from etl_ledger.store.admin import discard, outbox
from etl_ledger.store.admin.retention import marks
from etl_ledger.store.admin.retention.marks import Kind, Span
from etl_ledger.store.admin.retention.scope import Scope, in_chunks
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.tables import dead_letters, job_attempts, job_control, job_events, resolutions

_DEAD_LETTERS_A_TRANSACTION = 100  # each is read for its digest, and may be a megabyte

_e = job_events.c

LastIds = Mapping[Table, int]


def old_statuses(scope: Scope) -> ColumnElement[bool]:
    return (_e.occurred_at < scope.before) & scope.covers(_e.job)


def still_needed(scope: Scope) -> ColumnElement[bool]:
    """A run that has reported since the cut-off derives its state from its statuses, but for those of attempts that
    were over and settled by then. One run id may serve every night for years."""
    run, later = job_control.c, job_attempts.c
    followed = exists().where(later.job == run.job, later.run_id == run.run_id, later.since > _e.occurred_at)
    followed = followed.where(*(later.since <= bound for bound in (scope.before, run.settled_from, run.attempt_since)))
    reporting = exists().where(run.job == _e.job, run.run_id == _e.run_id, run.last_event_at >= scope.before)
    return reporting.where(~followed.correlate_except(job_attempts)).correlate(job_events)


def _old(scope: Scope) -> dict[Table, ColumnElement[bool]]:
    return {
        resolutions: (resolutions.c.occurred_at < scope.before) & scope.covers(resolutions.c.job),
        job_events: old_statuses(scope) & ~still_needed(scope),
        dead_letters: dead_letters.c.received_at < scope.before if scope.jobs is None else false(),
    }


def count(conn: Connection, scope: Scope) -> dict[str, int]:
    return {
        table.name: conn.execute(select(func.count()).select_from(table).where(old)).scalar_one()
        for table, old in _old(scope).items()
    }


def last_ids(conn: Connection) -> LastIds:
    """As `rejects.last_id`."""
    return {table: conn.scalar(select(func.max(table.c.id))) or 0 for table in (resolutions, job_events, dead_letters)}


def add_spans(db: Database, scope: Scope, last: LastIds) -> None:
    old, r = _old(scope), resolutions.c

    def by_run(table: Table, *these: ColumnElement[bool]) -> Select[Any]:
        c = table.c
        query = select(c.job, c.run_id, func.min(c.occurred_at), func.max(c.occurred_at))
        return query.where(*these, c.id <= last[table]).group_by(c.job, c.run_id)

    queries: dict[Kind, Select[Any]] = {
        "rejects": by_run(resolutions, old[resolutions], r.run_id != CONNECT_RUN),
        "statuses": by_run(job_events, old[job_events]),
        "texts": by_run(job_events, old_statuses(scope), still_needed(scope)),
    }
    for kind, query in queries.items():
        for runs in in_chunks(db, query, outbox.MAX_ITEMS):
            spans = [Span(kind, *run) for run in runs]
            if kind == "statuses":  # a start that came late would, without its end, make the run LOST
                spans = [span._replace(first_at=EARLIEST) for span in spans]
            with db.write() as conn:
                marks.add_spans(conn, scope, spans)
    connects = select(r.job, r.event_id, func.min(r.occurred_at)).where(old[resolutions], r.run_id == CONNECT_RUN)
    for rows in in_chunks(db, connects.where(r.id <= last[resolutions]).group_by(r.job, r.event_id)):
        with db.write() as conn:
            marks.add_spans(
                conn, scope, [Span("rejects", job, marks.connect_run(id_), at, at) for job, id_, at in rows]
            )


def delete(db: Database, scope: Scope, last: LastIds) -> dict[str, int]:
    deleted = {}
    for table, old in _old(scope).items():
        deleted[table.name] = 0
        size = _DEAD_LETTERS_A_TRANSACTION if table is dead_letters else None
        for rows in in_chunks(db, select(table.c.id).where(old, table.c.id <= last[table]), size):
            with db.write() as conn:
                these = sql.one_of(conn, table.c.id, [id_ for (id_,) in rows])
                if table is dead_letters:
                    deleted[table.name] += discard.remove(conn, these)
                else:
                    deleted[table.name] += conn.execute(table.delete().where(these)).rowcount
    return deleted
