"""Carry out decisions that were read from Kafka, whether before or after the events that they are about."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, exists, func, select

from etl_ledger.events.validity import EARLIEST
from etl_ledger.store import audit, dead_letters, decisions, erased, erasure, keys, outbox, purge, sql, steps
from etl_ledger.store.batch import Batch, RunKey
from etl_ledger.store.database import Database
from etl_ledger.store.outbox import Acknowledged, Decision, Erased, Judged, LettersRemoved, Purged, Retired
from etl_ledger.store.tables import audit_log, job_control, jobs, waiting_decisions

log = logging.getLogger(__name__)

NOTE = "(restored from Kafka, which keeps no notes)"


def store(db: Database, topic: outbox.Log, start: int, end: int, messages: Sequence[bytes]) -> bool:
    """Take in the topic's messages from `start` up to `end`. False if the database no longer stands at `start`."""
    readable: dict[bytes, Decision] = {}
    for message in messages:
        try:
            readable[message] = outbox.decode(message)
        except ValueError:
            log.warning("passing over a message of %s that is no decision of this release", topic.topic)
    with db.write() as conn:
        if not outbox.advance(conn, topic, start, end):
            return False
        outbox.mark_sent(conn, [keys.digest(message) for message in readable])
        if new := outbox.receive(conn, list(readable)):
            purge.wait_for_writers(conn)  # or a batch and a decision about it might each miss the other
        for message in new:
            _carry_out(conn, readable[message])
    return True


def finish(db: Database) -> None:
    """The slow part, which `store` leaves: remove what was erased or purged from the rows that were here already."""
    erasure.finish_pending(db)
    purge.finish_pending(db)


def _carry_out(conn: Connection, decision: Decision) -> None:
    match decision:
        case Erased():
            erased.mark(conn, decision, pending=True)
            _stop_waiting(conn, decision.records)  # a record of the same key that is made later starts afresh
        case Purged():
            purge.mark(conn, decision, pending=True)
        case LettersRemoved():
            dead_letters.restore_removal(conn, decision)
        case Acknowledged():
            _wait(conn, "run", {keys.run_digest(decision.job, decision.run_id): decision})
            audit.record(conn, decision.actor, "acknowledge", NOTE, **_about(decision), run_id=decision.run_id)
            _acknowledge(conn, decision)
        case Retired():
            _wait(conn, "job", {keys.run_digest(decision.job, None): decision})
            audit.record(conn, decision.actor, "retire", NOTE, **_about(decision))
            _retire(conn, decision)
        case Judged():
            _wait(conn, "record", {record[0]: replace(decision, records=[record]) for record in decision.records})
            _judge(conn, [id_ for id_, _ in decision.records])


def _about(decision: Acknowledged | Retired) -> dict[str, Any]:
    return {"at": decision.at, "job": decision.job}


def follow(conn: Connection, new: Batch, runs: Collection[RunKey], respelt: Mapping[bytes, bytes]) -> None:
    """Apply what was waiting for this batch's runs, jobs and records. `respelt` gives records' new ids by their old."""
    c = waiting_decisions.c
    of_runs, of_jobs, of_records = (exists().where(c.kind == kind) for kind in ("run", "job", "record"))
    any_runs, any_jobs, any_records = conn.execute(select(of_runs, of_jobs, of_records)).one()
    if any_runs:
        for _, decision in _waiting(conn, "run", [keys.run_digest(*run) for run in runs]):
            _acknowledge(conn, decision)
    if any_jobs:
        for _, decision in _waiting(conn, "job", {keys.run_digest(job, None) for job, _ in runs}):
            _retire(conn, decision)
    if any_records:
        for old_id, decision in _waiting(conn, "record", respelt):
            _wait(conn, "record", {respelt[old_id]: decision})
        _stop_waiting(conn, list(respelt))
        _judge(conn, {id_ for _, id_ in new.rejects if id_} | set(respelt.values()))


def _wait(conn: Connection, kind: str, by_subject: Mapping[bytes, Decision]) -> None:
    rows = [
        {"kind": kind, "subject": subject, "decided_at": decision.at, "message": outbox.encode(decision)}
        for subject, decision in by_subject.items()
    ]
    sql.upsert(conn, waiting_decisions, rows)


def _waiting(conn: Connection, kind: str, subjects: Iterable[bytes]) -> list[tuple[bytes, Any]]:
    """Each subject's decisions, the oldest first."""
    c = waiting_decisions.c
    query = select(c.subject, c.message).where(c.kind == kind).order_by(c.decided_at)
    return [
        (subject, outbox.decode(message))
        for part in sql.chunks(list(subjects))
        for subject, message in conn.execute(query.where(sql.one_of(conn, c.subject, part))).all()
    ]


def _stop_waiting(conn: Connection, record_ids: Sequence[bytes]) -> None:
    c = waiting_decisions.c
    if record_ids:
        deleting = waiting_decisions.delete().where(c.kind == "record", c.subject == bindparam("id"))
        conn.execute(deleting, [{"id": id_} for id_ in record_ids])


def _acknowledge(conn: Connection, decision: Acknowledged) -> None:
    """It goes on waiting, since a run that is being refilled passes through states that clear an acknowledgement."""
    name = (decision.job, decision.run_id)
    run = conn.execute(select(job_control).filter_by(job=name[0], run_id=name[1]).with_for_update()).first()
    if not run or (run.acknowledged_at and run.acknowledged_at >= decision.at):
        return
    if (run.attempt_since or EARLIEST) > (decision.attempt_since or EARLIEST):
        return  # it has been tried again
    if not decision.silent_since:
        holds = run.status != "RUNNING"
    elif run.status in ("RUNNING", "LOST"):  # it will be LOST again as soon as the clock is looked at
        holds = run.last_event_at <= decision.silent_since
    else:  # a lost run that turns out to have failed is still that failure, unless it came back to life between
        holds = (steps.last_heartbeat_at(conn, name) or EARLIEST) <= decision.silent_since
    if holds:
        decisions.mark_acknowledged(conn, decision, NOTE)


def _retire(conn: Connection, decision: Retired) -> None:
    reported_since = exists().where(job_control.c.job == decision.job, job_control.c.last_event_at > decision.at)
    older = jobs.c.retired_at.is_(None) | (jobs.c.retired_at < decision.at)
    conn.execute(jobs.update().where(jobs.c.job == decision.job, older, ~reported_since).values(retired_at=decision.at))


def _judge(conn: Connection, record_ids: Iterable[bytes]) -> None:
    """A record keeps its verdicts, so these wait only until it exists."""
    verdicts: defaultdict[bytes, list[Judged]] = defaultdict(list)
    for id_, decision in _waiting(conn, "record", record_ids):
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
