"""The options with which a command declares a job's owner, schedule and limits."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Option

from etl_ledger.events import choices
from etl_ledger.rules.incidents.model import DEFAULT_MAX_REJECT_RATIO, DEFAULT_RETRY_GRACE_SECONDS

PANEL = "Report from a job"
Batch = Annotated[str | None, Option("--batch", "--batch-id", help="The load that it is part of, such as a date.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the events as JSON lines, and send nothing.")]
# The options below, under the names that `Ledger.run` and `Declarations` take.
Declared = dict[str, Any]


def _option(help: str, **more: Any) -> Any:
    return Option(help=help, rich_help_panel="What the job declares", **more)


def _word(read: Callable[[object], str | None], words: str, help: str) -> Any:
    def parse(typed: str) -> str | None:
        try:
            return read(typed)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return Annotated[str | None, _option(help, parser=parse, metavar=words)]


def _limit(help: str, most: int = 2**31 - 1) -> Any:
    return Annotated[int | None, _option(f"{help} -1 clears it.", max=most, metavar="N")]


_OPTIONS = {
    "owner": Annotated[str | None, _option("The team that the job's alerts go to.")],
    "schedule": Annotated[str | None, _option("When the job should start: '[CRON_TZ=<zone> ]0 2 * * *'.")],
    "max_reject_ratio": Annotated[
        float | None, _option(f"Warn above this rejected / read; {DEFAULT_MAX_REJECT_RATIO} if never said.")
    ],
    "max_rejects": Annotated[int | None, _option("Warn above this many rejects.", max=2**62, min=-1)],
    "part": Annotated[str | None, _option("Which share of the batch it does, such as a region or a file.")],
    "run_kind": _word(choices.run_kind, "LOAD|IMPORT|REPAIR", "Only a success of the same kind mends a failure."),
    "cumulative": Annotated[bool | None, _option("Each run makes up for the earlier ones, as a full refresh does.")],
    "retry_grace_seconds": _limit(
        f"How long a failure waits for a retry; {DEFAULT_RETRY_GRACE_SECONDS} if never said."
    ),
    "max_duration_seconds": _limit("Page when a run takes longer."),
    "min_rows": _limit("Page when a run reads fewer rows.", 2**62),
    "severity": _word(choices.severity, "critical|warning", "With warning, the job never pages."),
}


def declaring(command: Callable[..., None]) -> Callable[..., None]:
    """Put these options in the place of the command's parameter `declared`, through which it gets their values."""

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        declared = {name: given.pop(name) for name in _OPTIONS}
        command(**given, declared=declared)

    signature = inspect.signature(command)
    own = [parameter for parameter in signature.parameters.values() if parameter.name != "declared"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _OPTIONS.items()
    ]
    with_options.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return with_options
