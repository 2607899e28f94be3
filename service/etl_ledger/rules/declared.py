"""Fields that keep their last declared value, by event time, so that the order of arrival cannot matter.

They are stored as {field: [stamp, value]}, in the column `declared` of a run or a job. A run's also holds the sums of
its contributions, and flags that save a query, each under an empty stamp.
"""

from datetime import UTC, datetime
from typing import Any

Declared = dict[str, list[Any]]


def stamp(moment: datetime, event_id: str) -> str:
    return f"{moment.astimezone(UTC).isoformat(timespec='microseconds')} {event_id}"


def declare(declared: Declared, name: str, value: Any, when: str) -> bool:
    """Whether this is now the field's value."""
    newer = value is not None and (name not in declared or when > declared[name][0])
    if newer:
        declared[name] = [when, value]
    return newer


def value_of(declared: Declared, name: str) -> Any:
    """None if it was never declared, or was cleared with empty text or a negative number."""
    value = declared[name][1] if name in declared else None
    return None if value == "" or (isinstance(value, int | float) and value < 0) else value


def time_of(declared: Declared, name: str) -> datetime:
    return datetime.fromisoformat(declared[name][0].partition(" ")[0])
