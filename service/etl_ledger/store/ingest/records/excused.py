"""The rejects that count towards no limit: of ignored keys and causes, and of rows that a load only tried again."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime

from etl_ledger.events.model import TRIED_AGAIN, RunKey
from etl_ledger.events.step_checks import FAILED_CHECK
from etl_ledger.rules.causes import Ignored, quiet_until
from etl_ledger.store.ingest.batch import WriteBatch

_MARK = f'"{TRIED_AGAIN}":'
_FAILED_CHECK = f'"{FAILED_CHECK}":'


def by_run(new: WriteBatch, ignored: Collection[bytes], causes: Sequence[Ignored]) -> dict[RunKey, list[datetime]]:
    """Their times. `ignored` has the ids of the write batch's records that a person has ignored.

    A cause goes by the reject's own time, so that one which is read again after a restore is still excused.
    """
    groups = new.groups.items() if causes else ()
    quiet = {id_: until for id_, one in groups if (until := quiet_until(causes, one.job, one.dataset, one.causes))}
    times = defaultdict(list)
    for row, record_id in new.rejects:
        attributes = row.attributes or ""
        excused = record_id in ignored or _MARK in attributes
        if quiet and (until := quiet.get(row.origin.group_id)) and row.occurred_at < until:
            excused = True
        if excused and (row.origin.disposition == "REJECTED" or _FAILED_CHECK in attributes):
            times[row.job, row.run_id].append(row.occurred_at)
    return times
