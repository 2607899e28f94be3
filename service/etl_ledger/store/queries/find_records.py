"""Finding bad records: dataset by dataset, through the index on state, and never by counting them."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Text, cast, func, select

from etl_ledger.store import keys
from etl_ledger.store.db import sizes, sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.ingest.records.bad_records import STATES
from etl_ledger.store.queries.find_rejects import NONE, ROWS_A_READ, SHOWN, KeySearch, equal, owned_by
from etl_ledger.store.queries.paging import (
    PAGE_SIZE,
    Filter,
    Moment,
    Page,
    keep_index_order,
    past,
    place_of,
    sized_page,
)
from etl_ledger.store.tables import (
    audit_log,
    bad_records,
    dataset_checks,
    datasets,
    reject_causes,
    rejects,
    resolutions,
)


class RecordFilter(Filter, kw_only=True):
    job: str | None = None
    owner: str | None = None
    dataset: str | None = None
    source: str | None = None
    key: Sequence[str] = ()
    state: str = "open"


def totals(conn: Connection, wanted: RecordFilter) -> Sequence[Row[Any]]:
    """Each dataset that the filter's job, owner and dataset allow, with its records counted by state."""
    c = datasets.c
    query = select(c.id, c.job, c.dataset, *(c[state] for state in STATES))
    query = query.where(*equal(datasets, wanted, "job", "dataset"), *owned_by(c.job, wanted.owner))
    return conn.execute(query.order_by(c.job, func.coalesce(c.dataset, ""))).all()


def page(
    conn: Connection, wanted: RecordFilter, cursor: str | None = None, limit: int = PAGE_SIZE, *, whole: bool = False
) -> Page:
    """By job and dataset, and within those the last seen first. `whole` is as for `find_rejects.page`."""
    c = bad_records.c
    place = place_of(cursor, tuple[str, str, Moment, bytes])
    sets = [one for one in totals(conn, wanted) if getattr(one, wanted.state)]
    narrowed = _narrowed(conn, wanted, sets)
    if not wanted.key:
        keep_index_order(conn)
    places: list[tuple[Any, ...]] = []
    for one in sets:
        name = (one.job, one.dataset or "")
        if one.id not in narrowed or (place and name < place[:2]):
            continue
        query = select(c.last_seen_at, c.id).where(c.state == wanted.state, *narrowed[one.id])
        query = query.where(*equal(bad_records, wanted, "source"))
        if place and name == place[:2]:
            query = query.where(*past([c.last_seen_at, c.id], place[2:]))
        found = conn.execute(query.order_by(c.last_seen_at.desc(), c.id.desc()).limit(limit + 1 - len(places)))
        places += ((*name, *row) for row in found)
        if len(places) > limit:
            break
    return sized_page(conn, list(c), places, limit, whole)


def _narrowed(conn: Connection, wanted: RecordFilter, sets: Sequence[Row[Any]]) -> dict[int, list[ColumnElement[bool]]]:
    """The datasets that can hold a match, each with the conditions that an index finds it by."""
    c = bad_records.c
    if wanted.key:
        search = KeySearch(wanted.key)
        # The rejects know a bare value's column. A key with names is found after they are purged, too.
        some = select(cast(rejects.c.record_key, Text).label("key")).where(rejects.c.key_hash.in_(search.hashes))
        seen = map(json.loads, conn.scalars(select(some.limit(10_000).subquery().c.key).distinct()))
        spellings = {keys.digest(key): key for key in (*seen, *search.named) if search.matches(key)}
        ids = [keys.record_id(one.job, one.dataset, key) for one in sets for key in spellings.values()]
        found: dict[int, list[bytes]] = {}
        for part in sql.chunks(ids):
            for dataset_id, id_ in conn.execute(select(c.dataset_id, c.id).where(sql.one_of(conn, c.id, part))):
                found.setdefault(dataset_id, []).append(id_)
        return {dataset_id: [c.id.in_(own)] for dataset_id, own in found.items()}
    if wanted.source and wanted.source != NONE:
        of_source = reject_causes.c.source == keys.short_source(wanted.source)
        g = reject_causes.c
        spans = select(g.job, g.dataset, func.min(g.first_at), func.max(g.last_at)).group_by(g.job, g.dataset)
        return {
            (id_ := keys.dataset_id(job, dataset)): [c.dataset_id == id_, c.last_seen_at.between(first, last)]
            for job, dataset, first, last in conn.execute(spans.where(of_source, *equal(reject_causes, wanted, "job")))
        }
    return {one.id: [c.dataset_id == one.id] for one in sets}


def pages(db: Database, wanted: RecordFilter) -> Iterator[list[Row[Any]]]:
    cursor = None
    while True:
        with db.read() as conn:
            rows, cursor = page(conn, wanted, cursor, ROWS_A_READ)
        yield rows
        if not cursor:
            return


def get(conn: Connection, record_id: bytes) -> Row[Any] | None:
    return sizes.row_by_id(conn, list(bad_records.c), record_id)


def with_latest_rejects(db: Database, wanted: RecordFilter) -> Iterator[tuple[Row[Any], Row[Any] | None]]:
    for records in pages(db, wanted):
        with db.read() as conn:
            ids = latest_reject_ids(conn, records)
        latest = chain.from_iterable(sizes.stream(db, SHOWN, [ids[r.id] for r in records if r.id in ids]))
        reject = next(latest, None)
        for record in records:
            own = reject is not None and reject.id == ids.get(record.id)  # it may have been purged meanwhile
            yield record, reject if own else None
            reject = next(latest, None) if own else reject


def latest_reject_ids(conn: Connection, records: Sequence[Row[Any]]) -> dict[bytes, int]:
    """By record, the id of its latest reject, unless that has been purged."""
    b, r = bad_records.c, rejects.c
    same = (r.job == b.job, r.run_id == b.last_run_id, r.occurred_at == b.last_seen_at, r.event_id == b.last_event_id)
    # A subquery for each record, where a join might be planned as a scan of the rejects.
    latest = select(b.id, select(r.id).where(*same).scalar_subquery())
    pairs = conn.execute(latest.where(sql.one_of(conn, b.id, [record.id for record in records])))
    return {record_id: reject_id for record_id, reject_id in pairs if reject_id}


def resolutions_of(conn: Connection, job: str, dataset: str | None, key: keys.Key, limit: int) -> list[Row[Any]]:
    c = resolutions.c
    query = select(resolutions).where(c.key_hash == keys.value_hash(key.values()))
    own = [r for r in conn.execute(query) if (r.job, r.dataset or None, r.record_key) == (job, dataset, key)]
    return sorted(own, key=lambda row: row.occurred_at, reverse=True)[:limit]


def decisions_on(conn: Connection, record_id: bytes, limit: int) -> Sequence[Row[Any]]:
    query = select(audit_log).where(audit_log.c.record_id == record_id)
    return conn.execute(query.order_by(audit_log.c.at.desc()).limit(limit)).all()


def check_that_resolved(conn: Connection, record: Row[Any]) -> Row[Any] | None:
    """The first run that checked the whole dataset and no longer rejected the record."""
    c = dataset_checks.c
    later = select(dataset_checks).filter_by(job=record.job, dataset=record.dataset)
    return conn.execute(later.where(c.checked_from > record.last_seen_at).order_by(c.checked_from).limit(1)).first()
