"""The life of a bad record: one for each job, dataset and key. Event time decides, not arrival."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import asdict, astuple
from sqlalchemy import ColumnElement, Connection, func, null, select

from etl_ledger.rules.record_state import RecordState, state_of
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.row_locks import lock_rows, save_rows
from etl_ledger.store.ingest.batch import RejectRow, WriteBatch
from etl_ledger.store.ingest.records import checks
from etl_ledger.store.ingest.runs.control import RunChange
from etl_ledger.store.rows import DatasetRow
from etl_ledger.store.tables import bad_records, dataset_checks, datasets, resolutions

MOVES_A_TRANSACTION = 5000

Dataset = tuple[str, str | None]  # job, dataset


class Record(msgspec.Struct, gc=False):
    """A row of bad_records, as the driver takes it."""

    id: bytes
    dataset_id: int
    job: str
    dataset: str | None
    source: str | None
    record_key: str
    errors: str
    last_run_id: str
    last_event_id: str
    last_seen_at: datetime
    first_seen_at: datetime
    times_seen: int = 1
    state: str = "open"
    resolved_at: datetime | None = None

    @property
    def rank(self) -> tuple[datetime, str, str]:
        return self.last_seen_at, self.last_event_id, self.last_run_id

    def merged(self, other: "Record") -> "Record":
        """Both sightings as one, which shows the later one's errors."""
        newer, older = (self, other) if self.rank >= other.rank else (other, self)
        newer.first_seen_at = min(newer.first_seen_at, older.first_seen_at)
        newer.times_seen += older.times_seen
        newer.resolve(older.resolved_at)
        if older.state == "ignored":
            newer.state = "ignored"
        return newer

    def resolve(self, moment: datetime | None) -> None:
        if moment and (self.resolved_at is None or moment > self.resolved_at):
            self.resolved_at = moment


def lock_datasets(conn: Connection, names: Iterable[Dataset]) -> dict[Dataset, DatasetRow]:
    """A dataset's row guards its bad records, and counts them by state."""
    blanks = {(id_ := keys.dataset_id(*name)): {"id": id_, "job": name[0], "dataset": name[1]} for name in names}
    return {(row.job, row.dataset): row for row in lock_rows(conn, datasets, DatasetRow, ("id",), blanks).values()}


def update(conn: Connection, new: WriteBatch, changes: Sequence[RunChange]) -> None:
    sightings: defaultdict[Dataset, list[tuple[RejectRow, bytes]]] = defaultdict(list)
    for row, record_id in new.rejects:
        if record_id:
            sightings[row.job, row.dataset].append((row, record_id))
    mended = [event for event in new.resolutions if any(event.key.values())]
    checked = {name for change in changes for name in checks.record(conn, change)}
    names = {*sightings, *checked, *((event.job, event.dataset or None) for event in mended)}
    if not names:
        return
    sets = lock_datasets(conn, names)
    _apply_checks(conn, (sets[name] for name in checked))

    # 1. What this write batch says of each record.
    records: dict[bytes, Record] = {}
    for name, seen in sightings.items():
        dataset_id = sets[name].id
        for r, id_ in seen:
            at = r.occurred_at
            record = Record(
                id_, dataset_id, r.job, r.dataset, r.source, r.record_key, r.errors, r.run_id, r.event_id, at, at
            )
            records[id_] = records[id_].merged(record) if id_ in records else record
    resolved = [(keys.record_id(event.job, event.dataset, event.key), event.occurred_at) for event in mended]
    for event in mended:
        totals = sets[event.job, event.dataset or None]
        totals.last_resolution_at = max(totals.last_resolution_at or event.occurred_at, event.occurred_at)
    resolved += _earlier_resolutions(conn, sightings, sets)

    # 2. Merge in the stored rows, whose old states the totals need.
    by_id = {totals.id: totals for totals in sets.values()}
    replaced, kept = [], set()
    for old in _stored(conn, [*records.keys() | {id_ for id_, _ in resolved}]):
        by_id[old.dataset_id].count(old.state, -1)
        records[old.id] = records[old.id].merged(old) if old.id in records else old
        if records[old.id] is old:
            kept.add(old.id)
        else:
            replaced.append(old.id)
    for id_, moment in resolved:
        if id_ in records:
            records[id_].resolve(moment)
    for record in records.values():
        totals = by_id[record.dataset_id]
        if record.state != "ignored":
            record.state = state_of(record.last_seen_at, record.resolved_at, totals.checked_through)
        totals.count(record.state, 1)

    # 3. Write them in their new states. Deleting and copying is quicker than an upsert.
    for part in sql.chunks(replaced):
        conn.execute(bad_records.delete().where(sql.one_of(conn, bad_records.c.id, part)))
    if whole := [astuple(record) for id_, record in records.items() if id_ not in kept]:
        sql.append(conn, bad_records, Record.__struct_fields__, whole)
    life = ["first_seen_at", "times_seen", "state", "resolved_at"]
    save_rows(conn, bad_records, (asdict(records[id_]) for id_ in kept), only=life)
    save_rows(conn, datasets, sets.values())


def _stored(conn: Connection, ids: Sequence[bytes]) -> Iterable[Record]:
    """Without their keys, sources and errors, each of which may be a megabyte."""
    long = ("source", "record_key", "errors")
    columns = [null().label(name) if name in long else bad_records.c[name] for name in Record.__struct_fields__]
    for part in sql.chunks(ids):
        yield from (
            Record(*row) for row in conn.execute(select(*columns).where(sql.one_of(conn, bad_records.c.id, part)))
        )


def _earlier_resolutions(
    conn: Connection, sightings: dict[Dataset, list[tuple[RejectRow, bytes]]], sets: dict[Dataset, DatasetRow]
) -> Iterable[tuple[bytes, datetime]]:
    """RESOLVED events that arrived before the reject that they answer."""
    hashes = {
        row.key_hash
        for name, seen in sightings.items()
        if (last := sets[name].last_resolution_at)
        for row, _ in seen
        if row.occurred_at < last
    }
    c = resolutions.c
    for part in sql.chunks(list(hashes)):
        query = select(c.job, c.dataset, c.record_key, c.occurred_at).where(sql.one_of(conn, c.key_hash, part))
        for job, dataset, key, moment in conn.execute(query):
            if (job, dataset or None) in sightings:
                yield keys.record_id(job, dataset, key), moment


def _apply_checks(conn: Connection, sets: Iterable[DatasetRow]) -> None:
    """A record that was last seen before the latest complete check began is resolved."""
    room = MOVES_A_TRANSACTION
    for totals in sets:
        latest = select(func.max(dataset_checks.c.checked_from))
        through = conn.execute(latest.filter_by(job=totals.job, dataset=totals.dataset)).scalar()
        if through != totals.checked_through:
            totals.checked_through = through
            room -= _move_states(conn, totals, room)


def _move_states(conn: Connection, totals: DatasetRow, most: int) -> int:
    """Make up to `most` records' states agree with the dataset's check, and mark it if more may be left."""
    c, through = bad_records.c, totals.checked_through
    unmended = c.resolved_at.is_(None) | (c.resolved_at <= c.last_seen_at)
    reopened: ColumnElement[bool] = unmended & (c.last_seen_at >= through) if through else unmended
    moves = [(RecordState.RESOLVED, RecordState.OPEN, reopened)]
    if through:
        moves.append((RecordState.OPEN, RecordState.RESOLVED, c.last_seen_at < through))
    moved = 0
    for old, new, wrong in moves:
        some = select(c.id).where(c.dataset_id == totals.id, c.state == old, wrong).limit(most - moved)
        ids = conn.execute(some).scalars().all()
        if ids:
            conn.execute(bad_records.update().where(sql.one_of(conn, c.id, ids)).values(state=new))
        totals.count(old, -len(ids))
        totals.count(new, len(ids))
        moved += len(ids)
    totals.check_pending = moved == most
    return moved


def continue_check(db: Database) -> bool:
    """Go on with a check that changes more records than one transaction may. False if there is none."""
    with db.read() as conn:
        name = conn.execute(select(datasets.c.job, datasets.c.dataset).where(datasets.c.check_pending).limit(1)).first()
    if name:
        with db.write() as conn:
            (totals,) = lock_datasets(conn, [(name.job, name.dataset)]).values()
            _move_states(conn, totals, MOVES_A_TRANSACTION)
            save_rows(conn, datasets, [totals])
    return name is not None
