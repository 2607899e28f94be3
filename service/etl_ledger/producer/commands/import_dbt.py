"""`etl-ledger import --format dbt`: a result file as the events of a run.

dbt leaves the last file in place when it fails early, and writes part of one when it is interrupted. The file shows
neither, so it is held against the start of the enclosing run, dbt's log and the manifest.
"""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from etl_ledger.adapters.dbt import coverage, data_tests, log
from etl_ledger.adapters.dbt.log import Aftermath
from etl_ledger.adapters.dbt.manifest import Manifest
from etl_ledger.adapters.dbt.results import FRESHNESS, NOTHING_SELECTED, STOPPED, WORKING_COMMANDS, Results, read
from etl_ledger.errors import LedgerError
from etl_ledger.events.hiding import without_secrets
from etl_ledger.events.model import JobStatus
from etl_ledger.events.validity import check
from etl_ledger.producer.commands.dbt.target import manifest_beside
from etl_ledger.producer.commands.import_events import TargetRun
from etl_ledger.producer.commands.run_command import RUN_STARTED
from etl_ledger.producer.commands.sending import sending
from etl_ledger.producer.files.input_file import InputFile
from etl_ledger.producer.ledger import redactor_for
from etl_ledger.producer.reporter import State
from etl_ledger.rules.incidents.attempt import CTRL_C
from etl_ledger.settings import ProducerSettings

MAX_DBT_BYTES = 256 * 2**20
_COARSE_FILE_TIME = timedelta(minutes=1)
_ADVICE = "`etl-ledger dbt` runs dbt and reports what really happened"


class ImportedDbt(NamedTuple):
    job: str
    nodes: int | None  # None if a later failure was reported in the place of the file

    @property
    def summary(self) -> str:
        if self.nodes is None:
            return f"the failure of a later dbt invocation, which left no results, into {self.job}"
        return f"{self.nodes:,} dbt nodes into {self.job}"


def import_dbt(settings: ProducerSettings, source: InputFile, target: TargetRun, *, dry_run: bool) -> ImportedDbt:
    with source.lines(lambda _: None):
        if source.path.stat().st_size > MAX_DBT_BYTES:
            raise LedgerError(f"it is over {MAX_DBT_BYTES:,} bytes")
        # dbt writes it all on one line, which may be longer than `lines` allows.
        results = read(source.path.read_text(source.encoding).removeprefix("\ufeff"))
        after, logged_at = _aftermath(source.path, results)
        if events := _later_failure(results, after, logged_at, target):
            imported = ImportedDbt(target.job, None)
        else:
            _refuse_if_stale(results, after)
            events = _events(results, manifest_beside(source.path, results.invocation_id), after, target)
            imported = ImportedDbt(target.job, len(results.nodes))
        for event in events:
            check(event, datetime.now(UTC))
    with sending(settings, dry_run=dry_run) as send:
        redactor = redactor_for(settings, ())
        for event in events:
            if redactor:
                own = event.attributes  # they hold no row's values, and the service must read them
                redactor.redact_status(event)
                event.attributes = own
            send(event)
    return imported


def _aftermath(path: Path, results: Results) -> tuple[Aftermath, datetime]:
    """With the time at which the log was last written."""

    @cache
    def is_the_file(written: str) -> bool:
        """The file that is imported may be a copy of it."""
        with suppress(OSError), open(written, "rb") as file:
            return results.invocation_id.encode() in file.read(2000)
        return False

    given = results.arguments.get("log_path") or os.getenv("DBT_ENGINE_LOG_PATH") or os.getenv("DBT_LOG_PATH")
    for folder in (*([Path(str(given))] if given else []), path.absolute().parent.parent / "logs", Path("logs")):
        files = [file for name in ("dbt.log.1", "dbt.log") if os.path.isfile(file := folder / name)]
        with suppress(OSError):
            lines = (line for file in files for line in file.read_text("utf-8", errors="replace").split("\n"))
            if found := log.aftermath(lines, is_the_file, freshness=results.command == FRESHNESS):
                return found, datetime.fromtimestamp(files[-1].stat().st_mtime, UTC)
    return Aftermath(), results.generated_at


def _is_before_the_run(moment: datetime) -> bool:
    return bool((started := os.getenv(RUN_STARTED)) and moment < datetime.fromisoformat(started))


def _status(target: TargetRun, command: str | None, id_: str, name: str, moment: datetime, state: State) -> JobStatus:
    # A check of sources is other work than a build, and must not mend one.
    own_part = command == FRESHNESS and not target.joined_run_id and not target.declared.part
    said = {"message": state.message, "status_code": state.status_code} | ({"part": FRESHNESS} if own_part else {})
    return target.status(state.status, f"{id_}-{name}", moment, id_, **said)


def _later_failure(results: Results, after: Aftermath, logged_at: datetime, target: TargetRun) -> list[JobStatus]:
    """Under that invocation's own id, so that a repeat adds nothing."""
    later = after.later
    if not (later and later.failed and later.id and later.began):
        return []
    began = datetime.combine(logged_at.date(), later.began, UTC)  # a text log has no dates
    began = max(began - timedelta(days=began > logged_at + _COARSE_FILE_TIME), results.ended_at)
    if _is_before_the_run(began):
        return []
    state = State("ABORTED", STOPPED, CTRL_C) if later.interrupted else _failed(later.error)
    start = _status(target, later.command, later.id, "start", began, State("STARTED"))
    end = _status(target, later.command, later.id, "broke-off", began + timedelta(milliseconds=1), state)
    end.attributes = end.attributes | coverage.of_command(later.id, later.command, trial=later.trial).as_attributes()
    return [end] if target.joined_run_id else [start, end]


def _failed(error: str | None) -> State:
    return State("FAILED", without_secrets(error or "dbt's log says that it failed"))


def _refuse_if_stale(results: Results, after: Aftermath) -> None:
    if results.command and results.command not in WORKING_COMMANDS:
        command = "docs generate" if results.command == "generate" else results.command
        raise LedgerError(f"`dbt {command}` wrote it, which loads and tests nothing; import before that command")
    written = f"it is stale: dbt wrote it at {results.generated_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    if after.later:
        command = "source freshness" if after.later.command == FRESHNESS else after.later.command
        raise LedgerError(f"{written}, and a later `dbt {command}` has left no results; {_ADVICE}")
    if _is_before_the_run(results.generated_at):
        raise LedgerError(f"{written}, before this run began; {_ADVICE}")


def _events(results: Results, manifest: Manifest | None, after: Aftermath, target: TargetRun) -> list[JobStatus]:
    invocation, joined = results.invocation_id, target.joined_run_id
    steps = results.steps(target.job, joined or invocation, data_tests.checks(results, manifest, {}, {}))
    events = [replace(step, batch_id=target.batch_id) for step in steps]
    status = partial(_status, target, results.command, invocation)
    if not joined:  # or else whoever started the run says when it began and ended
        events.insert(0, status("start", results.started_at, State("STARTED")))
    if broke_off := _failure_outside_the_file(results, manifest, after):
        events.append(status("broke-off", results.ended_at, broke_off))
    elif not joined:
        events.append(status("end", results.ended_at, _end(results)))
    covered = coverage.of_results(invocation, results, manifest, succeeded=not (broke_off or results.failure))
    for last in events[-1:]:  # and not an event of its own, which would be new to a ledger that has this file
        last.attributes = last.attributes | covered.as_attributes()
    return events


def _failure_outside_the_file(results: Results, manifest: Manifest | None, after: Aftermath) -> State | None:
    if results.failure:
        return None
    if after.interrupted or (manifest and not manifest.shows_the_end_of(results)):
        return State("ABORTED", STOPPED, CTRL_C)
    if after.failed:
        return _failed(after.error)
    return None


def _end(results: Results) -> State:
    if results.failure:
        return State("FAILED", results.failure)
    return State("SUCCEEDED", results.warning) if results.nodes else State("SKIPPED", NOTHING_SELECTED)
