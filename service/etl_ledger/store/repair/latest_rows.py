"""Bad records with their rows as last rejected."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, case, func, select

from etl_ledger.rules import causes
from etl_ledger.store import keys
from etl_ledger.store.db import sizes, sql
from etl_ledger.store.ingest.records import errors
from etl_ledger.store.tables import job_control, record_rows, reject_origins, reject_rows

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
