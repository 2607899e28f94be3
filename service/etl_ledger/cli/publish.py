"""run, emit and import: the ways in for jobs that are not written in Python."""

import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from etl_ledger.adapters import submitted
from etl_ledger.adapters.reject_file import RejectColumns
from etl_ledger.errors import InvalidEvent, LedgerError
from etl_ledger.events.model import JobStatus, Reject
from etl_ledger.events.parts import Part
from etl_ledger.producer.commands import run_command as wrapped
from etl_ledger.producer.commands.import_events import RejectImport, Source, Target, dbt_events
from etl_ledger.producer.commands.sending import sending
from etl_ledger.producer.delivery.publisher import publisher_for
from etl_ledger.producer.ledger import Ledger, Placement, check_schedule, place, redactor_for
from etl_ledger.producer.roster import Roster
from etl_ledger.producer.run import new_run_id
from etl_ledger.settings import ProducerSettings

app = typer.Typer()
_PANEL = "Report from a job"
_FILE, _COLUMNS = "How to read the file", "Error columns, where they are not Kettle's, Hop's or Talend's"
MAX_EMIT_TEXT = 64 * 2**20

Batch = Annotated[str | None, Option("--batch", "--batch-id", help="The load that it is part of, such as a date.")]
Owner = Annotated[str | None, Option(help="The team that the job's alerts go to.")]
Schedule = Annotated[str | None, Option(help="When the job should start: '[CRON_TZ=<zone> ]0 2 * * *'.")]
MaxRatio = Annotated[float | None, Option(help="Alert above this rejected / read; 0.05 if never said.")]
MaxRejects = Annotated[int | None, Option(help="Alert above this many rejects.", max=2**62, min=-1)]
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
    )
    wrapped.exit_as(wrapped.run_command(reported, command, codes, keep_stderr=stderr))


def _documents() -> Iterator[tuple[int, str]]:
    """Each line of standard input; or all of it, if it is an array or a pretty-printed object."""
    stdin, first = sys.stdin.buffer, True
    for number, line in enumerate(iter(lambda: stdin.readline(MAX_EMIT_TEXT + 1), b""), 1):
        line = line.removeprefix(b"\xef\xbb\xbf")
        if line.strip():
            if first and (line.lstrip().startswith(b"[") or line.strip() == b"{"):
                line += stdin.read(MAX_EMIT_TEXT)
            if len(line) > MAX_EMIT_TEXT:
                raise LedgerError(f"line {number} begins over {MAX_EMIT_TEXT:,} bytes of JSON; give an event a line")
            first = False
            yield number, line.decode(errors="surrogateescape")


def _placed(fields: dict[str, Any], given: dict[str, Any], settings: ProducerSettings) -> dict[str, Any]:
    """Fill in the job and run from the options, and then from the enclosing `etl-ledger run`."""
    fields = given | {name: value for name, value in fields.items() if value is not None}
    if not (settings.job and settings.run_id):
        return fields
    job, _, parent = place(settings, fields.get("job"), fields.get("run_id"))
    inherited = {"job": job, "run_id": settings.run_id, "batch_id": settings.batch_id}
    if parent and "status" in fields and "parent_job" not in fields:
        inherited |= {"parent_job": parent[0], "parent_run_id": parent[1]}
    return inherited | fields


@app.command(rich_help_panel=_PANEL)
def emit(
    job: Annotated[str | None, Option(help="For lines that name no job.")] = None,
    run_id: Annotated[str | None, Option(help="For lines that name no run.")] = None,
    batch: Batch = None,
    dry_run: DryRun = False,
) -> None:
    """Publish JSON lines from standard input. A line with `status` is a job status, and any other a reject."""
    settings = ProducerSettings.load()
    given = {name: value for name, value in {"job": job, "run_id": run_id, "batch_id": batch}.items() if value}
    taken = refused = 0

    def refuse(where: str, fault: InvalidEvent) -> None:
        nonlocal refused
        refused += 1
        print(f"etl-ledger: {where}: {fault}", file=sys.stderr)

    with sending(settings, dry_run=dry_run) as send:
        for number, text in _documents():
            try:
                items = list(submitted.objects(text))
            except InvalidEvent as fault:
                refuse(f"line {number}", fault)
                continue
            for index, fields in enumerate(items, 1):
                try:
                    kind = JobStatus if "status" in fields else Reject
                    send(submitted.to_event(kind, _placed(fields, given, settings)))
                    taken += 1
                except InvalidEvent as fault:
                    refuse(f"line {number}" if len(items) == 1 else f"item {index}", fault)
    if settings.job and settings.run_id and not dry_run and (refused or not publisher_for(settings).healthy):
        # Rejects may be missing and nothing declares how many. With a part that never ends, the run resolves no key.
        Roster(settings, settings.job, settings.run_id).record(Part(new_run_id()))
    if refused:
        raise LedgerError(f"{refused} refused, as said above; the other {taken} were taken")


class Format(StrEnum):
    auto = "auto"
    csv = "csv"
    jsonl = "jsonl"
    kettle = "kettle"
    hop = "hop"
    talend = "talend"
    dbt = "dbt"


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
    placement = place(settings, job, run_id)
    if run_id:
        placement = Placement(placement.job, run_id, None)
    check_schedule(placement.job, schedule)
    declared = {"owner": owner, "schedule": schedule, "max_reject_ratio": max_reject_ratio, "max_rejects": max_rejects}
    target = Target(placement, batch or settings.batch_id, declared)
    json_lines = {Format.jsonl: True, Format.csv: False}.get(format_)
    origin = Source(file, encoding, json_lines, delimiter, _listed([columns or ""]))

    if format_ is Format.dbt or (format_ is Format.auto and file.match("run_results*.json")):
        events = dbt_events(origin, target)
        with sending(settings, dry_run=dry_run) as send:
            for event in events:
                send(event)
        if not dry_run:
            print(f"Imported {len({event.step for event in events} - {None}):,} dbt nodes into {placement.job}.")
        return

    roles = {"code": code_column, "field": field_column, "message": message_column, "count": count_column}
    roles |= {"raw": raw_column, "position": position_column}
    row_per_error = {Format.kettle: True, Format.hop: True, Format.talend: False}.get(format_)
    named = tuple((role, name) for role, name in roles.items() if name)
    reading = RejectColumns(named, tuple(_listed(key or [])), separator, code, row_per_error)
    details = {"step": step, "dataset": dataset, "source": source or file.name, "transformation": transformation}
    work = RejectImport(origin, reading, target, redactor_for(settings, _listed(redact or [])), details, rows_read)
    work.enclosed = (placement.job, placement.joined_run_id) == (settings.job, settings.run_id)
    _import_rejects(work, settings, dry_run=dry_run)


def _listed(options: list[str]) -> list[str]:
    return [name.strip() for option in options for name in option.split(",") if name.strip()]


def _import_rejects(work: RejectImport, settings: ProducerSettings, *, dry_run: bool) -> None:
    from rich.console import Console
    from rich.progress import Progress

    path = work.source.path
    quiet = dry_run or not sys.stderr.isatty()
    with Progress(console=Console(stderr=True), transient=True, disable=quiet, redirect_stdout=False) as bar:
        task = bar.add_task("Checking", total=path.stat().st_size if path.is_file() else None)
        work.validate(lambda done: bar.update(task, completed=done))
        if work.enclosed and not dry_run:
            Roster(settings, work.target.placement.job, work.run_id).record(work.part)
        bar.reset(task, description="Sending")
        with sending(settings, dry_run=dry_run) as send:
            for event in work.events(lambda done: bar.update(task, completed=done)):
                send(event)
    if work.unparsed:
        print(
            f"etl-ledger: lines that did not parse, and are rejects with no columns: {work.unparsed:,}", file=sys.stderr
        )
    if not dry_run:
        job, joined, _ = work.target.placement
        which = "the" if joined else "a new, successful"
        print(f"Imported {work.rejected:,} rejects into {which} run {work.run_id} of {job}.")
