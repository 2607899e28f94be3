"""Blank or delete the rows that hold a key. Free text that only mentions it is left to free_text.py."""

import itertools
from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Connection, exists, select

from etl_ledger.store import keys, tables
from etl_ledger.store.admin import discard
from etl_ledger.store.admin.erase import blanking, find
from etl_ledger.store.admin.erase.find import KeyRows
from etl_ledger.store.admin.erase.mentions import ERASED
from etl_ledger.store.db import sql
from etl_ledger.store.db.row_locks import save_rows
from etl_ledger.store.ingest.records.bad_records import lock_datasets


def blank(conn: Connection, held: KeyRows) -> Counter[str]:
    blank = blanking.BLANK | {"record_key": {}, "attributes": blanking.ATTRIBUTES}
    rows = []
    for row in held.rejects:
        search = blanking.own_search(row.record_key, row.job, row.run_id)
        own = {"event_id": blanking.event_id_without(search, row), "errors": blanking.without_messages(row.errors)}
        rows.append({"id": row.id, **blanking.origin_without(search, row), **own, **blank})
    save_rows(conn, tables.rejects, rows, only=["event_id", *blanking.ORIGIN, "errors", *blank])
    _scrub_own_sources(conn, held)
    rows = [
        {"id": row.id, "record_key": {}, "key_hash": None}
        | {"event_id": blanking.event_id_without(blanking.own_search(row.record_key, row.job, row.run_id), row)}
        for row in held.resolutions
    ]
    save_rows(conn, tables.resolutions, rows, only=["event_id", "record_key", "key_hash"])

    records, log, ids = tables.bad_records.c, tables.audit_log.c, [record.id for record in held.records]
    sets = lock_datasets(conn, [(record.job, record.dataset) for record in held.records])
    taking = tables.bad_records.delete().where(sql.one_of(conn, records.id, ids))
    for job, dataset, state in conn.execute(taking.returning(records.job, records.dataset, records.state)).all():
        sets[job, dataset].count(state, -1)
    save_rows(conn, tables.datasets, sets.values())
    conn.execute(
        tables.audit_log.update().where(sql.one_of(conn, log.record_id, ids)).values(note=None, record_id=None)
    )
    return Counter(rejects=len(held.rejects), resolutions=len(held.resolutions), bad_records=len(ids))


def _scrub_own_sources(conn: Connection, held: KeyRows) -> None:
    """Take the key out of sources in reject_causes. A source that other rejects still have is not about this key."""
    c, r = tables.reject_causes.c, tables.rejects.c
    rows = [*held.rejects, *held.records]
    whole = {keys.short_source(row.source): row.source for row in rows}
    forms = {keys.digest(row.record_key): row.record_key for row in rows}
    shared = exists().where(r.group_id == c.group_id, ~r.source.contains(ERASED, autoescape=True))
    for (job, run_id), key in itertools.product(sorted(find.runs_that_rejected(conn, held)), forms.values()):
        search = blanking.own_search(key, job, run_id)
        for source in conn.scalars(select(c.source).filter_by(job=job, run_id=run_id).distinct()).all():
            if (clean := keys.short_source(search.scrubbed(whole.get(source, source), job, run_id, None))) != source:
                groups = tables.reject_causes.update().filter_by(job=job, run_id=run_id, source=source)
                conn.execute(groups.where(~shared).values(source=clean))


def dead_letters(conn: Connection, ids: Sequence[int]) -> int:
    return sum(discard.remove(conn, sql.one_of(conn, tables.dead_letters.c.id, chunk)) for chunk in sql.chunks(ids))
