"""What people decide: to retire a job, or to resolve or ignore a bad record."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, select

from etl_ledger.errors import LedgerError
from etl_ledger.events.sanitize import clean_text
from etl_ledger.rules.incidents.model import Acknowledgement
from etl_ledger.rules.record_state import RecordState, state_of
from etl_ledger.store.admin import audit, outbox
from etl_ledger.store.admin.outbox import Verdict as Verdict
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.row_locks import save_rows
from etl_ledger.store.incidents import acknowledgements, review
from etl_ledger.store.ingest.records import key_types, states
from etl_ledger.store.ingest.records.datasets import lock_datasets
from etl_ledger.store.queries import find_records
from etl_ledger.store.queries.find_records import RecordFilter
from etl_ledger.store.rows import DatasetRow
from etl_ledger.store.tables import audit_log, datasets, jobs, record_rows
from etl_ledger.store.views import bad_records

Row = dict[str, Any]


def retire(db: Database, job: str, note: str | None, actor: str, *, now: datetime | None = None) -> None:
    """Close a job's incidents, and take it out of the metrics until it reports again. Its rows stay."""
    job, now = clean_text(job), now or datetime.now(UTC)
    with db.write() as conn:
        review.lock(conn)
        if not conn.execute(jobs.update().where(jobs.c.job == job).values(retired_at=now)).rowcount:
            raise LedgerError(f"there is no job {job!r}; `etl-ledger runs` lists the runs of each")
        audit.record(conn, actor, "retire", note, at=now, job=job)
        outbox.add(conn, outbox.Retired(now, clean_text(actor), job))
        dismiss_findings(conn, job, now)
    with db.write() as conn:
        review.lock(conn)
        review.review_jobs(conn, db.settings, [job], now)


def dismiss_findings(conn: Connection, job: str, until: datetime) -> None:
    """What went wrong before a job was retired stays quiet if the job comes back."""
    acknowledgements.add(conn, [Acknowledgement(job=job, run_id="", kind=None, through=until, at=until, actor=None)])
    review.review_soon(conn, [job])


def decide_records(db: Database, ids: Sequence[bytes], verdict: Verdict, note: str, actor: str) -> int:
    """Give one verdict on bad records, and say how many there were. If an id is unknown, nothing changes."""
    note = audit.required_note(note)
    c = bad_records.c
    with db.read() as conn:
        for chunk in sql.chunks(ids):
            if unknown := set(chunk) - set(conn.scalars(select(c.id).where(sql.one_of(conn, c.id, chunk)))):
                raise LedgerError(f"there is no bad record {min(unknown).hex()}; nothing was changed")
    return _decide(db, ids, verdict, note, actor)


def decide_matching(
    db: Database, wanted: RecordFilter, verdict: Verdict, note: str, actor: str, *, several: bool
) -> int:
    """Give one verdict on the open records that match, or on the ignored ones for `unignore`.

    More than one must be asked for with `several`, since a filter may be wider than its author thinks.
    """
    wanted = replace(wanted, state=RecordState.IGNORED if verdict == "unignore" else RecordState.OPEN)
    with db.read() as conn:
        first = find_records.page(conn, wanted, limit=1)
    if not first.items:
        raise LedgerError(f"no {wanted.state} bad record matches; `etl-ledger records` lists them")
    if first.next and not several:
        raise LedgerError("more than one record matches; add --all to change them all, or narrow the options")
    note = audit.required_note(note)
    pages = ([record.stored_id for record in page] for page in find_records.pages(db, wanted))
    return sum(_decide(db, ids, verdict, note, actor) for ids in pages)


def _decide(db: Database, ids: Sequence[bytes], verdict: Verdict, note: str, actor: str) -> int:
    decided = 0
    for chunk in sql.chunks(sorted(set(ids)), outbox.MAX_ITEMS):
        with db.write() as conn:
            rows, sets = lock_records(conn, chunk)
            now = datetime.now(UTC)
            for row in rows:
                if verdict == "resolve":  # even where the job's clock is ahead of ours
                    row["resolved_at"] = max(now, row["last_seen_at"] + timedelta(microseconds=1))
                set_state(row, sets, verdict)
            entries = [audit.entry(actor, verdict, note, at=now, job=row["job"], record_id=row["id"]) for row in rows]
            save_records(conn, rows, sets, entries)
            if rows:
                records = [(row["id"], row["resolved_at"]) for row in rows]
                outbox.add(
                    conn, outbox.RecordsDecided(now, clean_text(actor), verdict, records, _old_spellings(conn, chunk))
                )
            decided += len(rows)
    return decided


def _old_spellings(conn: Connection, ids: Sequence[bytes]) -> bool:
    query = select(record_rows.c.record_key).where(sql.one_of(conn, record_rows.c.id, ids))
    with conn.scalars(query, execution_options={"yield_per": 100}) as record_keys:
        return any(map(key_types.might_be_respelt, record_keys))


def lock_records(conn: Connection, ids: Sequence[bytes]) -> tuple[list[Row], Mapping[Any, DatasetRow]]:
    """Those of the bad records that exist, and their datasets."""
    c = bad_records.c
    these = sql.one_of(conn, c.id, ids)
    # A write batch may be changing them, so read them under the lock.
    names = conn.execute(select(c.job, c.dataset).where(these).distinct())
    sets = lock_datasets(conn, [(job, dataset) for job, dataset in names])
    query = select(c.id, c.job, c.dataset, c.state, c.part, c.last_seen_at, c.resolved_at).where(these)
    rows = [row for row in conn.execute(query) if (row.job, row.dataset) in sets]
    chunks = {(row.job, row.dataset, row.part) for row in rows}
    through = {chunk: states.checked_through(conn, sets[chunk[:2]], chunk[2]) for chunk in chunks}
    return [row._asdict() | {"checked_through": through[row.job, row.dataset, row.part]} for row in rows], sets


def set_state(row: Row, sets: Mapping[Any, DatasetRow], verdict: Verdict) -> None:
    totals = sets[row["job"], row["dataset"]]
    totals.count(row["state"], -1)
    derived = state_of(row["last_seen_at"], row["resolved_at"], row["checked_through"])
    row["state"] = "ignored" if verdict == "ignore" else derived
    totals.count(row["state"], 1)


def save_records(conn: Connection, rows: Sequence[Row], sets: Mapping[Any, DatasetRow], entries: Sequence[Row]) -> None:
    save_rows(conn, record_rows, rows, only=["state", "resolved_at"])
    save_rows(conn, datasets, sets.values())
    if entries:
        conn.execute(audit_log.insert(), entries)
