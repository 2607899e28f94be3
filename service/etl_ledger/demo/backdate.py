"""Store the generated history on a simulated clock, so that its incidents open, page and close when they would have."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import timedelta

from etl_ledger.events.model import Event, JobStatus
from etl_ledger.store.db.database import Database
from etl_ledger.store.incidents.review import review
from etl_ledger.store.ingest import offsets
from etl_ledger.store.ingest.batch import WriteBatch
from etl_ledger.store.ingest.runs import silence
from etl_ledger.store.ingest.write import write

# The watcher looks every few seconds. These few looks find the same incidents, and take less time.
_AFTER_FAILURE = [timedelta(seconds=seconds) for seconds in (1, 95, 105, 905, 915)]
_AFTER_LAST_EVENT = [timedelta(seconds=seconds) for seconds in (1, 10, 605, 615)]


def store(db: Database, events: Iterable[Event]) -> None:
    waiting = sorted(events, key=lambda event: event.occurred_at)
    failures = [e.occurred_at for e in waiting if isinstance(e, JobStatus) and e.status == "FAILED" and not e.step]
    looks = [failed_at + wait for failed_at in failures for wait in _AFTER_FAILURE]
    looks += [waiting[-1].occurred_at + wait for wait in _AFTER_LAST_EVENT]
    partitions = [(topic, 0) for topic in db.settings.topics]
    with db.write() as conn:  # the embedded broker's topics are empty, and have no ids
        offsets.resume(conn, dict.fromkeys(partitions, offsets.Log(None, 0, shorter=False, committed=None)))
    for moment in sorted(looks):
        if count := bisect_right(waiting, moment, key=lambda event: event.occurred_at):
            write(db, WriteBatch.of(waiting[:count]))
            del waiting[:count]
        with db.write() as conn:
            offsets.mark_read(conn, dict.fromkeys(partitions, (None, 0, moment)))
        silence.mark_lost(db)
        review(db, moment)
