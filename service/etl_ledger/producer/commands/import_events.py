"""A reject file as the events of a run. The same file always gives the same events."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace

from etl_ledger.adapters.files.bad_rows import RejectColumns, bad_rows, find
from etl_ledger.adapters.files.table import Line
from etl_ledger.errors import InvalidEvent, LedgerError
from etl_ledger.events.contributions import Contribution
from etl_ledger.events.model import Event, JobStatus, Reject, Status
from etl_ledger.events.rows import fold
from etl_ledger.events.validity import check
from etl_ledger.producer import rejects
from etl_ledger.producer.declarations import Declarations
from etl_ledger.producer.files.input_file import InputFile as InputFile
from etl_ledger.producer.files.input_file import Progress
from etl_ledger.producer.files.new_rows import NewRows
from etl_ledger.producer.redaction.redactor import Redactor
from etl_ledger.producer.repair.taken import TakenRows

log = logging.getLogger(__name__)

_MOST_NAMES = 10_000


@dataclass(frozen=True)
class TargetRun:
    """The run that the events go to."""

    job: str
    joined_run_id: str | None  # None if the import is a run of its own
    batch_id: str | None
    declared: Declarations

    def status(self, status: Status, event_id: str, moment: datetime, run_id: str, **fields: Any) -> JobStatus:
        return JobStatus(
            event_id=event_id,
            occurred_at=moment,
            job=self.job,
            run_id=self.joined_run_id or run_id,
            batch_id=self.batch_id,
            status=status,
            **(self.declared.as_status_fields() | fields),
        )


class RejectLabels(NamedTuple):
    """The fields that every reject of the file shares."""

    step: str | None
    dataset: str | None
    source: str | None
    transformation: str | None


@dataclass
class RejectImport:
    """The file is read twice: `validate` finds every fault first, so that a bad file sends nothing."""

    rows: NewRows
    layout: RejectColumns
    target: TargetRun
    redactor: Redactor | None
    labels: RejectLabels
    rows_read: int | None = None
    enclosed: bool = False  # it joins the run of `etl-ledger run`
    taken: TakenRows | None = None  # under `etl-ledger repair`
    rejected: int = 0
    unparsed: int = 0

    def validate(self, progress: Progress) -> None:
        keyless = first_keyless = with_errors = 0
        with self.rows.table(progress) as table:
            seen = dict.fromkeys(table.names or ())
            lines = _noting_names(table.lines, seen) if table.names is None else table.lines
            for row in bad_rows(lines, self.layout):
                self.rejected += 1
                self.unparsed += row.columns is None
                with_errors += row.columns is not None and bool(row.errors)
                if self.layout.keys and row.columns is not None and not row.key:
                    keyless += 1
                    first_keyless = first_keyless or row.line
            if self.rejected:
                self._check_columns(list(seen))
        try:
            for event in (self._status("STARTED", 0), self._reject(0)):
                check(event, self.rows.written_at)
        except InvalidEvent as fault:
            raise LedgerError(str(fault)) from None
        name = self.rows.file.given.name
        if keyless:
            said = "%s: rows that lack a column of the key (%s), and so make no bad record: %d, the first on line %d"
            log.warning(said, name, ", ".join(self.layout.keys), keyless, first_keyless)
        if self.rejected > self.unparsed and not with_errors:
            said = "%s: no error column was found, or it is empty, so the rejects give no reason; give %s"
            log.warning(said, name, "--code-column, --message-column or --code, and --columns if it has no header")

    def _check_columns(self, names: list[str]) -> None:
        if not names:
            raise LedgerError("no line of it could be read; give its --format, --delimiter or --encoding")
        asked = [("--key", key) for key in self.layout.keys]
        asked += [(f"--{role}-column", name) for role, name in self.layout.named]
        for option, name in asked:
            if not find(name, names):
                raise _no_column(name, option, names)
        if self.redactor:
            self.redactor.check_key(self.layout.keys)
            # A misspelt column would be sent in the clear. Raw text has no column names to check, and a file of
            # failing values has only those of the columns that failed.
            given = set(map(fold, self.layout.redacted))  # a repair adds others, which the file need not have
            missing = [name for name in self.redactor.absent_from(names) if name in given]
            if missing and not {"raw", "value"} & self.layout.roles(names).keys():
                raise _no_column(missing[0], "--redact", names)

    @property
    def contribution(self) -> Contribution:
        """The same file again is the same contribution, and so adds nothing."""
        return Contribution(
            self.rows.file_id,
            rows_read=self.rows_read,
            rows_rejected=self.rejected,
            ended=True,
            incomplete=self.rows.may_hide_rejects,
        )

    def _status(self, status: Status, line: int, **fields: Any) -> JobStatus:
        moment = self.rows.written_at + timedelta(microseconds=line)
        return self.target.status(status, f"{self.rows.file_id}-{status.lower()}", moment, self.rows.run_id, **fields)

    def _reject(self, line: int, **fields: Any) -> Reject:
        return Reject(
            event_id=f"{self.rows.file_id}-{line}",
            occurred_at=self.rows.written_at + timedelta(microseconds=line),
            job=self.target.job,
            run_id=self.rows.run_id,
            batch_id=self.target.batch_id,
            **self.labels._asdict(),
            **fields,
        )

    def events(self, progress: Progress) -> Iterator[Event]:
        joined = self.target.joined_run_id
        if self.rows.sent_to and not joined:
            return
        last = 0
        with self.rows.table(progress) as table:
            if not joined:
                yield self._status("STARTED", 0)
            for row in bad_rows(table.lines, self.layout):
                last = max(last, row.line)
                event = self._reject(row.line, source_position=row.position, errors=row.errors)
                event.error_count = row.error_count
                event.raw = row.raw.encode(errors="surrogatepass") if row.raw else None
                rejects.fill(event, row.columns, row.key or None, self.redactor, taken=self.taken)
                yield event
        totals = {"rows_read": self.rows_read, "rows_rejected": self.rejected}
        has_news = self.rows_read is not None or self.target.declared != Declarations() or self.rows.may_hide_rejects
        if not joined:
            yield self._status("SUCCEEDED", last + 1, **totals)
        elif self.enclosed or has_news:
            # Sent only when needed: if nothing else reports this run, a heartbeat makes it RUNNING and later LOST.
            given = totals if self.rows_read is not None else {}
            beat = self._status("RUNNING", 0, attributes=self.contribution.as_attributes(), **given)
            yield replace(beat, occurred_at=datetime.now(UTC))


def _no_column(name: str, option: str, names: list[str]) -> LedgerError:
    listed = ", ".join(names[:30])[:400]
    return LedgerError(f"it has no column {name!r} for {option}; it has {listed}. With no header, give --columns")


def _noting_names(lines: Iterable[Line], seen: dict[str, None]) -> Iterator[Line]:
    for line in lines:
        waiting: list[Any] = [line.columns]
        while waiting and len(seen) < _MOST_NAMES:
            if isinstance(value := waiting.pop(), dict):
                seen.update(dict.fromkeys(value))
            waiting += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        yield line
