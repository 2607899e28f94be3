"""Give each number in the keys of a write batch its standard spelling. See spellings.py."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, exists, select

from etl_ledger.events.model import Reject
from etl_ledger.store import keys
from etl_ledger.store.admin import outbox
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.batch import Keyed, WriteBatch
from etl_ledger.store.ingest.records import key_types
from etl_ledger.store.ingest.records.key_types import Types
from etl_ledger.store.ingest.records.spellings import Respelling, by_number_hash, key_json, number_hash_of, stored_types
from etl_ledger.store.keys import Key
from etl_ledger.store.tables import (
    jobs,
    key_spellings,
    waiting_decisions,
)


class _EventKey(NamedTuple):
    """The key of one of a batch's events."""

    id: bytes
    job: str
    dataset: str | None
    key: Key
    event: Any


def in_batch(conn: Connection, batch: WriteBatch) -> tuple[WriteBatch, dict[bytes, Respelling]]:
    """The write batch with its numbers respelt, and the stored records to merge afterwards, by their old ids."""
    names = {group.job for group in batch.groups.values()} | {event.job for event in batch.resolutions}
    if not names:
        return batch, {}
    has_spellings = exists().where(key_spellings.c.job == jobs.c.job)
    listed = set(conn.scalars(select(jobs.c.job).where(sql.one_of(conn, jobs.c.job, list(names)), has_spellings)))
    sent = [
        _EventKey(id_, row.job, row.origin.dataset, msgspec.json.decode(row.record_key), row)
        for row, id_ in batch.rejects
        if id_ and ((listed and row.job in listed) or key_types.might_be_respelt(row.record_key))
    ]
    sent += [
        _EventKey(_id_of(e), e.job, e.dataset or None, e.key, e)
        for e in batch.resolutions
        if any(e.key.values()) and (e.job in listed or key_types.might_be_respelt(key_json(e.key)))
    ]
    if not sent:
        return batch, {}
    hashes = [number_hash_of(one.key) for one in sent]
    alike = by_number_hash(conn, set(hashes))
    known = {row.id: row.number_key for rows in alike.values() for row in rows if row.number_key}
    found = _known_from_rows(conn, [one for one in sent if one.id not in known])
    found |= _merged_before_restore(conn, [one for one in sent if one.id not in known and one.id not in found])
    known |= {id_: respelling.new for id_, respelling in found.items()}

    # A record that the first release stored as "42.00" is merged into "42" when an event with that key arrives.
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
    for chunk in sql.chunks(sorted(guesses), outbox.MAX_ITEMS):
        outbox.add(conn, outbox.RecordsJoined(datetime.now(UTC), list(chunk)))

    def reject(keyed: Keyed) -> Keyed:
        row, id_ = keyed
        if not (key := known.get(id_)):
            return keyed
        row = row._replace(record_key=key_json(key), key_hash=keys.value_hash(key.values()))
        return row, keys.record_id(row.job, row.origin.dataset, key)

    mended = [msgspec.structs.replace(event, key=known.get(_id_of(event), event.key)) for event in batch.resolutions]
    return replace(batch, rejects=list(map(reject, batch.rejects)), resolutions=mended), found


def _id_of(event: Reject) -> bytes:
    return keys.record_id(event.job, event.dataset, event.key)


def _known_from_rows(conn: Connection, sent: Sequence[_EventKey]) -> dict[bytes, Respelling]:
    """The keys that a row shows to be numbers. A RESOLVED event has no row, so the latest reject's is used."""
    found: dict[bytes, Respelling] = {}
    untyped: dict[bytes, tuple[Respelling, Types]] = {}
    for id_, job, dataset, key, event in sent:
        if (numbers := key_types.as_numbers(key)) == key:
            continue
        types = key_types.types_of(key, event)
        if (new := key_types.by_types(key, types)) != key:
            found[id_] = Respelling(job, dataset, key, new)
        elif any(name not in types for name in key if key[name] != numbers[name]):
            untyped[id_] = Respelling(job, dataset, key, numbers), types
    stored = stored_types(conn, [one.new_id for one, _ in untyped.values()])
    for id_, (one, types) in untyped.items():
        if key_types.is_respelling(one.old, types, one.new, stored[one.new_id], guess=False):
            found.setdefault(id_, one)
    return found


def _merged_before_restore(conn: Connection, sent: Sequence[_EventKey]) -> dict[bytes, Respelling]:
    """The merges that were read back from Kafka. A new database lacks the first release's records that led to them."""
    possible: dict[bytes, tuple[bytes, Respelling]] = {}
    for id_, job, dataset, key, _ in sent:
        if (numbers := key_types.as_numbers(key)) != key:
            for new in (numbers, *key_types.possible_spellings(key, {})):
                one = Respelling(job, dataset, key, new)
                possible[keys.join_id(id_, one.new_id)] = id_, one
    subject = waiting_decisions.c.subject
    return dict(
        possible[join_id]
        for chunk in sql.chunks(list(possible))
        for join_id in conn.scalars(select(subject).where(sql.one_of(conn, subject, chunk)))
    )
