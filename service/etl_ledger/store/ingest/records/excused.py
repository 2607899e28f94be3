"""The rejects that count towards no limit: those of ignored keys, and of rows that a load only tried again."""

from collections import defaultdict
from datetime import datetime

from sqlalchemy import Connection, select

from etl_ledger.events.model import TRIED_AGAIN, RunKey
from etl_ledger.events.step_checks import FAILED_CHECK
from etl_ledger.rules.record_state import RecordState
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.batch import WriteBatch
from etl_ledger.store.tables import bad_records, datasets

_MARK = f'"{TRIED_AGAIN}":'
_FAILED_CHECK = f'"{FAILED_CHECK}":'


def by_run(conn: Connection, new: WriteBatch) -> dict[RunKey, list[datetime]]:
    """Their times. Call it once the write batch's bad records have their states."""
    ignored = _ignored(conn, new) if new.rejects else set()
    times = defaultdict(list)
    for row, record_id in new.rejects:
        if (record_id in ignored or _MARK in row.attributes) and (
            row.disposition == "REJECTED" or _FAILED_CHECK in row.attributes
        ):
            times[row.job, row.run_id].append(row.occurred_at)
    return times


def _ignored(conn: Connection, new: WriteBatch) -> set[bytes]:
    d, b = datasets.c, bad_records.c
    ids = list({keys.dataset_id(group.job, group.dataset) for group in new.groups.values()})
    ignoring = set(conn.scalars(select(d.job).where(sql.one_of(conn, d.id, ids), d.ignored > 0)))
    if not ignoring:
        return set()
    seen = list({record_id for row, record_id in new.rejects if record_id and row.job in ignoring})
    query = select(b.id, b.state)  # not filtered here, so that the lookup is by id and not through the index on state
    found = (row for chunk in sql.chunks(seen) for row in conn.execute(query.where(sql.one_of(conn, b.id, chunk))))
    return {id_ for id_, state in found if state == RecordState.IGNORED}
