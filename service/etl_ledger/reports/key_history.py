"""A reject or a bad record, with all that jobs and people have said about its key."""

from typing import Any

from sqlalchemy import Connection

from etl_ledger.reports import formatting
from etl_ledger.reports.row_values import record_id, record_json, reject_json
from etl_ledger.store import keys
from etl_ledger.store.queries import find_records, find_rejects
from etl_ledger.store.queries.find_rejects import NONE, RejectFilter
from etl_ledger.store.queries.not_found import NotFound

HISTORY = 30


def about_reject(conn: Connection, reject_id: int) -> dict[str, Any]:
    reject = find_rejects.get(conn, reject_id)
    if reject is None:
        raise NotFound(f"there is no reject {reject_id}; it may have been purged")
    return _about(conn, reject, find_records.get(conn, keys.record_id(reject.job, reject.dataset, reject.record_key)))


def about_record(conn: Connection, id_: str) -> dict[str, Any]:
    record = find_records.get(conn, record_id(id_))
    if record is None:
        raise NotFound("there is no such bad record; it may have been erased")
    reject_id = find_records.latest_reject_ids(conn, [record]).get(record.id)
    return _about(conn, reject_id and find_rejects.get(conn, reject_id), record)


def _about(conn: Connection, reject: Any, record: Any) -> dict[str, Any]:
    return {
        "reject": reject and reject_json(reject),
        "bad_record": record and record_json(record),
        "history": _history(conn, record) if record else [],
    }


def _history(conn: Connection, record: Any) -> list[dict[str, Any]]:
    """What jobs and people have said of the key, newest first."""
    key = record.record_key
    wanted = RejectFilter(job=record.job, dataset=record.dataset or NONE, key=formatting.key_parts(key))
    entries = [
        {"at": r.occurred_at, "what": r.disposition.lower(), "run_id": r.run_id, "reject_id": r.id, "errors": r.errors}
        for r in find_rejects.newest_in_brief(conn, wanted, HISTORY)
    ]
    for event in find_records.resolutions_of(conn, record.job, record.dataset, key, HISTORY):
        entries.append({"at": event.occurred_at, "what": "resolved", "run_id": event.run_id})
    if check := find_records.check_that_resolved(conn, record):
        entries.append({"at": check.checked_from, "what": "resolved", "run_id": check.run_id, "checked": True})
    for entry in find_records.decisions_on(conn, record.id, HISTORY):
        what = entry.action.removesuffix("e") + "ed"
        entries.append({"at": entry.at, "what": what, "actor": entry.actor, "note": entry.note})
    return sorted(entries, key=lambda entry: entry["at"], reverse=True)[:HISTORY]
