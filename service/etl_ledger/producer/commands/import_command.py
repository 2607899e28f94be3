"""`etl-ledger import`: choose how to read the file, find the run that it belongs to, and send its events."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import msgspec

from etl_ledger.adapters.files.bad_rows import RejectColumns
from etl_ledger.events.contributions import Contribution
from etl_ledger.producer.commands.import_dbt import import_dbt
from etl_ledger.producer.commands.import_events import RejectImport, RejectLabels, TargetRun
from etl_ledger.producer.commands.import_failures import FailureImport
from etl_ledger.producer.commands.sending import sending
from etl_ledger.producer.declarations import Declarations, PartAndKind, warn_of_bad_schedule
from etl_ledger.producer.enclosing import enclosing_run
from etl_ledger.producer.files.input_file import InputFile, Kind
from etl_ledger.producer.files.new_rows import NewRows
from etl_ledger.producer.ledger import redactor_for
from etl_ledger.producer.repair.taken import TakenRows
from etl_ledger.producer.roster import Roster
from etl_ledger.rules.nesting import Nesting, nest
from etl_ledger.settings import ProducerSettings


class Format(StrEnum):
    auto = "auto"
    csv = "csv"
    jsonl = "jsonl"
    xlsx = "xlsx"
    parquet = "parquet"
    gzip = "gzip"
    kettle = "kettle"
    hop = "hop"
    talend = "talend"
    dbt = "dbt"


# A format that is not listed leaves the question to the file's name and content.
_KINDS = {Format.csv: Kind.CSV, Format.jsonl: Kind.JSON_LINES, Format.xlsx: Kind.WORKBOOK, Format.parquet: Kind.PARQUET}
_HAS_ROW_PER_ERROR = {Format.kettle: True, Format.hop: True, Format.talend: False}
_DBT_FILES = ("run_results*.json", "sources*.json")


@dataclass(frozen=True, kw_only=True)
class ImportRequest:
    file: InputFile
    format: Format
    job: str | None
    run_id: str | None
    batch_id: str | None
    declared: Declarations
    dry_run: bool
    # The rest is not for dbt's files.
    columns: RejectColumns
    labels: RejectLabels
    rows_read: int | None
    appended: bool | None


class Imported(NamedTuple):
    summary: str
    unparsed: int = 0


def import_file(settings: ProducerSettings, request: ImportRequest, progress: Callable[[str, float], None]) -> Imported:
    """`progress` gets the name of each pass over a reject file, and the share that it has read so far."""
    nesting = nest(enclosing_run(settings), request.job, request.run_id, run_exists=True)
    warn_of_bad_schedule(nesting.job, request.declared.schedule)
    if request.format is Format.dbt or (
        request.format is Format.auto and any(map(request.file.path.match, _DBT_FILES))
    ):
        target = _target(settings, request, nesting, reports_a_load=True)
        return Imported(import_dbt(settings, request.file, target, dry_run=request.dry_run).summary)

    enclosed = (nesting.job, nesting.joined_run_id) == (settings.job, settings.run_id)
    if enclosed and request.file.is_missing:
        return _import_no_file(settings, request, _target(settings, request, nesting, reports_a_load=False))

    redactor = redactor_for(settings, request.columns.redacted)
    layout = replace(request.columns, row_per_error=_HAS_ROW_PER_ERROR.get(request.format))
    source = request.labels.source or Path(request.file.name).name
    given = replace(request.file, kind=_KINDS.get(request.format), from_talend=request.format is Format.talend)
    taken = TakenRows.enclosing()
    # A row that fails again may give the same file as last time, and must not be taken for mended.
    appended = False if taken and request.appended is None else request.appended
    with given.opened() as file:
        rows = NewRows(settings, file, layout.wanted, nesting, source=source, appended=appended)
        target = _target(settings, request, nesting, reports_a_load=rows.is_failure_log)
        labels = request.labels._replace(source=source)
        work = (
            FailureImport(rows, target, redactor)
            if rows.is_failure_log
            else RejectImport(rows, layout, target, redactor, labels, request.rows_read, enclosed, taken)
        )
        work.validate(partial(progress, "Checking"))
        if isinstance(work, RejectImport) and enclosed and not request.dry_run:
            Roster(settings, target.job, rows.run_id).record(work.contribution)
        with sending(settings, dry_run=request.dry_run) as send:
            for event in work.events(partial(progress, "Sending")):
                send(event)
        if not request.dry_run:
            rows.remember()
    return Imported(_summary(work), work.unparsed if isinstance(work, RejectImport) else 0)


def _import_no_file(settings: ProducerSettings, request: ImportRequest, target: TargetRun) -> Imported:
    """A tool may write none when it has no rejects. The path may also be misspelt, so the run must resolve no key."""
    path, run_id = request.file.path.absolute(), target.joined_run_id or ""
    file_id = sha256(bytes(path)).hexdigest()[:16]
    share = Contribution(file_id, rows_read=request.rows_read, rows_rejected=0, ended=True, incomplete=True)
    if not request.dry_run:
        Roster(settings, target.job, run_id).record(share)
    said = {"attributes": share.as_attributes(), "rows_read": request.rows_read}
    with sending(settings, dry_run=request.dry_run) as send:
        send(target.status("RUNNING", uuid4().hex, datetime.now(UTC), run_id, **said))
    return Imported(f"nothing: there is no file {path}, as after a run with no rejects")


def _target(settings: ProducerSettings, request: ImportRequest, nesting: Nesting, *, reports_a_load: bool) -> TargetRun:
    work = PartAndKind(request.declared.part, request.declared.run_kind)
    if not nesting.joined_run_id:
        # An imported reject file always succeeds, so as a load it would mend the failure that it came from.
        outer = PartAndKind.enclosing()
        work = work.within(PartAndKind(outer.part, (outer.run_kind or "LOAD") if reports_a_load else "IMPORT"))
    declared = msgspec.structs.replace(
        request.declared, parent_job=nesting.parent_job, parent_run_id=nesting.parent_run_id, **work._asdict()
    )
    return TargetRun(nesting.job, nesting.joined_run_id, request.batch_id or settings.batch_id, declared)


def _summary(work: RejectImport | FailureImport) -> str:
    rows, job, joined = work.rows, work.target.job, work.target.joined_run_id
    if rows.sent_to and not isinstance(work, FailureImport):
        return f"nothing: the file has not changed since it went into the run {rows.sent_to}; --whole sends it again"
    if isinstance(work, RejectImport):
        said = f"{work.rejected:,} rejects into {'the' if joined else 'a new, successful'} run {rows.run_id} of {job}"
    elif joined:
        said = f"failed steps into the run {joined} of {job}: {work.failed:,}"
    else:
        said = f"failed runs of {job}: {work.failed:,}"
    return f"{said}; rows left out, as imported before: {rows.left_out:,}" if rows.left_out else said
