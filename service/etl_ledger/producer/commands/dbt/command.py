"""Run dbt as a run. Only its exit code, its output and the files that this invocation wrote are believed."""

import os
import sys
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from etl_ledger.adapters.dbt import coverage, log
from etl_ledger.adapters.dbt.manifest import Manifest
from etl_ledger.adapters.dbt.results import FRESHNESS, NOTHING_SELECTED, STOPPED, WORKING_COMMANDS, Results
from etl_ledger.events.coverage import Coverage
from etl_ledger.events.hiding import without_secrets
from etl_ledger.events.model import JobStatus
from etl_ledger.events.truncate import encode_within
from etl_ledger.producer.commands.dbt.report import Report
from etl_ledger.producer.commands.dbt.target import claimed
from etl_ledger.producer.commands.dbt.warehouse import Warehouse
from etl_ledger.producer.commands.exported import exported
from etl_ledger.producer.commands.run_command import heeding_repair, report_not_started
from etl_ledger.producer.commands.supervisor import Ended, Supervisor, tail
from etl_ledger.producer.declarations import PartAndKind
from etl_ledger.producer.delivery.publisher import publisher_for
from etl_ledger.producer.enclosing import enclosing_run
from etl_ledger.producer.ledger import Ledger
from etl_ledger.producer.reporter import State
from etl_ledger.producer.run import Run
from etl_ledger.rules.nesting import nest
from etl_ledger.settings import ProducerSettings

_ONLY_PRINT = {"-h", "--help", "-v", "-V", "--version"}
_NO_RESULTS = "dbt succeeded, but its results were not found; if it wrote them, name their folder in DBT_TARGET_PATH"


@dataclass(frozen=True)
class DbtRequest:
    program: Sequence[str]
    arguments: Sequence[str]
    redact: Sequence[str]
    max_failing_rows: int

    @property
    def command(self) -> str | None:
        return log.command_in(self.arguments)

    @property
    def does_work(self) -> bool:
        return self.command in WORKING_COMMANDS and _ONLY_PRINT.isdisjoint(self.arguments)

    def coverage(
        self, id_: str, results: Results | None = None, manifest: Manifest | None = None, *, succeeded: bool = False
    ) -> Coverage:
        if results:
            return coverage.of_results(id_, results, manifest, succeeded=succeeded)
        trial = log.names_a_trial(self.arguments)
        return coverage.of_command(id_, self.command if self.does_work else None, succeeded=succeeded, trial=trial)


def run_dbt(
    settings: ProducerSettings, request: DbtRequest, job: str | None, run_id: str | None, options: dict[str, Any]
) -> int:
    """Give dbt's exit code, or the negative of the signal that killed it. `options` are those of `Ledger.run`."""
    joins = nest(enclosing_run(settings), job, run_id).joined_run_id
    if request.command == FRESHNESS and not joins and options.get("part") is None:
        # A check of sources is other work than a build, and must not mend one.
        options = options | {"part": PartAndKind.enclosing().part or FRESHNESS}
    run = Ledger(settings, redact=request.redact).run(job, run_id=run_id, **options)
    run.contribution.shared = True
    with run, ExitStack() as folder:
        supervisor = Supervisor()
        target = folder.enter_context(claimed(request.arguments)) if request.does_work else None
        command = [*request.program, *(target.arguments if target else request.arguments)]
        environment = os.environ | exported(run) | (target.environment if target else {})
        invocation = uuid.uuid4().hex
        _send_coverage(settings, run, request.coverage(invocation), "start")  # which holds if we are killed
        try:
            ended = heeding_repair(run, supervisor.run(command, environment, keep=["stdout", "stderr"]))
        except OSError as error:
            return report_not_started(run, command, error)
        results = target.results(request.command) if target else None
        manifest = target.manifest(results) if target and results else None
        _send_coverage(settings, run, request.coverage(invocation, results, manifest, succeeded=not ended.code), "end")
        if target and results:
            warehouse = Warehouse(supervisor, request.program, results, target.folder)
            _send_results(settings, run, request, manifest, warehouse)
        end = outcome(request, ended, results)
        if end.message == _NO_RESULTS:
            print(f"etl-ledger: {_NO_RESULTS}", file=sys.stderr)
        # A run that this one has joined goes on, and SKIPPED would end it.
        status = "SUCCEEDED" if end.status == "SKIPPED" and run.contribution.joined else end.status
        run.end_as(status, end.message, status_code=end.status_code, stack_trace=end.stack_trace)
    return ended.code


def _send_coverage(settings: ProducerSettings, run: Run, covered: Coverage, name: str) -> None:
    event = JobStatus(
        event_id=f"{covered.id}-coverage-{name}",
        occurred_at=datetime.now(UTC),
        job=run.job,
        run_id=run.run_id,
        batch_id=run.batch_id,
        status="RUNNING",
        attributes=covered.as_attributes(),
    )
    publisher = publisher_for(settings)
    publisher.send(encode_within(event, publisher.max_bytes), event.job)


def _send_results(
    settings: ProducerSettings, run: Run, request: DbtRequest, manifest: Manifest | None, warehouse: Warehouse
) -> None:
    results, publisher = warehouse.results, publisher_for(settings)
    report = Report(
        settings, run.job, run.run_id, run.batch_id, results, manifest, request.redact, request.max_failing_rows
    )
    for event in report.events(warehouse.answers):
        publisher.send(encode_within(event, publisher.max_bytes), event.job)
    for test, why in report.unread.items():
        print(f"etl-ledger: the failing rows of {test} could not be read: {why}", file=sys.stderr)


def outcome(request: DbtRequest, ended: Ended, results: Results | None) -> State:
    """A command that ran nothing is SKIPPED, since a success would mend the failure of one that did."""
    if ended.code != 0:
        said = list(log.messages(ended.stdout.split("\n")))
        cause = results.failure if results else None
        if ended.stopped_by:
            cause = "; ".join(filter(None, [STOPPED, cause]))
        else:  # a compile error is in no file, nor is a source that could not be queried
            cause = cause or log.error_in(said) or ended.stderr.strip().rpartition("\n")[2]
        # A project's macros may print any row.
        trace = None if request.redact or ended.redacts else tail("\n".join([*said, ended.stderr]))
        message = f"{ended.how}: {without_secrets(cause)}" if cause else ended.how
        return State(ended.failure, message, ended.status_code, stack_trace=trace or None)
    if not request.does_work:
        return State("SKIPPED", "this command of dbt's loads and tests nothing", 0)
    if not results:
        return State("SUCCEEDED", _NO_RESULTS, 0)
    if not results.nodes or results.command not in WORKING_COMMANDS:  # `dbt retry` repeats any command
        return State("SKIPPED", NOTHING_SELECTED, 0)
    return State("SUCCEEDED", results.warning, 0)
