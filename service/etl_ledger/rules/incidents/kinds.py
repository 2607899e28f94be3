"""The kinds of incident. docs/alerts.md has each one's alert and runbook."""

from enum import StrEnum


class Kind(StrEnum):
    """The most urgent first."""

    FAILED = "failed"
    LOST = "lost"
    ALL_REJECTED = "all_rejected"
    TOO_FEW_ROWS = "too_few_rows"
    TOO_LONG = "too_long"
    OVERDUE = "overdue"
    INTERRUPTED = "interrupted"
    REJECT_RATIO = "reject_ratio"
    REJECT_COUNT = "reject_count"
    SURGING = "surging"
    UNBALANCED = "unbalanced"
    REJECTS_MISSING = "rejects_missing"
    FEWER_ROWS = "fewer_rows"
    SKIPPING = "skipping"
    QUIET = "quiet"
    SCHEDULE_INVALID = "schedule_invalid"

    @property
    def aspect(self) -> "Kind":
        """Kinds with one aspect are one finding, whose kind may change: a lost run may turn out to have failed."""
        return _ASPECTS.get(self, self)


_ASPECTS = {Kind.LOST: Kind.FAILED, Kind.INTERRUPTED: Kind.FAILED, Kind.REJECT_COUNT: Kind.REJECT_RATIO}

# A run's work is not done, and only a success of that work mends it.
NOT_LOADED = frozenset({Kind.FAILED, Kind.LOST, Kind.INTERRUPTED, Kind.ALL_REJECTED, Kind.TOO_FEW_ROWS})
# These share an incident, by their work, their family or their time.
RUN_FAILURES = NOT_LOADED | {Kind.TOO_LONG}
PAGING = (RUN_FAILURES - {Kind.INTERRUPTED}) | {Kind.OVERDUE}
# These need the rejects topic to have been read too.
ABOUT_REJECTS = frozenset(
    {Kind.ALL_REJECTED, Kind.REJECT_RATIO, Kind.REJECT_COUNT, Kind.SURGING, Kind.UNBALANCED, Kind.REJECTS_MISSING}
)


class Severity(StrEnum):
    CRITICAL = "critical"  # it pages
    WARNING = "warning"


class State(StrEnum):
    OPEN = "open"
    MENDED = "mended"
    ACKNOWLEDGED = "acknowledged"
    RETIRED = "retired"  # its job was


class Wait(StrEnum):
    """What a finding that does not alert yet is waiting for."""

    RETRY = "retry"
    PARENT = "parent"
    PAUSE = "pause"
    GRACE = "grace"
    REJECTS = "rejects"
    KAFKA = "kafka"
