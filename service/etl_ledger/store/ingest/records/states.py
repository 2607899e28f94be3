"""Keep the states of bad records in line with the checks. The caller holds the lock of each dataset.

A check may change more records than one transaction should. What is left over waits in the table pending_checks.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, select

from etl_ledger.rules.record_state import RecordState, earliest_time, state_of
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.records.record import Record
from etl_ledger.store.rows import DatasetRow
from etl_ledger.store.tables import bad_records, dataset_checks, job_control, pending_checks

_RUNS_A_QUERY = 1000


class Kind(StrEnum):
    DATASET = "dataset"  # the latest check of the whole dataset has changed
    PART = "part"  # the latest check of one part may have changed
    RUN = "run"  # a run's part has become known, or has changed, since its rejects were stored


class Scope(NamedTuple):
    """The records of a dataset whose states may be out of date."""

    kind: Kind
    name: str = ""  # the part or the run id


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
    """Change up to `most` records and say how many. Each scope that may have more is left in pending_checks."""
    room, unfinished = most, list[Scope]()
    for runs in sql.chunks(sorted(scope for scope in scopes if scope.kind == Kind.RUN), _RUNS_A_QUERY):
        if room:
            room -= _copy_parts(conn, totals, [scope.name for scope in runs], room)
        if not room:
            unfinished += runs
    for scope in sorted(scope for scope in scopes if scope.kind != Kind.RUN):
        if room:
            room -= _apply_check(conn, totals, scope.name or None, room)
        if not room:
            unfinished.append(scope)
    rows = ({"dataset_id": totals.id, "kind": kind.value, "name": name} for kind, name in unfinished)
    sql.upsert(conn, pending_checks, rows)
    return most - room


def take_pending(conn: Connection, totals: DatasetRow) -> list[Scope]:
    """Remove a transaction's share of the dataset's rows from pending_checks, and give them."""
    c = pending_checks.c
    own = c.dataset_id == totals.id
    names = conn.scalars(select(c.name).where(own).limit(_RUNS_A_QUERY)).all()
    taken = pending_checks.delete().where(own, sql.one_of(conn, c.name, names)).returning(c.kind, c.name)
    return [Scope(Kind(kind), name) for kind, name in conn.execute(taken)]


def _apply_check(conn: Connection, totals: DatasetRow, part: str | None, most: int) -> int:
    """Resolve the records last seen before the latest check began, and reopen those that nothing resolves any more."""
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


def _copy_parts(conn: Connection, totals: DatasetRow, run_ids: Sequence[str], most: int) -> int:
    """Give the records that these runs last rejected their run's part, and the state that follows from it.

    They are found by time, for all the runs at once. An index on the run would slow down every job's rejects.
    """
    c, run = bad_records.c, job_control.c
    runs = select(run.first_event_at, run.last_event_at, run.seconds_ahead).where(run.job == totals.job)
    spans = conn.execute(runs.where(sql.one_of(conn, run.run_id, run_ids))).all()
    since = min(earliest_time(first, ahead) for first, _, ahead in spans)
    runs_part = select(run.part).where(run.job == c.job, run.run_id == c.last_run_id).scalar_subquery()
    query = select(c.id, c.state, c.last_seen_at, c.resolved_at, runs_part).where(
        c.dataset_id == totals.id,
        c.state.in_(list(RecordState)),  # so that the index on state serves the range of times
        c.last_seen_at.between(since, max(last for _, last, _ in spans)),
        sql.one_of(conn, c.last_run_id, run_ids),
        c.part.is_distinct_from(runs_part),
    )
    found = conn.execute(query.limit(most)).all()
    through = {part: checked_through(conn, totals, part) for part in {row[-1] for row in found}}
    alike = defaultdict(list)
    for id_, old, last_seen_at, resolved_at, part in found:
        new = old if old == RecordState.IGNORED else state_of(last_seen_at, resolved_at, through[part])
        totals.count(old, -1)
        totals.count(new, 1)
        alike[part, new].append(id_)
    for (part, state), ids in alike.items():
        conn.execute(bad_records.update().where(sql.one_of(conn, c.id, ids)).values(part=part, state=state))
    return len(found)
