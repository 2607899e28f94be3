"""What one transaction stores. All work that needs no database is done here, while the last batch is written."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec

from etl_ledger.events.model import Event, JobStatus, Reject, RunKey
from etl_ledger.rules import clocks
from etl_ledger.store import keys

Partition = tuple[str, int]  # topic, partition

# A code or field names a rule. One that is longer is a message by mistake, and is counted by its start.
MAX_CAUSE_LENGTH = 200

_json = msgspec.json.Encoder().encode


class Group(NamedTuple):
    """Rejects that no filter but key and time can tell apart. See tables.reject_causes."""

    job: str
    run_id: str
    step: str | None
    dataset: str | None
    source: str | None
    disposition: str
    causes: tuple[tuple[str | None, str | None], ...]  # code and field of each error


class RejectRow(NamedTuple):
    """A row of rejects, as the driver takes it."""

    event_id: str
    job: str
    run_id: str
    occurred_at: datetime
    received_at: datetime
    batch_id: str | None
    step: str | None
    transformation: str | None
    dataset: str | None
    source: str | None
    source_position: str | None
    record_key: str
    record: str | None
    raw: bytes | None
    error_count: int
    errors: str
    disposition: str
    truncated: bool
    attributes: str
    original: bytes | None
    key_hash: int | None
    group_id: bytes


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
    _group_ids: dict[tuple[object, ...], bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, events: Iterable[Event]) -> "WriteBatch":
        batch = cls()
        for event in events:
            batch.add(event)
        return batch

    def __len__(self) -> int:
        return len(self.rejects) + len(self.resolutions) + len(self.statuses) + len(self.letters)

    def add(self, event: Event) -> None:
        run, arrived_at = (event.job, event.run_id), event.arrived_at or self.received_at
        if arrived_at >= self.arrivals.get(run, arrived_at):
            self.arrivals[run] = arrived_at
        if clocks.is_ahead(event.occurred_at, arrived_at):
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
        job, dataset, key, errors = event.job, event.dataset or None, event.key, event.errors
        causes = tuple({(error["code"], error["field"]): None for error in errors})
        alike = (job, event.run_id, event.step, dataset, event.source, event.disposition, causes)
        group_id = self._group_ids.get(alike)
        if group_id is None:
            short = dict.fromkeys((_short(code), _short(name)) for code, name in causes or [(None, None)])
            source = keys.short_source(event.source)
            group = Group(job, event.run_id, event.step, dataset, source, event.disposition, tuple(short))
            group_id = self._group_ids[alike] = keys.digest(*group)
            self.groups[group_id] = group
            self.cause_rows += len(short)
        key_hash = keys.value_hash(key.values())
        row = RejectRow(
            event.event_id,
            job,
            event.run_id,
            event.occurred_at,
            self.received_at,
            event.batch_id,
            event.step,
            event.transformation,
            dataset,
            event.source,
            event.source_position,
            _json(key).decode(),
            event.record,
            event.raw,
            len(errors) if event.error_count is None else event.error_count,
            _json(errors).decode(),
            event.disposition,
            event.truncated,
            _json(event.attributes).decode() if event.attributes else "{}",
            event.original,
            key_hash,
            group_id,
        )
        self.rejects.append((row, None if key_hash is None else keys.record_id(job, dataset, key)))


def _short(name: str | None) -> str | None:
    return name[:MAX_CAUSE_LENGTH] if name else None
