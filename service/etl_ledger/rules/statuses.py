"""The statuses that a run or a step shows, and which of them are failures."""

from enum import StrEnum


class RunStatus(StrEnum):
    """An event's own status is `events.model.Status`. Only the ledger says LOST, and it shows STARTED as RUNNING."""

    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    ABORTED = "ABORTED"
    LOST = "LOST"
    SKIPPED = "SKIPPED"
    UNKNOWN = "UNKNOWN"


REPORTED_FAILURES = (RunStatus.FAILED, RunStatus.ABORTED)  # those that a job says of itself
FAILURES = (*REPORTED_FAILURES, RunStatus.LOST)
OUTCOMES = (RunStatus.SUCCEEDED, *FAILURES)  # of a run that had work to do, and is over
