"""A log of failures as status events: a failed run for each run in it, or failed steps of the run that it joins."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from etl_ledger.adapters.files.failure_log import Failure, failures
from etl_ledger.errors import InvalidEvent, LedgerError
from etl_ledger.events.hiding import hide_secrets
from etl_ledger.events.model import JobStatus
from etl_ledger.events.truncate import middle_cut
from etl_ledger.events.validity import check
from etl_ledger.producer.commands.import_events import TargetRun
from etl_ledger.producer.files.input_file import Progress
from etl_ledger.producer.files.new_rows import NewRows
from etl_ledger.producer.redaction.redactor import Redactor
from etl_ledger.producer.reporter import MAX_MESSAGE


@dataclass
class FailureImport:
    """Like a reject file, the log is checked whole before anything is sent."""

    rows: NewRows
    target: TargetRun
    redactor: Redactor | None
    failed: int = 0  # runs, or steps of the joined run

    def validate(self, progress: Progress) -> None:
        with self.rows.table(progress) as table:
            for line, event in self._statuses(failures(table.lines)):
                self.failed += event.status == "FAILED" and bool(event.step) == bool(self.target.joined_run_id)
                try:
                    check(event, datetime.now(UTC))
                except InvalidEvent as fault:
                    raise LedgerError(f"line {line}: {fault}") from None

    def events(self, progress: Progress) -> Iterator[JobStatus]:
        with self.rows.table(progress) as table:
            for _, event in self._statuses(failures(table.lines)):
                hide_secrets(event)
                if self.redactor:
                    self.redactor.redact_status(event)
                event.message = event.message and middle_cut(event.message, MAX_MESSAGE)
                yield event

    def _statuses(self, found: Iterator[Failure]) -> Iterator[tuple[int, JobStatus]]:
        """A run's first failure is the cause. Later ones are most often the jobs that called it, giving up."""
        ended: set[str] = set()
        for failure in found:
            run_id, said = f"talend-{failure.root_pid}", {"message": failure.message, "status_code": failure.code}
            if self.target.joined_run_id:
                # The log's own time is cut to the second, and so may be before the start of the run's attempt.
                moment = self.rows.written_at + timedelta(microseconds=failure.line)
                event_id = f"{self.rows.file_id}-{failure.line}"
                yield failure.line, self.target.status("FAILED", event_id, moment, run_id, step=failure.step, **said)
            elif run_id not in ended:
                ended.add(run_id)
                for event in (
                    self.target.status("STARTED", "started", failure.moment, run_id),
                    self.target.status("FAILED", "step-failed", failure.moment, run_id, step=failure.step, **said),
                    self.target.status("FAILED", "failed", failure.moment, run_id, **said),
                ):
                    yield failure.line, event
