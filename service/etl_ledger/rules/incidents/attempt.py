"""One attempt of a run, as the rules for incidents see it: a row of job_attempts."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from etl_ledger.events.model import RunKey
from etl_ledger.rules import clocks
from etl_ledger.rules.balance import Balance, balance
from etl_ledger.rules.statuses import RunStatus

AttemptKey = tuple[str, str, datetime]  # and the attempt's `since`

CTRL_C = 130  # the status_code, as a shell has it
_FURTHEST_BATCH = timedelta(days=2)
_ISO = re.compile(r"(\d{4}-\d\d-\d\d|\d{8})([Tt _].+)?")
_STEADY = timedelta(seconds=30)  # delivery times differ by less than this


class Work(NamedTuple):
    job: str
    batch_id: str | None
    part: str | None
    run_kind: str


class Minute(Struct, array_like=True):
    """What a run reported in one of its recent minutes."""

    start: datetime
    rejected: int = 0
    excused: int = 0
    rows_read: int | None = None  # its total by then


class Attempt(Struct, kw_only=True):
    job: str
    run_id: str
    since: datetime  # its start; for a run's first attempt, the earliest time that an event may have
    change: int = 0  # its job's count of changes when it last changed
    status: RunStatus
    status_code: int | None = None
    batch_id: str | None = None
    batch_time: datetime | None = None
    part: str | None = None
    run_kind: str = "LOAD"
    owner: str | None = None
    parent_job: str | None = None
    parent_run_id: str | None = None

    # By the job's own clock: its first event, and its end or else its latest event. Then when each arrived.
    first_at: datetime
    last_at: datetime
    first_arrived_at: datetime
    last_arrived_at: datetime
    began_at: datetime  # first_at, but no later than it arrived
    lost_at: datetime | None = None
    active_at: datetime | None = None  # its latest sign of life before its end

    rows_read: int | None = None
    rows_written: int | None = None
    rows_rejected: int | None = None
    rows_filtered: int | None = None
    rejects_stored: int = 0
    rejects_excused: int = 0  # those of ignored keys, and of rows that were only tried again
    minutes: list[Minute] = []
    # As declared at the time. A limit that is tightened later says nothing of earlier runs.
    min_rows: int | None = None
    max_duration_seconds: int | None = None
    retry_expected: bool = False  # if it fails, its parent means to try its work again
    overruled: bool = False  # its scheduler has changed its outcome

    @property
    def key(self) -> AttemptKey:
        return self.job, self.run_id, self.since

    @property
    def work(self) -> Work:
        return Work(self.job, self.batch_id, self.part, self.run_kind)

    @property
    def parent(self) -> RunKey | None:
        return (self.parent_job, self.parent_run_id or "") if self.parent_job else None

    @property
    def ended_at(self) -> datetime:
        """No later than it arrived. Of an attempt with no end, when it was last heard from."""
        return clocks.no_later_than_arrival(self.last_at, self.last_arrived_at)

    @property
    def duration(self) -> timedelta:
        return self.last_at - self.first_at

    @property
    def balance(self) -> Balance:
        counts = (self.rows_read, self.rows_written, self.rows_rejected, self.rows_filtered)
        return balance(self.status, *counts, self.rejects_stored)

    @property
    def clock_ahead(self) -> bool:
        return self.began_at != self.first_at or self.ended_at != self.last_at

    @property
    def clock_behind(self) -> bool:
        """Its events arrive at the pace at which they happened, each as late as the last. A spool's come at once."""
        first_lag, last_lag = self.first_arrived_at - self.first_at, self.last_arrived_at - self.last_at
        steady = self.duration >= clocks.TOLERANCE and abs(first_lag - last_lag) < min(self.duration / 4, _STEADY)
        return steady and first_lag > _STEADY

    @property
    def clock_wrong(self) -> bool:
        return self.clock_ahead or self.clock_behind

    @property
    def started_at(self) -> datetime:
        """`began_at`, put right also for a clock that is behind."""
        return self.first_arrived_at if self.clock_behind else self.began_at

    def own_time(self, now: datetime) -> datetime:
        """What its own clock shows at `now`, as far as its last event tells."""
        return self.last_at + max(now - self.last_arrived_at, timedelta(0))


def batch_time(batch_id: str | None, began_at: datetime) -> datetime | None:
    """The time that a batch id names, if it is an ISO date or time.

    Not one far in the future: after such a typing mistake, every right batch would look like a backfill.
    """
    if not _ISO.fullmatch(text := (batch_id or "").strip()):  # Python takes any character for the T, even a digit
        return None
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
    return moment if moment.year >= 1900 and moment <= began_at + _FURTHEST_BATCH else None
