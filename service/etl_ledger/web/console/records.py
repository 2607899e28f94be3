"""The pages of bad records and of one row, and the decisions that they post."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, Query, Request, Response
from msgspec.structs import asdict

from etl_ledger.errors import LedgerError
from etl_ledger.reports import key_history
from etl_ledger.reports.parsing import parse_record_id
from etl_ledger.rules.record_state import RecordState
from etl_ledger.store.admin import decisions
from etl_ledger.store.queries import find_jobs, find_records
from etl_ledger.store.queries.find_records import RecordFilter
from etl_ledger.web.console.forms import Given, Note
from etl_ledger.web.filters import (
    Actor,
    Cursor,
    Db,
    RowId,
)
from etl_ledger.web.record_filter import RecordParams
from etl_ledger.web.render import page, redirect_back

router = APIRouter(include_in_schema=False)


async def _records(given: Annotated[RecordParams, Query()]) -> RecordFilter:
    return given.as_filter()


Records = Annotated[RecordFilter, Depends(_records)]


@router.get("/reject")
def reject_page(request: Request, db: Db, id: RowId) -> Response:
    with db.read() as conn:
        data = key_history.about_reject(conn, id)
    return page(request, "row", **asdict(data))


@router.get("/records")
def records_page(request: Request, db: Db, wanted: Records, cursor: Cursor = None) -> Response:
    with db.read() as conn:
        datasets, owners = find_records.totals(conn, wanted), find_jobs.owners(conn)
        found = find_records.page(conn, wanted, cursor)
    counted = wanted.takes_whole_datasets
    return page(
        request,
        "records",
        records=found.items,
        next=found.next,
        state=wanted.state,
        counts={state: sum(one.count(state) for one in datasets) if counted else None for state in RecordState},
        datasets=[one for one in datasets if counted and one.count(wanted.state)],
        owners=owners,
    )


@router.get("/record")
def record_page(request: Request, db: Db, id: str) -> Response:
    with db.read() as conn:
        data = key_history.about_record(conn, id)
    return page(request, "row", **asdict(data))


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
