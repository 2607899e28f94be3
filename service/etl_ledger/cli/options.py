"""The options that several of the looking commands share, and the ledger that they open."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from etl_ledger.cli.common import parse_time, plain
from etl_ledger.errors import LedgerError

if TYPE_CHECKING:
    from etl_ledger.store.db.database import Database

PANEL = "Look at runs and rejects"


class ExportFormat(StrEnum):
    csv = "csv"
    csv_exact = "csv-exact"
    jsonl = "jsonl"
    xlsx = "xlsx"


def _not_empty(value: Any) -> Any:
    """An unset shell variable must not widen what is exported or changed."""
    if "" in (value if isinstance(value, list | tuple) else [value]):
        raise LedgerError("an option is empty; give it a value, or leave it out")
    return value


def text_option(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, show_default=False, callback=_not_empty)


Job = Annotated[str | None, text_option("Only this job.")]
Owner = Annotated[str | None, text_option("Only this owner's jobs.")]
Batch = Annotated[str | None, text_option("Only this batch.")]
Dataset = Annotated[str | None, text_option("Only rows for this dataset.")]
Source = Annotated[str | None, text_option("Only rows from this source.")]
Since = Annotated[str | None, text_option("From this time: an age such as 12h or 30d, or an ISO date or time.")]
Until = Annotated[str | None, text_option("Before this time.")]
Key = Annotated[list[str] | None, text_option("Only this key, as order_id=42 or just 42. Repeat it for each column.")]
Note = Annotated[str, text_option("Why, for whoever looks next.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, max=10_000, help="Show at most this many.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Output = Annotated[Path | None, text_option("Write to this file. Its ending picks the format.", "--output", "-o")]
Format = Annotated[ExportFormat | None, text_option("csv is safe in a spreadsheet; csv-exact is for loading again.")]

_ENDINGS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".xlsx": "xlsx"}


@contextmanager
def ledger() -> Iterator["Database"]:
    from etl_ledger.settings import Settings
    from etl_ledger.store.db.schema import open_database

    with closing(open_database(Settings.load())) as db:
        yield db


def when(text: str | None) -> datetime | None:
    return parse_time(text) if text else None


def say(text: str) -> None:
    """For the person, and out of the way of a pipe."""
    print(plain(text), file=sys.stderr)


def say_if_more(more: object, shown: int, advice: str = "raise --limit, or narrow the filter") -> None:
    if more:
        say(f"Only the first {shown:,} are shown; {advice}.")


def is_listing(context: typer.Context) -> bool:
    """False if a subcommand is to run. It would not see the options before its name, so those are refused."""
    if not (command := context.invoked_subcommand):
        return True
    if any(getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE" for name in context.params):
        raise LedgerError(f"put the options after `{command}`")
    return False


def export_format(given: ExportFormat | None, output: Path | None) -> Any:
    form = given.value if given else _ENDINGS.get(output.suffix.lower()) if output else "csv"
    if form is None:
        raise LedgerError("end the file's name in .csv, .xlsx or .jsonl, or give --format")
    if not output and sys.stdout.isatty():
        raise LedgerError("name a file with --output, or pipe the export to another command")
    return form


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
