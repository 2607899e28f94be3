"""One bad record in memory, and how rejects and RESOLVED events change it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

import msgspec
from sqlalchemy import Connection, Select, null, select

from etl_ledger.rules.record_state import ResolvedEvent, resolution_time
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.tables import job_control, record_rows, reject_origins, resolutions


class Record(msgspec.Struct, gc=False):
    """A row of record_rows as the driver takes it, and the run of its origin."""

    id: bytes
    dataset_id: int
    origin_id: int
    last_event_hash: int
    record_key: str
    errors_rest: str
    last_seen_at: datetime
    first_seen_at: datetime
    part: str | None
    last_occurred_at: datetime | None
    times_seen: int
    state: str
    resolved_at: datetime | None
    last_run_id: str
    by_cause: bool | None = None
    step_errors: str | None = None
    causes: str | None = None
    reopened_at: datetime | None = None
    assignee: str | None = None

    @property
    def occurred_at(self) -> datetime:
        """The time that the job gave its latest reject."""
        return self.last_occurred_at or self.last_seen_at

    def _is_later_than(self, other: "Record") -> bool:
        if self.last_run_id == other.last_run_id:
            return (self.occurred_at, self.last_event_hash) >= (other.occurred_at, other.last_event_hash)
        return (self.last_seen_at, self.last_event_hash) >= (other.last_seen_at, other.last_event_hash)

    def merged(self, other: "Record") -> "Record":
        """Both records of one key as one, which has the errors, run and part of the later reject."""
        newer, older = (self, other) if self._is_later_than(other) else (other, self)
        newer.first_seen_at = min(newer.first_seen_at, older.first_seen_at)
        newer.times_seen += older.times_seen
        newer._resolve_at(older.resolved_at)
        newer.reopened_at = max(filter(None, [newer.reopened_at, older.reopened_at]), default=None)
        newer.assignee = newer.assignee or older.assignee
        if older.state == "ignored" and not older.by_cause:
            newer.state, newer.by_cause = "ignored", None
        return newer

    def resolve(self, events: Sequence[ResolvedEvent], *, newly_rejected: bool = False) -> None:
        """With `newly_rejected`, `events` must be all of the key's RESOLVED events."""
        if newly_rejected and self.resolved_at and any(map(self._overrides, events)):
            self.resolved_at = min(self.resolved_at, self.last_seen_at)
        for event in events:
            self._resolve_at(resolution_time(event, self.last_run_id, self.occurred_at, self.last_seen_at))

    def _overrides(self, event: ResolvedEvent) -> bool:
        """Whether the run sent it before the latest reject, though its estimated time may have come out later."""
        return bool(event.seconds_ahead) and event.run_id == self.last_run_id and event.occurred_at <= self.occurred_at

    def _resolve_at(self, moment: datetime | None) -> None:
        if moment and (self.resolved_at is None or moment > self.resolved_at):
            self.resolved_at = moment


COLUMNS = tuple(name for name in Record.__struct_fields__ if name != "last_run_id")
values_of = attrgetter(*COLUMNS)


def stored(conn: Connection, ids: Sequence[bytes], *, whole: bool = False) -> dict[bytes, Record]:
    """Unless `whole`, without their keys and errors, each of which may be a megabyte."""
    c, long = record_rows.c, () if whole else ("record_key", "errors_rest", "step_errors")
    run_id = select(reject_origins.c.run_id).where(reject_origins.c.id == c.origin_id).scalar_subquery()
    columns: dict[str, Any] = {name: null() if name in long else c[name] for name in COLUMNS} | {"last_run_id": run_id}
    query: Select[*tuple[Any, ...]] = select(*map(columns.__getitem__, Record.__struct_fields__))
    found = (row for chunk in sql.chunks(ids) for row in conn.execute(query.where(sql.one_of(conn, c.id, chunk))))
    return {row.id: Record(*row) for row in found}


def stored_resolutions(conn: Connection, key_hashes: Collection[int | None]) -> dict[bytes, list[ResolvedEvent]]:
    """The RESOLVED events of these keys in every job, by record id."""
    c, run = resolutions.c, job_control.c
    ahead = select(run.seconds_ahead).where(run.job == c.job, run.run_id == c.run_id).scalar_subquery()
    query = select(c.job, c.dataset, c.record_key, c.run_id, c.occurred_at, ahead)
    found = defaultdict(list)
    for chunk in sql.chunks(list(key_hashes)):
        for job, dataset, key, *event in conn.execute(query.where(sql.one_of(conn, c.key_hash, chunk))):
            found[keys.record_id(job, dataset, key)].append(ResolvedEvent(*event))
    return dict(found)
