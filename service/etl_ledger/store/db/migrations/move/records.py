"""What revision 0002 derives from the bad records: keys in an old spelling, causes, and verdicts for Kafka."""

import itertools
from collections import defaultdict
from typing import Any

import msgspec
import sqlalchemy as sa

from etl_ledger.rules import causes
from etl_ledger.store import keys
from etl_ledger.store.admin import outbox
from etl_ledger.store.db import sql
from etl_ledger.store.db.column_types import Json, Time
from etl_ledger.store.db.migrations.move.copy_rows import Chunk
from etl_ledger.store.ingest.records import key_types

_STREAMED = {"yield_per": 100}


def _table(name: str, *plain: str, **typed: Any) -> sa.Table:
    """With only the columns that are used here, so that a later revision's tables cannot break this one."""
    columns = dict.fromkeys(plain, sa.Text) | typed
    return sa.Table(name, sa.MetaData(), *(sa.Column(n, kind, primary_key=n == "id") for n, kind in columns.items()))


_origins = _table("reject_origins", "errors_start", id=sa.BigInteger)
_spellings = _table("key_spellings", "job", "dataset", id=sa.LargeBinary, record_key=Json, number_hash=sa.BigInteger)


def list_key_spellings(conn: sa.Connection, name: str, chunk: Chunk) -> None:
    """The keys that may be a number in an old spelling, such as "42.00". Each joins its number when that arrives."""
    c = _table(name, "job", "dataset", "record_key").c
    key_text = sa.cast(c.record_key, sa.Text)
    likely = key_text.regexp_match(r'"-?[0-9]+(\.[0-9]*0|(\.[0-9]+)?[eE][+-]?[0-9]+)"|"-0"')
    query = sa.select(c.job, c.dataset, key_text).where(sa.text(chunk.where).bindparams(**chunk.values), likely)
    for part in conn.execute(query, execution_options={"yield_per": 1000}).partitions(1000):
        rows = []
        for job, dataset, spelt in part:
            key = msgspec.json.decode(spelt)
            if (numbers := key_types.as_numbers(key)) != key:
                row = {"id": keys.record_id(job, dataset, key), "job": job, "dataset": dataset or None}
                rows.append(row | {"record_key": spelt, "number_hash": keys.value_hash(numbers.values())})
        sql.upsert(conn, _spellings, rows)


def fill_causes(conn: sa.Connection, chunk: Chunk) -> None:
    """Of the records that copy_rows.py has marked, since their latest rejects are gone."""
    records, origins = (
        _table("record_rows", "causes", "errors_rest", id=sa.LargeBinary, origin_id=sa.BigInteger),
        _origins.c,
    )
    start = sa.select(origins.errors_start).where(origins.id == records.c.origin_id).scalar_subquery()
    query = sa.select(records.c.id, start + records.c.errors_rest).where(records.c.causes == "")
    found = conn.execute(query.where(sa.text(chunk.where).bindparams(**chunk.values)), execution_options=_STREAMED)
    alike = defaultdict(list)
    for id_, errors in found:
        alike[causes.as_text(causes.causes_of(msgspec.json.decode(errors)))].append(id_)
    for own, ids in alike.items():
        for some in sql.chunks(ids):
            conn.execute(records.update().where(sql.one_of(conn, records.c.id, some)).values(causes=own))


def send_verdicts(conn: sa.Connection) -> None:
    """The entries of one command differ by microseconds, and go in one message under the last one's time."""
    records = _table("record_rows", id=sa.LargeBinary, resolved_at=Time)
    log = _table("audit_log", "actor", "action", id=sa.BigInteger, at=Time, record_id=sa.LargeBinary).c
    to_send = _table("outbox", digest=sa.LargeBinary, message=sa.LargeBinary)
    listed = sa.exists().where(_spellings.c.id == records.c.id)
    query = sa.select(log.at, log.actor, log.action, records.c.id, records.c.resolved_at, listed.label("listed"))
    entries = conn.execute(
        query.join(records, records.c.id == log.record_id).order_by(log.id), execution_options=_STREAMED
    )
    for (actor, verdict, _), alike in itertools.groupby(entries, lambda e: (e.actor, e.action, int(e.at.timestamp()))):
        while chunk := list(itertools.islice(alike, outbox.MAX_ITEMS)):
            judged = [(entry.id, entry.resolved_at) for entry in chunk]
            decided = outbox.RecordsDecided(chunk[-1].at, actor, verdict, judged, any(entry.listed for entry in chunk))
            message = outbox.encode(decided)
            conn.execute(to_send.insert(), {"digest": keys.digest(message), "message": message})
