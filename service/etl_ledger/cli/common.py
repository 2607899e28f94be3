"""What the commands share: reading arguments, and printing for people and for scripts."""

import getpass
import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from etl_ledger.reports.inputs import parse_key, parse_time
from etl_ledger.reports.terminal import plain, print_lines, table_lines

__all__ = ["actor", "parse_key", "parse_time", "plain", "print_json", "print_table"]


def actor() -> str:
    """Who is at the keyboard, for the audit trail."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "command line"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A cell may be anything: None is empty, and a time is shown in the local zone."""
    cells = ([f"{c.astimezone():%Y-%m-%d %H:%M:%S}" if isinstance(c, datetime) else c for c in row] for row in rows)
    print_lines(table_lines(headers, cells), header=True)


def print_json(value: Any) -> None:
    """Times are RFC 3339 and bytes are base64. Characters that a terminal would act on are escaped."""
    import msgspec

    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    print("".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text).replace("\x7f", "\\u007f"))
