"""Whether a bad record is still open. Event time decides, not the order of arrival."""

from datetime import datetime
from enum import StrEnum


class RecordState(StrEnum):
    OPEN = "open"
    RESOLVED = "resolved"
    IGNORED = "ignored"  # only a person sets this, and only a person ends it


def state_of(last_seen_at: datetime, resolved_at: datetime | None, checked_through: datetime | None) -> RecordState:
    """Resolved by a RESOLVED event, a person or a complete check that came after its latest reject."""
    mended = (resolved_at and resolved_at > last_seen_at) or (checked_through and checked_through > last_seen_at)
    return RecordState.RESOLVED if mended else RecordState.OPEN
