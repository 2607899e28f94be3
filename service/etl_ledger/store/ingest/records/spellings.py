"""One bad record for a number, however it is spelt.

The first release sent Decimal("42.00") as "42.00", and jobs that have not been upgraded still do. Such a key becomes
"42" once something shows that it was a number, and its record, events and verdicts move with it. See key_types.py.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, exists, select

from etl_ledger.events.model import Reject
from etl_ledger.rules.record_state import state_of
from etl_ledger.store import keys
from etl_ledger.store.admin import outbox
from etl_ledger.store.db import sql
from etl_ledger.store.db.row_locks import save_rows
from etl_ledger.store.ingest.batch import Keyed, WriteBatch
from etl_ledger.store.ingest.records import key_types
from etl_ledger.store.ingest.records.bad_records import lock_datasets
from etl_ledger.store.ingest.records.key_types import Types
from etl_ledger.store.keys import Key
from etl_ledger.store.tables import (
    audit_log,
    bad_records,
    datasets,
    jobs,
    key_spellings,
    rejects,
    resolutions,
    waiting_decisions,
)

Row = dict[str, Any]  # of bad_records

EVENTS_A_TRANSACTION = 5000
_KEYS_A_TRANSACTION = 1000


class Respelling(NamedTuple):
    job: str
    dataset: str | None
    old: Key
    new: Key

    @property
    def new_id(self) -> bytes:
        return keys.record_id(self.job, self.dataset, self.new)


class _Sent(NamedTuple):
    """The key of one of a batch's events."""

    id: bytes
    job: str
    dataset: str | None
    key: Key
    event: Any


def _json(key: Key) -> str:
    return msgspec.json.encode(key).decode()


def _number_hash(key: Key) -> int | None:
    return keys.value_hash(key_types.as_numbers(key).values())


def respelt(conn: Connection, batch: WriteBatch) -> tuple[WriteBatch, dict[bytes, Respelling]]:
    """The batch with its numbers in their one spelling; and the records to `join` afterwards, by their old ids."""
    names = {row.job for row, id_ in batch.rejects if id_} | {event.job for event in batch.resolutions}
    if not names:
        return batch, {}
    has_spellings = exists().where(key_spellings.c.job == jobs.c.job)
    listed = set(conn.scalars(select(jobs.c.job).where(sql.one_of(conn, jobs.c.job, list(names)), has_spellings)))
    sent = [
        _Sent(id_, row.job, row.dataset, msgspec.json.decode(row.record_key), row)
        for row, id_ in batch.rejects
        if id_ and (row.job in listed or key_types.might_be_respelt(row.record_key))
    ]
    sent += [
        _Sent(_id_of(e), e.job, e.dataset or None, e.key, e)
        for e in batch.resolutions
        if any(e.key.values()) and (e.job in listed or key_types.might_be_respelt(_json(e.key)))
    ]
    if not sent:
        return batch, {}
    hashes = [_number_hash(one.key) for one in sent]
    alike = _listed(conn, set(hashes))
    known = {row.id: row.number_key for rows in alike.values() for row in rows if row.number_key}
    found = _shown_to_be_numbers(conn, [one for one in sent if one.id not in known])
    found |= _joined_before(conn, [one for one in sent if one.id not in known and one.id not in found])
    known |= {id_: respelling.new for id_, respelling in found.items()}

    # A record that the first release stored joins its number when that arrives.
    pairs = [
        (row, one)
        for one, number_hash in zip(sent, hashes, strict=True)
        for row in alike.get(number_hash, ())
        if row.id not in known and row.id != one.id and (row.job, row.dataset) == (one.job, one.dataset)
    ]
    types = stored_types(conn, {row.id: row for row, _ in pairs})
    guesses = set()
    for row, one in pairs:
        new = known.get(one.id, one.key)
        if key_types.is_respelling(row.record_key, types[row.id], new, key_types.types_of(new, one.event), guess=True):
            found[row.id], known[row.id] = Respelling(row.job, row.dataset, row.record_key, new), new
            if key_types.by_types(row.record_key, types[row.id]) != new:
                guesses.add(keys.join_id(row.id, found[row.id].new_id))
    for part in sql.chunks(sorted(guesses), outbox.MAX_ITEMS):
        outbox.add(conn, outbox.RecordsJoined(datetime.now(UTC), list(part)))

    def reject(keyed: Keyed) -> Keyed:
        row, id_ = keyed
        if not (key := known.get(id_)):
            return keyed
        row = row._replace(record_key=_json(key), key_hash=keys.value_hash(key.values()))
        return row, keys.record_id(row.job, row.dataset, key)

    mended = [msgspec.structs.replace(event, key=known.get(_id_of(event), event.key)) for event in batch.resolutions]
    return replace(batch, rejects=list(map(reject, batch.rejects)), resolutions=mended), found


def _id_of(event: Reject) -> bytes:
    return keys.record_id(event.job, event.dataset, event.key)


def _listed(conn: Connection, number_hashes: Collection[int | None]) -> dict[int | None, list[Any]]:
    alike = defaultdict(list)
    for part in sql.chunks(list(number_hashes)):
        for row in conn.execute(select(key_spellings).where(sql.one_of(conn, key_spellings.c.number_hash, part))):
            alike[row.number_hash].append(row)
    return alike


def _shown_to_be_numbers(conn: Connection, sent: Sequence[_Sent]) -> dict[bytes, Respelling]:
    """By the event's own row or, as a RESOLVED event has none, by the row of the number's latest reject."""
    found: dict[bytes, Respelling] = {}
    doubtful: dict[bytes, tuple[Respelling, Types]] = {}
    for id_, job, dataset, key, event in sent:
        if (numbers := key_types.as_numbers(key)) == key:
            continue
        types = key_types.types_of(key, event)
        if (new := key_types.by_types(key, types)) != key:
            found[id_] = Respelling(job, dataset, key, new)
        elif any(name not in types for name in key if key[name] != numbers[name]):
            doubtful[id_] = Respelling(job, dataset, key, numbers), types
    stored = stored_types(conn, [one.new_id for one, _ in doubtful.values()])
    for id_, (one, types) in doubtful.items():
        if key_types.is_respelling(one.old, types, one.new, stored[one.new_id], guess=False):
            found.setdefault(id_, one)
    return found


def _joined_before(conn: Connection, sent: Sequence[_Sent]) -> dict[bytes, Respelling]:
    """In the database that this one replaces. Only that knew which records the first release had stored."""
    possible: dict[bytes, tuple[bytes, Respelling]] = {}
    for id_, job, dataset, key, _ in sent:
        if (numbers := key_types.as_numbers(key)) != key:
            for new in (numbers, *key_types.possible_spellings(key, {})):
                one = Respelling(job, dataset, key, new)
                possible[keys.join_id(id_, one.new_id)] = id_, one
    subject = waiting_decisions.c.subject
    return dict(
        possible[join_id]
        for part in sql.chunks(list(possible))
        for join_id in conn.scalars(select(subject).where(sql.one_of(conn, subject, part)))
    )


def stored_types(conn: Connection, record_ids: Collection[bytes]) -> defaultdict[bytes, Types]:
    """What each record's latest reject says of its key, unless that has been purged."""
    b, r = bad_records.c, rejects.c
    same = (r.job == b.job, r.run_id == b.last_run_id, r.occurred_at == b.last_seen_at, r.event_id == b.last_event_id)
    record = select(r.record).where(*same).scalar_subquery().label("record")
    query = select(b.id, b.record_key, b.last_event_id.label("event_id"), record)
    types: defaultdict[bytes, Types] = defaultdict(dict)
    for part in sql.chunks(list(record_ids)):
        rows = conn.execute(query.where(sql.one_of(conn, b.id, part)), execution_options={"yield_per": 100})
        types.update((row.id, key_types.types_of(row.record_key, row)) for row in rows)
    return types


def others_of(conn: Connection, key: Mapping[str, str], job: str | None) -> list[Key]:
    """The other spellings under which a key that someone has typed is stored."""
    number_hash = _number_hash(key)
    rows = [row for row in _listed(conn, [number_hash]).get(number_hash, ()) if job in (None, row.job)]
    types = stored_types(conn, [row.id for row in rows])
    found: list[Key] = []
    for row in rows:
        old, new = keys.filled(row.record_key), keys.filled(row.number_key or row.record_key)
        if key in (old, new) or key_types.is_respelling(old, types[row.id], key, {}, guess=True):
            found += [old, new]
    if key_types.as_numbers(key) != key:
        r = rejects.c
        query = select(r.record_key, r.record, r.event_id).where(r.key_hash == number_hash)
        for row in conn.execute(query.filter_by(job=job) if job else query):
            new = keys.filled(row.record_key)
            if key_types.is_respelling(key, {}, new, key_types.types_of(new, row), guess=True):
                found.append(new)
    return found


def earlier_ids(batch: WriteBatch) -> dict[bytes, bytes]:
    """The ids of the batch's records, by those that they would have had with their numbers in an old spelling."""
    found: dict[bytes, bytes] = {}
    for id_, row in {id_: row for row, id_ in batch.rejects if id_}.items():
        key = msgspec.json.decode(row.record_key)
        for old in key_types.possible_spellings(key, key_types.types_of(key, row)):
            if old != key:
                found[keys.record_id(row.job, row.dataset, old)] = id_
    return found


def forget(conn: Connection, erased: Collection[Key], job: str | None) -> None:
    for rows in _listed(conn, set(map(_number_hash, erased))).values():
        own = [row for row in rows if job in (None, row.job)]
        ids = [
            row.id for row in own if any(keys.filled(key or {}) in erased for key in (row.record_key, row.number_key))
        ]
        conn.execute(key_spellings.delete().where(sql.one_of(conn, key_spellings.c.id, ids)))


def join(conn: Connection, found: Mapping[bytes, Respelling]) -> None:
    """Merge each old spelling's record into its number's, with people's verdicts and notes."""
    if not found:
        return
    sets = lock_datasets(conn, {(one.job, one.dataset) for one in found.values()})
    listed = [
        {"id": id_, "job": one.job, "dataset": one.dataset, "record_key": _json(one.old), "moving": True}
        | {"number_hash": _number_hash(one.old), "number_key": _json(one.new)}
        for id_, one in found.items()
    ]
    sql.upsert(conn, key_spellings, listed, replace=["number_key", "moving"])

    old_records = _take_out(conn, list(found))
    resolved_at = _last_resolutions(conn, found)
    changed = {id_: found[id_] for id_ in old_records.keys() | resolved_at.keys()}
    records = _take_out(conn, list({one.new_id for one in changed.values()}))
    for record in (*old_records.values(), *records.values()):
        sets[record["job"], record["dataset"]].count(record["state"], -1)
    for id_, one in changed.items():
        if old := old_records.get(id_):
            old |= {"id": one.new_id, "record_key": one.new}
            records[one.new_id] = _merged(old, records[one.new_id]) if one.new_id in records else old
        if record := records.get(one.new_id, {}):
            record["resolved_at"] = _latest(record["resolved_at"], resolved_at.get(id_))
    for record in records.values():
        totals = sets[record["job"], record["dataset"]]
        if record["state"] != "ignored":
            record["state"] = state_of(record["last_seen_at"], record["resolved_at"], totals.checked_through)
        totals.count(record["state"], 1)
    if records:
        conn.execute(bad_records.insert(), list(records.values()))
    save_rows(conn, datasets, sets.values())
    _move_verdicts(conn, {id_: found[id_].new_id for id_ in old_records}, records)


def _take_out(conn: Connection, ids: Sequence[bytes]) -> dict[bytes, Row]:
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
    """They are sent again too, since a new database may never meet the old spelling."""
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
