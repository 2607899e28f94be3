"""The table key_spellings, which lets a number have one bad record however it is spelt.

The first release sent Decimal("42.00") as "42.00", and jobs that have not been upgraded still do. Such a key becomes
"42" once a rejected row shows that it was a number (key_types.py). respell.py changes the events that arrive, and
respell_stored.py what is stored already.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, select

from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.batch import WriteBatch
from etl_ledger.store.ingest.records import key_types
from etl_ledger.store.ingest.records.key_types import Types
from etl_ledger.store.keys import Key
from etl_ledger.store.queries.find_records import IS_LATEST_REJECT
from etl_ledger.store.tables import key_spellings, record_rows, reject_rows
from etl_ledger.store.views import rejects


class Respelling(NamedTuple):
    job: str
    dataset: str | None
    old: Key
    new: Key

    @property
    def new_id(self) -> bytes:
        return keys.record_id(self.job, self.dataset, self.new)


def key_json(key: Key) -> str:
    return msgspec.json.encode(key).decode()


def number_hash_of(key: Key) -> int | None:
    return keys.value_hash(key_types.as_numbers(key).values())


def by_number_hash(conn: Connection, number_hashes: Collection[int | None]) -> dict[int | None, list[Any]]:
    alike = defaultdict(list)
    for chunk in sql.chunks(list(number_hashes)):
        for row in conn.execute(select(key_spellings).where(sql.one_of(conn, key_spellings.c.number_hash, chunk))):
            alike[row.number_hash].append(row)
    return alike


def stored_types(conn: Connection, record_ids: Collection[bytes]) -> defaultdict[bytes, Types]:
    """What each record's latest reject says of its key, unless that has been purged."""
    b, r = record_rows.c, reject_rows.c
    latest = (
        select(column).where(IS_LATEST_REJECT).scalar_subquery().label(column.name) for column in (r.record, r.event_id)
    )
    query = select(b.id, b.record_key, *latest)
    types: defaultdict[bytes, Types] = defaultdict(dict)
    for chunk in sql.chunks(list(record_ids)):
        rows = conn.execute(query.where(sql.one_of(conn, b.id, chunk)), execution_options={"yield_per": 100})
        types.update(
            (row.id, key_types.types_of(msgspec.json.decode(row.record_key), row)) for row in rows if row.record
        )
    return types


def others_of(conn: Connection, key: Mapping[str, str], job: str | None) -> list[Key]:
    """The other spellings under which a key that someone has typed is stored."""
    number_hash = number_hash_of(key)
    rows = [row for row in by_number_hash(conn, [number_hash]).get(number_hash, ()) if job in (None, row.job)]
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
    """Map each id that a record of the write batch would have had under an old spelling to its id now."""
    found: dict[bytes, bytes] = {}
    for id_, row in {id_: row for row, id_ in batch.rejects if id_}.items():
        key = msgspec.json.decode(row.record_key)
        for old in key_types.possible_spellings(key, key_types.types_of(key, row)):
            if old != key:
                found[keys.record_id(row.job, row.origin.dataset, old)] = id_
    return found


def forget(conn: Connection, erased: Collection[Key], job: str | None) -> None:
    for rows in by_number_hash(conn, set(map(number_hash_of, erased))).values():
        own = [row for row in rows if job in (None, row.job)]
        ids = [
            row.id for row in own if any(keys.filled(key or {}) in erased for key in (row.record_key, row.number_key))
        ]
        conn.execute(key_spellings.delete().where(sql.one_of(conn, key_spellings.c.id, ids)))
