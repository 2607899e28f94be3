"""run, emit and import: the ways in for jobs that are not written in Python."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from etl_ledger.adapters.reject_file import RejectColumns
from etl_ledger.errors import InvalidEvent, LedgerError
from etl_ledger.events import choices
from etl_ledger.producer.commands import emit_command, run_command
from etl_ledger.producer.commands.import_command import Format, ImportedDbt, ImportedRejects, ImportRequest, import_file
from etl_ledger.producer.commands.import_events import InputFile, RejectLabels
from etl_ledger.producer.declarations import Declarations
from etl_ledger.producer.ledger import Ledger
from etl_ledger.rules.incidents.model import DEFAULT_MAX_REJECT_RATIO, DEFAULT_RETRY_GRACE_SECONDS
from etl_ledger.settings import ProducerSettings

app = typer.Typer()
_PANEL = "Report from a job"
_FILE, _COLUMNS = "How to read the file", "Error columns, where they are not Kettle's, Hop's or Talend's"


def _word(read: Callable[[object], str | None], words: str, help: str) -> Any:
    def parse(typed: str) -> str | None:
        try:
            return read(typed)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return Option(parser=parse, metavar=words, help=help)


def _limit(help: str, most: int = 2**31 - 1) -> Any:
    return Option(help=f"{help} -1 clears it.", max=most, metavar="N")


Batch = Annotated[str | None, Option("--batch", "--batch-id", help="The load that it is part of, such as a date.")]
Owner = Annotated[str | None, Option(help="The team that the job's alerts go to.")]
Schedule = Annotated[str | None, Option(help="When the job should start: '[CRON_TZ=<zone> ]0 2 * * *'.")]
MaxRatio = Annotated[
    float | None, Option(help=f"Warn above this rejected / read; {DEFAULT_MAX_REJECT_RATIO} if never said.")
]
MaxRejects = Annotated[int | None, Option(help="Warn above this many rejects.", max=2**62, min=-1)]
Part = Annotated[str | None, Option(help="Which share of the batch it does, such as a region or a file.")]
RunKind = Annotated[
    str | None, _word(choices.run_kind, "LOAD|IMPORT|REPAIR", "Only a success of the same kind mends a failure.")
]
Cumulative = Annotated[bool | None, Option(help="Each run makes up for the earlier ones, as a full refresh does.")]
RetryGrace = Annotated[
    int | None, _limit(f"How long a failure waits for a retry; {DEFAULT_RETRY_GRACE_SECONDS} if never said.")
]
MaxDuration = Annotated[int | None, _limit("Page when a run takes longer.")]
MinRows = Annotated[int | None, _limit("Page when a run reads fewer rows.", 2**62)]
Severity = Annotated[str | None, _word(choices.severity, "critical|warning", "With warning, the job never pages.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the events as JSON lines, and send nothing.")]


@app.command(rich_help_panel=_PANEL, context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], Argument(help="The command, after --.")],
    job: Annotated[str, Option(help="The job's name.")],
    run_id: Annotated[str | None, Option(help="The run's id; a new one if unsaid.")] = None,
    batch: Batch = None,
    owner: Owner = None,
    schedule: Schedule = None,
    max_reject_ratio: MaxRatio = None,
    max_rejects: MaxRejects = None,
    part: Part = None,
    run_kind: RunKind = None,
    cumulative: Cumulative = None,
    retry_grace_seconds: RetryGrace = None,
    max_duration_seconds: MaxDuration = None,
    min_rows: MinRows = None,
    severity: Severity = None,
    log_url: Annotated[str | None, Option(help="Where its log is.")] = None,
    success_codes: Annotated[str, Option(help="The exit codes that mean success, such as 0,1.")] = "0",
    stderr: Annotated[bool, Option(help="Report the end of standard error when it fails.")] = True,
) -> None:
    """Report any command as a run: its start, heartbeats, exit code and the end of its standard error."""
    try:
        codes = {int(code) for code in success_codes.split(",")}
    except ValueError:
        raise LedgerError("--success-codes: give whole numbers with commas between, such as 0,1") from None
    reported = Ledger().run(
        job,
        run_id=run_id,
        batch_id=batch,
        owner=owner,
        schedule=schedule,
        max_reject_ratio=max_reject_ratio,
        max_rejects=max_rejects,
        log_url=log_url,
        part=part,
        run_kind=run_kind,
        cumulative=cumulative,
        retry_grace_seconds=retry_grace_seconds,
        max_duration_seconds=max_duration_seconds,
        min_rows=min_rows,
        severity=severity,
    )
    run_command.exit_as(run_command.run_command(reported, command, codes, keep_stderr=stderr))


@app.command(rich_help_panel=_PANEL)
def emit(
    job: Annotated[str | None, Option(help="For lines that name no job.")] = None,
    run_id: Annotated[str | None, Option(help="For lines that name no run.")] = None,
    batch: Batch = None,
    dry_run: DryRun = False,
) -> None:
    """Publish JSON lines from standard input. A line with `status` is a job status, and any other a reject."""

    def show(where: str, fault: InvalidEvent) -> None:
        print(f"etl-ledger: {where}: {fault}", file=sys.stderr)

    settings = ProducerSettings.load()
    emit_command.emit(settings, sys.stdin.buffer, show, job=job, run_id=run_id, batch_id=batch, dry_run=dry_run)


def _column(what: str) -> Any:
    return Option(help=f"The column with {what}.", rich_help_panel=_COLUMNS)


@app.command("import", rich_help_panel=_PANEL)
def import_(
    file: Annotated[Path, Argument(help="A CSV or JSON lines file of rejects, or dbt's run_results.json.")],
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
    owner: Owner = None,
    schedule: Schedule = None,
    max_reject_ratio: MaxRatio = None,
    max_rejects: MaxRejects = None,
    part: Part = None,
    run_kind: RunKind = None,
    cumulative: Cumulative = None,
    retry_grace_seconds: RetryGrace = None,
    max_duration_seconds: MaxDuration = None,
    min_rows: MinRows = None,
    severity: Severity = None,
    dry_run: DryRun = False,
    format_: Annotated[Format, Option("--format", case_sensitive=False, rich_help_panel=_FILE)] = Format.auto,
    encoding: Annotated[str, Option(help="Such as cp1252 or utf-16.", rich_help_panel=_FILE)] = "utf-8",
    delimiter: Annotated[str | None, Option(help="One character, or 'tab'.", rich_help_panel=_FILE)] = None,
    columns: Annotated[str | None, Option(help="a,b,c for a file with no header.", rich_help_panel=_FILE)] = None,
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
        file=InputFile(file, encoding, delimiter=delimiter, names=_listed([columns or ""])),
        format=format_,
        job=job,
        run_id=run_id,
        batch_id=batch,
        declared=Declarations(
            owner=owner,
            schedule=schedule,
            max_reject_ratio=max_reject_ratio,
            max_rejects=max_rejects,
            part=part,
            run_kind=run_kind,
            cumulative=cumulative,
            retry_grace_seconds=retry_grace_seconds,
            max_duration_seconds=max_duration_seconds,
            min_rows=min_rows,
            severity=severity,
        ),
        dry_run=dry_run,
        columns=RejectColumns(named, tuple(_listed(key or [])), separator, code),
        labels=RejectLabels(step, dataset, source, transformation),
        redact=_listed(redact or []),
        rows_read=rows_read,
    )
    with _progress_bar(file, quiet=dry_run or not sys.stderr.isatty()) as progress:
        imported = import_file(settings, request, progress)
    _print_imported(imported, dry_run=dry_run)


def _listed(options: list[str]) -> list[str]:
    return [name.strip() for option in options for name in option.split(",") if name.strip()]


@contextmanager
def _progress_bar(path: Path, *, quiet: bool) -> Iterator[Callable[[str, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=quiet, redirect_stdout=False) as bar:
        task = bar.add_task("", visible=False)

        def show(phase: str, done: int) -> None:
            if phase != bar.tasks[0].description:
                bar.reset(task, description=phase, total=path.stat().st_size, visible=True)
            bar.update(task, completed=done)

        yield show


def _print_imported(imported: ImportedDbt | ImportedRejects, *, dry_run: bool) -> None:
    if isinstance(imported, ImportedDbt):
        summary = f"{imported.nodes:,} dbt nodes into {imported.job}"
    else:
        if unparsed := imported.unparsed:
            warning = f"etl-ledger: lines that did not parse, and are rejects with no columns: {unparsed:,}"
            print(warning, file=sys.stderr)
        which = "the" if imported.joined else "a new, successful"
        summary = f"{imported.rejected:,} rejects into {which} run {imported.run_id} of {imported.job}"
    if not dry_run:
        print(f"Imported {summary}.")
