"""Keep the states of bad records in line with the checks. The caller holds the lock of each dataset.

A check may change more records than one transaction should. What is left over waits in the table pending_checks.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, select, tuple_

from etl_ledger.rules.record_state import RecordState, state_of
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.records.record import Record
from etl_ledger.store.rows import DatasetRow
from etl_ledger.store.tables import bad_records, dataset_checks, job_control, key_spellings, pending_checks, rejects

_SCOPES_A_TRANSACTION = 200


class Kind(StrEnum):
    DATASET = "dataset"  # the latest check of the whole dataset has changed
    PART = "part"  # the latest check of one part may have changed
    RUN = "run"  # a run's part has become known, or has changed, since its rejects were stored


class Scope(NamedTuple):
    """The records of a dataset whose states may be out of date."""

    kind: Kind
    name: str = ""  # the part or the run id
    after_time: datetime | None = None  # with after_event_id, the last of the run's rejects that has been read
    after_event_id: str | None = None


def latest_check(conn: Connection, totals: DatasetRow, part: str | None) -> datetime | None:
    """When the latest check of that part began. With no part, of the whole dataset."""
    latest = select(func.max(dataset_checks.c.checked_from))
    began: datetime | None = conn.scalar(latest.filter_by(job=totals.job, dataset=totals.dataset, part=part))
    return began


def checked_through(conn: Connection, totals: DatasetRow, part: str | None) -> datetime | None:
    """When the latest check began that covers the keys of that part."""
    own = latest_check(conn, totals, part) if part else None
    return max(filter(None, [own, totals.checked_through]), default=None)


def assign(conn: Connection, records: Iterable[Record], datasets: Iterable[DatasetRow]) -> None:
    """Give each record its state, and add it to its dataset's totals."""
    by_id = {totals.id: totals for totals in datasets}
    parts: dict[tuple[int, str], datetime | None] = {}
    for record in records:
        totals = by_id[record.dataset_id]
        through = totals.checked_through
        if record.part:
            if (name := (totals.id, record.part)) not in parts:
                parts[name] = checked_through(conn, totals, record.part)
            through = parts[name]
        if record.state != "ignored":
            record.state = state_of(record.last_seen_at, record.resolved_at, through)
        totals.count(record.state, 1)


def refresh(conn: Connection, totals: DatasetRow, scopes: Collection[Scope], most: int) -> int:
    """Deal with up to `most` records and say how many. Each scope that may have more is left in pending_checks."""
    room, unfinished = most, []
    for scope in sorted(scopes, key=lambda one: (one.kind != Kind.RUN, one.name)):  # checks go by the records' parts
        rest = scope
        if room and scope.kind == Kind.RUN:
            ids, read, rest = _rejected_by(conn, totals, scope, room)
            _copy_part(conn, totals, scope.name, ids)
            room -= read
        elif room:
            room -= _apply_check(conn, totals, scope.name or None, room)
        if not room:
            unfinished.append(rest._asdict() | {"dataset_id": totals.id, "kind": scope.kind.value})
    sql.upsert(conn, pending_checks, unfinished, replace=["after_time", "after_event_id"])
    return most - room


def take_pending(conn: Connection, totals: DatasetRow) -> list[Scope]:
    """Remove a transaction's share of the dataset's rows from pending_checks, and give them."""
    c = pending_checks.c
    own = c.dataset_id == totals.id
    names = conn.scalars(select(c.name).where(own).limit(_SCOPES_A_TRANSACTION)).all()
    taken = pending_checks.delete().where(own, sql.one_of(conn, c.name, names))
    rows = conn.execute(taken.returning(c.kind, c.name, c.after_time, c.after_event_id))
    return [Scope(Kind(kind), *rest) for kind, *rest in rows]


def _apply_check(conn: Connection, totals: DatasetRow, part: str | None, most: int) -> int:
    """Resolve the records last seen before the latest check began, and reopen those that nothing resolves any more.

    This is `record_state.state_of` in SQL, since a check may cover millions of records.
    """
    c, through = bad_records.c, checked_through(conn, totals, part)
    reopened: ColumnElement[bool] = c.resolved_at.is_(None) | (c.resolved_at <= c.last_seen_at)
    if through:
        reopened &= c.last_seen_at >= through
    if not part:
        later = select(dataset_checks).filter_by(job=totals.job, dataset=totals.dataset, part=c.part)
        reopened &= c.part.is_(None) | ~exists(later.where(dataset_checks.c.checked_from > c.last_seen_at))
    moves = [(RecordState.RESOLVED, RecordState.OPEN, reopened)]
    if through:
        moves.append((RecordState.OPEN, RecordState.RESOLVED, c.last_seen_at < through))
    covered = select(c.id).where(c.dataset_id == totals.id, *([c.part == part] if part else []))
    moved = 0
    for old, new, wrong in moves:
        ids = conn.scalars(covered.where(c.state == old, wrong).limit(most - moved)).all()
        if ids:
            conn.execute(bad_records.update().where(sql.one_of(conn, c.id, ids)).values(state=new))
        totals.count(old, -len(ids))
        totals.count(new, len(ids))
        moved += len(ids)
    return moved


def _rejected_by(conn: Connection, totals: DatasetRow, run: Scope, most: int) -> tuple[list[bytes], int, Scope]:
    """The record ids of the run's next rejects, how many rejects that was, and where to go on from.

    An index on bad_records.last_run_id would be simpler, but every job's rejects would pay for it.
    """
    r, s = rejects.c, key_spellings.c
    query = select(r.occurred_at, r.event_id, r.record_key).filter_by(job=totals.job, run_id=run.name)
    query = query.filter_by(dataset=totals.dataset).order_by(r.occurred_at, r.event_id).limit(most)
    if run.after_time:
        query = query.where(tuple_(r.occurred_at, r.event_id) > (run.after_time, run.after_event_id))
    ids, rest = [], run
    for moment, event_id, key in conn.execute(query, execution_options={"yield_per": 500}):
        ids.append(keys.record_id(totals.job, totals.dataset, key))
        rest = Scope(run.kind, run.name, moment, event_id)
    # A respelt record has its new id before all of its stored rejects have the new key.
    respelt = conn.scalars(select(s.number_key).where(s.moving, sql.one_of(conn, s.id, ids)))
    return [*ids, *(keys.record_id(totals.job, totals.dataset, key) for key in respelt)], len(ids), rest


def _copy_part(conn: Connection, totals: DatasetRow, run_id: str, ids: Sequence[bytes]) -> None:
    """Give those of the records that the run last rejected its part, and the state that follows from it."""
    c = bad_records.c
    part = conn.scalar(select(job_control.c.part).filter_by(job=totals.job, run_id=run_id))
    through = checked_through(conn, totals, part)
    query = select(c.id, c.state, c.last_seen_at, c.resolved_at).where(sql.one_of(conn, c.id, ids))
    query = query.where(c.last_run_id == run_id, c.part.is_distinct_from(part))
    by_state = defaultdict(list)
    for id_, old, last_seen_at, resolved_at in conn.execute(query):
        new = old if old == RecordState.IGNORED else state_of(last_seen_at, resolved_at, through)
        totals.count(old, -1)
        totals.count(new, 1)
        by_state[new].append(id_)
    for state, own in by_state.items():
        conn.execute(bad_records.update().where(sql.one_of(conn, c.id, own)).values(part=part, state=state))
