"""What the publishing calls answer."""

from typing import Literal, Self

from msgspec import Struct


class Outcome(Struct):
    """Of a body's items. `faults` has the reason for each that was passed over, by its index."""

    items: int = 0
    skipped: int = 0
    faults: dict[int, str] = {}


class Published(Struct, frozen=True):
    """How many items were published as events, and how many were skipped."""

    accepted: int
    skipped: int

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        return cls(outcome.items - outcome.skipped, outcome.skipped)


class BatchSummary(Struct, frozen=True):
    received: int
    successful: int
    failed: int


class FailedEvent(Struct, frozen=True):
    """`index` counts from 0."""

    index: int
    reason: str
    retriable: bool = False


class BatchAnswer(Struct, frozen=True):
    """The valid events of a batch are published, and each invalid one is named."""

    status: Literal["success", "partial_success"]
    summary: BatchSummary
    failed_events: list[FailedEvent]

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        failed = [FailedEvent(index, reason) for index, reason in outcome.faults.items()]
        summary = BatchSummary(outcome.items, outcome.items - len(failed), len(failed))
        return cls("partial_success" if failed else "success", summary, failed)
