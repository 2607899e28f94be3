"""The trail of what people have changed."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection

from etl_ledger.events.sanitize import clean_text
from etl_ledger.store.tables import audit_log


def entry(actor: str, action: str, note: str | None = None, **about: Any) -> dict[str, Any]:
    when = datetime.now(UTC)
    return {"at": when, "actor": clean_text(actor), "action": action, "note": note and clean_text(note), **about}


def record(conn: Connection, actor: str, action: str, note: str | None = None, **about: Any) -> None:
    """`about` is the job, run_id or record_id that was changed."""
    conn.execute(audit_log.insert(), entry(actor, action, note, **about))
