"""The API's calls on bad records."""

from typing import Annotated

from fastapi import APIRouter, Query
from msgspec import Struct
from pydantic import BaseModel, Field

from etl_ledger.reports import export, key_history
from etl_ledger.reports.parsing import parse_record_id
from etl_ledger.store.admin import decisions
from etl_ledger.store.queries import find_records
from etl_ledger.store.queries.paging import Page
from etl_ledger.store.queries.results import (
    BadRecord,
    Dataset,
)
from etl_ledger.web.api.answers import route
from etl_ledger.web.api.query_models import Exported, Paged, Strict
from etl_ledger.web.filters import Actor, Clean, Db, Text
from etl_ledger.web.record_filter import RecordParams
from etl_ledger.web.render import EXPORT_TYPES, Download

router = APIRouter(prefix="/api/v1")


class RecordsQuery(RecordParams, Paged):
    pass


class ExportQuery(RecordParams, Exported):
    pass


class RecordQuery(Strict):
    id: str


class DatasetsQuery(Strict):
    job: Text = None
    owner: Text = None
    dataset: Text = None


class Decision(BaseModel):
    ids: list[str] = Field(min_length=1, max_length=10_000)
    verdict: decisions.Verdict
    note: Clean


class Decided(Struct, frozen=True):
    decided: int


class Datasets(Struct, frozen=True):
    items: list[Dataset]


@route(router, "GET", "/records", "bad records")
def list_records(db: Db, given: Annotated[RecordsQuery, Query()]) -> Page[BadRecord]:
    """Bad records by job and dataset, the last seen first."""
    with db.read() as conn:
        return find_records.page(conn, given.as_filter(), given.cursor, given.limit)


@route(router, "GET", "/records/export", "bad records", files=EXPORT_TYPES)
def export_records(db: Db, given: Annotated[ExportQuery, Query()]) -> Download:
    """Every matching bad record with its latest row, as a file."""
    chunks = export.of_records(db, given.as_filter(), given.format)
    return Download(chunks, "bad-records", given.format.removesuffix("-exact"))


@route(router, "POST", "/records/decide", "bad records")
def decide_records(db: Db, actor: Actor, body: Decision, _: Annotated[Strict, Query()]) -> Decided:
    """Resolve or ignore bad records, or stop ignoring them. If an id is unknown, nothing changes."""
    ids = list(map(parse_record_id, body.ids))
    return Decided(decisions.decide_records(db, ids, body.verdict, body.note, actor))


@route(router, "GET", "/record", "bad records")
def get_record(db: Db, given: Annotated[RecordQuery, Query()]) -> key_history.KeyHistory:
    """A bad record, with its latest reject and its history."""
    with db.read() as conn:
        return key_history.about_record(conn, given.id)


@route(router, "GET", "/datasets", "bad records")
def list_datasets(db: Db, given: Annotated[DatasetsQuery, Query()]) -> Datasets:
    """Each dataset's bad records, counted by state."""
    wanted = find_records.RecordFilter(job=given.job, owner=given.owner, dataset=given.dataset)
    with db.read() as conn:
        return Datasets(find_records.totals(conn, wanted))
