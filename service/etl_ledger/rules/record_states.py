"""The states of a bad record."""

from enum import StrEnum


class RecordState(StrEnum):
    OPEN = "open"
    RESOLVED = "resolved"
    IGNORED = "ignored"
