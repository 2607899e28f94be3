"""A file or standard input, opened once and read as often as needed: as lines of text, or as a table."""

import codecs
import gzip
import hashlib
import io
import logging
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from etl_ledger.adapters.files import delimited, json_lines
from etl_ledger.adapters.files.table import MAX_LINE, Line, Table
from etl_ledger.errors import LedgerError
from etl_ledger.events.validity import EARLIEST, MOST_AHEAD
from etl_ledger.producer.files import parquet

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

log = logging.getLogger(__name__)

Progress = Callable[[float], None]  # the share that has been read


class Kind(Enum):
    CSV = auto()
    JSON_LINES = auto()
    WORKBOOK = auto()
    PARQUET = auto()


_BY_SUFFIX = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), Kind.JSON_LINES),
    **dict.fromkeys((".xlsx", ".xlsm"), Kind.WORKBOOK),
    **dict.fromkeys((".parquet", ".pq"), Kind.PARQUET),
}
# Standard input has no suffix. The second is how an .xls begins, and a workbook with a password.
_BY_FIRST_BYTES = {b"PK\3\4": Kind.WORKBOOK, b"\xd0\xcf\x11\xe0": Kind.WORKBOOK, b"PAR1": Kind.PARQUET}
_GZIP = b"\x1f\x8b"
_ENCODINGS = "cp1252 (Excel's CSV), iso-8859-15 (Talend's) or utf-16 (Unicode text)"


@dataclass(frozen=True)
class InputFile:
    path: Path  # "-" for standard input
    encoding: str = "utf-8"
    kind: Kind | None = None  # None: decide from the file's suffix and how it begins
    delimiter: str | None = None
    names: Sequence[str] = ()
    sheet: str | None = None
    from_talend: bool = False

    @property
    def is_stdin(self) -> bool:
        return str(self.path) == "-"

    @property
    def is_missing(self) -> bool:
        try:
            return not (self.is_stdin or self.path.lstat())
        except OSError as error:  # any other fault is raised when it is opened
            return isinstance(error, FileNotFoundError)

    @property
    def name(self) -> str:
        """A shell gives each pipe of `<(…)` a number that means nothing."""
        return "stdin" if self.is_stdin or self.path.match("/dev/fd/*") else str(self.path)

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Whatever is wrong with the file is raised as one line that starts with its name."""
        try:
            yield
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise LedgerError(f"{self.name}: it is damaged, or was cut short ({error})") from None
        except OSError as error:
            raise LedgerError(f"{self.name}: {error.strerror or error}") from None
        except UnicodeError:
            hint = f"give its --encoding, such as {_ENCODINGS}; of compressed files, only gzip is read"
            raise LedgerError(f"{self.name}: it is not {self.encoding} text; {hint}") from None
        except LookupError as error:
            if type(error) is not LookupError:
                raise
            raise LedgerError(f"--encoding {self.encoding} is unknown; try utf-8, cp1252 or utf-16") from None
        except LedgerError as error:
            raise LedgerError(f"{self.name}: {error}") from None

    @contextmanager
    def opened(self) -> Iterator["OpenFile"]:
        with ExitStack() as stack:
            with self.faults():
                codecs.lookup(self.encoding)
                if self.is_stdin and (sys.stdin is None or sys.stdin.isatty()):
                    raise LedgerError("it is closed, or a terminal; pipe a file in, or name one")
                raw = sys.stdin.buffer if self.is_stdin else stack.enter_context(open(self.path, "rb"))
                has_path = not self.is_stdin
                if not _is_whole_file(
                    raw
                ):  # it can be read only once. The copy has no name, so it is never left behind
                    copy = stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(raw, copy)
                    copy.flush()
                    raw, has_path = copy, False
                file = OpenFile(self, raw, has_path)
            yield file

    @contextmanager
    def lines(self, progress: Progress) -> Iterator[Iterator[str]]:
        """For a file that is of no use without its name and folder. `faults` covers the block."""
        if self.is_stdin or (self.path.exists() and not self.path.is_file()):
            raise LedgerError(f"{self.name}: it is not a regular file; save it to one")
        with self.opened() as file, self.faults(), file.text(progress) as lines:
            if file.gzipped:  # its size would say nothing of the memory that it needs
                raise LedgerError("it is compressed; unpack it first")
            yield lines


def _is_whole_file(raw: IO[bytes]) -> bool:
    try:
        return stat.S_ISREG(os.fstat(raw.fileno()).st_mode) and raw.tell() == 0
    except io.UnsupportedOperation:
        return False


class OpenFile:
    """It stays the same file, though another may take its name between two readings."""

    def __init__(self, given: InputFile, raw: IO[bytes], has_path: bool) -> None:
        self.given, self._raw, self.has_path = given, raw, has_path
        self.stat = os.fstat(raw.fileno())
        self._sheet: CalamineSheet | None = None
        self._quoting: delimited.Quoting | None = None
        self.gzipped = self._rewound().read(len(_GZIP)) == _GZIP
        path = given.path.with_suffix("") if given.path.suffix.lower() in (".gz", ".gzip") else given.path
        self._kind = given.kind or _BY_FIRST_BYTES.get(self._content().read(4)) or _BY_SUFFIX.get(path.suffix.lower())
        if self.gzipped and self._kind in (Kind.WORKBOOK, Kind.PARQUET):
            raise LedgerError("only text is read through gzip; use `gunzip -c FILE | etl-ledger import -`")
        if given.sheet is not None and self._kind is not Kind.WORKBOOK:
            raise LedgerError("it is no workbook, and so has no --sheet")

    def _rewound(self) -> IO[bytes]:
        self._raw.seek(0)
        return self._raw

    def _content(self) -> IO[bytes]:
        return cast(IO[bytes], gzip.GzipFile(fileobj=self._rewound(), mode="rb")) if self.gzipped else self._rewound()

    @property
    def sheet(self) -> str:
        """The name of the one that was read, or nothing."""
        return self._sheet.name if self._sheet else ""

    @property
    def written_at(self) -> datetime:
        moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=self.stat.st_mtime_ns // 1000)
        if not EARLIEST <= moment <= datetime.now(UTC) + MOST_AHEAD / 2:
            raise LedgerError(f"it is dated {moment:%Y-%m-%d}, which would be its run's time; `touch` it")
        return moment

    @property
    def ends_mid_line(self) -> bool:
        if self.gzipped or self._kind in (Kind.WORKBOOK, Kind.PARQUET):
            return False
        self._raw.seek(max(self.stat.st_size - 2, 0))  # two bytes, for UTF-16
        return b"\n" not in self._raw.read(min(self.stat.st_size, 2))

    def digest(self) -> str:
        """Of its content and time. Stored events have ids that are made from it, so it must never change."""
        digest = hashlib.file_digest(cast(io.BufferedReader, self._rewound()), "sha256")
        digest.update((self.written_at.isoformat() + self.sheet).encode())
        return digest.hexdigest()[:16]

    def check_unchanged(self) -> None:
        now = os.fstat(self._raw.fileno())
        if (now.st_size, now.st_mtime_ns) != (self.stat.st_size, self.stat.st_mtime_ns):
            raise LedgerError("it is still being written; import it when its job has closed it")

    @contextmanager
    def text(self, progress: Progress) -> Iterator[Iterator[str]]:
        file = io.TextIOWrapper(self._content(), self.given.encoding)
        try:
            yield _lines(file, lambda: progress(self._raw.tell() / max(self.stat.st_size, 1)))
        finally:
            if not file.closed:
                file.detach()  # or it would close the file before the next reading

    @contextmanager
    def table(self, wanted: Collection[str], progress: Progress) -> Iterator[Table]:
        """`wanted` holds folded names that mark the header. `faults` covers the block."""
        given = self.given
        with given.faults():
            if self._kind is Kind.PARQUET:
                count, table = parquet.read(self._rewound())
                yield table._replace(lines=_reporting(table.lines, count, progress))
            elif self._kind is Kind.WORKBOOK:
                from etl_ledger.adapters.files import workbook  # here, since other commands need not wait for it

                sheet = self._sheet = self._sheet or workbook.load_sheet(self._rewound(), given.sheet, wanted)
                table = workbook.read(sheet, wanted, given.names)
                yield table._replace(lines=_reporting(table.lines, sheet.total_height + 1, progress))
            elif self._is_json_lines():
                with self.text(progress) as lines:
                    yield json_lines.read(lines)
            else:
                talend = given.from_talend
                is_csv = not talend and self._is_csv(wanted)
                with self.text(progress) as lines:
                    yield delimited.read(lines, wanted, given.delimiter, given.names, talend=talend, is_csv=is_csv)

    def saved_tables(self, wanted: Collection[str]) -> Iterator[tuple[int | None, Table]]:
        """Of a file that a person has saved: its one table, or each sheet's with its number. Read each in turn."""
        if self._kind is Kind.WORKBOOK:
            from etl_ledger.adapters.files import workbook

            yield from workbook.tables(self._rewound(), wanted)
        elif self._kind is Kind.PARQUET:
            raise LedgerError("it is Parquet; save it as xlsx or CSV")
        else:
            is_json = self._is_json_lines()
            with self.text(lambda _: None) as lines:
                yield None, json_lines.read(lines) if is_json else delimited.read(lines, wanted, is_csv=True)

    def _is_json_lines(self) -> bool:
        if self._kind:
            return self._kind is Kind.JSON_LINES
        with self.text(lambda _: None) as lines:
            return next(filter(None, map(str.lstrip, lines)), "").startswith('{"')

    def _is_csv(self, wanted: Collection[str]) -> bool:
        if self._quoting is None:
            with self.text(lambda _: None) as lines:
                self._quoting = delimited.quoting(lines, wanted, self.given.delimiter, self.given.names)
            if line := self._quoting.doubtful_line:
                said = "%s is read as CSV; if its writer quotes nothing, line %d is misread: give --format talend"
                log.warning(said, self.given.name, line)
        return self._quoting.is_csv


def _lines(file: IO[str], report: Callable[[], None]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), "")):
        if len(line) > MAX_LINE:
            raise LedgerError(f"line {number + 1} is over {MAX_LINE:,} characters")
        if number % 1000 == 0:
            report()
        yield line.removeprefix("\ufeff")


def _reporting(lines: Iterator[Line], count: int, progress: Progress) -> Iterator[Line]:
    for done, line in enumerate(lines):
        if done % 1000 == 0:
            progress(line.number / count)
        yield line
