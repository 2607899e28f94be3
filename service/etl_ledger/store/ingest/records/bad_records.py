"""The table bad_records: one row for each job, dataset and key. Event time decides, not the order of arrival."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import asdict, astuple
from sqlalchemy import Connection, null, select

from etl_ledger.events.model import RunKey
from etl_ledger.rules import clocks
from etl_ledger.rules.record_state import ResolvedEvent
from etl_ledger.rules.statuses import RunStatus
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.row_locks import lock_rows, save_rows
from etl_ledger.store.ingest.batch import RejectRow, WriteBatch
from etl_ledger.store.ingest.records import checks, states
from etl_ledger.store.ingest.records.record import Record, stored_resolutions
from etl_ledger.store.ingest.records.states import Kind, Scope
from etl_ledger.store.ingest.runs.control import RunChange
from etl_ledger.store.rows import DatasetRow, RunRow
from etl_ledger.store.tables import bad_records, datasets, pending_checks, reject_causes

MOVES_A_TRANSACTION = 5000

Dataset = tuple[str, str | None]  # job, dataset


def lock_datasets(conn: Connection, names: Iterable[Dataset]) -> dict[Dataset, DatasetRow]:
    """A dataset's row is the lock for its bad records, and counts them by state."""
    blanks = {(id_ := keys.dataset_id(*name)): {"id": id_, "job": name[0], "dataset": name[1]} for name in names}
    return {(row.job, row.dataset): row for row in lock_rows(conn, datasets, DatasetRow, ("id",), blanks).values()}


def update(conn: Connection, new: WriteBatch, changes: Sequence[RunChange]) -> None:
    rejected: defaultdict[Dataset, list[tuple[RejectRow, bytes]]] = defaultdict(list)
    for row, record_id in new.rejects:
        if record_id:
            rejected[row.job, row.dataset].append((row, record_id))
    resolutions = [event for event in new.resolutions if any(event.key.values())]
    outdated = _outdated(conn, changes)
    names = {*rejected, *outdated, *((event.job, event.dataset or None) for event in resolutions)}
    if not names:
        return
    locked = lock_datasets(conn, names)
    runs = {change.after.key: change.after for change in changes}

    # 1. Apply the checks to the records that are stored.
    room = MOVES_A_TRANSACTION
    for name, scopes in outdated.items():
        room -= _apply_checks(conn, locked[name], scopes, room)

    # 2. What this write batch says of each record, and the stored RESOLVED events that may answer its rejects.
    records: dict[bytes, Record] = {}
    answered = set()
    resolved: defaultdict[bytes, list[ResolvedEvent]] = defaultdict(list)
    for event in resolutions:
        totals = locked[event.job, event.dataset or None]
        totals.last_resolution_at = max(totals.last_resolution_at or event.occurred_at, event.occurred_at)
        own = ResolvedEvent(event.run_id, event.occurred_at, runs[event.job, event.run_id].seconds_ahead)
        resolved[keys.record_id(event.job, event.dataset, event.key)].append(own)
    for name, rows in rejected.items():
        dataset_id, last_resolution_at = locked[name].id, locked[name].last_resolution_at
        for row, id_ in rows:
            record = _record_of(row, id_, dataset_id, runs, new)
            if last_resolution_at and record.last_seen_at < last_resolution_at:
                answered.add(row.key_hash)
            records[id_] = records[id_].merged(record) if id_ in records else record
    resolved.update((id_, events) for id_, events in stored_resolutions(conn, answered).items() if id_ in records)

    # 3. Merge in the stored rows, whose old states the totals need.
    by_id = {totals.id: totals for totals in locked.values()}
    replaced, kept = [], set()
    for old in _stored(conn, [*records.keys() | resolved.keys()]):
        by_id[old.dataset_id].count(old.state, -1)
        records[old.id] = records[old.id].merged(old) if old.id in records else old
        if records[old.id] is old:
            kept.add(old.id)
        else:
            replaced.append(old.id)
    for id_, events in resolved.items():
        if id_ in records:
            records[id_].resolve(events, newly_rejected=id_ not in kept)
    states.assign(conn, records.values(), locked.values())

    # 4. Write them in their new states. Deleting and copying is quicker than an upsert.
    for chunk in sql.chunks(replaced):
        conn.execute(bad_records.delete().where(sql.one_of(conn, bad_records.c.id, chunk)))
    if whole := [astuple(record) for id_, record in records.items() if id_ not in kept]:
        sql.append(conn, bad_records, Record.__struct_fields__, whole)
    changed = ["first_seen_at", "times_seen", "state", "resolved_at"]
    save_rows(conn, bad_records, (asdict(records[id_]) for id_ in kept), only=changed)
    save_rows(conn, datasets, locked.values())


def _record_of(r: RejectRow, id_: bytes, dataset_id: int, runs: Mapping[RunKey, RunRow], new: WriteBatch) -> Record:
    run, at = (r.job, r.run_id), r.occurred_at
    record = Record(
        id_,
        dataset_id,
        r.job,
        r.dataset,
        r.source,
        r.record_key,
        r.errors,
        r.run_id,
        r.event_id,
        at,
        at,
        runs[run].part,
    )
    # Not moved back by the run's seconds_ahead: this reject may come from a host whose clock is right.
    if new.ahead and clocks.is_ahead(at, new.arrivals[run]):
        record.last_occurred_at = at
        record.first_seen_at = record.last_seen_at = new.arrivals[run]
    return record


def _stored(conn: Connection, ids: Sequence[bytes]) -> Iterator[Record]:
    """Without their keys, sources and errors, each of which may be a megabyte."""
    long = ("source", "record_key", "errors")
    columns = [null().label(name) if name in long else bad_records.c[name] for name in Record.__struct_fields__]
    for chunk in sql.chunks(ids):
        yield from (
            Record(*row) for row in conn.execute(select(*columns).where(sql.one_of(conn, bad_records.c.id, chunk)))
        )


def _outdated(conn: Connection, changes: Sequence[RunChange]) -> dict[Dataset, set[Scope]]:
    """Store the runs' checks, and say which stored records the changes to those runs may affect."""
    found: defaultdict[Dataset, set[Scope]] = defaultdict(set)
    new_parts = []
    for change in changes:
        before, run = change.before, change.after
        for dataset, part in checks.record(conn, change):
            found[run.job, dataset].add(Scope(Kind.PART, part) if part else Scope(Kind.DATASET))
        # The two counts are of the shown attempt, which is the whole run until it has a status.
        may_have_records = before.status != RunStatus.UNKNOWN or before.rejects_stored or before.flagged_stored
        if before.part != run.part and may_have_records:
            new_parts.append(run.key)
    c = reject_causes.c
    for chunk in sql.chunks(new_parts, 200):
        query = select(c.job, c.dataset, c.run_id).where(sql.one_of_runs(reject_causes, chunk)).distinct()
        for job, name, run_id in conn.execute(query):
            found[job, name].add(Scope(Kind.RUN, run_id))
    return found


def _apply_checks(conn: Connection, totals: DatasetRow, scopes: set[Scope], most: int) -> int:
    if (whole := Scope(Kind.DATASET)) in scopes:
        before, totals.checked_through = totals.checked_through, states.latest_check(conn, totals, None)
        if totals.checked_through == before:
            scopes = scopes - {whole}
    return states.refresh(conn, totals, scopes, most)


def continue_check(db: Database) -> bool:
    """Do one more transaction's share of the work in pending_checks. False if there is none."""
    pending = datasets.c.id == select(pending_checks.c.dataset_id).limit(1).scalar_subquery()
    with db.read() as conn:
        name = conn.execute(select(datasets.c.job, datasets.c.dataset).where(pending)).first()
    if name:
        with db.write() as conn:
            (totals,) = lock_datasets(conn, [(name.job, name.dataset)]).values()
            states.refresh(conn, totals, states.take_pending(conn, totals), MOVES_A_TRANSACTION)
            save_rows(conn, datasets, [totals])
    return name is not None
