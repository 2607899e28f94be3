"""Which bad records match a filter: dataset by dataset, through the index on state.

No index has their causes, since every reject would pay for it. The records of a rare cause are found through its
rejects. Those of a common one are met soon enough in the span of time that its runs cover.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, case, exists, func, select

from etl_ledger.events.validity import EARLIEST
from etl_ledger.rules import causes
from etl_ledger.rules.record_state import RecordState, earliest_time
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.queries.find_rejects import NONE, KeySearch, equal, is_named, owned_by
from etl_ledger.store.queries.paging import Filter, Moment, cursor_of, keep_index_order, past, place_of
from etl_ledger.store.queries.results import Dataset
from etl_ledger.store.tables import datasets, job_control, record_rows, reject_causes, reject_origins, reject_rows

# What one page may spend before it gives what it has, in records looked at. Other work is counted as so many records.
EFFORT = 200_000
FIRST_WINDOW = 10_000
_A_QUERY = 1000
_A_REJECT = 20
_RARE = 5000  # rejects of a cause in a dataset

_b, _o, _g, _r = record_rows.c, reject_origins.c, reject_causes.c, reject_rows.c

Conditions = list[ColumnElement[bool]]
Place = tuple[str, str, datetime, bytes]  # job, dataset, last seen and id


class RecordFilter(Filter, kw_only=True):
    job: str | None = None
    owner: str | None = None
    dataset: str | None = None
    source: str | None = None
    code: str | None = None
    field: str | None = None
    assignee: str | None = None
    key: Sequence[str] = ()
    state: RecordState = RecordState.OPEN

    @property
    def takes_whole_datasets(self) -> bool:
        return not (self.source or self.code or self.field or self.assignee or self.key)


class Found(NamedTuple):
    places: list[Place]
    paused_at: str | None  # a cursor, if the search spent its effort before it had enough


class _Span(NamedTuple):
    """Of the rejects of a dataset that have some cause or source."""

    since: datetime
    until: datetime
    rejects: int


def datasets_by_id(conn: Connection, wanted: RecordFilter) -> dict[int, Dataset]:
    c = datasets.c
    query = select(c.id, *(c[name] for name in Dataset.__struct_fields__))
    query = query.where(*equal(datasets, wanted, "job", "dataset"), *owned_by(c.job, wanted.owner))
    return {row.id: Dataset.from_row(row) for row in conn.execute(query.order_by(c.job, func.coalesce(c.dataset, "")))}


def as_stored(conn: Connection, wanted: RecordFilter) -> RecordFilter:
    """With each name as the tables have it, since not all of them are compared in SQL. See `is_named`."""
    wanted = replace(wanted, code=causes.short(wanted.code), field=causes.short(wanted.field))
    for column in (datasets.c.job, datasets.c.dataset, _o.source, _g.code, _g.field, _b.assignee):
        if (name := getattr(wanted, column.name)) and name != name.strip():
            stored = conn.scalar(select(column).where(is_named(column, name)).limit(1))
            setattr(wanted, column.name, stored or name.strip() or name)
    return wanted


def search(conn: Connection, wanted: RecordFilter, cursor: str | None, count: int, *, to_the_end: bool) -> Found:
    """The next `count`: by job and dataset, and within those the last seen first."""
    return _Search(conn, wanted, count, float("inf") if to_the_end else EFFORT).after(cursor)


class _Search:
    def __init__(self, conn: Connection, wanted: RecordFilter, count: int, effort: float) -> None:
        self._conn, self._count, self._effort = conn, count, effort
        self._wanted = as_stored(conn, wanted)
        self._by_cause = bool(wanted.code or wanted.field)
        self._places: list[Place] = []

    def after(self, cursor: str | None) -> Found:
        conn, wanted = self._conn, self._wanted
        place = place_of(cursor, tuple[str, str, Moment, bytes])
        sets = {id_: one for id_, one in datasets_by_id(conn, wanted).items() if one.count(wanted.state)}
        keyed = self._with_key(sets) if wanted.key else None
        spans = None if wanted.key else self._spans()
        if wanted.assignee and wanted.assignee != NONE:
            own = exists().where(_b.assignee == wanted.assignee, _b.dataset_id == datasets.c.id)
            theirs = set(conn.scalars(select(datasets.c.id).where(own.where(_b.state == wanted.state).is_(True))))
            sets = {id_: one for id_, one in sets.items() if id_ in theirs}
        if not wanted.key:
            keep_index_order(conn)
        for id_, one in sets.items():
            name = (one.job, one.dataset or "")
            mark = place[2:] if place and name == place[:2] else None
            passed = place and (name < place[:2] or mark == (EARLIEST, b""))
            if passed or any(known is not None and id_ not in known for known in (keyed, spans)):
                continue
            stopped_at = self._in_dataset(id_, one, mark, keyed[id_] if keyed else None, spans[id_] if spans else None)
            if len(self._places) == self._count:
                break
            if self._effort <= 0:
                return Found(self._places, cursor_of((*name, stopped_at, b"")))
        return Found(self._places, None)

    def _in_dataset(
        self, id_: int, one: Dataset, mark: Sequence[Any] | None, ids: list[bytes] | None, span: _Span | None
    ) -> datetime:
        """Add its matches. Gives the time back to which all of its records have been looked at."""
        conn, wanted = self._conn, self._wanted
        later, sieve = past([_b.last_seen_at, _b.id], mark), self._sieve(one)
        many = one.count(wanted.state)
        if span and self._by_cause and span.rejects <= _RARE and many > max(FIRST_WINDOW, span.rejects * _A_REJECT):
            ids = self._of_rare_cause(one, span)
        if ids is not None:
            # The state as a sieve too, or the planner may walk its index in the hope of meeting these soon.
            self._add(one, [sql.one_of(conn, _b.id, ids), *(each.is_(True) for each in later), *sieve], by_id=True)
            return EARLIEST
        indexed = [_b.dataset_id == id_, _b.state == wanted.state]
        indexed += equal(record_rows, wanted, "assignee") if wanted.assignee != NONE else []
        if not sieve:
            self._add(one, [*indexed, *later])
            return EARLIEST
        # One bound at each end, since SQLite searches by only one.
        since = [_b.last_seen_at >= span.since] if span else []
        top = min([*([span.until] if span else []), *([mark[0]] if mark else [])], default=None)
        until, window = [_b.last_seen_at <= top] if top else [], FIRST_WINDOW
        later = [each.is_(True) for each in later]
        while True:
            times = select(_b.last_seen_at).where(*indexed, *until, *since).order_by(_b.last_seen_at.desc())
            beyond = times.where(_b.last_seen_at < top) if top else times  # so that equal times cannot hold it up
            floor: datetime | None = conn.scalar(beyond.offset(window).limit(1)) if many > window else None
            self._add(one, [*indexed, *until, *([_b.last_seen_at >= floor] if floor else since), *later, *sieve])
            self._effort -= _A_QUERY + min(window, many)
            if not floor or self._effort <= 0 or len(self._places) == self._count:
                return floor or EARLIEST
            top, until, window = None, [_b.last_seen_at < floor], int(min(window * 4, EFFORT, self._effort))

    def _add(self, one: Dataset, conditions: Conditions, *, by_id: bool = False) -> None:
        room, query = self._count - len(self._places), select(_b.last_seen_at, _b.id).where(*conditions)
        if by_id:
            named = [_b.state == self._wanted.state, *equal(record_rows, self._wanted, "assignee")]
            rows = self._conn.execute(query.where(*(each.is_(True) for each in named)))
            found: Sequence[Any] = sorted(map(tuple, rows), reverse=True)[:room]
        else:
            found = self._conn.execute(query.order_by(_b.last_seen_at.desc(), _b.id.desc()).limit(room)).all()
        self._places += ((one.job, one.dataset or "", seen_at, id_) for seen_at, id_ in found)

    def _sieve(self, one: Dataset) -> Conditions:
        """The conditions that no index serves. IS TRUE keeps the planner from making a join, in another order."""
        wanted, sieve = self._wanted, []
        if wanted.assignee == NONE:
            sieve.append(_b.assignee.is_(None))
        if wanted.source:
            sieve.append(exists().where(_o.id == _b.origin_id, *equal(reject_origins, wanted, "source")).is_(True))
        if self._by_cause:
            position = func.strpos if sql.is_postgres(self._conn) else func.instr
            listed = position(_b.causes, causes.text_to_find(wanted.code, wanted.field)) > 0
            sieve.append(case((_b.causes.is_(None), _b.origin_id.in_(self._origins(one))), else_=listed).is_(True))
        return list(sieve)

    def _origins(self, one: Dataset) -> Any:
        groups = select(_g.group_id).filter_by(job=one.job, dataset=one.dataset)
        return select(_o.id).where(_o.group_id.in_(groups.where(*equal(reject_causes, self._wanted, "code", "field"))))

    def _with_key(self, sets: dict[int, Dataset]) -> dict[int, list[bytes]]:
        conn, wanted = self._conn, KeySearch(self._wanted.key)
        # A bare value's column name comes from the stored rejects. A key given with names is found without them.
        some = select(_r.record_key.label("key")).where(_r.key_hash.in_(wanted.hashes))
        seen = map(json.loads, conn.scalars(select(some.limit(10_000).subquery().c.key).distinct()))
        spellings = {keys.digest(key): key for key in (*seen, *wanted.named) if wanted.matches(key)}
        ids = [keys.record_id(one.job, one.dataset, key) for one in sets.values() for key in spellings.values()]
        found = defaultdict(list)
        for chunk in sql.chunks(ids):
            for dataset_id, id_ in conn.execute(select(_b.dataset_id, _b.id).where(sql.one_of(conn, _b.id, chunk))):
                found[dataset_id].append(id_)
        return found

    def _spans(self) -> dict[int, _Span] | None:
        """By dataset. One that is left out holds no match. None if the filter says nothing of causes or sources."""
        wanted, run = self._wanted, job_control.c
        if self._by_cause:
            conditions = equal(reject_causes, wanted, "code", "field")
        elif wanted.source and wanted.source != NONE:
            conditions = [_g.source == keys.short_source(wanted.source)]
        else:
            return None
        # Until the run's end, since a later step may have reported the row too.
        until = func.max(func.coalesce(run.last_event_at, _g.last_at))
        query = select(
            _g.job, _g.dataset, func.min(_g.first_at), func.max(run.seconds_ahead), until, func.sum(_g.rejects)
        )
        query = query.outerjoin_from(reject_causes, job_control, (run.job == _g.job) & (run.run_id == _g.run_id))
        query = query.where(*conditions, *equal(reject_causes, wanted, "job")).group_by(_g.job, _g.dataset)
        return {
            keys.dataset_id(job, dataset): _Span(earliest_time(first, ahead or 0), last, int(rejects))
            for job, dataset, first, ahead, last, rejects in self._conn.execute(query)
        }

    def _of_rare_cause(self, one: Dataset, span: _Span) -> list[bytes] | None:
        """The records that have ever had it. None if some of its rejects have been purged."""
        own = [_r.origin_id.in_(self._origins(one)), _r.occurred_at.between(span.since, span.until)]
        found = self._conn.scalars(select(_r.record_key).where(*own), execution_options={"yield_per": 200})
        ids = [keys.record_id(one.job, one.dataset, json.loads(key)) for key in found]
        self._effort -= 2 * _A_QUERY + len(ids) * _A_REJECT
        g = select(_g.group_id, _g.rejects).filter_by(job=one.job, dataset=one.dataset).distinct()
        groups = g.where(*equal(reject_causes, self._wanted, "code", "field")).subquery()
        return list(set(ids)) if len(ids) >= (self._conn.scalar(select(func.sum(groups.c.rejects))) or 0) else None
