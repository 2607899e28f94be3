"""Rejects and bad records as the API gives them, and the history of a key."""

from collections.abc import Mapping
from typing import Any

import msgspec
from sqlalchemy import Connection

from etl_ledger.errors import LedgerError
from etl_ledger.events.codec.json_form import Number
from etl_ledger.reports import formatting
from etl_ledger.store import keys
from etl_ledger.store.queries import find_records, find_rejects
from etl_ledger.store.queries.find_rejects import NONE, RejectFilter
from etl_ledger.store.queries.find_runs import NotFound

HISTORY = 30

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_text = msgspec.json.Decoder(str).decode


def reject_json(row: Any) -> dict[str, Any]:
    """`record` is as it was sent, column order and number spelling included, but on one line."""
    record = row.record and msgspec.Raw(row.record.replace("\n", " ").replace("\r", " "))
    return {**row._asdict(), "record": record}


def record_json(row: Any) -> dict[str, Any]:
    shown = {name: value for name, value in row._asdict().items() if name not in ("dataset_id", "last_event_id")}
    return shown | {"id": row.id.hex()}


def record_id(text: str) -> bytes:
    try:
        if len(found := bytes.fromhex(text)) == 16:
            return found
    except ValueError:
        pass
    raise LedgerError("a bad record's id is 32 hexadecimal digits; `etl-ledger records` lists them")


def column_names(record: str | msgspec.Raw) -> list[str]:
    return list(_fields(record))


def columns(record: str | msgspec.Raw) -> dict[str, str | None]:
    """Each value as text: a string as itself, and anything else as it was spelt. A number is a `Number`."""
    found: dict[str, str | None] = {}
    for name, raw in _fields(record).items():
        spelt = bytes(raw)
        if spelt[0] == ord('"'):
            found[name] = _text(spelt)
        elif spelt[0] in b"-0123456789":
            found[name] = Number(spelt.decode())
        else:
            found[name] = None if spelt == b"null" else spelt.decode()
    return found


def raw_text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="backslashreplace")


def is_erased(reject: Mapping[str, Any]) -> bool:
    return reject["attributes"].get("erased") == "true" and not reject["record_key"]


def label(reject: Mapping[str, Any]) -> str:
    """What to call a reject: its key, or else the start of its row."""
    if is_erased(reject):
        return "(erased)"
    row = bytes(reject["record"]) if reject["record"] else reject["raw"]
    return formatting.brief(formatting.key_text(reject["record_key"]) or raw_text(row and row[:400]), 80) or "(no row)"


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
