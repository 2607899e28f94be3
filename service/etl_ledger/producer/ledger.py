"""The library's entry point."""

import logging
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from etl_ledger.errors import LedgerError
from etl_ledger.events import rows
from etl_ledger.events.schedule import next_start
from etl_ledger.producer.redaction import Redactor
from etl_ledger.producer.run import HEARTBEAT_SECONDS, SILENCE_LIMIT_SECONDS, Run, new_run_id
from etl_ledger.settings import ProducerSettings

log = logging.getLogger(__name__)


class Placement(NamedTuple):
    """Where a piece of work stands to the run that `etl-ledger run` has exported, if there is one."""

    job: str
    joined_run_id: str | None
    parent: tuple[str, str] | None


def place(settings: ProducerSettings, job: str | None, run_id: str | None) -> Placement:
    """Work with no job's name, or the enclosing run's, joins that run. Any other becomes its child."""
    name = job if job is not None else settings.job
    if name is None:
        raise LedgerError("name the job; only inside `etl-ledger run` can that be left out")
    if not (settings.job and settings.run_id):
        return Placement(name, None, None)
    if name == settings.job and run_id in (None, settings.run_id):
        return Placement(name, settings.run_id, None)
    return Placement(name, None, (settings.job, settings.run_id))


def redactor_for(settings: ProducerSettings, columns: str | Iterable[str]) -> Redactor | None:
    names = [columns] if isinstance(columns, str) else list(columns)
    secret = settings.redact_secret
    return Redactor(names, secret.get_secret_value() if secret else None) if names else None


def check_schedule(job: str, schedule: str | None) -> None:
    """A bad schedule costs the job its lateness alert, not its run, so this only warns."""
    try:
        if schedule:
            next_start(schedule, datetime.now(UTC))
    except ValueError as error:
        log.warning("etl-ledger: job %r will not be watched for lateness: %s", job, error)


class Ledger:
    """Reports runs to Kafka. Settings come from ETL_LEDGER_* variables, and keywords override them."""

    def __init__(
        self, settings: ProducerSettings | None = None, *, redact: str | Iterable[str] = (), **overrides: Any
    ) -> None:
        self.settings = settings or ProducerSettings.load(**overrides)
        self._redact = [redact] if isinstance(redact, str) else list(redact)

    def run(
        self,
        job: str | None = None,
        *,
        run_id: str | None = None,
        batch_id: Any = None,
        owner: str | None = None,
        schedule: str | None = None,
        max_reject_ratio: float | None = None,
        max_rejects: int | None = None,
        checked_dataset: str | None = None,
        log_url: str | None = None,
        redact: str | Iterable[str] = (),
        attributes: Mapping[str, Any] | None = None,
        parent: tuple[str, str] | None = None,
        silence_limit_seconds: int = SILENCE_LIMIT_SECONDS,
    ) -> Run:
        """A run for a `with` block, which reports its start, heartbeats and end. See docs/library.md."""
        name, joined_run_id, enclosing = place(self.settings, job, run_id)
        if parent:
            joined_run_id = None
        check_schedule(name, schedule)
        parent_job, parent_run_id = parent or enclosing or (None, None)
        declared = {
            "parent_job": parent_job,
            "parent_run_id": parent_run_id,
            "owner": owner,
            "schedule": schedule,
            "max_reject_ratio": None if max_reject_ratio is None else float(max_reject_ratio),
            "max_rejects": None if max_rejects is None else int(max_rejects),
            "checked_dataset": checked_dataset,
            "log_url": log_url,
            "attributes": attributes,
            "silence_limit_seconds": None if joined_run_id else int(silence_limit_seconds),
        }
        return Run(
            self.settings,
            name,
            joined_run_id or rows.as_text(run_id) or new_run_id(),
            rows.as_text(batch_id) or self.settings.batch_id,
            declared,
            redactor_for(self.settings, [*self._redact, *([redact] if isinstance(redact, str) else redact)]),
            heartbeat_seconds=max(0.1, min(HEARTBEAT_SECONDS, silence_limit_seconds / 10)),
            joined=bool(joined_run_id),
        )

    def join(self, job: str, run_id: str, **options: Any) -> Run:
        """Report into a run that another process has started and will end, such as an Airflow task's."""
        inside = self.settings.model_copy(update={"job": job, "run_id": run_id})
        return Ledger(inside, redact=self._redact).run(**options)
