"""The file that Talend's tLogCatcher feeds: a line for each exception, tDie and tWarn. It holds no rejects."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from etl_ledger.adapters.files.table import Line
from etl_ledger.errors import LedgerError
from etl_ledger.events.rows import as_text, fold

COLUMNS = (
    *("moment", "pid", "root_pid", "father_pid", "project", "job", "context"),
    *("priority", "type", "origin", "message", "code"),
)
_NEEDED = {"moment", "rootpid", "type", "origin"}
_FIRST_LINE = re.compile(r'[^;,|\t]+([;,|\t])(?:[^;,|\t]*\1){6}"?\d"?\1"?(?:Java Exception|tDie|tWarn)"?\1')


class Failure(NamedTuple):
    line: int
    moment: datetime
    root_pid: str  # the same for a run of a job and the jobs that it calls
    step: str
    message: str | None
    code: int | None


def is_log(names: Iterable[str]) -> bool:
    folded = set(map(fold, names))
    return folded >= _NEEDED and "errormessage" not in folded  # a job that loads such a log has rejects like any other


def delimiter_of(first_line: str) -> str | None:
    """If the file is such a log with no header, as it is by default."""
    return match[1] if (match := _FIRST_LINE.match(first_line)) else None


def failures(lines: Iterable[Line]) -> Iterator[Failure]:
    """A line that cannot be read is refused, since it may be the only word of a failure."""
    for line in lines:
        if line.columns is None:
            raise LedgerError(f"line {line.number} is no entry of a tLogCatcher log: {line.fault}")
        entry = {fold(name): (as_text(value) or "").strip() for name, value in line.columns.items()}
        if entry.get("type") != "tWarn":
            code = entry.get("code", "")
            yield Failure(
                line.number,
                _moment(entry.get("moment", ""), line.number),
                entry.get("rootpid", ""),
                ".".join(filter(None, [entry.get("job"), entry.get("origin")])),
                entry.get("message") or None,
                int(code) if re.fullmatch(r"-?\d{1,18}", code) else None,
            )


def _moment(text: str, number: int) -> datetime:
    """Talend writes its host's local time."""
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise LedgerError(f"line {number} has the moment {text[:40]!r}; write it as yyyy-MM-dd HH:mm:ss") from None
