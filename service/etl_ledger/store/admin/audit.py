"""The trail of what people have changed."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection

from etl_ledger.errors import LedgerError
from etl_ledger.events.sanitize import clean_text
from etl_ledger.store.tables import audit_log


def required_note(note: str) -> str:
    if not note.strip():
        raise LedgerError("give a note that says why, for whoever looks next")
    return clean_text(note.strip())


def entry(actor: str, action: str, note: str | None = None, **about: Any) -> dict[str, Any]:
    when = datetime.now(UTC)
    return {"at": when, "actor": clean_text(actor), "action": action, "note": note and clean_text(note), **about}


def record(conn: Connection, actor: str, action: str, note: str | None = None, **about: Any) -> None:
    """`about` is the job, run_id, record_id or incident_id that was changed."""
    conn.execute(audit_log.insert(), entry(actor, action, note, **about))
