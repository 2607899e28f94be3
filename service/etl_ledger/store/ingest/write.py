"""The one transaction that stores a batch."""

from collections import Counter

from sqlalchemy import Connection

from etl_ledger.store import tables
from etl_ledger.store.admin import purge_filter, removal_lock, restore
from etl_ledger.store.admin.erase import incoming
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Conflict, Database, Refused
from etl_ledger.store.ingest import connect_repeats, counts, dead_letters, event_log, jobs, offsets
from etl_ledger.store.ingest.batch import WriteBatch
from etl_ledger.store.ingest.records import bad_records, excused, respell, respell_stored
from etl_ledger.store.ingest.runs import attempts, control, ended_parents

Outcomes = Counter[str]  # events by what became of them: stored, duplicate, expired, dead_letter

_UNIQUE_VIOLATION = "23505"
_TRIES = 6
_USUAL_TABLES = [name for name in tables.metadata.tables if not name.startswith(("dead_letter", "audit_log"))]


def write(db: Database, batch: WriteBatch, *, expect_repeats: bool = False) -> Outcomes:
    """Store all of the batch or none of it. Raises Unavailable, Refused or offsets.DatabaseBehindKafka.

    Repeats are rare, so rejects are first copied in as if all were new, which is the faster way by far.
    `expect_repeats` skips that try, and changes nothing else.
    """
    all_new = db.postgres and not expect_repeats
    tries = _TRIES
    while True:
        try:
            with db.write() as conn:
                return _store(db, conn, batch, all_new)
        except Refused as refused:
            if not (all_new and refused.code == _UNIQUE_VIOLATION):
                raise
        except Conflict:
            if not (tries := tries - 1):
                raise
        all_new = False


def _store(db: Database, conn: Connection, batch: WriteBatch, all_new: bool) -> Outcomes:
    """Every writer takes its locks in this order: runs, jobs, datasets, offsets."""
    sql.give_way_to_restore(conn, _USUAL_TABLES)
    outcomes: Outcomes = Counter()
    if len(batch):
        # 1. Leave out what a purge has removed, and blank what has been erased. Neither can start meanwhile.
        removal_lock.block_removals(conn)
        fresh = purge_filter.without_expired(conn, batch)
        fresh, holds_erased_key = incoming.without_erased_keys(conn, fresh)
        fresh, respellings = respell.in_batch(conn, fresh)

        # 2. Add the events that are not there yet. Only those count from here on.
        new = event_log.append(conn, connect_repeats.without_repeats(conn, fresh), all_new)
        tallies = counts.tally(new)

        # 3. Derive, under each row's lock: runs, then jobs and their totals, then bad records.
        changes = control.update(conn, new, tallies)
        ended_parents.note(conn, changes)
        job_rows = jobs.update(conn, changes, db.settings.max_jobs)
        overflow = {job for job, row in job_rows.items() if row.overflow}
        counts.add(conn, tallies, overflow, db.settings.max_reject_series)
        bad_records.update(conn, new, changes)
        respell_stored.merge_records(conn, respellings)

        # 4. Apply what people had decided about these runs, jobs and records before a restore.
        touched = [change.after.key for change in changes]
        restore.apply_waiting(conn, new, touched, {old_id: one.new_id for old_id, one in respellings.items()})

        # 5. Keep each attempt of those runs, for the watcher to judge.
        attempts.update(conn, changes, job_rows, excused.by_run(conn, new))

        # 6. Keep what could not be read.
        letters = dead_letters.add(conn, fresh.letters, batch.received_at, holds_erased_key)
        outcomes.update(
            stored=len(new),
            dead_letter=letters,
            expired=len(batch) - len(fresh),
            duplicate=len(fresh) - len(new) - letters,
        )

    respell_stored.move_events(conn)

    # 7. Record how far Kafka has been read, unless the database has lost what came before.
    offsets.advance(conn, batch.ranges)
    return +outcomes
