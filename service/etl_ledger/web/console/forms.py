"""What the console's forms post to. Each leads back to a page, so that reloading repeats nothing."""

from typing import Annotated

from fastapi import APIRouter, Form, Response
from pydantic import Field

from etl_ledger.consumer.dead_letters import retry_each
from etl_ledger.errors import LedgerError
from etl_ledger.reports.parsing import parse_record_id
from etl_ledger.store.admin import acknowledging, decisions
from etl_ledger.store.queries.paging import MAX_ID
from etl_ledger.web.params import Actor, Db
from etl_ledger.web.render import link, redirect_back

router = APIRouter(include_in_schema=False)


Given = Annotated[str, Form()]
Note = Annotated[str, Form(max_length=2000)]


@router.post("/run/acknowledge")
def acknowledge(db: Db, actor: Actor, job: str, run_id: str, note: Note = "") -> Response:
    acknowledging.acknowledge_run(db, job, run_id, note, actor)
    return redirect_back(link("/run", job=job, run_id=run_id), "acknowledge")


@router.post("/records/decide")
def decide(
    db: Db,
    actor: Actor,
    verdict: Annotated[decisions.Verdict, Form()],
    id: Annotated[list[str] | None, Form()] = None,
    note: Note = "",
    back: Given = "/records",
) -> Response:
    if not id:
        raise LedgerError("tick at least one record")
    return redirect_back(
        back, verdict, decisions.decide_records(db, list(map(parse_record_id, id)), verdict, note, actor)
    )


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
