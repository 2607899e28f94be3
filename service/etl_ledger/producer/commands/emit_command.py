"""`etl-ledger emit`: publish the JSON events on standard input."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO

from etl_ledger.adapters import submitted
from etl_ledger.errors import InvalidEvent, LedgerError
from etl_ledger.events.contributions import Contribution
from etl_ledger.events.model import JobStatus, Reject
from etl_ledger.producer import rejects
from etl_ledger.producer.commands.sending import sending
from etl_ledger.producer.declarations import PartAndKind
from etl_ledger.producer.delivery.publisher import publisher_for
from etl_ledger.producer.enclosing import enclosing_run
from etl_ledger.producer.ledger import redactor_for
from etl_ledger.producer.redaction.redactor import Redactor
from etl_ledger.producer.repair import row_text
from etl_ledger.producer.repair.taken import TakenRows
from etl_ledger.producer.roster import Roster
from etl_ledger.producer.run import new_run_id
from etl_ledger.rules.nesting import nest_event
from etl_ledger.settings import ProducerSettings

MAX_EMIT_TEXT = 64 * 2**20


def emit(
    settings: ProducerSettings,
    stdin: BinaryIO,
    on_invalid: Callable[[str, InvalidEvent], None],
    *,
    job: str | None,
    run_id: str | None,
    batch_id: str | None,
    dry_run: bool,
) -> None:
    """Send the valid events, and give each invalid one to `on_invalid`. Raises LedgerError at the end if there was any.

    An event's own job, run and batch win over those given here, and those over the enclosing run's.
    """
    defaults = {name: value for name, value in {"job": job, "run_id": run_id, "batch_id": batch_id}.items() if value}
    enclosing = enclosing_run(settings)
    work = PartAndKind.enclosing()._asdict()
    repair, redactor = TakenRows.enclosing(), redactor_for(settings, ())
    taken = refused = 0
    with sending(settings, dry_run=dry_run) as send:
        for number, text in _documents(stdin):
            try:
                items = list(submitted.objects(text))
            except InvalidEvent as fault:
                refused += 1
                on_invalid(f"line {number}", fault)
                continue
            for index, item in enumerate(items, 1):
                fields = defaults | {name: value for name, value in item.items() if value is not None}
                fields = nest_event(enclosing, fields)
                if "status" in item and (fields.get("job"), fields.get("run_id")) != (enclosing.job, enclosing.run_id):
                    fields = work | fields
                try:
                    event = submitted.to_event(JobStatus if "status" in item else Reject, fields)
                    if repair and isinstance(event, Reject):
                        _give_its_record(event, repair, redactor)
                    elif redactor and isinstance(event, JobStatus):
                        redactor.redact_status(event)
                    send(event)
                    taken += 1
                except InvalidEvent as fault:
                    refused += 1
                    on_invalid(f"line {number}" if len(items) == 1 else f"item {index}", fault)
    if settings.job and settings.run_id and not dry_run and (refused or not publisher_for(settings).healthy):
        # Some rejects may be missing. A contribution that never ends keeps the run from resolving any key.
        Roster(settings, settings.job, settings.run_id).record(Contribution(new_run_id()))
    if refused:
        raise LedgerError(f"{refused} refused, as said above; the other {taken} were taken")


def _give_its_record(event: Reject, repair: TakenRows, redactor: Redactor | None) -> None:
    event.dataset = event.dataset or repair.dataset
    spelt, row = event.record, None
    with suppress(ValueError, RecursionError):  # it may be any text
        row = row_text.values(spelt or "")
    rejects.fill(event, row, None, redactor, taken=None if event.key else repair)
    if not redactor:
        event.record = spelt


def _documents(stdin: BinaryIO) -> Iterator[tuple[int, str]]:
    """Each line of standard input; or all of it, if it is an array or a pretty-printed object."""
    first = True
    for number, line in enumerate(iter(lambda: stdin.readline(MAX_EMIT_TEXT + 1), b""), 1):
        line = line.removeprefix(b"\xef\xbb\xbf")
        if line.strip():
            if first and (line.lstrip().startswith(b"[") or line.strip() == b"{"):
                line += stdin.read(MAX_EMIT_TEXT)
            if len(line) > MAX_EMIT_TEXT:
                raise LedgerError(f"line {number} begins over {MAX_EMIT_TEXT:,} bytes of JSON; give an event a line")
            first = False
            yield number, line.decode(errors="surrogateescape")
