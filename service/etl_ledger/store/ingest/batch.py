"""What one transaction stores. All work that needs no database is done here, while the last batch is written."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from etl_ledger.events.model import Event, JobStatus, Reject, RunKey
from etl_ledger.rules import clocks
from etl_ledger.rules.causes import Causes, short
from etl_ledger.store import keys

Partition = tuple[str, int]  # topic, partition

_json = msgspec.json.Encoder().encode
_shared_of = attrgetter("job", "run_id", "disposition", "batch_id", "step", "transformation", "dataset", "source")
# Errors that quote the row are seldom met twice, so only so many are remembered.
_MOST_ALIKE = _LONGEST_ALIKE = 1000


class Group(NamedTuple):
    """Rejects that no filter but key and time can tell apart. See tables.reject_causes."""

    job: str
    run_id: str
    step: str | None
    dataset: str | None
    source: str | None
    disposition: str
    causes: Causes


class Origin(NamedTuple):
    """A row of reject_origins: what the rejects of a group share, where they agree in a few more columns."""

    id: int
    group_id: bytes
    job: str
    run_id: str
    disposition: str
    batch_id: str | None
    step: str | None
    transformation: str | None
    dataset: str | None
    source: str | None
    errors_start: str

    def changed(self, **columns: Any) -> "Origin":
        new = self._replace(**columns)
        return self if new == self else new._replace(id=keys.origin_id(*new[1:]))


class RejectRow(NamedTuple):
    """A row of reject_rows as the driver takes it, and then its origin."""

    occurred_at: datetime
    received_at: datetime
    origin_id: int
    event_hash: int
    key_hash: int | None
    error_count: int
    truncated: bool
    event_id: str
    source_position: str | None
    record_key: str
    errors_rest: str
    record: str | None
    attributes: str | None
    raw: bytes | None
    original: bytes | None
    origin: Origin

    @property
    def job(self) -> str:
        return self.origin.job

    @property
    def run_id(self) -> str:
        return self.origin.run_id

    def with_origin(self, **columns: Any) -> "RejectRow":
        origin = self.origin.changed(**columns)
        return self._replace(origin=origin, origin_id=origin.id)


ROW_COLUMNS = RejectRow._fields[:-1]
Keyed = tuple[RejectRow, bytes | None]  # with the id of its bad record


@dataclass(frozen=True)
class DeadLetter:
    topic: str
    kafka_partition: int
    kafka_offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    reason: str
    detail: str


@dataclass
class OffsetRange:
    """The offsets of one partition that a batch covers: from `start` up to, but not including, `end`."""

    topic_id: str | None
    start: int
    end: int


@dataclass
class WriteBatch:
    received_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    rejects: list[Keyed] = field(default_factory=list)
    groups: dict[bytes, Group] = field(default_factory=dict)
    resolutions: list[Reject] = field(default_factory=list)
    statuses: list[JobStatus] = field(default_factory=list)
    letters: list[DeadLetter] = field(default_factory=list)
    ranges: dict[Partition, OffsetRange] = field(default_factory=dict)
    arrivals: dict[RunKey, datetime] = field(default_factory=dict)  # of each run's last event
    ahead: dict[RunKey, timedelta] = field(default_factory=dict)  # for the runs whose clocks are
    cause_rows: int = 0  # what its groups add to reject_causes
    _last_status: dict[str, datetime] = field(default_factory=dict)
    _origins: dict[tuple[object, ...], tuple[Origin, bytes]] = field(default_factory=dict)
    _alike: dict[tuple[object, ...], tuple[Origin, bytes, str]] = field(default_factory=dict)

    @classmethod
    def of(cls, events: Iterable[Event]) -> "WriteBatch":
        batch = cls()
        for event in events:
            batch.add(event)
        return batch

    def __len__(self) -> int:
        return len(self.rejects) + len(self.resolutions) + len(self.statuses) + len(self.letters)

    def origins(self) -> dict[int, Origin]:
        return {row.origin_id: row.origin for row, _ in self.rejects}

    def add(self, event: Event) -> None:
        run, arrived_at = (event.job, event.run_id), event.arrived_at or self.received_at
        if arrived_at >= self.arrivals.get(run, arrived_at):
            self.arrivals[run] = arrived_at
        if event.occurred_at > arrived_at and clocks.is_ahead(event.occurred_at, arrived_at):
            self.ahead[run] = max(event.occurred_at - arrived_at, self.ahead.get(run, timedelta(0)))
        if isinstance(event, JobStatus):
            self._add_status(event, arrived_at)
        elif event.disposition == "RESOLVED":
            self.resolutions.append(event)
        else:
            self._add_reject(event)

    def _add_status(self, event: JobStatus, arrived_at: datetime) -> None:
        """Of a job's statuses that arrived together, each gets a later time than the last, which keeps their order."""
        last = self._last_status.get(event.job)
        together = last and timedelta(0) <= last - arrived_at < timedelta(milliseconds=1)
        self._last_status[event.job] = last + timedelta(microseconds=1) if last and together else arrived_at
        self.statuses.append(msgspec.structs.replace(event, arrived_at=self._last_status[event.job]))

    def _add_reject(self, event: Reject) -> None:
        key, shared = event.key, (_shared_of(event), _json(event.errors))
        origin, run_prefix, errors_rest = self._alike.get(shared) or self._first_of_its_kind(event, shared)
        key_hash = keys.value_hash(key.values())
        columns = (
            event.occurred_at,
            self.received_at,
            origin.id,
            keys.event_hash(run_prefix, event.event_id),
            key_hash,
            len(event.errors) if event.error_count is None else event.error_count,
            event.truncated,
            event.event_id,
            event.source_position,
            _json(key).decode(),
            errors_rest,
            event.record,
            _json(event.attributes).decode() if event.attributes else None,
            event.raw,
            event.original,
            origin,
        )
        record_id = None if key_hash is None else keys.record_id(event.job, event.dataset, key)
        self.rejects.append((tuple.__new__(RejectRow, columns), record_id))

    def _first_of_its_kind(self, event: Reject, shared: tuple[tuple[Any, ...], bytes]) -> tuple[Origin, bytes, str]:
        """Its origin, its run's prefix, and the rest of its errors."""
        (*names, dataset, source), errors = shared
        causes = tuple({(error["code"], error["field"]): None for error in event.errors})
        alike = ((*names, dataset or None), source, causes)
        origin, run_prefix = self._origins.get(alike) or self._origins.setdefault(alike, self._origin(*alike))
        errors_text = errors.decode()
        if not errors_text.startswith(origin.errors_start):
            origin = origin.changed(errors_start="")
        found = origin, run_prefix, errors_text[len(origin.errors_start) :]
        if len(errors) <= _LONGEST_ALIKE and len(self._alike) < _MOST_ALIKE:
            self._alike[shared] = found
        return found

    def _origin(self, shared: tuple[Any, ...], source: str | None, causes: Causes) -> tuple[Origin, bytes]:
        job, run_id, disposition, _, step, _, dataset = shared
        counted = dict.fromkeys((short(code), short(name)) for code, name in causes or [(None, None)])
        group = Group(job, run_id, step, dataset, keys.short_source(source), disposition, tuple(counted))
        if (group_id := keys.digest(*group)) not in self.groups:
            self.groups[group_id] = group
            self.cause_rows += len(counted)
        columns: tuple[Any, ...] = (group_id, *shared, source, _errors_start(causes))
        return Origin(keys.origin_id(*columns), *columns), keys.run_prefix(job, run_id)


def _errors_start(causes: Causes) -> str:
    """A code or field that is too long to be one may quote the row, and so stays with the row."""
    if not causes or causes[0] != (short(causes[0][0]), short(causes[0][1])):
        return ""
    return _json([{"code": causes[0][0], "field": causes[0][1], "message": None}]).decode().removesuffix("null}]")
