"""A reject or a bad record, with all that jobs and people have said about its key."""

from datetime import datetime
from typing import Any

from msgspec import UNSET, Struct, UnsetType
from sqlalchemy import Connection

from etl_ledger.errors import NotFound
from etl_ledger.events.model import RowError
from etl_ledger.reports import decided, formatting
from etl_ledger.reports.parsing import parse_record_id
from etl_ledger.store import keys
from etl_ledger.store.queries import find_corrections, find_records, find_rejects
from etl_ledger.store.queries.find_corrections import Correction
from etl_ledger.store.queries.find_rejects import NONE, RejectFilter
from etl_ledger.store.queries.results import BadRecord, StoredReject

# Each kind has its own limit, so that a key's many rejects push out nothing that people have said.
MAX_REJECTS = 30
MAX_DECISIONS = 200
MAX_CORRECTIONS = 30

_WORDS = decided.PAST | {"withdraw": "correction withdrawn"}  # by its action in the audit trail


class HistoryEntry(Struct, frozen=True):
    """`what` is rejected, flagged, resolved, ignored, unignored, reopened, assigned, unassigned, sent back or
    correction withdrawn.

    A job's entry has `run_id`, and a person's has `actor` and `note`. `checked` marks a run that checked the whole
    dataset, or the key's part of it, and no longer rejected the key.
    """

    at: datetime
    what: str
    run_id: str | UnsetType = UNSET
    reject_id: int | UnsetType = UNSET
    errors: list[RowError] | UnsetType = UNSET
    checked: bool | UnsetType = UNSET
    actor: str | UnsetType = UNSET
    note: str | UnsetType | None = UNSET
    assignee: str | UnsetType = UNSET
    correction: Correction | UnsetType = UNSET


class KeyHistory(Struct, frozen=True):
    """`reject` is null once it is purged, and `bad_record` for a row with no key. The history is newest first."""

    reject: StoredReject | None
    bad_record: BadRecord | None
    history: list[HistoryEntry]


def about_reject(conn: Connection, reject_id: int) -> KeyHistory:
    reject = find_rejects.get(conn, reject_id)
    if reject is None:
        raise NotFound(f"there is no reject {reject_id}; it may have been purged")
    record = find_records.get(conn, keys.record_id(reject.job, reject.dataset, reject.record_key))
    return KeyHistory(reject, record, _history(conn, record) if record else [])


def about_record(conn: Connection, id_: str) -> KeyHistory:
    record = find_records.get(conn, parse_record_id(id_))
    if record is None:
        raise NotFound("there is no such bad record; it may have been erased")
    place = find_records.latest_rejects(conn, [record]).get(record.id)
    return KeyHistory(find_rejects.get(conn, place[1], place[0]) if place else None, record, _history(conn, record))


def _history(conn: Connection, record: BadRecord) -> list[HistoryEntry]:
    wanted = RejectFilter(job=record.job, dataset=record.dataset or NONE, key=formatting.key_parts(record.record_key))
    rejects = find_rejects.newest_in_brief(conn, wanted, MAX_REJECTS)
    entries = [
        HistoryEntry(r.occurred_at, r.disposition.lower(), run_id=r.run_id, reject_id=r.id, errors=r.errors)
        for r in rejects
    ]
    for event in find_records.resolutions_of(conn, record, MAX_REJECTS):
        entries.append(HistoryEntry(event.at, "resolved", run_id=event.run_id))
    for one in find_records.decisions_on(conn, record.stored_id, list(_WORDS), MAX_DECISIONS):
        about: dict[str, Any] = {"run_id": one.run_id or UNSET, "assignee": one.assignee or UNSET}
        entries.append(HistoryEntry(one.at, _WORDS[one.action], actor=one.actor, note=one.note, **about))
    for sent in find_corrections.of_record(conn, record.stored_id, MAX_CORRECTIONS):
        entries.append(HistoryEntry(sent.at, "sent back", actor=sent.actor, note=sent.note, correction=sent))
    wrong_at: dict[datetime, str | None] = {entry.at: None for entry in entries if entry.what == "reopened"}
    wrong_at |= {min(r.occurred_at, record.last_seen_at): r.run_id for r in rejects}
    wrong_at[record.last_seen_at] = record.last_run_id  # that reject may have been purged
    for check in find_records.checks_that_resolved(conn, record, wrong_at):
        entries.append(HistoryEntry(check.at, "resolved", run_id=check.run_id, checked=True))
    return sorted(entries, key=lambda entry: entry.at, reverse=True)
