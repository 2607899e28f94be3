"""What a run declares about itself and its job: the parent, the owner, the schedule and the limits."""

import logging
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from etl_ledger.rules.schedule import next_start

log = logging.getLogger(__name__)


class Declarations(Struct, frozen=True, kw_only=True):
    """Every status of the run itself repeats these, so that any one status is enough for the service.

    Each field has the name of a JobStatus field, and is sent with no further code. To add one, add it here and as
    a keyword of `Ledger.run`; and in cli/publish.py, if the commands are to take it.
    """

    parent_job: str | None = None
    parent_run_id: str | None = None
    owner: str | None = None
    schedule: str | None = None
    max_reject_ratio: float | None = None
    max_rejects: int | None = None
    checked_dataset: str | None = None
    log_url: str | None = None
    silence_limit_seconds: int | None = None
    attributes: dict[str, str] = {}

    def as_status_fields(self) -> dict[str, Any]:
        return asdict(self)


def warn_of_bad_schedule(job: str, schedule: str | None) -> None:
    """Only a warning: the job can run without its lateness alert."""
    try:
        if schedule:
            next_start(schedule, datetime.now(UTC))
    except ValueError as error:
        log.warning("etl-ledger: job %r will not be watched for lateness: %s", job, error)
