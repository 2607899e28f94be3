"""The causes of the bad records that match a filter, and the causes that are ignored."""

from collections import Counter
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, FromClause, func, select

from etl_ledger.rules import causes
from etl_ledger.store.db import sql
from etl_ledger.store.db.row_locks import read_as
from etl_ledger.store.queries import find_records, record_search
from etl_ledger.store.queries.find_rejects import equal, owned_by
from etl_ledger.store.queries.paging import Page, keep_index_order, top_of_each
from etl_ledger.store.queries.record_search import Found, RecordFilter
from etl_ledger.store.queries.results import BadRecord
from etl_ledger.store.tables import audit_log, datasets, ignored_causes, record_rows, reject_causes, reject_origins

# No total is kept by cause, since every reject would pay for it. So records are counted, up to this many.
MOST_COUNTED = 50_000
MOST_MATCHES_COUNTED = 5000  # where they must be searched for
MOST_CAUSES = 100
MOST_IGNORED = 500

_b, _o, _g = record_rows.c, reject_origins.c, reject_causes.c


class RecordCause(Struct, frozen=True):
    code: str | None
    field: str | None
    records: int


class RecordCauses(Struct, frozen=True):
    """The commonest first. A record counts under each of its causes.

    Unless `complete`, more records match than the `records` that were counted. `seen` stands for this moment.
    """

    items: list[RecordCause]
    records: int
    complete: bool
    seen: str


class IgnoredCause(Struct, frozen=True):
    """A null dataset, code or field stands for any."""

    job: str
    dataset: str | None
    code: str | None
    field: str | None
    until: datetime
    at: datetime
    actor: str
    note: str | None


def of_records(conn: Connection, wanted: RecordFilter) -> RecordCauses:
    return _of_records(conn, wanted)[0]


def with_page(conn: Connection, wanted: RecordFilter, cursor: str | None) -> tuple[RecordCauses, Page[BadRecord]]:
    """One search serves both the counts and a first page."""
    counted, found = _of_records(conn, wanted)
    return counted, find_records.first_of(conn, found) if found and not cursor else find_records.page(
        conn, wanted, cursor
    )


def _of_records(conn: Connection, wanted: RecordFilter) -> tuple[RecordCauses, Found | None]:
    seen = find_records.mark_of_now(conn)
    if wanted.takes_whole_datasets:
        return _of_datasets(conn, wanted, seen), None
    found = record_search.search(conn, wanted, None, MOST_MATCHES_COUNTED + 1, to_the_end=False)
    ids = [place[-1] for place in found.places[:MOST_MATCHES_COUNTED]]
    records = select(_b.origin_id, _b.causes).where(sql.one_of(conn, _b.id, ids)).subquery()
    complete = len(ids) == len(found.places) and not found.paused_at
    return RecordCauses(_count(conn, records), len(ids), complete, seen), found


def _of_datasets(conn: Connection, wanted: RecordFilter, seen: str) -> RecordCauses:
    sizes = {id_: one.count(wanted.state) for id_, one in record_search.datasets_by_id(conn, wanted).items()}
    each = _share(sorted(sizes.values()), MOST_COUNTED)
    own = sql.one_of(conn, datasets.c.id, [id_ for id_, size in sizes.items() if size])
    parents = select(datasets.c.id).where(own).subquery()
    newest = select(_b.origin_id, _b.causes).where(_b.dataset_id == parents.c.id, _b.state == wanted.state)
    keep_index_order(conn)
    records = top_of_each(conn, parents, record_rows, newest.order_by(_b.last_seen_at.desc()).limit(each))
    counted = sum(min(size, each) for size in sizes.values())
    return RecordCauses(_count(conn, records), counted, counted == sum(sizes.values()), seen)


def _share(sizes: list[int], room: int) -> int:
    """How many to count in each dataset. The sizes are in order, and what small ones leave goes to the others."""
    for done, size in enumerate(sizes):
        if size > (share := room // (len(sizes) - done)):
            return max(share, 1)
        room -= size
    return max(sizes, default=0)


def _count(conn: Connection, records: FromClause) -> list[RecordCause]:
    alike = select(records, func.count().label("records")).group_by(*records.c).subquery()
    group = select(_o.group_id).where(_o.id == alike.c.origin_id).scalar_subquery()
    query = select(alike.c.causes, _g.code, _g.field, func.sum(alike.c.records))
    query = query.group_by(alike.c.causes, _g.code, _g.field)
    query = query.select_from(alike.outerjoin(reject_causes, alike.c.causes.is_(None) & (_g.group_id == group)))
    counts: Counter[tuple[str | None, str | None]] = Counter()
    for own, code, field, count in conn.execute(query):
        counts.update(dict.fromkeys(causes.from_text(own) if own else [(code, field)], int(count)))
    ordered = sorted(counts.items(), key=lambda item: (-item[1], item[0][0] or "", item[0][1] or ""))
    return [RecordCause(*cause, count) for cause, count in ordered[:MOST_CAUSES]]


def ignored(conn: Connection, wanted: RecordFilter, now: datetime) -> list[IgnoredCause]:
    """Of the filter's job, owner and dataset. The first to come back is first."""
    c, log = ignored_causes.c, audit_log.c
    entry = select(log.note).where(log.id == c.entry_id)
    query = select(*(c[name] for name in IgnoredCause.__struct_fields__[:-1]), entry.scalar_subquery().label("note"))
    query = query.where(
        c.in_force, c.until > now, *equal(ignored_causes, wanted, "job"), *owned_by(c.job, wanted.owner)
    )
    if wanted.dataset:
        query = query.where(c.dataset.is_(None) | (c.dataset == wanted.dataset))
    return read_as(IgnoredCause, conn, query.order_by(c.until, c.id).limit(MOST_IGNORED))
