"""Move a stored bad record, with its events and verdicts, to its key's standard spelling. See spellings.py."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, select

from etl_ledger.rules.record_state import state_of
from etl_ledger.store import keys
from etl_ledger.store.admin import outbox
from etl_ledger.store.db import sql
from etl_ledger.store.db.row_locks import save_rows
from etl_ledger.store.ingest.records.bad_records import lock_datasets
from etl_ledger.store.ingest.records.spellings import Respelling, key_json, number_hash_of
from etl_ledger.store.tables import (
    audit_log,
    bad_records,
    datasets,
    key_spellings,
    rejects,
    resolutions,
)

Row = dict[str, Any]  # of bad_records

EVENTS_A_TRANSACTION = 5000
_KEYS_A_TRANSACTION = 1000


def merge_records(conn: Connection, found: Mapping[bytes, Respelling]) -> None:
    """Merge each old spelling's record into its number's, with people's verdicts and notes."""
    if not found:
        return
    locked = lock_datasets(conn, {(one.job, one.dataset) for one in found.values()})
    listed = [
        {"id": id_, "job": one.job, "dataset": one.dataset, "record_key": key_json(one.old), "moving": True}
        | {"number_hash": number_hash_of(one.old), "number_key": key_json(one.new)}
        for id_, one in found.items()
    ]
    sql.upsert(conn, key_spellings, listed, replace=["number_key", "moving"])

    old_records = _delete_returning(conn, list(found))
    resolved_at = _last_resolutions(conn, found)
    changed = {id_: found[id_] for id_ in old_records.keys() | resolved_at.keys()}
    records = _delete_returning(conn, list({one.new_id for one in changed.values()}))
    for record in (*old_records.values(), *records.values()):
        locked[record["job"], record["dataset"]].count(record["state"], -1)
    for id_, one in changed.items():
        if old := old_records.get(id_):
            old |= {"id": one.new_id, "record_key": one.new}
            records[one.new_id] = _merged(old, records[one.new_id]) if one.new_id in records else old
        if record := records.get(one.new_id, {}):
            record["resolved_at"] = _latest(record["resolved_at"], resolved_at.get(id_))
    for record in records.values():
        totals = locked[record["job"], record["dataset"]]
        if record["state"] != "ignored":
            record["state"] = state_of(record["last_seen_at"], record["resolved_at"], totals.checked_through)
        totals.count(record["state"], 1)
    if records:
        conn.execute(bad_records.insert(), list(records.values()))
    save_rows(conn, datasets, locked.values())
    _move_verdicts(conn, {id_: found[id_].new_id for id_ in old_records}, records)


def _delete_returning(conn: Connection, ids: Sequence[bytes]) -> dict[bytes, Row]:
    takings = (bad_records.delete().where(sql.one_of(conn, bad_records.c.id, part)) for part in sql.chunks(ids))
    return {row.id: row._asdict() for taking in takings for row in conn.execute(taking.returning(bad_records)).all()}


def _latest(*moments: datetime | None) -> datetime | None:
    return max(filter(None, moments), default=None)


def _merged(*both: Row) -> Row:
    newer = max(both, key=lambda row: (row["last_seen_at"], row["last_event_id"], row["last_run_id"]))
    return newer | {
        "first_seen_at": min(row["first_seen_at"] for row in both),
        "times_seen": sum(row["times_seen"] for row in both),
        "resolved_at": _latest(*(row["resolved_at"] for row in both)),
        "state": "ignored" if any(row["state"] == "ignored" for row in both) else newer["state"],
    }


def _last_resolutions(conn: Connection, found: Mapping[bytes, Respelling]) -> dict[bytes, datetime]:
    """RESOLVED events that arrived under the old spelling before anything showed what it meant."""
    c = resolutions.c
    query = select(c.job, c.dataset, c.record_key, c.occurred_at).order_by(c.occurred_at)
    return {
        id_: moment
        for part in sql.chunks(list({keys.value_hash(one.old.values()) for one in found.values()}))
        for job, dataset, key, moment in conn.execute(query.where(sql.one_of(conn, c.key_hash, part)))
        if (id_ := keys.record_id(job, dataset, key)) in found
    }


def _move_verdicts(conn: Connection, new_ids: Mapping[bytes, bytes], records: Mapping[bytes, Row]) -> None:
    """Move the audit entries, and publish the verdicts under the new ids: a refill may never see the old spelling."""
    c = audit_log.c
    entries = [
        entry
        for part in sql.chunks(list(new_ids))
        for entry in conn.execute(select(audit_log).where(sql.one_of(conn, c.record_id, part)))
    ]
    save_rows(conn, audit_log, ({"id": e.id, "record_id": new_ids[e.record_id]} for e in entries), only=["record_id"])
    verdicts = defaultdict(list)
    for entry in entries:
        id_ = new_ids[entry.record_id]
        verdicts[entry.at, entry.actor, entry.action].append((id_, records[id_]["resolved_at"]))
    for (at, actor, verdict), own in sorted(verdicts.items(), key=lambda item: item[0]):
        for part in sql.chunks(own, outbox.MAX_ITEMS):
            outbox.add(conn, outbox.RecordsDecided(at, actor, verdict, list(part)))


def move_events(conn: Connection) -> None:
    """Respell some of the stored events. A key may have years of them, so the rest wait for the next transaction."""
    c = key_spellings.c
    query = select(key_spellings).where(c.moving).limit(_KEYS_A_TRANSACTION).with_for_update(skip_locked=True)
    room = EVENTS_A_TRANSACTION
    moving = {row.id: row for row in conn.execute(query)}
    if not moving:
        return
    hashes = list({keys.value_hash(row.record_key.values()) for row in moving.values()})
    for table in (rejects, resolutions):
        query = select(table.c.id, table.c.job, table.c.dataset, table.c.record_key)
        changes: list[dict[str, Any]] = []
        with conn.execute(
            query.where(sql.one_of(conn, table.c.key_hash, hashes)).execution_options(yield_per=500)
        ) as rows:
            for id_, job, dataset, key in rows:
                if spelling := moving.get(keys.record_id(job, dataset, key)):
                    new = spelling.number_key
                    changes.append({"_id": id_, "record_key": new, "key_hash": keys.value_hash(new.values())})
                    if not (room := room - 1):
                        break
        if changes:  # unless it has been erased meanwhile
            conn.execute(table.update().where(table.c.id == bindparam("_id"), table.c.key_hash.is_not(None)), changes)
        if not room:
            return
    conn.execute(key_spellings.update().where(sql.one_of(conn, c.id, list(moving))).values(moving=False))
