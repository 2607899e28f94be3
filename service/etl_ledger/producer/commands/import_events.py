"""A reject file as the events of a run. The same file always gives the same events."""

import codecs
import hashlib
import io
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from etl_ledger.adapters import reject_file, tabular
from etl_ledger.adapters.reject_file import BadRow, RejectColumns
from etl_ledger.errors import InvalidEvent, LedgerError
from etl_ledger.events.contributions import Contribution
from etl_ledger.events.model import Event, JobStatus, Reject, Status
from etl_ledger.events.validity import EARLIEST, MOST_AHEAD, check
from etl_ledger.producer import rejects
from etl_ledger.producer.declarations import Declarations
from etl_ledger.producer.redaction.redactor import Redactor

log = logging.getLogger(__name__)

Progress = Callable[[int], None]  # bytes read so far


@dataclass(frozen=True)
class InputFile:
    path: Path
    encoding: str = "utf-8"
    json_lines: bool | None = None  # None: decide from the file's suffix and first line
    delimiter: str | None = None
    names: Sequence[str] = ()

    @contextmanager
    def lines(self, progress: Progress) -> Iterator[Iterator[str]]:
        """Whatever is wrong with the file is raised as one line that starts with its name."""
        try:
            if self.path.exists() and not self.path.is_file():
                raise LedgerError("it is not a regular file; save it to one, which gives the run its id and time")
            codecs.lookup(self.encoding)
            with open(self.path, "rb") as raw, io.TextIOWrapper(raw, self.encoding) as file:
                yield _lines(file, lambda: progress(raw.tell()))
        except OSError as error:
            raise LedgerError(f"{self.path}: {error.strerror}") from None
        except UnicodeError:
            hint = "give its --encoding, such as cp1252 (Excel's CSV) or utf-16 (Unicode text); a workbook must be CSV"
            raise LedgerError(f"{self.path}: it is not {self.encoding} text; {hint}") from None
        except LookupError as error:
            if type(error) is not LookupError:
                raise
            raise LedgerError(f"--encoding {self.encoding} is unknown; try utf-8, cp1252 or utf-16") from None
        except LedgerError as error:
            raise LedgerError(f"{self.path}: {error}") from None


def _lines(file: io.TextIOWrapper, report: Callable[[], None]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(tabular.MAX_LINE + 1), "")):
        if len(line) > tabular.MAX_LINE:
            raise LedgerError(f"line {number + 1} is over {tabular.MAX_LINE:,} characters")
        if number % 1000 == 0:
            report()
        yield line.removeprefix("\ufeff")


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

    source: InputFile
    layout: RejectColumns
    target: TargetRun
    redactor: Redactor | None
    labels: RejectLabels
    rows_read: int | None = None
    enclosed: bool = False  # it joins the run of `etl-ledger run`
    rejected: int = 0
    unparsed: int = 0

    def _rows(self, lines: Iterator[str], seen: dict[str, None]) -> Iterator[BadRow]:
        """`seen` collects the column names."""
        source = self.source
        head = []
        for line in lines:
            head.append(line)
            if line.strip():
                break
        whole = (line for part in (head, lines) for line in part)
        is_json = source.path.suffix.lower() in (".json", ".jsonl", ".ndjson") or "".join(head).lstrip()[:2] == '{"'
        table: Iterable[tabular.Line]
        if is_json if source.json_lines is None else source.json_lines:
            table = _noting_names(tabular.read_json_lines(whole), seen)
        else:
            names, table = tabular.read_csv(whole, self.layout.wanted, source.delimiter, source.names)
            seen.update(dict.fromkeys(names))
        return reject_file.bad_rows(table, self.layout)

    def validate(self, progress: Progress) -> None:
        seen: dict[str, None] = {}
        keyless = first_keyless = 0
        with self.source.lines(progress) as lines:
            self._stat = self.source.path.stat()
            for row in self._rows(lines, seen):
                self.rejected += 1
                self.unparsed += row.columns is None
                if self.layout.keys and row.columns is not None and not row.key:
                    keyless += 1
                    first_keyless = first_keyless or row.line
            if self.rejected:
                self._check_columns(list(seen))
            with open(self.source.path, "rb") as file:
                digest = hashlib.file_digest(file, "sha256")
            self._check_unchanged()
            self._moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=self._stat.st_mtime_ns // 1000)
            if not EARLIEST <= self._moment <= datetime.now(UTC) + MOST_AHEAD / 2:
                raise LedgerError(f"it is dated {self._moment:%Y-%m-%d}, which would be its run's time; `touch` it")
        digest.update(self._moment.isoformat().encode())
        self._id = digest.hexdigest()[:16]
        try:
            for event in (self._status("STARTED", 0), self._reject(0)):
                check(event, self._moment)
        except InvalidEvent as fault:
            raise LedgerError(str(fault)) from None
        if keyless:
            said = "%s: rows that lack a column of the key (%s), and so make no bad record: %d, the first on line %d"
            log.warning(said, self.source.path, ", ".join(self.layout.keys), keyless, first_keyless)

    def _check_columns(self, names: list[str]) -> None:
        if not names:
            raise LedgerError("no line of it could be read; give its --format, --delimiter or --encoding")
        asked = [("--key", key) for key in self.layout.keys]
        asked += [(f"--{role}-column", name) for role, name in self.layout.named]
        for option, name in asked:
            if not reject_file.find(name, names):
                raise LedgerError(f"it has no column {name!r} for {option}; it has {', '.join(names[:30])[:400]}")
        if self.redactor:
            self.redactor.check_key(self.layout.keys)
            # A misspelt column would be sent in the clear. Raw text has no column names to check.
            missing = self.redactor.absent_from(names)
            if missing and "raw" not in dict(self.layout.named):
                raise LedgerError(f"it has no column {missing[0]!r} for --redact; it has {', '.join(names[:30])[:400]}")

    def _check_unchanged(self) -> None:
        now = os.stat(self.source.path)
        if (now.st_size, now.st_mtime_ns) != (self._stat.st_size, self._stat.st_mtime_ns):
            raise LedgerError("it is still being written; import it when its job has closed it")

    @property
    def run_id(self) -> str:
        return self.target.joined_run_id or f"import-{self._id}"

    @property
    def contribution(self) -> Contribution:
        """The same file again is the same contribution, and so adds nothing."""
        return Contribution(self._id, rows_read=self.rows_read, rows_rejected=self.rejected, ended=True)

    def _status(self, status: Status, line: int, **fields: Any) -> JobStatus:
        moment = self._moment + timedelta(microseconds=line)
        return self.target.status(status, f"{self._id}-{status.lower()}", moment, self.run_id, **fields)

    def _reject(self, line: int, **fields: Any) -> Reject:
        return Reject(
            event_id=f"{self._id}-{line}",
            occurred_at=self._moment + timedelta(microseconds=line),
            job=self.target.job,
            run_id=self.run_id,
            batch_id=self.target.batch_id,
            **self.labels._asdict(),
            **fields,
        )

    def events(self, progress: Progress) -> Iterator[Event]:
        joined = self.target.joined_run_id
        if not joined:
            yield self._status("STARTED", 0)
        last = 0
        with self.source.lines(progress) as lines:
            self._check_unchanged()
            for row in self._rows(lines, {}):
                last = row.line
                event = self._reject(last, source_position=row.position, errors=row.errors, error_count=row.error_count)
                event.raw = row.raw.encode(errors="surrogatepass") if row.raw else None
                rejects.fill(event, row.columns, row.key, self.redactor)
                yield event
        totals = {"rows_read": self.rows_read, "rows_rejected": self.rejected}
        if not joined:
            yield self._status("SUCCEEDED", last + 1, **totals)
        elif self.enclosed or self.rows_read is not None or self.target.declared != Declarations():
            # Sent only when needed: if nothing else reports this run, a heartbeat makes it RUNNING and later LOST.
            given = totals if self.rows_read is not None else {}
            beat = self._status("RUNNING", 0, attributes=self.contribution.as_attributes(), **given)
            yield replace(beat, occurred_at=datetime.now(UTC))


def _noting_names(lines: Iterable[tabular.Line], seen: dict[str, None]) -> Iterator[tabular.Line]:
    for line in lines:
        waiting: list[Any] = [line.columns]
        while waiting and len(seen) < 10_000:
            if isinstance(value := waiting.pop(), dict):
                seen.update(dict.fromkeys(value))
            waiting += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        yield line
