"""The table of acknowledgements, and the columns of job_control that show them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from msgspec.structs import asdict
from sqlalchemy import Connection, select

from etl_ledger.events.model import RunKey
from etl_ledger.rules.incidents import acknowledged
from etl_ledger.rules.incidents.attempt import Attempt
from etl_ledger.rules.incidents.kinds import Kind
from etl_ledger.rules.incidents.model import Acknowledgement
from etl_ledger.store.db import sql
from etl_ledger.store.db.row_locks import save_rows
from etl_ledger.store.tables import acknowledgements, job_control

RESTORED_NOTE = "(restored from Kafka, which keeps no notes)"

ShownRun = tuple[int, datetime | None, Attempt]  # the id and acknowledged_at of a locked run, and its shown attempt


def add(conn: Connection, given: Iterable[Acknowledgement]) -> None:
    rows = {(a.job, a.run_id, a.kind, a.at): asdict(a) | {"kind": a.kind.value if a.kind else ""} for a in given}
    sql.upsert(conn, acknowledgements, rows.values(), greatest=["through"])


def of_runs(conn: Connection, runs: Collection[RunKey]) -> list[Acknowledgement]:
    """The run id "" gives those about a job as a whole."""
    return [
        Acknowledgement(**{**row._mapping, "kind": Kind(row.kind) if row.kind else None})
        for chunk in sql.chunks(sorted(runs), 200)
        for row in conn.execute(select(acknowledgements).where(sql.one_of_runs(acknowledgements, chunk)))
    ]


def show_on_runs(conn: Connection, runs: Sequence[ShownRun], note: str = RESTORED_NOTE) -> None:
    """Set or clear each run's acknowledgement. `note` is for those that are new."""
    by_run = defaultdict(list)
    for one in of_runs(conn, [(shown.job, shown.run_id) for _, was, shown in runs if was or shown.status != "RUNNING"]):
        by_run[one.job, one.run_id].append(one)
    rows = []
    for id_, was, shown in runs:
        latest = acknowledged.of_run(by_run[shown.job, shown.run_id], shown)
        if was != (latest and latest.at):
            values = (latest.at, latest.actor, note) if latest else (None, None, None)
            rows.append({"id": id_, **dict(zip(_COLUMNS, values, strict=True))})
    save_rows(conn, job_control, rows, only=_COLUMNS)


_COLUMNS = ("acknowledged_at", "acknowledged_by", "acknowledged_note")
