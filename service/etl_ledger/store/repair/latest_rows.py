"""Bad records with their rows as last rejected."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, case, func, select

from etl_ledger.rules import causes
from etl_ledger.store import keys
from etl_ledger.store.db import sizes, sql
from etl_ledger.store.ingest.records import errors
from etl_ledger.store.tables import job_control, record_rows, reject_origins, reject_rows

_ONE_LOAD = timedelta(days=1)

_b, _o, _r = record_rows.c, reject_origins.c, reject_rows.c
_OF_THE_REJECT = [_r.id, _r.record, _r.raw, _r.truncated]
_REJECTED_AT = func.coalesce(_b.last_occurred_at, _b.last_seen_at)
# To ignore a cause only keeps its records quiet, and is no reason to drop a person's correction of one.
OWN_STATE = case((_b.by_cause, "open"), else_=_b.state)


class LatestRow(NamedTuple):
    id: bytes
    dataset_id: int
    job: str
    dataset: str | None
    key: dict[str, str | None]
    state: str
    last_seen_at: datetime
    event_hash: int
    disposition: str
    by_repair: bool  # so the row is a correction's, and not the source's
    record: str | None = None  # the row's JSON. It and `raw` are both null once the reject is purged
    raw: bytes | None = None
    truncated: bool = False
    wrong_fields: Sequence[str] = ()

    @property
    def digest(self) -> bytes:
        return keys.row_digest(self.record, self.raw)


def of(conn: Connection, record_ids: Sequence[bytes], *, with_rows: bool = True) -> Iterator[LatestRow]:
    """Those of up to a few thousand that exist, in order. It holds only a read's worth of rows at a time."""
    these = sql.one_of(conn, _b.id, record_ids)
    first, last = conn.execute(select(func.min(_REJECTED_AT), func.max(_REJECTED_AT)).where(these)).one()
    if not first:
        return
    near = [_r.occurred_at.between(first, last)]
    # Subqueries, where a join might be planned as a scan of the rejects.
    reject_id = select(_r.id).where(_r.occurred_at == _REJECTED_AT, _r.event_hash == _b.last_event_hash, *near)
    kind = select(job_control.c.run_kind).where(job_control.c.job == _o.job, job_control.c.run_id == _o.run_id)
    query = select(
        *(_b.id, _b.dataset_id, _o.job, _o.dataset, _b.record_key, OWN_STATE, _b.last_seen_at, _b.last_event_hash),
        *(_o.disposition, _b.origin_id, _b.causes, kind.scalar_subquery().label("run_kind")),
        reject_id.scalar_subquery().label("reject_id"),
    )
    found = {row.id: row for row in conn.execute(query.where(these, _o.id == _b.origin_id))}
    records = [found[id_] for id_ in record_ids if id_ in found]
    shared = errors.causes_of_origins(conn, {record.origin_id for record in records}) if with_rows else {}
    ids = [record.reject_id or 0 for record in records]
    while ids:
        part = sizes.fitting(conn, _OF_THE_REJECT, ids, near) if with_rows else ids
        rejects = {
            row.id: row for row in sizes.rows_by_id(conn, _r.id, _OF_THE_REJECT, part if with_rows else [], near)
        }
        for record in records[: len(part)]:
            latest = LatestRow(
                *record[:4], msgspec.json.decode(record.record_key), *record[5:9], record.run_kind == "REPAIR"
            )
            own = causes.from_text(record.causes) if record.causes else shared.get(record.origin_id, ())
            fields = [field for _, field in own if field]
            if reject := rejects.get(record.reject_id):
                latest = latest._replace(
                    record=reject.record, raw=reject.raw, truncated=reject.truncated, wrong_fields=fields
                )
            yield latest
        records, ids = records[len(part) :], ids[len(part) :]


def with_other_rows(conn: Connection, record_ids: Sequence[bytes]) -> set[bytes]:
    """Those whose latest step rejected other rows under the same key too, in the day before."""
    query = select(_b.id, _b.record_key, _REJECTED_AT.label("at"), _o.run_id, _o.step)
    query = query.where(sql.one_of(conn, _b.id, record_ids), _b.times_seen > 1, _o.id == _b.origin_id)
    if not (records := {row.id: row for row in conn.execute(query)}):
        return set()
    hashes = [keys.value_hash(msgspec.json.decode(row.record_key).values()) for row in records.values()]
    times = [row.at for row in records.values()]
    near = [_r.occurred_at.between(min(times) - _ONE_LOAD, max(times))]
    its_run = select(_o.run_id).where(_o.id == _r.origin_id).scalar_subquery()
    keyed = select(_r.id, _r.occurred_at, _r.origin_id, _r.record_key).where(
        sql.one_of(conn, _r.key_hash, hashes), *near
    )
    found = conn.execute(keyed.where(its_run.in_({row.run_id for row in records.values()}).is_(True))).all()
    origins = errors.stored_origins(conn, {reject.origin_id for reject in found})
    rejects = defaultdict(list)
    for reject in found:
        origin = origins[reject.origin_id]
        record = records.get(keys.record_id(origin.job, origin.dataset, msgspec.json.decode(reject.record_key)))
        in_step = record and (origin.run_id, origin.step) == (record.run_id, record.step)
        if record and in_step and origin.disposition != "FLAGGED" and reject.occurred_at >= record.at - _ONE_LOAD:
            rejects[record.id].append(reject.id)
    record_of = {id_: record_id for record_id, ids in rejects.items() if len(ids) > 1 for id_ in ids}
    digests = defaultdict(set)
    for some in sql.chunks(list(record_of)):
        rows = select(_r.id, _r.record, _r.raw).where(sql.one_of(conn, _r.id, some), *near)
        for id_, text, raw in conn.execute(rows, execution_options={"yield_per": 20}):
            digests[record_of[id_]].add(keys.row_digest(text, raw))
    return {record_id for record_id, own in digests.items() if len(own) > 1}
