"""`etl-ledger import`: choose how to read the file, find the run that it belongs to, and send its events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import msgspec

from etl_ledger.adapters.reject_file import RejectColumns
from etl_ledger.producer.commands.import_dbt import ImportedDbt, import_dbt
from etl_ledger.producer.commands.import_events import InputFile, RejectImport, RejectLabels, TargetRun
from etl_ledger.producer.commands.sending import sending
from etl_ledger.producer.declarations import Declarations, PartAndKind, warn_of_bad_schedule
from etl_ledger.producer.ledger import enclosing_run, redactor_for
from etl_ledger.producer.roster import Roster
from etl_ledger.rules.nesting import nest
from etl_ledger.settings import ProducerSettings


class Format(StrEnum):
    auto = "auto"
    csv = "csv"
    jsonl = "jsonl"
    kettle = "kettle"
    hop = "hop"
    talend = "talend"
    dbt = "dbt"


# A format that is not listed leaves the question to the file's content.
_IS_JSON_LINES = {Format.jsonl: True, Format.csv: False}
_HAS_ROW_PER_ERROR = {Format.kettle: True, Format.hop: True, Format.talend: False}


@dataclass(frozen=True, kw_only=True)
class ImportRequest:
    file: InputFile
    format: Format
    job: str | None
    run_id: str | None
    batch_id: str | None
    declared: Declarations
    dry_run: bool
    # The rest is for reject files only.
    columns: RejectColumns
    labels: RejectLabels
    redact: Sequence[str]
    rows_read: int | None


class ImportedRejects(NamedTuple):
    job: str
    run_id: str
    joined: bool  # whether the run existed already
    rejected: int
    unparsed: int


def import_file(
    settings: ProducerSettings, request: ImportRequest, progress: Callable[[str, int], None]
) -> ImportedDbt | ImportedRejects:
    """`progress` gets the name of each pass over a reject file, and the bytes that it has read so far."""
    nesting = nest(enclosing_run(settings), request.job, request.run_id, run_exists=True)
    warn_of_bad_schedule(nesting.job, request.declared.schedule)
    is_dbt = request.format is Format.dbt or (
        request.format is Format.auto and request.file.path.match("run_results*.json")
    )
    work = PartAndKind(request.declared.part, request.declared.run_kind)
    if not nesting.joined_run_id:
        # An imported reject file always succeeds, so as a load it would mend the failure that it came from.
        outer = PartAndKind.enclosing()
        work = work.within(PartAndKind(outer.part, (outer.run_kind or "LOAD") if is_dbt else "IMPORT"))
    declared = msgspec.structs.replace(
        request.declared, parent_job=nesting.parent_job, parent_run_id=nesting.parent_run_id, **work._asdict()
    )
    target = TargetRun(nesting.job, nesting.joined_run_id, request.batch_id or settings.batch_id, declared)
    if is_dbt:
        return import_dbt(settings, request.file, target, dry_run=request.dry_run)
    return _import_rejects(settings, request, target, progress)


def _import_rejects(
    settings: ProducerSettings, request: ImportRequest, target: TargetRun, progress: Callable[[str, int], None]
) -> ImportedRejects:
    work = RejectImport(
        replace(request.file, json_lines=_IS_JSON_LINES.get(request.format)),
        replace(request.columns, row_per_error=_HAS_ROW_PER_ERROR.get(request.format)),
        target,
        redactor_for(settings, request.redact),
        request.labels._replace(source=request.labels.source or request.file.path.name),
        request.rows_read,
        enclosed=(target.job, target.joined_run_id) == (settings.job, settings.run_id),
    )
    work.validate(partial(progress, "Checking"))
    if work.enclosed and not request.dry_run:
        Roster(settings, target.job, work.run_id).record(work.contribution)
    with sending(settings, dry_run=request.dry_run) as send:
        for event in work.events(partial(progress, "Sending")):
            send(event)
    return ImportedRejects(target.job, work.run_id, bool(target.joined_run_id), work.rejected, work.unparsed)
