"""The rejects that count towards no limit: those of ignored keys, and of rows that a load only tried again."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

from etl_ledger.events.model import TRIED_AGAIN, RunKey
from etl_ledger.events.step_checks import FAILED_CHECK
from etl_ledger.store.ingest.batch import WriteBatch

_MARK = f'"{TRIED_AGAIN}":'
_FAILED_CHECK = f'"{FAILED_CHECK}":'


def by_run(new: WriteBatch, ignored: Collection[bytes]) -> dict[RunKey, list[datetime]]:
    """Their times. `ignored` has the ids of the write batch's records that are."""
    times = defaultdict(list)
    for row, record_id in new.rejects:
        attributes = row.attributes or ""
        excused = record_id in ignored or _MARK in attributes
        if excused and (row.origin.disposition == "REJECTED" or _FAILED_CHECK in attributes):
            times[row.job, row.run_id].append(row.occurred_at)
    return times
