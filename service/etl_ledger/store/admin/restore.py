"""Apply the decisions that are read back from Kafka after a restore.

A decision may be read before the events that it is about. It then waits in the table waiting_decisions.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, exists, func, select

from etl_ledger.events.validity import EARLIEST
from etl_ledger.rules.statuses import REPORTED_FAILURES
from etl_ledger.store import keys
from etl_ledger.store.admin import audit, decisions, discard, outbox, purge, removal_lock
from etl_ledger.store.admin.erase import erased_keys, repeat
from etl_ledger.store.admin.outbox import (
    Acknowledged,
    DeadLettersRemoved,
    Decision,
    Erased,
    Purged,
    RecordsDecided,
    RecordsJoined,
    Retired,
)
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.ingest.batch import RunKey, WriteBatch
from etl_ledger.store.ingest.event_log import of_run
from etl_ledger.store.ingest.records import spellings
from etl_ledger.store.ingest.runs import heartbeats
from etl_ledger.store.tables import audit_log, job_control, job_events, jobs, rejects, waiting_decisions

log = logging.getLogger(__name__)

NOTE = "(restored from Kafka, which keeps no notes)"


def store(db: Database, topic: outbox.TopicState, start: int, end: int, messages: Sequence[bytes]) -> bool:
    """Store and apply the messages from offset `start` to `end`. False if the stored offset is no longer `start`."""
    readable = {message: decision for message in messages if (decision := outbox.read(message))}
    if others := sum(message not in readable for message in messages):
        log.warning("passing over %d messages of %s that are no decisions of this release", others, topic.topic)
    with db.write() as conn:
        if not outbox.advance(conn, topic, start, end):
            return False
        outbox.mark_sent(conn, [keys.digest(message) for message in readable])
        if new := outbox.receive(conn, list(readable)):
            removal_lock.wait_for_writers(conn)  # or a write batch and a decision on its run might miss each other
        for message in new:
            _carry_out(conn, readable[message])
    return True


def finish(db: Database) -> None:
    """The slow part, which `store` leaves: remove what was erased or purged from the rows that were here already."""
    repeat.finish_pending(db)
    purge.finish_pending(db)


def _carry_out(conn: Connection, decision: Decision) -> None:
    match decision:
        case Erased():
            erased_keys.mark(conn, decision, pending=True)
            _stop_waiting(conn, decision.records)  # a record of the same key that is made later starts afresh
        case Purged():
            purge.mark(conn, decision, pending=True)
        case DeadLettersRemoved():
            discard.restore_removal(conn, decision)
        case Acknowledged():
            _add_waiting(conn, "run", {keys.run_digest(decision.job, decision.run_id): decision})
            audit.record(conn, decision.actor, "acknowledge", NOTE, **_about(decision), run_id=decision.run_id)
            _acknowledge(conn, decision)
        case Retired():
            _add_waiting(conn, "job", {keys.run_digest(decision.job, None): decision})
            audit.record(conn, decision.actor, "retire", NOTE, **_about(decision))
            _retire(conn, decision)
        case RecordsJoined():  # spellings.respelt looks these up
            _add_waiting(conn, "join", dict.fromkeys(decision.joins, replace(decision, joins=[])))
        case RecordsDecided():
            kind = "spelling" if decision.old_spellings else "record"
            _add_waiting(conn, kind, {record[0]: replace(decision, records=[record]) for record in decision.records})
            _apply_verdicts(conn, [id_ for id_, _ in decision.records])


def _about(decision: Acknowledged | Retired) -> dict[str, Any]:
    return {"at": decision.at, "job": decision.job}


def apply_waiting(conn: Connection, new: WriteBatch, runs: Collection[RunKey], respelt: Mapping[bytes, bytes]) -> None:
    """Apply the decisions that wait for this write batch's runs, jobs and records.

    `respelt` maps the old id of a record whose key is now spelt otherwise to its new id.
    """
    c = waiting_decisions.c
    kinds = [exists().where(c.kind == kind) for kind in ("run", "job", "record", "spelling")]
    any_runs, any_jobs, any_records, any_spellings = list(conn.execute(select(*kinds)).one())
    if any_runs:
        for _, decision in _waiting(conn, [keys.run_digest(*run) for run in runs]):
            _acknowledge(conn, decision)
    if any_jobs:
        for _, decision in _waiting(conn, {keys.run_digest(job, None) for job, _ in runs}):
            _retire(conn, decision)
    if any_records or any_spellings:
        # Kafka may no longer have any event in the spelling that a verdict was given under.
        new_ids = {**(spellings.earlier_ids(new) if any_spellings else {}), **respelt}
        moved = _waiting(conn, new_ids)
        _stop_waiting(conn, [old_id for old_id, _ in moved])
        for old_id, decision in moved:
            _add_waiting(conn, "record", {new_ids[old_id]: decision})
        _apply_verdicts(conn, {id_ for _, id_ in new.rejects if id_} | set(respelt.values()))


def _add_waiting(conn: Connection, kind: str, by_subject: Mapping[bytes, Decision]) -> None:
    rows = [
        {"kind": kind, "subject": subject, "decided_at": decision.at, "message": outbox.encode(decision)}
        for subject, decision in by_subject.items()
    ]
    sql.upsert(conn, waiting_decisions, rows)


def _waiting(conn: Connection, subjects: Iterable[bytes]) -> list[tuple[bytes, Any]]:
    """Each subject's decisions, the oldest first."""
    c = waiting_decisions.c
    # Not by kind too: in a table that has just been filled, PostgreSQL would take that index and read every row.
    query = select(c.subject, c.message).order_by(c.decided_at)
    return [
        (subject, outbox.decode(message))
        for part in sql.chunks(list(subjects))
        for subject, message in conn.execute(query.where(sql.one_of(conn, c.subject, part))).all()
    ]


def _stop_waiting(conn: Connection, record_ids: Sequence[bytes]) -> None:
    for part in sql.chunks(record_ids):
        conn.execute(waiting_decisions.delete().where(sql.one_of(conn, waiting_decisions.c.subject, part)))


def _acknowledge(conn: Connection, decision: Acknowledged) -> None:
    """The decision stays in waiting_decisions: as a run's events are read again, some clear its acknowledgement."""
    name = (decision.job, decision.run_id)
    run = conn.execute(select(job_control).filter_by(job=name[0], run_id=name[1]).with_for_update()).first()
    if not run or (run.acknowledged_at and run.acknowledged_at > decision.at):
        return
    if (run.attempt_since or EARLIEST) > (decision.attempt_since or EARLIEST):
        return  # it has been tried again
    if not decision.silent_since:
        holds = run.status != "RUNNING"
    elif run.status in ("RUNNING", "LOST"):  # the next check for silent runs makes it LOST again
        holds = run.last_event_at <= decision.silent_since
    else:  # a lost run that turns out to have failed is still that failure, unless it came back to life between
        beat = heartbeats.last_heartbeat_at(conn, name) or EARLIEST
        holds = beat <= decision.silent_since and not _worked_after(conn, name, decision.at)
    if holds and run.acknowledged_at != decision.at:
        decisions.mark_acknowledged(conn, decision, NOTE)
    elif not holds and run.acknowledged_at == decision.at:  # its end was read before its rejects
        cleared = dict.fromkeys(("acknowledged_at", "acknowledged_by", "acknowledged_note"))
        conn.execute(job_control.update().filter_by(id=run.id).values(cleared))


def _worked_after(conn: Connection, run: RunKey, moment: datetime) -> bool:
    r, e = rejects.c, job_events.c
    rejected = exists().where(of_run(rejects, run), r.occurred_at > moment)
    step = exists().where(
        of_run(job_events, run), e.occurred_at > moment, e.step.is_not(None), ~e.status.in_(REPORTED_FAILURES)
    )
    return bool(conn.scalar(select(rejected | step)))


def _retire(conn: Connection, decision: Retired) -> None:
    reported_since = exists().where(job_control.c.job == decision.job, job_control.c.last_event_at > decision.at)
    older = jobs.c.retired_at.is_(None) | (jobs.c.retired_at < decision.at)
    conn.execute(jobs.update().where(jobs.c.job == decision.job, older, ~reported_since).values(retired_at=decision.at))


def _apply_verdicts(conn: Connection, record_ids: Iterable[bytes]) -> None:
    """Unlike an acknowledgement, a verdict is never cleared, so it stops waiting once its record exists."""
    verdicts: defaultdict[bytes, list[RecordsDecided]] = defaultdict(list)
    for id_, decision in _waiting(conn, record_ids):
        verdicts[id_].append(decision)
    for part in sql.chunks(list(verdicts), outbox.MAX_ITEMS):
        rows, sets = decisions.lock_records(conn, part)
        c = audit_log.c
        query = select(c.record_id, func.max(c.at)).where(sql.one_of(conn, c.record_id, part)).group_by(c.record_id)
        last_decided: dict[bytes, datetime] = dict(conn.execute(query).all())
        entries = []
        for row in rows:
            for one in verdicts[row["id"]]:
                if one.at > last_decided.get(row["id"], EARLIEST):
                    row["resolved_at"] = max(filter(None, [row["resolved_at"], one.records[0][1]]), default=None)
                    decisions.set_state(row, sets, one.verdict)
                    about = {"at": one.at, "job": row["job"], "record_id": row["id"]}
                    entries.append(audit.entry(one.actor, one.verdict, NOTE, **about))
        decisions.save_records(conn, rows, sets, entries)
        _stop_waiting(conn, [row["id"] for row in rows])
