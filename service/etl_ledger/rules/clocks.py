"""A job's clock may be wrong, and its events may be late. These rules say which time to go by."""

from datetime import datetime, timedelta

TOLERANCE = timedelta(seconds=2)  # between clocks that are both right
DEFAULT_SILENCE = timedelta(days=1)

_MOST_BEHIND = timedelta(hours=14)  # a local time that was taken for UTC
_NEXT_HEARTBEAT = timedelta(minutes=10)


def is_ahead(occurred_at: datetime, arrived_at: datetime) -> bool:
    return occurred_at - arrived_at > TOLERANCE


def no_later_than_arrival(occurred_at: datetime, arrived_at: datetime) -> datetime:
    """The time by which an event is compared with those of other runs."""
    return arrived_at if is_ahead(occurred_at, arrived_at) else occurred_at


def lost_after(last_event_at: datetime, arrived_at: datetime, limit: timedelta) -> datetime:
    """When a run that says nothing more is LOST.

    Silence counts from the arrival of its last event, since its clock may be behind. An event that is older than any
    wrong time zone explains has come from a spool or a backlog, so the wait is only for a heartbeat that may follow.
    """
    heard_at = min(arrived_at, last_event_at + _MOST_BEHIND)
    return max(heard_at + limit, arrived_at + min(limit, _NEXT_HEARTBEAT))
