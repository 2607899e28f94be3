"""The tables that hold the events themselves, each once."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, Table, Text, case, cast, select

from etl_ledger.events import hints
from etl_ledger.events.model import COUNTS, JobStatus, Reject, RunKey
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Refused
from etl_ledger.store.ingest.batch import ROW_COLUMNS, Keyed, Origin, WriteBatch
from etl_ledger.store.tables import IDENTITY, job_events, reject_origins, reject_rows, resolutions

_STATUS_FIELDS = [name for name in JobStatus.__struct_fields__ if name != "attributes"]
_RESOLUTION_FIELDS = [*IDENTITY, "batch_id", "step", "dataset"]
# What the run-state rule reads. It needs none of the texts, and each of those may be a megabyte.
_STATE_FIELDS = [
    "event_id",
    "occurred_at",
    "step",
    "status",
    "status_code",
    *COUNTS,
    "batch_id",
    "part",
    "run_kind",
    "arrived_at",
]
_ATTRIBUTES = cast(job_events.c.attributes, Text)
_HINT = case(
    *((_ATTRIBUTES.contains(f'"{name}":', autoescape=True), name) for name in (hints.OVERRULES, hints.SCHEDULERS_END))
)
END_TEXTS = ("message", "sql_state", "stack_trace")


def of_run(table: Table, run: RunKey) -> ColumnElement[bool]:
    return (table.c.job == run[0]) & (table.c.run_id == run[1])


def between(table: Table, since: datetime | None, until: datetime | None) -> list[ColumnElement[bool]]:
    moment = table.c.occurred_at
    return [*([moment >= since] if since else []), *([moment < until] if until else [])]


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def append(conn: Connection, batch: WriteBatch, all_new: bool) -> WriteBatch:
    """The part of the batch that was new. Heartbeats are not kept here, and pass as new."""
    new = WriteBatch(batch.received_at, groups=batch.groups, arrivals=batch.arrivals, ahead=batch.ahead)

    new.rejects = _append_rejects(conn, batch.rejects, all_new) if batch.rejects else []

    columns = [*_RESOLUTION_FIELDS, "record_key", "key_hash", "received_at"]
    rows = [_resolution_row(event, batch.received_at) for event in batch.resolutions]
    new.resolutions = [batch.resolutions[i] for i in sql.append_new(conn, resolutions, columns, rows, IDENTITY)]

    kept = [event for event in batch.statuses if event.status != "RUNNING"]
    columns = [*_STATUS_FIELDS, "attributes", "received_at"]
    rows = [[*(getattr(e, name) for name in _STATUS_FIELDS), _json(e.attributes), batch.received_at] for e in kept]
    new.statuses = [kept[index] for index in sql.append_new(conn, job_events, columns, rows, IDENTITY)]
    new.statuses += [event for event in batch.statuses if event.status == "RUNNING"]
    return new


def _append_rejects(conn: Connection, rejects: list[Keyed], all_new: bool) -> list[Keyed]:
    rows = [row[:-1] for row, _ in rejects]
    if all_new:
        sql.append(conn, reject_rows, ROW_COLUMNS, rows)
    else:
        added = sql.append_new(conn, reject_rows, ROW_COLUMNS, rows, ("occurred_at", "event_hash"))
        rejects = [rejects[index] for index in added]
    add_origins(conn, {row.origin_id: row.origin for row, _ in rejects})
    return rejects


def add_origins(conn: Connection, origins: Mapping[int, Origin]) -> None:
    c, missing = reject_origins.c, dict(origins)
    for ids in sql.chunks(list(origins)):
        for id_, job, run_id in conn.execute(select(c.id, c.job, c.run_id).where(sql.one_of(conn, c.id, ids))):
            origin = missing.pop(id_)
            if (origin.job, origin.run_id) != (job, run_id):  # rather a dead letter than another job's reject
                raise Refused("origin", "its digest is that of another run's rejects; give it another source")
    sql.upsert(conn, reject_origins, (origin._asdict() for origin in missing.values()))


def _resolution_row(event: Reject, received_at: datetime) -> list[Any]:
    fields = [getattr(event, name) for name in _RESOLUTION_FIELDS]
    return [*fields, _json(event.key), keys.value_hash(event.key.values()), received_at]


def statuses(
    conn: Connection, run: RunKey, *conditions: ColumnElement[bool], newest: int | None = None
) -> list[JobStatus]:
    """Without their texts: `texts_of` copies those, for the one event that is shown."""
    query = select(_HINT, *(job_events.c[name] for name in _STATE_FIELDS))
    query = query.where(of_run(job_events, run), *conditions)
    if newest:
        query = query.order_by(job_events.c.occurred_at.desc(), job_events.c.event_id.desc()).limit(newest)
    found = []
    for hint, *values in conn.execute(query):
        fields = dict(zip(_STATE_FIELDS, values, strict=True))
        found.append(JobStatus(job=run[0], run_id=run[1], attributes={hint: hints.YES} if hint else {}, **fields))
    return found


def texts_of(table: Table, one_row: Select[Any]) -> dict[str, Any]:
    """Values for an UPDATE that copies an end's texts inside the database, from the row of `table` that is selected."""
    return {name: one_row.with_only_columns(table.c[name]).scalar_subquery() for name in END_TEXTS}
