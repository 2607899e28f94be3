"""Finding bad records: dataset by dataset, through the index on state, and never by counting them."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, exists, func, select

from etl_ledger.rules.record_state import RecordState, earliest_time
from etl_ledger.store import keys
from etl_ledger.store.db import sizes, sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.queries.find_rejects import NONE, ROWS_A_READ, KeySearch, Place, at_places, equal, owned_by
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
from etl_ledger.store.queries.results import (
    BadRecord,
    Dataset,
    StoredReject,
)
from etl_ledger.store.tables import (
    audit_log,
    dataset_checks,
    datasets,
    job_control,
    record_rows,
    reject_causes,
    reject_origins,
    reject_rows,
    resolutions,
)
from etl_ledger.store.views import bad_records

_LATEST_REJECT_AT = func.coalesce(record_rows.c.last_occurred_at, record_rows.c.last_seen_at)
# Joins a bad record to its latest reject, through the unique index on reject_rows.
IS_LATEST_REJECT = and_(
    reject_rows.c.occurred_at == _LATEST_REJECT_AT, reject_rows.c.event_hash == record_rows.c.last_event_hash
)


class RecordFilter(Filter, kw_only=True):
    job: str | None = None
    owner: str | None = None
    dataset: str | None = None
    source: str | None = None
    key: Sequence[str] = ()
    state: RecordState = RecordState.OPEN


def totals(conn: Connection, wanted: RecordFilter) -> list[Dataset]:
    """Each dataset that the filter's job, owner and dataset allow, with its records counted by state."""
    return list(_datasets_by_id(conn, wanted).values())


def _datasets_by_id(conn: Connection, wanted: RecordFilter) -> dict[int, Dataset]:
    c = datasets.c
    query = select(c.id, *(c[name] for name in Dataset.__struct_fields__))
    query = query.where(*equal(datasets, wanted, "job", "dataset"), *owned_by(c.job, wanted.owner))
    return {row.id: Dataset.from_row(row) for row in conn.execute(query.order_by(c.job, func.coalesce(c.dataset, "")))}


def page(
    conn: Connection, wanted: RecordFilter, cursor: str | None = None, limit: int = PAGE_SIZE, *, whole: bool = False
) -> Page[BadRecord]:
    """By job and dataset, and within those the last seen first. `whole` is as for `find_rejects.page`."""
    c = record_rows.c
    place = place_of(cursor, tuple[str, str, Moment, bytes])
    sets = {id_: one for id_, one in _datasets_by_id(conn, wanted).items() if one.count(wanted.state)}
    narrowed = _narrowed(conn, wanted, sets)
    if not wanted.key:
        keep_index_order(conn)
    places: list[tuple[Any, ...]] = []
    for dataset_id, one in sets.items():
        name = (one.job, one.dataset or "")
        if dataset_id not in narrowed or (place and name < place[:2]):
            continue
        query = select(c.last_seen_at, c.id).where(c.state == wanted.state, *narrowed[dataset_id])
        if wanted.source:
            own = exists().where(reject_origins.c.id == c.origin_id, *equal(reject_origins, wanted, "source"))
            query = query.where(own.is_(True))  # which keeps the planner from making a join of it, in another order
        if place and name == place[:2]:
            query = query.where(*past([c.last_seen_at, c.id], place[2:]))
        found = conn.execute(query.order_by(c.last_seen_at.desc(), c.id.desc()).limit(limit + 1 - len(places)))
        places += ((*name, *row) for row in found)
        if len(places) > limit:
            break
    return sized_page(conn, list(bad_records.c), places, limit, whole, BadRecord.from_row)


def _narrowed(conn: Connection, wanted: RecordFilter, sets: dict[int, Dataset]) -> dict[int, list[ColumnElement[bool]]]:
    """The datasets that can hold a match, each with the conditions that an index finds it by."""
    c = record_rows.c
    if wanted.key:
        search = KeySearch(wanted.key)
        # A bare value's column name comes from the stored rejects. A key given with names is found without them.
        some = select(reject_rows.c.record_key.label("key")).where(reject_rows.c.key_hash.in_(search.hashes))
        seen = map(json.loads, conn.scalars(select(some.limit(10_000).subquery().c.key).distinct()))
        spellings = {keys.digest(key): key for key in (*seen, *search.named) if search.matches(key)}
        ids = [keys.record_id(one.job, one.dataset, key) for one in sets.values() for key in spellings.values()]
        found: dict[int, list[bytes]] = {}
        for chunk in sql.chunks(ids):
            for dataset_id, id_ in conn.execute(select(c.dataset_id, c.id).where(sql.one_of(conn, c.id, chunk))):
                found.setdefault(dataset_id, []).append(id_)
        return {dataset_id: [c.id.in_(own)] for dataset_id, own in found.items()}
    if wanted.source and wanted.source != NONE:
        of_source = reject_causes.c.source == keys.short_source(wanted.source)
        g, run = reject_causes.c, job_control.c
        runs_ahead = select(run.seconds_ahead).where(run.job == g.job, run.run_id == g.run_id).scalar_subquery()
        spans = select(g.job, g.dataset, func.min(g.first_at), func.max(g.last_at), func.max(runs_ahead))
        spans = spans.where(of_source, *equal(reject_causes, wanted, "job")).group_by(g.job, g.dataset)
        return {
            (id_ := keys.dataset_id(job, dataset)): [
                c.dataset_id == id_,
                c.last_seen_at.between(earliest_time(first, ahead), last),
            ]
            for job, dataset, first, last, ahead in conn.execute(spans)
        }
    return {id_: [c.dataset_id == id_] for id_ in sets}


def pages(db: Database, wanted: RecordFilter) -> Iterator[list[BadRecord]]:
    cursor = None
    while True:
        with db.read() as conn:
            found = page(conn, wanted, cursor, ROWS_A_READ)
        yield found.items
        if not (cursor := found.next):
            return


def get(conn: Connection, record_id: bytes) -> BadRecord | None:
    row = sizes.row_by_id(conn, list(bad_records.c), record_id)
    return BadRecord.from_row(row) if row else None


def with_latest_rejects(db: Database, wanted: RecordFilter) -> Iterator[tuple[BadRecord, StoredReject | None]]:
    for records in pages(db, wanted):
        with db.read() as conn:
            places = latest_rejects(conn, records)
        latest = at_places(db, [places[record.id] for record in records if record.id in places])
        reject = next(latest, None)
        for record in records:
            # It may have been purged meanwhile.
            own = reject is not None and (reject.occurred_at, reject.id) == places.get(record.id)
            yield record, reject if own else None
            reject = next(latest, None) if own else reject


def latest_rejects(conn: Connection, records: Sequence[BadRecord]) -> dict[str, Place]:
    """By record, where its latest reject is, unless that has been purged."""
    b, r = record_rows.c, reject_rows.c
    these = sql.one_of(conn, b.id, [record.stored_id for record in records])
    first, last = conn.execute(select(func.min(_LATEST_REJECT_AT), func.max(_LATEST_REJECT_AT)).where(these)).one()
    if not first:
        return {}
    # A subquery for each record, where a join might be planned as a scan of the rejects.
    its_id = select(r.id).where(IS_LATEST_REJECT, r.occurred_at.between(first, last)).scalar_subquery()
    found = conn.execute(select(b.id, _LATEST_REJECT_AT, its_id).where(these))
    return {record_id.hex(): (moment, reject_id) for record_id, moment, reject_id in found if reject_id}


class Resolution(NamedTuple):
    """A RESOLVED event, or a check that no longer rejected the key."""

    at: datetime
    run_id: str


class AuditEntry(NamedTuple):
    at: datetime
    action: str
    actor: str
    note: str | None


def resolutions_of(conn: Connection, record: BadRecord, limit: int) -> list[Resolution]:
    """The key's RESOLVED events, newest first."""
    query = select(resolutions).where(resolutions.c.key_hash == keys.value_hash(record.record_key.values()))
    this = (record.job, record.dataset, record.record_key)
    own = (row for row in conn.execute(query) if (row.job, row.dataset or None, row.record_key) == this)
    return sorted((Resolution(row.occurred_at, row.run_id) for row in own), reverse=True)[:limit]


def decisions_on(conn: Connection, record_id: bytes, limit: int) -> list[AuditEntry]:
    c = audit_log.c
    query = select(c.at, c.action, c.actor, c.note).where(c.record_id == record_id)
    return [AuditEntry(*row) for row in conn.execute(query.order_by(c.at.desc()).limit(limit))]


def check_that_resolved(conn: Connection, record: BadRecord) -> Resolution | None:
    """The first run that checked the whole dataset, or the record's part of it, and no longer rejected the record."""
    c = dataset_checks.c
    part = conn.scalar(select(record_rows.c.part).where(record_rows.c.id == record.stored_id))
    later = select(c.checked_from, c.run_id).filter_by(job=record.job, dataset=record.dataset)
    first = later.where(c.checked_from > record.last_seen_at).order_by(c.checked_from, c.run_id).limit(1)
    found = (row for covered in {None, part} for row in conn.execute(first.where(c.part == covered)))
    return min((Resolution(*row) for row in found), default=None)
