"""How commands print, for people and for scripts, and how they write files."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from etl_ledger.errors import LedgerError
from etl_ledger.reports import document
from etl_ledger.reports.terminal import plain, print_lines, table_lines


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A cell may be anything: None is empty, and a time is shown in the local zone."""
    cells = ([f"{c.astimezone():%Y-%m-%d %H:%M:%S}" if isinstance(c, datetime) else c for c in row] for row in rows)
    print_lines(table_lines(headers, cells), header=True)


def print_document(content: document.Document) -> None:
    print_lines(document.render(content, "text").splitlines(), header=True)


def print_json(value: Any) -> None:
    """Times are RFC 3339 and bytes are base64. Characters that a terminal would act on are escaped."""
    import msgspec

    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    print("".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text).replace("\x7f", "\\u007f"))


def say(text: str) -> None:
    """For the person, and out of the way of a pipe."""
    print(plain(text), file=sys.stderr)


def say_if_more(more: object, shown: int, advice: str = "raise --limit, or narrow the filter") -> None:
    if more:
        say(f"Only the first {shown:,} are shown; {advice}.")


def write(chunks: Iterable[bytes], output: Path | None) -> None:
    """To standard output, or to a file that only its owner can read and that appears only when it is whole."""
    if output is None:
        sys.stdout.buffer.writelines(chunks)
        return
    in_place = output.is_symlink() or (output.exists() and not output.is_file())  # such as /dev/stdout
    target = output if in_place else output.with_name(f".{output.name}.{os.getpid()}.part")
    try:
        with open(target, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.writelines(chunks)
        if not in_place:
            target.replace(output)
    except OSError as error:
        raise LedgerError(f"cannot write {output}: {error.strerror}") from None
    finally:
        if not in_place:
            with suppress(OSError):
                target.unlink()
    say(f"Wrote {output}.")
