"""The console's pages."""

from fastapi import APIRouter, Request, Response

from etl_ledger.reports import dead_letters, explain, key_history, overview, period, row_values
from etl_ledger.store.ingest.records.bad_records import STATES
from etl_ledger.store.queries import find_jobs, find_records, find_rejects, find_runs
from etl_ledger.web.params import Cursor, Db, Period, Records, Rejects, RowId, Runs, Text, Zone
from etl_ledger.web.render import page

router = APIRouter(include_in_schema=False)


@router.get("/")
def overview_page(request: Request, db: Db, owner: Text = None, search: Text = None, cursor: Cursor = None) -> Response:
    with db.read() as conn:
        data, owners = overview.overview(conn, db.settings, owner, search, cursor), find_jobs.owners(conn)
    return page(request, "overview", owners=owners, **data)


@router.get("/job")
def job_page(request: Request, db: Db, name: str, cursor: Cursor = None) -> Response:
    with db.read() as conn:
        job = overview.job_details(conn, db.settings, name, cursor)
    return page(request, "job", job=job)


@router.get("/batch")
def batch_page(request: Request, db: Db, id: str, cursor: Cursor = None) -> Response:
    with db.read() as conn:
        data = overview.batch_details(conn, id, cursor)
    return page(request, "batch", **data)


@router.get("/runs")
def runs_page(request: Request, db: Db, wanted: Runs, cursor: Cursor = None) -> Response:
    with db.read() as conn:
        found, owners = find_runs.page(conn, wanted, cursor), find_jobs.owners(conn)
    runs = [explain.run_json(run) for run in found.items]
    return page(request, "runs", runs=runs, next=found.next, owners=owners, statuses=find_runs.STATUSES)


@router.get("/run")
def run_page(request: Request, db: Db, job: str, run_id: Text = None) -> Response:
    with db.read() as conn:
        data = explain.explain(conn, db.settings, job, run_id)
    return page(request, "run", **data)


@router.get("/rejects")
def rejects_page(request: Request, db: Db, wanted: Rejects, cursor: Cursor = None) -> Response:
    with db.read() as conn:
        found, total = find_rejects.page(conn, wanted, cursor), find_rejects.total(conn, wanted)
        owners = find_jobs.owners(conn)
    rejects = [row_values.reject_json(row) for row in found.items]
    return page(request, "rejects", rejects=rejects, next=found.next, total=total, owners=owners)


@router.get("/reject")
def reject_page(request: Request, db: Db, id: RowId) -> Response:
    with db.read() as conn:
        data = key_history.about_reject(conn, id)
    return page(request, "row", **data)


@router.get("/records")
def records_page(request: Request, db: Db, wanted: Records, cursor: Cursor = None) -> Response:
    with db.read() as conn:
        datasets, owners = find_records.totals(conn, wanted), find_jobs.owners(conn)
        found = find_records.page(conn, wanted, cursor)
    counted = not (wanted.key or wanted.source)  # the totals know nothing of either
    return page(
        request,
        "records",
        records=[row_values.record_json(row) for row in found.items],
        next=found.next,
        state=wanted.state,
        counts={state: sum(getattr(one, state) for one in datasets) if counted else None for state in STATES},
        datasets=[one for one in datasets if counted and getattr(one, wanted.state)],
        owners=owners,
    )


@router.get("/record")
def record_page(request: Request, db: Db, id: str) -> Response:
    with db.read() as conn:
        data = key_history.about_record(conn, id)
    return page(request, "row", **data)


@router.get("/report")
def report_page(request: Request, db: Db, wanted: Period, zone: Zone) -> Response:
    with db.read() as conn:
        data, owners = period.report(conn, wanted, zone), find_jobs.owners(conn)
    return page(request, "report", report=period.as_document(data, zone), owners=owners)


@router.get("/dead-letters")
def dead_letters_page(request: Request, db: Db, reason: Text = None, cursor: Cursor = None) -> Response:
    with db.read() as conn:
        data = dead_letters.listing(conn, reason, cursor)
    return page(request, "dead_letters", **data)


@router.get("/dead-letter")
def dead_letter_page(request: Request, db: Db, id: RowId) -> Response:
    with db.read() as conn:
        letter = dead_letters.one(conn, id)
    return page(request, "dead_letter", letter=letter, readable=dead_letters.readable)
