"""The service's log: JSON lines, or plain lines on a terminal."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime


def _frames(record: logging.LogRecord) -> str | None:
    """Where an exception came from, without its message, which may quote a row."""
    if not (record.exc_info and (error := record.exc_info[1])):
        return None
    return "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(entry | ({"exception": frames} if (frames := _frames(record)) else {}))


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:<7} {record.getMessage()}"
        return f"{line}\n{frames}" if (frames := _frames(record)) else line


def set_up(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Plain() if sys.stderr.isatty() else _JsonLines())
    # The libraries stay at WARNING: below it they log requests, whose addresses may hold a row's key.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("etl_ledger").setLevel(level)
    logging.captureWarnings(True)
