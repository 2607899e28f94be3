"""The life of a bad record: one for each job, dataset and key. Event time decides, not arrival."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import astuple
from sqlalchemy import Connection, func, select, type_coerce

from etl_ledger.store import checks, keys, sql
from etl_ledger.store.batch import Batch, RejectRow
from etl_ledger.store.locked import Row, lock_rows, save_rows
from etl_ledger.store.runs import RunChange
from etl_ledger.store.tables import bad_records, dataset_checks, datasets, resolutions
from etl_ledger.store.types import Json, JsonText

STATES = ("open", "resolved", "ignored")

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

    def merged(self, other: "Record") -> "Record":
        """Both sightings as one, which shows the later one's errors."""
        ranks = [(record.last_seen_at, record.last_event_id, record.last_run_id) for record in (self, other)]
        newer, older = (self, other) if ranks[0] >= ranks[1] else (other, self)
        newer.first_seen_at = min(newer.first_seen_at, older.first_seen_at)
        newer.times_seen += older.times_seen
        newer.resolve(older.resolved_at)
        if older.state == "ignored":
            newer.state = "ignored"
        return newer

    def resolve(self, moment: datetime | None) -> None:
        if moment and (self.resolved_at is None or moment > self.resolved_at):
            self.resolved_at = moment


def state_of(last_seen_at: datetime, resolved_at: datetime | None, checked_through: datetime | None) -> str:
    mended = (resolved_at and resolved_at > last_seen_at) or (checked_through and checked_through > last_seen_at)
    return "resolved" if mended else "open"


def lock_datasets(conn: Connection, names: Iterable[Dataset]) -> dict[Dataset, Row]:
    """A dataset's row guards its bad records, and counts them by state."""
    blanks = {(id_ := keys.dataset_id(*name)): {"id": id_, "job": name[0], "dataset": name[1]} for name in names}
    return {(row["job"], row["dataset"]): row for row in lock_rows(conn, datasets, ("id",), blanks).values()}


def update(conn: Connection, new: Batch, changes: Sequence[RunChange]) -> None:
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
    for name in checked:
        _apply_checks(conn, sets[name])

    # 1. What this batch says of each record.
    records: dict[bytes, Record] = {}
    for name, seen in sightings.items():
        dataset_id = sets[name]["id"]
        for r, id_ in seen:
            at = r.occurred_at
            record = Record(
                id_, dataset_id, r.job, r.dataset, r.source, r.record_key, r.errors, r.run_id, r.event_id, at, at
            )
            records[id_] = records[id_].merged(record) if id_ in records else record
    resolved = [(keys.record_id(event.job, event.dataset, event.key), event.occurred_at) for event in mended]
    for event in mended:
        of_set = sets[event.job, event.dataset or None]
        of_set["last_resolution_at"] = max(of_set["last_resolution_at"] or event.occurred_at, event.occurred_at)
    resolved += _earlier_resolutions(conn, sightings, sets)

    # 2. Take out the stored rows and merge them in. Deleting and copying is quicker than an upsert, and
    #    gives the old states, which the totals need.
    by_id = {of_set["id"]: of_set for of_set in sets.values()}
    for old in _take_out(conn, [*records.keys() | {id_ for id_, _ in resolved}]):
        by_id[old.dataset_id][old.state] -= 1
        records[old.id] = records[old.id].merged(old) if old.id in records else old
    for id_, moment in resolved:
        if id_ in records:
            records[id_].resolve(moment)

    # 3. Put them back in their new states.
    for record in records.values():
        of_set = by_id[record.dataset_id]
        if record.state != "ignored":
            record.state = state_of(record.last_seen_at, record.resolved_at, of_set["checked_through"])
        of_set[record.state] += 1
    if records:
        sql.append(conn, bad_records, Record.__struct_fields__, map(astuple, records.values()))
    save_rows(conn, datasets, sets.values())


def _take_out(conn: Connection, ids: Sequence[bytes]) -> Iterable[Record]:
    stored = [bad_records.c[name] for name in Record.__struct_fields__]
    columns = [type_coerce(c, JsonText) if isinstance(c.type, Json) else c for c in stored]
    for part in sql.chunks(ids):
        taking = bad_records.delete().where(sql.one_of(conn, bad_records.c.id, part)).returning(*columns)
        yield from (Record(*row) for row in conn.execute(taking).all())


def _earlier_resolutions(
    conn: Connection, sightings: dict[Dataset, list[tuple[RejectRow, bytes]]], sets: dict[Dataset, Row]
) -> Iterable[tuple[bytes, datetime]]:
    """RESOLVED events that arrived before the reject that they answer."""
    hashes = {
        row.key_hash
        for name, seen in sightings.items()
        if (last := sets[name]["last_resolution_at"])
        for row, _ in seen
        if row.occurred_at < last
    }
    c = resolutions.c
    for part in sql.chunks(list(hashes)):
        query = select(c.job, c.dataset, c.record_key, c.occurred_at).where(sql.one_of(conn, c.key_hash, part))
        for job, dataset, key, moment in conn.execute(query):
            if (job, dataset or None) in sightings:
                yield keys.record_id(job, dataset, key), moment


def _apply_checks(conn: Connection, of_set: Row) -> None:
    """A record that was last seen before the latest complete check began is resolved."""
    latest = select(func.max(dataset_checks.c.checked_from)).filter_by(job=of_set["job"], dataset=of_set["dataset"])
    was, through = of_set["checked_through"], conn.execute(latest).scalar()
    of_set["checked_through"] = through
    c = bad_records.c
    conditions: list[Any]
    if through and (not was or through > was):
        old, new, conditions = "open", "resolved", [c.last_seen_at < through]
    elif was and through != was:
        unmended = c.resolved_at.is_(None) | (c.resolved_at <= c.last_seen_at)
        old, new, conditions = ("resolved", "open", [unmended, *([c.last_seen_at >= through] if through else [])])
    else:
        return
    moving = bad_records.update().where(c.dataset_id == of_set["id"], c.state == old, *conditions)
    moved = conn.execute(moving.values(state=new)).rowcount
    of_set[old] -= moved
    of_set[new] += moved
