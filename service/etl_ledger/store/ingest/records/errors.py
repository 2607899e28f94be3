"""A bad record's errors where several steps have reported it, and whether its causes are ignored."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

import msgspec
from sqlalchemy import Connection, select

from etl_ledger.events.model import RowError
from etl_ledger.rules import causes, step_errors
from etl_ledger.rules.causes import Causes, Ignored
from etl_ledger.rules.step_errors import Report
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.batch import Origin
from etl_ledger.store.ingest.records.record import Record
from etl_ledger.store.tables import ignored_causes, reject_causes, reject_origins

_read_errors = msgspec.json.Decoder(list[RowError]).decode
_read_reports = msgspec.json.Decoder(list[Report]).decode
_json = msgspec.json.Encoder().encode


def merged(one: Record, other: Record, origins: Mapping[int, Origin]) -> Record:
    """`Record.merged`, but if one run reported both it has the errors of each step."""
    alike = one.origin_id == other.origin_id and not (one.step_errors or other.step_errors)
    if alike or one.last_run_id != other.last_run_id:
        return one.merged(other)
    reports = step_errors.current([*_reports(one, origins), *_reports(other, origins)])
    record = one.merged(other)
    if len(reports) > 1 or record.step_errors:
        errors, several = step_errors.errors_of(reports), len(reports) > 1
        record.errors_rest = _json(errors).decode().removeprefix(origins[record.origin_id].errors_start)
        record.step_errors = _json(reports).decode() if several else None
        record.causes = causes.as_text(causes.causes_of(errors)) if several else None
    return record


def _reports(record: Record, origins: Mapping[int, Origin]) -> list[Report]:
    if record.step_errors:
        return _read_reports(record.step_errors)
    origin = origins[record.origin_id]
    reporter = (origin.step, origin.transformation, origin.disposition)
    return [Report(record.occurred_at, record.last_event_hash, reporter, _errors(record, origin))]


def _errors(record: Record, origin: Origin) -> list[RowError]:
    return _read_errors(origin.errors_start + record.errors_rest)


def stored_origins(conn: Connection, ids: Collection[int]) -> dict[int, Origin]:
    c = reject_origins.c
    query = select(*(c[name] for name in Origin._fields))
    found = (row for some in sql.chunks(list(ids)) for row in conn.execute(query.where(sql.one_of(conn, c.id, some))))
    return {row.id: Origin(*row) for row in found}


def causes_of_origins(conn: Connection, ids: Collection[int]) -> dict[int, Causes]:
    o, g = reject_origins.c, reject_causes.c
    query = select(o.id, g.code, g.field).where(sql.one_of(conn, o.id, list(ids)), g.group_id == o.group_id)
    found: defaultdict[int, Causes] = defaultdict(tuple)
    for id_, code, field in conn.execute(query):
        found[id_] += ((code, field),)
    return found


class IgnoredCauses:
    """Those of some jobs. Read them under the datasets' locks, so that admin/ignoring.py misses no record."""

    def __init__(self, conn: Connection, jobs: Collection[str], now: datetime) -> None:
        c = ignored_causes.c
        query = select(*(c[name] for name in Ignored._fields), c.in_force)
        rows = [row for some in sql.chunks(list(jobs)) for row in conn.execute(query.where(c.job.in_(some)))]
        self.ever = [Ignored(*row[:-1]) for row in rows]
        self.in_force = [Ignored(*row[:-1]) for row in rows if row.in_force and row.until > now]

    def cover(self, job: str, dataset: str | None, own: Causes) -> bool:
        return causes.quiet_until(self.in_force, job, dataset, own) is not None

    def apply(self, records: Iterable[Record], origins: Mapping[int, Origin]) -> None:
        """Ignore those that are open and have no other cause."""
        for record in records if self.in_force else ():
            origin = origins[record.origin_id]
            if record.state == "open" and self.cover(
                origin.job, origin.dataset, causes.causes_of(_errors(record, origin))
            ):
                record.state, record.by_cause = "ignored", True
