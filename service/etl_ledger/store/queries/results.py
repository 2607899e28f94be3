"""The rows that queries return.

The API and `--json` give these as they are, and /openapi.json describes them. A column is public only if it is a
field here.
"""

import base64
from datetime import datetime
from typing import Any, Self, TypeVar

from msgspec import Raw, Struct
from sqlalchemy import Row

from etl_ledger.events.model import Disposition, RowError
from etl_ledger.events.rows import on_one_line
from etl_ledger.rules import record_actions
from etl_ledger.rules.balance import Balance, balance, rejected_rows
from etl_ledger.rules.causes import causes_of
from etl_ledger.rules.record_state import RecordState
from etl_ledger.rules.statuses import RunStatus

AnyRow = Row[*tuple[Any, ...]]
_Result = TypeVar("_Result", bound=Struct)


def from_columns(kind: type[_Result], row: AnyRow, /, **derived: Any) -> _Result:
    """Fill each field from `derived`, or else from the column of its name. Other columns are left out."""
    values = dict(zip(row._fields, row, strict=True), **derived)
    return kind(*map(values.__getitem__, kind.__struct_fields__))


def duration_of(row: AnyRow) -> float | None:
    """In seconds, of a row of job_control or job_steps."""
    return max(0.0, (row.ended_at - row.started_at).total_seconds()) if row.ended_at and row.started_at else None


def balance_of(run: "AnyRow | Run") -> Balance:
    counts = (run.rows_read, run.rows_written, run.rows_rejected, run.rows_filtered)
    return balance(run.status, *counts, run.rejects_stored)


def reject_ratio(rejected: int, rows_read: int | None) -> float | None:
    return rejected / rows_read if rows_read else None


class Run(Struct, frozen=True):
    """One execution of a job. `rows_rejected` is as declared, and `rejected` is that or, if more, what is stored."""

    id: int
    job: str
    run_id: str
    batch_id: str | None
    part: str | None
    run_kind: str
    owner: str | None
    parent_job: str | None
    parent_run_id: str | None
    status: RunStatus
    status_code: int | None
    message: str | None
    sql_state: str | None
    log_url: str | None
    last_step: str | None
    attempts: int
    started_at: datetime | None
    ended_at: datetime | None
    first_event_at: datetime
    last_event_at: datetime
    rows_read: int | None
    rows_written: int | None
    rows_rejected: int | None
    rows_filtered: int | None
    rejects_stored: int
    flagged_stored: int
    acknowledged_at: datetime | None
    acknowledged_by: str | None
    acknowledged_note: str | None
    duration_seconds: float | None
    rejected: int
    reject_ratio: float | None
    unaccounted_rows: int | None

    @classmethod
    def from_row(cls, row: AnyRow) -> Self:
        counts = balance_of(row)
        return from_columns(
            cls,
            row,
            status=RunStatus(row.status),
            run_kind=row.run_kind or "LOAD",
            duration_seconds=duration_of(row),
            rejected=counts.rejected,
            reject_ratio=reject_ratio(counts.rejected, row.rows_read),
            unaccounted_rows=counts.unaccounted,
        )


class RunWithTrace(Run, frozen=True):
    stack_trace: str | None


class RunSummary(Struct, frozen=True):
    """`at` is the time of the run's latest event."""

    run_id: str
    status: RunStatus
    at: datetime
    rejected: int

    @classmethod
    def from_row(cls, row: AnyRow) -> Self:
        rejected = rejected_rows(row.rows_rejected, row.rejects_stored)
        return cls(row.run_id, RunStatus(row.status), row.last_event_at, rejected)


class Step(Struct, frozen=True):
    step: str
    status: RunStatus
    message: str | None
    attempts: int
    started_at: datetime | None
    ended_at: datetime | None
    last_event_at: datetime
    rows_read: int | None
    rows_written: int | None
    rows_rejected: int | None
    rows_filtered: int | None
    duration_seconds: float | None

    @classmethod
    def from_row(cls, row: AnyRow) -> Self:
        return from_columns(cls, row, status=RunStatus(row.status), duration_seconds=duration_of(row))


class StoredReject(Struct, frozen=True):
    """A rejected or flagged row. `record` is the JSON that was sent, with its own column order and number spelling."""

    id: int
    event_id: str
    job: str
    run_id: str
    batch_id: str | None
    step: str | None
    occurred_at: datetime
    received_at: datetime
    transformation: str | None
    dataset: str | None
    source: str | None
    source_position: str | None
    record_key: dict[str, str | None]
    record: Raw | None
    raw: bytes | None
    error_count: int
    errors: list[RowError]
    disposition: Disposition
    truncated: bool
    attributes: dict[str, str]

    @classmethod
    def from_row(cls, row: AnyRow) -> Self:
        record = Raw(on_one_line(row.record)) if row.record else None  # for JSON lines
        return from_columns(cls, row, record=record)


class Cause(Struct, frozen=True):
    """How many rejects have an error with this code and field, in this step."""

    step: str | None
    code: str | None
    field: str | None
    disposition: Disposition
    rejects: int

    @classmethod
    def from_row(cls, row: AnyRow) -> Self:
        return from_columns(cls, row, rejects=int(row.rejects))


class JobCause(Cause, frozen=True):
    job: str


class BadRecord(Struct, frozen=True):
    """One key of one job and dataset, however often it was rejected. `id` is 32 hexadecimal digits.

    Give `seen` with a decision, which then leaves the record alone if it has changed meanwhile.
    """

    id: str
    job: str
    dataset: str | None
    source: str | None
    record_key: dict[str, str | None]
    state: RecordState
    errors: list[RowError]
    first_seen_at: datetime
    last_seen_at: datetime
    times_seen: int
    last_run_id: str
    resolved_at: datetime | None
    reopened_at: datetime | None
    ignored_by_cause: bool
    assignee: str | None
    seen: str

    @classmethod
    def from_row(cls, row: AnyRow) -> Self:
        own = {"id": row.id.hex(), "state": RecordState(row.state), "ignored_by_cause": bool(row.by_cause)}
        seen = record_actions.seen(row.state, row.reopened_at, causes_of(row.errors), row.times_seen, row.assignee)
        return from_columns(cls, row, **own, seen=seen)

    @property
    def stored_id(self) -> bytes:
        return bytes.fromhex(self.id)


class Dataset(Struct, frozen=True):
    """How many bad records of one job and dataset are in each state."""

    job: str
    dataset: str | None
    open: int
    resolved: int
    ignored: int

    @classmethod
    def from_row(cls, row: AnyRow) -> Self:
        return from_columns(cls, row)

    def count(self, state: RecordState) -> int:
        return {"open": self.open, "resolved": self.resolved, "ignored": self.ignored}[state]


class DeadLetterSummary(Struct, frozen=True):
    """A Kafka message that could not be read. `size` is the length of its value in bytes."""

    id: int
    topic: str
    kafka_partition: int
    kafka_offset: int
    reason: str
    detail: str
    received_at: datetime
    sent_at: datetime | None
    size: int | None

    @classmethod
    def from_row(cls, row: AnyRow) -> Self:
        return from_columns(cls, row)


class StoredDeadLetter(Struct, frozen=True):
    """A Kafka message that could not be read, whole. Each header is its name, and its value in base64 or null."""

    id: int
    topic: str
    kafka_partition: int
    kafka_offset: int
    key: bytes | None
    value: bytes | None
    headers: list[list[str | None]]
    reason: str
    detail: str
    received_at: datetime
    sent_at: datetime | None

    @classmethod
    def from_row(cls, row: AnyRow) -> Self:
        return from_columns(cls, row)

    def decoded_headers(self) -> list[tuple[str | None, bytes | None]]:
        return [(name, None if value is None else base64.b64decode(value)) for name, value in self.headers]
