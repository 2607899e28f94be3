"""Keep the states of bad records in line with the checks. The caller holds the lock of each dataset alone.

The work waits in the table pending_checks, since a check may change more records than one transaction should.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, select

from etl_ledger.rules.record_state import RecordState, earliest_time, state_of
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.db.row_locks import read_as, select_as
from etl_ledger.store.ingest.records.datasets import Dataset, rows_of
from etl_ledger.store.ingest.records.record import Record
from etl_ledger.store.rows import DatasetRow, RunRow
from etl_ledger.store.tables import (
    dataset_checks,
    ignored_causes,
    job_control,
    pending_checks,
    record_rows,
    reject_origins,
)

_SCOPES_A_TRANSACTION = 200


class Kind(StrEnum):
    DATASET = "dataset"  # the latest check of the whole dataset has changed
    PART = "part"  # the latest check of one part may have changed
    RUN = "run"  # a run's part has become known, or has changed, since its rejects were stored


class Scope(NamedTuple):
    """The records of a dataset whose states may be out of date."""

    kind: Kind
    name: str = ""  # the part or the run id
    after_time: datetime | None = None  # when the last of the run's records that has been dealt with was seen


def latest_check(conn: Connection, totals: DatasetRow, part: str | None) -> datetime | None:
    """When the latest check of that part began. With no part, of the whole dataset."""
    latest = select(func.max(dataset_checks.c.checked_from))
    began: datetime | None = conn.scalar(latest.filter_by(job=totals.job, dataset=totals.dataset, part=part))
    return began


def checked_through(conn: Connection, totals: DatasetRow, part: str | None) -> datetime | None:
    """When the latest check began that covers the keys of that part."""
    own = latest_check(conn, totals, part) if part else None
    return max(filter(None, [own, totals.checked_through]), default=None)


def assign(conn: Connection, records: Iterable[Record], locked: Iterable[DatasetRow]) -> None:
    """Give each record its state."""
    by_id = {totals.id: totals for totals in locked}
    parts: dict[tuple[int, str], datetime | None] = {}
    for record in records:
        totals = by_id[record.dataset_id]
        through = totals.checked_through
        if record.part:
            if (name := (totals.id, record.part)) not in parts:
                parts[name] = checked_through(conn, totals, record.part)
            through = parts[name]
        if record.state != "ignored":
            record.state = state_of(record.last_seen_at, record.resolved_at, through, record.reopened_at)


def refresh(conn: Connection, totals: DatasetRow, scopes: Collection[Scope], most: int) -> int:
    """Deal with up to `most` records and say how many. Each scope that may have more is left in pending_checks."""
    room, unfinished = most, []
    if any(scope.kind == Kind.DATASET for scope in scopes):
        totals.checked_through = latest_check(conn, totals, None)
    for scope in sorted(scopes, key=lambda one: (one.kind != Kind.RUN, one.name)):  # checks go by the records' parts
        rest = scope
        if room and scope.kind == Kind.RUN:
            read, rest = _copy_part(conn, totals, scope, room)
            room -= read
        elif room:
            room -= _apply_check(conn, totals, scope.name or None, room)
        if not room:
            unfinished.append(_pending_row(totals.id, rest))
    sql.upsert(conn, pending_checks, unfinished)  # unless a writer has meanwhile asked for it from the start
    return most - room


def _pending_row(dataset_id: int, scope: Scope) -> dict[str, object]:
    return scope._asdict() | {"dataset_id": dataset_id, "kind": scope.kind.value}


def leave_pending(conn: Connection, outdated: Mapping[Dataset, Collection[Scope]]) -> None:
    """For a writer, which does not hold these datasets' locks alone."""
    ids = {keys.dataset_id(*name): name for name in outdated}
    rows_of(conn, ids)
    rows = (_pending_row(id_, scope) for id_, name in ids.items() for scope in outdated[name])
    sql.upsert(conn, pending_checks, rows, replace=["after_time"])


def take_pending(conn: Connection, totals: DatasetRow) -> list[Scope]:
    """Remove a transaction's share of the dataset's rows from pending_checks, and give them."""
    c = pending_checks.c
    own = c.dataset_id == totals.id
    names = conn.scalars(select(c.name).where(own).limit(_SCOPES_A_TRANSACTION)).all()
    taken = pending_checks.delete().where(own, sql.one_of(conn, c.name, names))
    rows = conn.execute(taken.returning(c.kind, c.name, c.after_time))
    return [Scope(Kind(kind), *rest) for kind, *rest in rows]


def _apply_check(conn: Connection, totals: DatasetRow, part: str | None, most: int) -> int:
    """Resolve the records last seen before the latest check began, and reopen those that nothing resolves any more.

    This is `record_state.state_of` in SQL, since a check may cover millions of records.
    """
    c, through = record_rows.c, checked_through(conn, totals, part)
    moves = []
    # Apart, since each time has an index of its own. One that a person has reopened may be in both.
    for wrong_at in (c.last_seen_at, c.reopened_at):
        unmended: ColumnElement[bool] = c.resolved_at.is_(None) | (c.resolved_at <= wrong_at)
        unmended &= wrong_at >= through if through else wrong_at.is_not(None)
        if not part:
            later = select(dataset_checks).filter_by(job=totals.job, dataset=totals.dataset, part=c.part)
            unmended &= c.part.is_(None) | ~exists(later.where(dataset_checks.c.checked_from > wrong_at))
        moves.append((RecordState.RESOLVED, RecordState.OPEN, unmended))
    if through:
        not_reopened_since = c.reopened_at.is_(None) | (c.reopened_at < through)
        moves.append((RecordState.OPEN, RecordState.RESOLVED, (c.last_seen_at < through) & not_reopened_since))
    covered = select(c.id).where(c.dataset_id == totals.id, *([c.part == part] if part else []))
    moved = 0
    for old, new, wrong in moves:
        ids = conn.scalars(covered.where(c.state == old, wrong).limit(most - moved)).all()
        if ids:
            conn.execute(record_rows.update().where(sql.one_of(conn, c.id, ids)).values(state=new))
        if ids and new == RecordState.OPEN:
            _sweep_again(conn, totals.job)
        totals.count(old, -len(ids))
        totals.count(new, len(ids))
        moved += len(ids)
    return moved


def _sweep_again(conn: Connection, job: str) -> None:
    """Some of the job's records are open again, and their causes may be ignored. See admin/ignoring.py."""
    c = ignored_causes.c
    conn.execute(ignored_causes.update().where(c.job == job, c.in_force).values(sweep_from="", sweeps=c.sweeps + 1))


def _copy_part(conn: Connection, totals: DatasetRow, scope: Scope, most: int) -> tuple[int, Scope]:
    """Give the next records that the run last rejected its part, and the state that follows from it.

    Gives their number, and where to go on from. They are found by their times: every reject would pay for an index
    on their origins.
    """
    c = record_rows.c
    (run,) = read_as(RunRow, conn, select_as(RunRow, job_control).filter_by(job=totals.job, run_id=scope.name))
    since = scope.after_time or earliest_time(run.first_event_at, run.seconds_ahead)
    origins = select(reject_origins.c.id).filter_by(job=totals.job, run_id=scope.name)
    query = select(c.last_seen_at, c.id, c.state, c.resolved_at, c.reopened_at).where(c.dataset_id == totals.id)
    query = query.where(c.last_seen_at.between(since, run.last_event_at), c.part.is_distinct_from(run.part))
    query = query.where(c.origin_id.in_(origins).is_(True)).order_by(c.last_seen_at).limit(most)
    found = sorted(row for state in RecordState for row in conn.execute(query.where(c.state == state)))[:most]
    through = checked_through(conn, totals, run.part)
    by_state = defaultdict(list)
    for last_seen_at, id_, old, resolved_at, reopened_at in found:
        new = old if old == RecordState.IGNORED else state_of(last_seen_at, resolved_at, through, reopened_at)
        totals.count(old, -1)
        totals.count(new, 1)
        by_state[new].append(id_)
    for state, own in by_state.items():
        conn.execute(record_rows.update().where(sql.one_of(conn, c.id, own)).values(part=run.part, state=state))
    if RecordState.OPEN in by_state:
        _sweep_again(conn, totals.job)
    return len(found), scope._replace(after_time=found[-1].last_seen_at) if found else scope
