"""dbt: run dbt, and report that invocation."""

import os
import shlex
from typing import Annotated

import typer
from typer import Argument, Option

from etl_ledger.cli.declarations import PANEL, Batch, Declared, declaring
from etl_ledger.errors import LedgerError
from etl_ledger.producer.commands.dbt.command import DbtRequest, run_dbt
from etl_ledger.producer.commands.dbt.report import DEFAULT_MAX_FAILING_ROWS
from etl_ledger.producer.commands.run_command import exit_as
from etl_ledger.producer.enclosing import enclosing_run
from etl_ledger.settings import ProducerSettings

app = typer.Typer()


@app.command(rich_help_panel=PANEL, context_settings={"allow_interspersed_args": False})
@declaring
def dbt(
    arguments: Annotated[list[str], Argument(help="dbt's command and options, such as build --store-failures.")],
    job: Annotated[str | None, Option(help="The job's name; inside `etl-ledger run`, that run's if unsaid.")] = None,
    run_id: Annotated[str | None, Option(help="The run's id; a new one if unsaid.")] = None,
    batch: Batch = None,
    log_url: Annotated[str | None, Option(help="Where its log is.")] = None,
    redact: Annotated[list[str] | None, Option(help="A column whose values must not leave; repeat for more.")] = None,
    max_failing_rows: Annotated[
        int, Option(help="Flag this many of a test's stored failures; 0 makes no query.", min=0, max=100_000)
    ] = DEFAULT_MAX_FAILING_ROWS,
    program: Annotated[str, Option("--dbt", help="How to start dbt: its path, or such as 'uv run dbt'.")] = "dbt",
    *,
    declared: Declared,
) -> None:
    """Run dbt, and report its exit code, a step for each node and its tests' failing rows. Our options come first."""
    settings = ProducerSettings.load()
    if job is None and enclosing_run(settings).job is None:
        raise LedgerError("name the job before dbt's command, as in `etl-ledger dbt --job nightly build`")
    columns = [name.strip() for option in redact or () for name in option.split(",") if name.strip()]
    request = DbtRequest(_words(program), arguments, columns, max_failing_rows)
    exit_as(run_dbt(settings, request, job, run_id, {"batch_id": batch, "log_url": log_url, **declared}))


def _words(program: str) -> list[str]:
    try:
        return [program] if os.path.isfile(program) else shlex.split(program) or ["dbt"]
    except ValueError as error:
        raise LedgerError(f"--dbt: {error}") from None
