"""Bad records, with their latest rejects and what has resolved them. record_search.py finds those that match."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, and_, func, select

from etl_ledger.store import keys
from etl_ledger.store.db import sizes, sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.queries.find_rejects import ROWS_A_READ, Place, at_places
from etl_ledger.store.queries.paging import (
    PAGE_SIZE,
    Page,
    page_of,
    sized_page,
)
from etl_ledger.store.queries.record_search import RecordFilter as RecordFilter
from etl_ledger.store.queries.record_search import datasets_by_id, search
from etl_ledger.store.queries.results import (
    BadRecord,
    Dataset,
    StoredReject,
)
from etl_ledger.store.tables import (
    audit_log,
    dataset_checks,
    record_rows,
    reject_rows,
    resolutions,
)
from etl_ledger.store.views import bad_records

_LATEST_REJECT_AT = func.coalesce(record_rows.c.last_occurred_at, record_rows.c.last_seen_at)
# Joins a bad record to its latest reject, through the unique index on reject_rows.
IS_LATEST_REJECT = and_(
    reject_rows.c.occurred_at == _LATEST_REJECT_AT, reject_rows.c.event_hash == record_rows.c.last_event_hash
)


def totals(conn: Connection, wanted: RecordFilter) -> list[Dataset]:
    """Each dataset that the filter's job, owner and dataset allow, with its records counted by state."""
    return list(datasets_by_id(conn, wanted).values())


def page(
    conn: Connection, wanted: RecordFilter, cursor: str | None = None, limit: int = PAGE_SIZE, *, whole: bool = False
) -> Page[BadRecord]:
    """By job and dataset, and within those the last seen first.

    Unless it must be `whole`, a page has fewer than `limit`, or even none, if its rows are large or far apart.
    """
    places, paused_at = search(conn, wanted, cursor, limit + 1, to_the_end=whole)
    found = sized_page(conn, list(bad_records.c), places, limit, whole, BadRecord.from_row)
    return Page(found.items, found.next or paused_at)


def page_of_ids(conn: Connection, wanted: RecordFilter, cursor: str | None, limit: int) -> Page[bytes]:
    places, paused_at = search(conn, wanted, cursor, limit + 1, to_the_end=False)
    found = page_of(places, limit, tuple)
    return Page([place[-1] for place in found.items], found.next or paused_at)


def pages(db: Database, wanted: RecordFilter) -> Iterator[list[BadRecord]]:
    cursor = None
    while True:
        with db.read() as conn:
            found = page(conn, wanted, cursor, ROWS_A_READ)
        if found.items or not found.next:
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
