"""The query parameters that a page and its API call share."""

from datetime import datetime, tzinfo
from typing import Annotated, Literal

from fastapi import Depends, Query, Request
from fastapi.dependencies.models import Dependant

from etl_ledger.errors import LedgerError
from etl_ledger.reports import period
from etl_ledger.reports.parsing import parse_disposition, parse_time
from etl_ledger.store.db.database import Database
from etl_ledger.store.queries import find_runs
from etl_ledger.store.queries.find_records import RecordFilter
from etl_ledger.store.queries.find_rejects import RejectFilter
from etl_ledger.store.queries.find_runs import RunFilter
from etl_ledger.store.queries.paging import MAX_ID
from etl_ledger.web.render import zone_of

Text = str | None
When = Annotated[Text, Query(description="An age such as 12h or 30d, or an ISO date or time.")]
Key = Annotated[list[str] | None, Query(description="Each part of a whole key, as name=value or a bare value.")]
Cursor = Annotated[Text, Query(description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
RowId = Annotated[int, Query(ge=1, le=MAX_ID)]


async def _database(request: Request) -> Database:
    db: Database = request.app.state.db
    return db


async def _zone(request: Request, tz: Annotated[Text, Query(description="For times with no offset.")] = None) -> tzinfo:
    return zone_of(request)


async def _actor(request: Request) -> str:
    return request.app.state.access.signed_in(request) or ("api" if "/api/" in request.scope["path"] else "console")


Db = Annotated[Database, Depends(_database)]
Zone = Annotated[tzinfo, Depends(_zone)]
Actor = Annotated[str, Depends(_actor)]


def _time(text: Text, zone: tzinfo) -> datetime | None:
    return parse_time(text, zone) if text else None


def _key(parts: list[str] | None) -> list[str]:
    return [part for part in parts or () if part]


async def _runs(
    zone: Zone,
    job: Text = None,
    owner: Text = None,
    batch_id: Text = None,
    status: Annotated[list[str] | None, Query()] = None,
    parent_job: Text = None,
    parent_run_id: Text = None,
    since: When = None,
    until: When = None,
) -> RunFilter:
    return RunFilter(
        job=job,
        owner=owner,
        batch_id=batch_id,
        status=find_runs.statuses(status or ()),
        parent_job=parent_job,
        parent_run_id=parent_run_id,
        since=_time(since, zone),
        until=_time(until, zone),
    )


async def _rejects(
    zone: Zone,
    job: Text = None,
    run_id: Text = None,
    batch_id: Text = None,
    owner: Text = None,
    dataset: Text = None,
    source: Text = None,
    step: Text = None,
    code: Text = None,
    field: Text = None,
    disposition: Text = None,
    key: Key = None,
    since: When = None,
    until: When = None,
) -> RejectFilter:
    return RejectFilter(
        job=job,
        run_id=run_id,
        batch_id=batch_id,
        owner=owner,
        dataset=dataset,
        source=source,
        step=step,
        code=code,
        field=field,
        disposition=parse_disposition(disposition),
        key=_key(key),
        since=_time(since, zone),
        until=_time(until, zone),
    )


async def _records(
    job: Text = None,
    owner: Text = None,
    dataset: Text = None,
    source: Text = None,
    key: Key = None,
    state: Literal["open", "resolved", "ignored"] = "open",
) -> RecordFilter:
    return RecordFilter(job=job, owner=owner, dataset=dataset, source=source, key=_key(key), state=state)


async def _period(
    zone: Zone, day: Text = None, since: When = None, until: When = None, batch_id: Text = None, owner: Text = None
) -> RunFilter:
    return period.scope(zone, day, since, until, batch_id, owner)


Runs = Annotated[RunFilter, Depends(_runs)]
Rejects = Annotated[RejectFilter, Depends(_rejects)]
Records = Annotated[RecordFilter, Depends(_records)]
Period = Annotated[RunFilter, Depends(_period)]


def _names(dependant: Dependant) -> set[str]:
    own = {parameter.alias for parameter in dependant.query_params}
    return own.union(*map(_names, dependant.dependencies))


async def only_known(request: Request) -> None:
    """A filter that was ignored would put other people's rows into an export."""
    known = _names(request.scope["route"].dependant) | {"tz"}
    if unknown := sorted(request.query_params.keys() - known):
        raise LedgerError(f"{unknown[0][:100]!r} is not a parameter here; these are: {', '.join(sorted(known))}")
