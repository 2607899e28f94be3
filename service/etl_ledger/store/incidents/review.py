"""Judge the jobs that have changed or whose time has come, and store the verdict.

A write only notes which attempts it has changed. They are judged here, under one lock, because an incident may span
the jobs of a family, and writers on several replicas must not wait for each other's jobs. The order of locks is this
one, then runs, then jobs.
"""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection, select

from etl_ledger.events.validity import EARLIEST
from etl_ledger.rules.incidents.decide import decide
from etl_ledger.rules.incidents.model import Clock, Incident, Situation, Verdict
from etl_ledger.settings import Settings
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.row_locks import save_changes, save_rows
from etl_ledger.store.incidents.situation import Reader
from etl_ledger.store.ingest import offsets
from etl_ledger.store.tables import findings, incident_clock, incidents, jobs

_JOBS_A_TRANSACTION = 25
_MOST_ROUNDS = 10  # then the watcher has its other work to do


def lock(conn: Connection) -> None:
    sql.lock(conn, "incidents")


def review(db: Database, now: datetime | None = None) -> list[Incident]:
    """Gives the incidents that have begun to alert. `now` is for a simulated clock."""
    c = jobs.c
    with db.read() as conn:
        read_through = offsets.clock(conn, db.settings.status_topics)
        due = (c.changes > c.reviewed) | (c.review_at <= (read_through or EARLIEST))
        names = list(conn.scalars(select(c.job).where(due).order_by(c.job)))
    alerting: list[Incident] = []
    for _ in range(_MOST_ROUNDS):
        unfinished = []
        for part in sql.chunks(names, _JOBS_A_TRANSACTION):
            with db.write() as conn:
                lock(conn)
                situation, verdict = review_jobs(conn, db.settings, part, now)
            unfinished += [name for name in part if not situation.jobs[name].complete]
            before = {incident.id for incident in situation.incidents if incident.alerted_at}
            alerting += [
                incident for incident in verdict.incidents if incident.alerted_at and incident.id not in before
            ]
        if not (names := unfinished):
            break
    if read_through and not names:
        with db.write() as conn:
            if still := offsets.clock(conn, db.settings.status_topics):  # earlier, if it has just been restored
                row = {"id": 1, "judged_through": min(read_through, still)}
                sql.upsert(conn, incident_clock, [row], greatest=["judged_through"])
    return alerting


def review_jobs(
    conn: Connection, settings: Settings, names: Collection[str], now: datetime | None = None
) -> tuple[Situation, Verdict]:
    """The caller holds the lock."""
    # The clocks are read first, so that all that they vouch for is read too.
    clock = Clock(
        now=now or datetime.now(UTC),
        statuses=offsets.clock(conn, settings.status_topics) or EARLIEST,
        rejects=offsets.clock(conn, [settings.rejects_topic]) or EARLIEST,
        overdue_grace=timedelta(seconds=settings.overdue_grace_seconds),
    )
    reader = Reader(conn, clock.now)
    situation = reader.read(names)
    verdict = decide(situation, clock)
    moved = _save(conn, situation, verdict)
    _lock_jobs(conn, verdict.outlooks.keys() | moved)
    rows = (
        {"job": job, "reviewed": reader.reviewed[job], **ahead._asdict()} for job, ahead in verdict.outlooks.items()
    )
    save_rows(conn, jobs, rows, only=["reviewed", "due_at", "review_at"])
    review_soon(conn, moved - verdict.outlooks.keys())
    return situation, verdict


def review_soon(conn: Connection, names: Collection[str] | None = None) -> None:
    """Have the watcher judge these jobs again, or all. The caller holds the lock."""
    rows = ({"job": job, "review_at": EARLIEST} for job in _lock_jobs(conn, names))
    save_rows(conn, jobs, rows, only=["review_at"])


def _lock_jobs(conn: Connection, names: Collection[str] | None) -> list[str]:
    """In the order in which writers lock them."""
    query = select(jobs.c.job).order_by(jobs.c.job).with_for_update()
    if names is None:
        return list(conn.scalars(query))
    return list(conn.scalars(query.where(sql.one_of(conn, jobs.c.job, list(names))))) if names else []


def _save(conn: Connection, before: Situation, verdict: Verdict) -> set[str]:
    """Gives the jobs that have a standing finding which has moved to another incident."""
    ids: dict[int | None, int] = {}
    for incident in sorted(verdict.incidents, key=lambda incident: incident.opened_at):
        if incident.id < 0:
            new_id = conn.execute(incidents.insert().returning(incidents.c.id), _without_id(incident)).scalar_one()
            ids[incident.id] = incident.id = new_id
    for finding in verdict.findings:
        finding.incident_id = ids.get(finding.incident_id, finding.incident_id)
    if new := sorted((finding for finding in verdict.findings if not finding.id), key=lambda finding: finding.at):
        conn.execute(findings.insert(), list(map(_without_id, new)))

    for table, old, decided in (
        (incidents, before.incidents, verdict.incidents),
        (findings, before.findings, verdict.findings),
    ):
        after: Mapping[int, Any] = {one.id: one for one in decided}
        save_changes(conn, table, ((one, after[one.id]) for one in old if one.id in after))
        for part in sql.chunks([one.id for one in old if one.id not in after]):
            conn.execute(table.delete().where(sql.one_of(conn, table.c.id, part)))
    was_in = {finding.id: finding.incident_id for finding in before.findings}
    return {f.job for f in verdict.findings if f.stands and f.id and f.incident_id != was_in[f.id]}


def _without_id(row: Any) -> dict[str, Any]:
    return {name: value for name, value in asdict(row).items() if name != "id"}
