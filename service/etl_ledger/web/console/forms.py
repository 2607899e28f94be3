"""What the console's forms post to. Each leads back to a page, so that reloading repeats nothing."""

from collections.abc import Callable
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Response
from pydantic import Field
from sqlalchemy import Connection

from etl_ledger.consumer.dead_letters import retry_each
from etl_ledger.errors import LedgerError
from etl_ledger.store.admin import acknowledging, audit
from etl_ledger.store.db.database import Database
from etl_ledger.store.queries import find_incidents
from etl_ledger.store.queries.paging import MAX_ID
from etl_ledger.web.filters import Actor, Db, RowId
from etl_ledger.web.render import link, redirect_back

router = APIRouter(include_in_schema=False)


Given = Annotated[str, Form()]
Note = Annotated[str, Form(max_length=2000)]
Seen = Annotated[int, Form(ge=0, le=MAX_ID)]  # a form without it has shown no finding


def _acknowledge(
    db: Database, actor: str, note: str, back: str, close: Callable[[], str], newer: Callable[[Connection], list[int]]
) -> Response:
    """The page that follows leads to whatever has gone wrong since the form was shown. `close` names its notice."""
    audit.required_note(note)
    try:
        done = close()
    except LedgerError:
        with db.read() as conn:
            if not (ids := newer(conn)):
                raise
        acknowledging.add_note(db, ids[0], note, actor)  # the note is not lost
        return redirect_back(f"{back}&{urlencode({'newer': ids}, doseq=True)}", "changed")
    with db.read() as conn:
        ids = newer(conn)
    return redirect_back(f"{back}&{urlencode({'newer': ids}, doseq=True)}".rstrip("&"), done)


@router.post("/run/acknowledge")
def acknowledge_run(db: Db, actor: Actor, job: str, run_id: str, seen: Seen = 0, note: Note = "") -> Response:
    def close() -> str:
        acknowledging.acknowledge_run(db, job, run_id, note, actor, seen=seen)
        return "acknowledge"

    back = link("/run", job=job, run_id=run_id)
    return _acknowledge(
        db, actor, note, back, close, lambda conn: find_incidents.newer_than_run(conn, job, run_id, seen)
    )


@router.post("/incident/acknowledge")
def acknowledge_incident(db: Db, actor: Actor, id: RowId, seen: Seen = 0, note: Note = "") -> Response:
    def close() -> str:
        return "acknowledge" if acknowledging.acknowledge_incident(db, id, note, actor, seen=seen) else "closed"

    back = link("/incident", id=id)
    return _acknowledge(db, actor, note, back, close, lambda conn: find_incidents.newer_than_incident(conn, id, seen))


@router.post("/incident/note")
def add_note(db: Db, actor: Actor, id: RowId, note: Note = "") -> Response:
    acknowledging.add_note(db, id, note, actor)
    return redirect_back(link("/incident", id=id), "note")


@router.post("/dead-letters/retry")
def retry(
    db: Db, actor: Actor, id: Annotated[list[Annotated[int, Field(ge=1, le=MAX_ID)]] | None, Form()] = None
) -> Response:
    if not id:
        raise LedgerError("tick at least one dead letter")
    failed = [id_ for id_, fault in retry_each(db, id, actor) if fault]
    if not failed:
        return redirect_back("/dead-letters", "stored", len(id))
    return redirect_back(
        link("/dead-letter", id=failed) if len(id) == 1 else "/dead-letters", "unreadable", len(failed)
    )
