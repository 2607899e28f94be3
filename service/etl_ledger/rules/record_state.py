"""Whether a bad record is still open. Event time decides, not the order of arrival.

Where a job's clock is ahead, the true time is known only roughly. Each estimate errs towards leaving the record open:
a reject counts from its arrival, and a check or a RESOLVED event from the earliest time that it can have had.
"""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from etl_ledger.rules import clocks


class RecordState(StrEnum):
    OPEN = "open"
    RESOLVED = "resolved"
    IGNORED = "ignored"  # by a person, until one ends it; or with its causes, until they come back


class ResolvedEvent(NamedTuple):
    run_id: str
    occurred_at: datetime
    seconds_ahead: float  # of its run's clock


def state_of(
    last_seen_at: datetime,
    resolved_at: datetime | None,
    checked_through: datetime | None,
    reopened_at: datetime | None = None,
) -> RecordState:
    """Resolved by a RESOLVED event, a person or a complete check that came after its latest reject and reopening."""
    wrong_at = max(last_seen_at, reopened_at) if reopened_at else last_seen_at
    mended = (resolved_at and resolved_at > wrong_at) or (checked_through and checked_through > wrong_at)
    return RecordState.RESOLVED if mended else RecordState.OPEN


def earliest_time(moment: datetime, seconds_ahead: float) -> datetime:
    """One of a run's times, moved back so far that no event which the run stamped later can have arrived before it.

    The tolerance is taken off too, because a run's `seconds_ahead` is not raised by less than that.
    """
    return moment - timedelta(seconds=seconds_ahead) - clocks.TOLERANCE if seconds_ahead else moment


def resolution_time(event: ResolvedEvent, run_id: str, occurred_at: datetime, seen_at: datetime) -> datetime:
    """When a RESOLVED event counts, given the run and times of the key's latest reject.

    If one run sent both, they keep the order of their `occurred_at`.
    """
    moment = earliest_time(event.occurred_at, event.seconds_ahead)
    if event.run_id != run_id:
        return moment
    if event.occurred_at > occurred_at:
        return max(moment, seen_at + timedelta(microseconds=1))
    return min(moment, seen_at)
