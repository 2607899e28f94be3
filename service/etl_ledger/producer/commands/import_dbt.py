"""`etl-ledger import --format dbt`: a result file as the events of a run."""

from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from etl_ledger.adapters import dbt
from etl_ledger.errors import LedgerError
from etl_ledger.events.model import Event
from etl_ledger.events.validity import check
from etl_ledger.producer.commands.import_events import InputFile, TargetRun
from etl_ledger.producer.commands.sending import sending
from etl_ledger.settings import ProducerSettings

MAX_DBT_BYTES = 256 * 2**20


class ImportedDbt(NamedTuple):
    job: str
    nodes: int

    @property
    def summary(self) -> str:
        return f"{self.nodes:,} dbt nodes into {self.job}"


def import_dbt(settings: ProducerSettings, source: InputFile, target: TargetRun, *, dry_run: bool) -> ImportedDbt:
    events = dbt_events(source, target)
    with sending(settings, dry_run=dry_run) as send:
        for event in events:
            send(event)
    return ImportedDbt(target.job, len({event.step for event in events} - {None}))


def dbt_events(source: InputFile, target: TargetRun) -> list[Event]:
    with source.lines(lambda _: None) as lines:
        if source.path.stat().st_size > MAX_DBT_BYTES:
            raise LedgerError(f"it is over {MAX_DBT_BYTES:,} bytes")
        start, *steps, end = dbt.read("".join(lines), target.job)
        joined = target.joined_run_id
        events: list[Event] = [replace(s, run_id=joined or s.run_id, batch_id=target.batch_id) for s in steps]
        if not joined:  # or else whoever started the run says when it began and ended
            first, last = (
                target.status(own.status, own.event_id, own.occurred_at, own.run_id, message=own.message)
                for own in (start, end)
            )
            events = [first, *events, last]
        for event in events:
            check(event, datetime.now(UTC))
    return events
