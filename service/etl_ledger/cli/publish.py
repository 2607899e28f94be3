"""run and emit: the ways in for jobs that are not written in Python."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from etl_ledger.cli.declarations import PANEL, Batch, Declared, DryRun, declaring
from etl_ledger.errors import InvalidEvent, LedgerError
from etl_ledger.producer.commands import emit_command, run_command
from etl_ledger.producer.ledger import Ledger
from etl_ledger.settings import ProducerSettings

app = typer.Typer()


@app.command(rich_help_panel=PANEL, context_settings={"allow_interspersed_args": False})
@declaring
def run(
    command: Annotated[list[str], Argument(help="The command, after --.")],
    job: Annotated[str, Option(help="The job's name.")],
    run_id: Annotated[str | None, Option(help="The run's id; a new one if unsaid.")] = None,
    batch: Batch = None,
    log_url: Annotated[str | None, Option(help="Where its log is.")] = None,
    success_codes: Annotated[str, Option(help="The exit codes that mean success, such as 0,1.")] = "0",
    stderr: Annotated[bool, Option(help="Report the end of standard error when it fails.")] = True,
    *,
    declared: Declared,
) -> None:
    """Report any command as a run: its start, heartbeats, exit code and the end of its standard error."""
    try:
        codes = {int(code) for code in success_codes.split(",")}
    except ValueError:
        raise LedgerError("--success-codes: give whole numbers with commas between, such as 0,1") from None
    reported = Ledger().run(job, run_id=run_id, batch_id=batch, log_url=log_url, **declared)
    run_command.exit_as(run_command.run_command(reported, command, codes, keep_stderr=stderr))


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
