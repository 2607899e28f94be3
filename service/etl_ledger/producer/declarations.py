"""What a run declares about itself and its job: the parent, the owner, the schedule and the limits."""

import logging
import os
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from etl_ledger.events import choices
from etl_ledger.producer import arguments
from etl_ledger.rules.schedule import next_start
from etl_ledger.settings import PREFIX

log = logging.getLogger(__name__)


class Declarations(Struct, frozen=True, kw_only=True):
    """Every status of the run itself repeats these, so that any one status is enough for the service.

    Each field has the name of a JobStatus field. docs/development.md lists what else a new one needs.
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
    part: str | None = None
    run_kind: str | None = None
    cumulative: bool | None = None
    retry_grace_seconds: int | None = None
    max_duration_seconds: int | None = None
    min_rows: int | None = None
    severity: str | None = None

    def as_status_fields(self) -> dict[str, Any]:
        return asdict(self)


class PartAndKind(NamedTuple):
    """What tells a run from its job's other runs in the batch.

    A run passes it on to those that it starts. Otherwise a child's success in one region would mend its failure in
    another, and resolve that region's bad records.
    """

    part: str | None
    run_kind: str | None

    @classmethod
    def of(cls, part: Any, run_kind: Any) -> "PartAndKind":
        return cls(arguments.name(part, "part"), arguments.choice(choices.run_kind, run_kind, "run_kind"))

    @classmethod
    def enclosing(cls) -> "PartAndKind":
        """As `etl-ledger run` has exported it."""
        return cls.of(*(os.environ.get(name) or None for name in WORK_VARIABLES))

    def within(self, outer: "PartAndKind") -> "PartAndKind":
        """What it leaves unsaid is the outer run's. An empty part says that it has none."""
        return PartAndKind(outer.part if self.part is None else self.part, self.run_kind or outer.run_kind)


WORK_VARIABLES = [PREFIX + name.upper() for name in PartAndKind._fields]


def warn_of_bad_schedule(job: str, schedule: str | None) -> None:
    """Only a warning: the job can run without its lateness alert."""
    try:
        if schedule:
            next_start(schedule, datetime.now(UTC))
    except ValueError as error:
        log.warning("etl-ledger: job %r will not be watched for lateness: %s", job, error)
