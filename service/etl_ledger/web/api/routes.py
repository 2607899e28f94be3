"""The JSON API. Each page of the console has a call here that gives the same data."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Response
from pydantic import AfterValidator, BaseModel, Field

from etl_ledger.consumer.dead_letters import retry_each
from etl_ledger.events.validity import clean_text
from etl_ledger.reports import dead_letters, document, explain, export, overview, period, rows
from etl_ledger.store.admin import decisions
from etl_ledger.store.queries import find_records, find_rejects, find_runs
from etl_ledger.store.queries.paging import MAX_ID, PAGE_SIZE
from etl_ledger.web.params import (
    Actor,
    Cursor,
    Db,
    Limit,
    Period,
    Records,
    Rejects,
    RowId,
    Runs,
    Text,
    Zone,
    only_known,
)
from etl_ledger.web.render import Download, as_json

router = APIRouter(prefix="/api/v1", dependencies=[Depends(only_known)])

Clean = Annotated[str, Field(max_length=2000), AfterValidator(clean_text)]


class Acknowledgement(BaseModel):
    job: Clean
    run_id: Clean | None = None
    note: Clean


class Decision(BaseModel):
    ids: list[str] = Field(min_length=1, max_length=10_000)
    verdict: decisions.Verdict
    note: Clean


class Retry(BaseModel):
    ids: list[Annotated[int, Field(ge=1, le=MAX_ID)]] = Field(min_length=1, max_length=1000)


@router.get("/overview", tags=["runs"])
def get_overview(db: Db, owner: Text = None, search: Text = None, cursor: Cursor = None) -> Response:
    """What needs attention, and each job with its recent runs."""
    with db.read() as conn:
        return as_json(overview.overview(conn, db.settings, owner, search, cursor))


@router.get("/job", tags=["runs"])
def get_job(db: Db, name: str, cursor: Cursor = None) -> Response:
    """A job's runs, and its rejects for each batch by step and by code."""
    with db.read() as conn:
        return as_json(overview.job(conn, db.settings, name, cursor))


@router.get("/batch", tags=["runs"])
def get_batch(db: Db, id: str, cursor: Cursor = None) -> Response:
    """A batch's totals, and its runs in order."""
    with db.read() as conn:
        return as_json(overview.batch(conn, id, cursor))


@router.get("/runs", tags=["runs"])
def list_runs(db: Db, wanted: Runs, cursor: Cursor = None, limit: Limit = PAGE_SIZE) -> Response:
    """Runs, the last heard from first."""
    with db.read() as conn:
        found = find_runs.page(conn, wanted, cursor, limit)
    return as_json({"items": [explain.run_json(run) for run in found.items], "next": found.next})


@router.get("/run", tags=["runs"])
def explain_run(db: Db, job: str, run_id: Text = None) -> Response:
    """Why a run ended as it did. With no run_id, the job's last run."""
    with db.read() as conn:
        return as_json(explain.explain(conn, db.settings, job, run_id))


@router.post("/run/acknowledge", tags=["runs"])
def acknowledge_run(db: Db, actor: Actor, body: Acknowledgement) -> Response:
    """Clear a run's alerts. It keeps its status."""
    return as_json({"job": body.job, "run_id": decisions.acknowledge(db, body.job, body.run_id, body.note, actor)})


@router.get("/report", tags=["runs"])
def get_report(db: Db, wanted: Period, zone: Zone, format: Literal["json", document.Format] = "json") -> Response:
    """The report of a day (by default today), a period or a batch."""
    with db.read() as conn:
        data = period.report(conn, wanted, zone)
    if format == "json":
        return as_json(data)
    text = document.render(period.as_document(data, zone), format)
    return Download((part.encode() for part in [text]), "report", {"text": "txt", "markdown": "md"}.get(format, format))


@router.get("/rejects", tags=["rejects"])
def list_rejects(db: Db, wanted: Rejects, cursor: Cursor = None, limit: Limit = PAGE_SIZE) -> Response:
    """Rejects, newest first. `total` is null where it would take counting them."""
    with db.read() as conn:
        found, total = find_rejects.page(conn, wanted, cursor, limit), find_rejects.total(conn, wanted)
    return as_json({"items": [rows.reject_json(row) for row in found.items], "next": found.next, "total": total})


@router.get("/rejects/export", tags=["rejects"])
def export_rejects(db: Db, wanted: Rejects, format: export.Format = "csv") -> Response:
    """Every matching reject, as a file."""
    return Download(export.of_rejects(db, wanted, format), "rejects", format.removesuffix("-exact"))


@router.get("/reject", tags=["rejects"])
def get_reject(db: Db, id: RowId) -> Response:
    """A reject, with its key's bad record and history."""
    with db.read() as conn:
        return as_json(rows.about_reject(conn, id))


@router.get("/records", tags=["bad records"])
def list_records(db: Db, wanted: Records, cursor: Cursor = None, limit: Limit = PAGE_SIZE) -> Response:
    """Bad records by job and dataset, the last seen first."""
    with db.read() as conn:
        found = find_records.page(conn, wanted, cursor, limit)
    return as_json({"items": [rows.record_json(row) for row in found.items], "next": found.next})


@router.get("/records/export", tags=["bad records"])
def export_records(db: Db, wanted: Records, format: export.Format = "csv") -> Response:
    """Every matching bad record with its latest row, as a file."""
    return Download(export.of_records(db, wanted, format), "bad-records", format.removesuffix("-exact"))


@router.post("/records/decide", tags=["bad records"])
def decide_records(db: Db, actor: Actor, body: Decision) -> Response:
    """Resolve or ignore bad records, or stop ignoring them. `decided` counts those that exist."""
    ids = [rows.record_id(id_) for id_ in body.ids]
    return as_json({"decided": decisions.decide_records(db, ids, body.verdict, body.note, actor)})


@router.get("/record", tags=["bad records"])
def get_record(db: Db, id: str) -> Response:
    """A bad record, with its latest reject and its history."""
    with db.read() as conn:
        return as_json(rows.about_record(conn, id))


@router.get("/datasets", tags=["bad records"])
def list_datasets(db: Db, job: Text = None, owner: Text = None, dataset: Text = None) -> Response:
    """Each dataset's bad records, counted by state."""
    with db.read() as conn:
        found = find_records.totals(conn, find_records.RecordFilter(job=job, owner=owner, dataset=dataset))
    return as_json({"items": [{name: value for name, value in row._asdict().items() if name != "id"} for row in found]})


@router.get("/dead-letters", tags=["dead letters"])
def list_dead_letters(db: Db, reason: Text = None, cursor: Cursor = None, limit: Limit = PAGE_SIZE) -> Response:
    """Messages that could not be read, newest first."""
    with db.read() as conn:
        return as_json(dead_letters.listing(conn, reason, cursor, limit))


@router.get("/dead-letter", tags=["dead letters"])
def get_dead_letter(db: Db, id: RowId) -> Response:
    """One message, with its bytes in base64."""
    with db.read() as conn:
        return as_json(dead_letters.one(conn, id))


@router.post("/dead-letters/retry", tags=["dead letters"])
def retry_dead_letters(db: Db, actor: Actor, body: Retry) -> Response:
    """Read messages again. Each that is stored now is removed."""
    tried = retry_each(db, dict.fromkeys(body.ids), actor)
    return as_json(
        {"items": [{"id": id_, "stored": not fault, "detail": fault and str(fault)} for id_, fault in tried]}
    )
