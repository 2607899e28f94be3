"""run, repair and emit: the ways in for jobs that are not written in Python."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from etl_ledger.cli.declarations import PANEL, Batch, Declared, DryRun, declaring
from etl_ledger.errors import InvalidEvent, LedgerError
from etl_ledger.producer.commands import emit_command, run_command
from etl_ledger.producer.ledger import REPAIR_SILENCE_LIMIT_SECONDS, Ledger
from etl_ledger.producer.repair.command import Format, repair_command
from etl_ledger.settings import ProducerSettings

app = typer.Typer()
Command = Annotated[list[str], Argument(help="The command, after --.")]
Job = Annotated[str, Option(help="The job's name.")]
LogUrl = Annotated[str | None, Option(help="Where its log is.")]
SuccessCodes = Annotated[str, Option(help="The exit codes that mean success, such as 0,1.")]
Stderr = Annotated[bool, Option(help="Report the end of standard error when it fails.")]


@app.command(rich_help_panel=PANEL, context_settings={"allow_interspersed_args": False})
@declaring
def run(
    command: Command,
    job: Job,
    run_id: Annotated[str | None, Option(help="The run's id; a new one if unsaid.")] = None,
    batch: Batch = None,
    log_url: LogUrl = None,
    success_codes: SuccessCodes = "0",
    stderr: Stderr = True,
    *,
    declared: Declared,
) -> None:
    """Report any command as a run: its start, heartbeats, exit code and the end of its standard error."""
    codes = _codes(success_codes)
    reported = Ledger().run(job, run_id=run_id, batch_id=batch, log_url=log_url, **declared)
    run_command.exit_as(run_command.run_command(reported, command, codes, keep_stderr=stderr))


@app.command(rich_help_panel=PANEL, context_settings={"allow_interspersed_args": False})
def repair(
    command: Command,
    job: Job,
    dataset: Annotated[str | None, Option(help="The rows' dataset; if unsaid, the rows that have none.")] = None,
    format_: Annotated[Format, Option("--format", case_sensitive=False, help="Of the file.")] = Format.csv,
    batch: Batch = None,
    log_url: LogUrl = None,
    success_codes: SuccessCodes = "0",
    stderr: Stderr = True,
    owner: Annotated[str | None, Option(help="The team that this repair's alerts go to; the job's if unsaid.")] = None,
    silence_limit_seconds: Annotated[
        int, Option(help="How long a killed repair keeps its rows from the next.", min=1, metavar="N")
    ] = REPAIR_SILENCE_LIMIT_SECONDS,
    max_duration_seconds: Annotated[int | None, Option(help="Page when it takes longer.", min=1, metavar="N")] = None,
) -> None:
    """Give a command the rows that were sent back, in the file $ETL_LEDGER_ROWS. With none, it is not started."""
    codes = _codes(success_codes)
    reported = Ledger().repair(
        job,
        dataset=dataset,
        batch_id=batch,
        log_url=log_url,
        owner=owner,
        silence_limit_seconds=silence_limit_seconds,
        max_duration_seconds=max_duration_seconds,
    )
    run_command.exit_as(repair_command(reported, command, codes, format_, keep_stderr=stderr))


def _codes(typed: str) -> set[int]:
    try:
        return {int(code) for code in typed.split(",")}
    except ValueError:
        raise LedgerError("--success-codes: give whole numbers with commas between, such as 0,1") from None


@app.command(rich_help_panel=PANEL)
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
