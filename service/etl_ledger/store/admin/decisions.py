"""What people decide: to acknowledge a failure, retire a job, or resolve or ignore a bad record."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, Text, cast, select

from etl_ledger.errors import LedgerError
from etl_ledger.events.sanitize import clean_text
from etl_ledger.rules.record_state import RecordState, state_of
from etl_ledger.rules.statuses import OUTCOMES
from etl_ledger.store.admin import audit, outbox
from etl_ledger.store.admin.outbox import Verdict as Verdict
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.row_locks import save_rows
from etl_ledger.store.ingest.records import key_types
from etl_ledger.store.ingest.records.bad_records import lock_datasets
from etl_ledger.store.queries import find_records
from etl_ledger.store.queries.find_records import RecordFilter
from etl_ledger.store.rows import DatasetRow
from etl_ledger.store.tables import audit_log, bad_records, datasets, job_control, jobs

Row = dict[str, Any]


def _required_note(note: str) -> str:
    if not note.strip():
        raise LedgerError("give a note that says why, for whoever looks next")
    return clean_text(note.strip())


def acknowledge(db: Database, job: str, run_id: str | None, note: str, actor: str) -> str:
    """Clear the alerts of a run, by default the job's last, and keep its status. Gives the run's id."""
    note, job, run_id = _required_note(note), clean_text(job), run_id and clean_text(run_id)
    c = job_control.c
    last_run = select(jobs.c.last_run).where(jobs.c.job == job).scalar_subquery()
    with db.write() as conn:
        query = select(c.run_id, c.status, c.attempt_since, c.last_event_at)
        query = query.where(c.job == job, c.run_id == run_id if run_id else c.id == last_run)
        run = conn.execute(query.with_for_update()).first()
        if run is None:
            which = f"run {run_id!r}" if run_id else "run that has ended"
            raise LedgerError(f"job {job!r} has no {which}; `etl-ledger runs` lists the runs")
        # A run that succeeded may be over its reject limit, or out of balance.
        if run.status not in OUTCOMES:
            raise LedgerError(f"run {run.run_id!r} is {run.status}, and raises no alert to acknowledge")
        silent_since = run.last_event_at if run.status == "LOST" else None
        now = datetime.now(UTC)
        decision = outbox.Acknowledged(now, clean_text(actor), job, run.run_id, run.attempt_since, silent_since)
        mark_acknowledged(conn, decision, note)
        audit.record(conn, actor, "acknowledge", note, at=now, job=job, run_id=run.run_id)
        outbox.add(conn, decision)
    return str(run.run_id)


def mark_acknowledged(conn: Connection, decision: outbox.Acknowledged, note: str) -> None:
    values = {"acknowledged_at": decision.at, "acknowledged_by": decision.actor, "acknowledged_note": note}
    conn.execute(job_control.update().filter_by(job=decision.job, run_id=decision.run_id).values(values))


def retire(db: Database, job: str, note: str | None, actor: str) -> None:
    """Take a job out of the metrics until it reports again. Its rows stay."""
    job = clean_text(job)
    with db.write() as conn:
        now = datetime.now(UTC)
        if not conn.execute(jobs.update().where(jobs.c.job == job).values(retired_at=now)).rowcount:
            raise LedgerError(f"there is no job {job!r}; `etl-ledger runs` lists the runs of each")
        audit.record(conn, actor, "retire", note, at=now, job=job)
        outbox.add(conn, outbox.Retired(now, clean_text(actor), job))


def decide_records(db: Database, ids: Sequence[bytes], verdict: Verdict, note: str, actor: str) -> int:
    """Give one verdict on bad records, and say how many there were. If an id is unknown, nothing changes."""
    note = _required_note(note)
    c = bad_records.c
    with db.read() as conn:
        for part in sql.chunks(ids):
            if unknown := set(part) - set(conn.scalars(select(c.id).where(sql.one_of(conn, c.id, part)))):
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
    note = _required_note(note)
    pages = ([record.stored_id for record in page] for page in find_records.pages(db, wanted))
    return sum(_decide(db, ids, verdict, note, actor) for ids in pages)


def _decide(db: Database, ids: Sequence[bytes], verdict: Verdict, note: str, actor: str) -> int:
    decided = 0
    for part in sql.chunks(sorted(set(ids)), outbox.MAX_ITEMS):
        with db.write() as conn:
            rows, sets = lock_records(conn, part)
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
                    conn, outbox.RecordsDecided(now, clean_text(actor), verdict, records, _old_spellings(conn, part))
                )
            decided += len(rows)
    return decided


def _old_spellings(conn: Connection, ids: Sequence[bytes]) -> bool:
    query = select(cast(bad_records.c.record_key, Text)).where(sql.one_of(conn, bad_records.c.id, ids))
    with conn.scalars(query, execution_options={"yield_per": 100}) as record_keys:
        return any(map(key_types.might_be_respelt, record_keys))


def lock_records(conn: Connection, ids: Sequence[bytes]) -> tuple[list[Row], Mapping[Any, DatasetRow]]:
    """Those of the bad records that exist, and their datasets."""
    c = bad_records.c
    these = sql.one_of(conn, c.id, ids)
    # A write batch deletes and writes again the records that it changes, so read them under the lock.
    names = conn.execute(select(c.job, c.dataset).where(these).distinct())
    sets = lock_datasets(conn, [(job, dataset) for job, dataset in names])
    query = select(c.id, c.job, c.dataset, c.state, c.last_seen_at, c.resolved_at).where(these)
    return [dict(row) for row in conn.execute(query).mappings() if (row["job"], row["dataset"]) in sets], sets


def set_state(row: Row, sets: Mapping[Any, DatasetRow], verdict: Verdict) -> None:
    totals = sets[row["job"], row["dataset"]]
    totals.count(row["state"], -1)
    derived = state_of(row["last_seen_at"], row["resolved_at"], totals.checked_through)
    row["state"] = "ignored" if verdict == "ignore" else derived
    totals.count(row["state"], 1)


def save_records(conn: Connection, rows: Sequence[Row], sets: Mapping[Any, DatasetRow], entries: Sequence[Row]) -> None:
    save_rows(conn, bad_records, rows, only=["state", "resolved_at"])
    save_rows(conn, datasets, sets.values())
    if entries:
        conn.execute(audit_log.insert(), entries)
