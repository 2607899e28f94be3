"""import: a tool's reject file or results."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from etl_ledger.adapters.files.bad_rows import RejectColumns
from etl_ledger.cli.declarations import PANEL, Batch, Declared, DryRun, declaring
from etl_ledger.errors import LedgerError
from etl_ledger.producer.commands.import_command import Format, ImportRequest, import_file
from etl_ledger.producer.commands.import_events import RejectLabels
from etl_ledger.producer.declarations import Declarations
from etl_ledger.producer.files.input_file import InputFile
from etl_ledger.settings import ProducerSettings

app = typer.Typer()
_FILE, _COLUMNS = "How to read the file", "Error columns, where they are not known by name"
_WHAT = "Rejects as CSV, JSON lines, xlsx or Parquet; Talend's log; or dbt's results. With -, standard input."


def _column(what: str) -> Any:
    return Option(help=f"The column with {what}.", rich_help_panel=_COLUMNS)


@app.command("import", rich_help_panel=PANEL)
@declaring
def import_(
    file: Annotated[Path, Argument(help=_WHAT)],
    job: Annotated[str | None, Option(help="The job's name; inside `etl-ledger run`, that run's if unsaid.")] = None,
    key: Annotated[list[str] | None, Option(help="A column of the business key; repeat for more.")] = None,
    run_id: Annotated[str | None, Option(help="Add to this run, which something else starts and ends.")] = None,
    rows_read: Annotated[int | None, Option(help="Rows that the job read, for its ratio.", min=0, max=10**15)] = None,
    redact: Annotated[list[str] | None, Option(help="A column whose values must not leave; repeat for more.")] = None,
    step: Annotated[str | None, Option(help="The step that rejected the rows.")] = None,
    dataset: Annotated[str | None, Option(help="The target that the rows were meant for.")] = None,
    source: Annotated[str | None, Option(help="Where the rows came from; the file's name if unsaid.")] = None,
    transformation: Annotated[str | None, Option(help="The transformation or sub-job.")] = None,
    batch: Batch = None,
    dry_run: DryRun = False,
    format_: Annotated[Format, Option("--format", case_sensitive=False, rich_help_panel=_FILE)] = Format.auto,
    encoding: Annotated[str, Option(help="Such as cp1252 or utf-16.", rich_help_panel=_FILE)] = "utf-8",
    delimiter: Annotated[str | None, Option(help="One character, or 'tab'.", rich_help_panel=_FILE)] = None,
    columns: Annotated[str | None, Option(help="a,b,c for a file with no header.", rich_help_panel=_FILE)] = None,
    sheet: Annotated[str | None, Option(help="The workbook's sheet with the rejects.", rich_help_panel=_FILE)] = None,
    appended: Annotated[
        bool | None,
        Option(
            "--appended/--whole",
            help="Send only the rows that were added since the last import; or all, whatever was sent before.",
            rich_help_panel=_FILE,
        ),
    ] = None,
    code_column: Annotated[str | None, _column("the error's code")] = None,
    field_column: Annotated[str | None, _column("the name of the field at fault")] = None,
    message_column: Annotated[str | None, _column("the error's message")] = None,
    count_column: Annotated[str | None, _column("the number of errors")] = None,
    raw_column: Annotated[str | None, _column("the row as it was read")] = None,
    position_column: Annotated[str | None, _column("the row's line in its source")] = None,
    code: Annotated[str | None, Option(help="The code of rows that have none.", rich_help_panel=_COLUMNS)] = None,
    separator: Annotated[
        str | None, Option("--error-separator", help="Split joined errors at this.", rich_help_panel=_COLUMNS)
    ] = None,
    *,
    declared: Declared,
) -> None:
    """Publish a tool's reject or result file. Importing the same file again adds nothing."""
    settings = ProducerSettings.load()
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise LedgerError("--delimiter: give one character, or 'tab'")
    roles = {"code": code_column, "field": field_column, "message": message_column, "count": count_column}
    roles |= {"raw": raw_column, "position": position_column}
    named = tuple((role, name) for role, name in roles.items() if name)
    request = ImportRequest(
        file=InputFile(file, encoding, delimiter=delimiter, names=_listed([columns or ""]), sheet=sheet),
        format=format_,
        job=job,
        run_id=run_id,
        batch_id=batch,
        declared=Declarations(**declared),
        dry_run=dry_run,
        columns=RejectColumns(named, tuple(_listed(key or [])), separator, code, redacted=tuple(_listed(redact or []))),
        labels=RejectLabels(step, dataset, source, transformation),
        rows_read=rows_read,
        appended=appended,
    )
    with _progress_bar(quiet=dry_run or not sys.stderr.isatty()) as progress:
        imported = import_file(settings, request, progress)
    if unparsed := imported.unparsed:
        print(f"etl-ledger: lines that did not parse, and are rejects with no columns: {unparsed:,}", file=sys.stderr)
    if dry_run:
        print(f"etl-ledger: this would import {imported.summary}.", file=sys.stderr)
    else:
        print(f"Imported {imported.summary}.")


def _listed(options: list[str]) -> list[str]:
    return [name.strip() for option in options for name in option.split(",") if name.strip()]


@contextmanager
def _progress_bar(*, quiet: bool) -> Iterator[Callable[[str, float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=quiet, redirect_stdout=False) as bar:
        task = bar.add_task("", visible=False)

        def show(phase: str, done: float) -> None:
            if phase != bar.tasks[0].description:
                bar.reset(task, description=phase, total=1, visible=True)
            bar.update(task, completed=done)

        yield show
