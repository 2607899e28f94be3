"""The report of a day, a period or a batch."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Connection

from etl_ledger.errors import LedgerError, NotFound
from etl_ledger.reports import formatting
from etl_ledger.reports.document import Block, Document, Facts, Heading, Table
from etl_ledger.reports.parsing import parse_day, parse_time
from etl_ledger.rules.statuses import FAILURES
from etl_ledger.store.queries import find_attempts, find_runs, run_totals
from etl_ledger.store.queries.find_attempts import RunAttempt
from etl_ledger.store.queries.find_runs import RunFilter
from etl_ledger.store.queries.results import (
    JobCause,
    Run,
)
from etl_ledger.store.queries.run_totals import JobTotals, Totals

MAX_FAILURES = 100
TOP_CAUSES = 15
_TREND_DAYS = 7  # at least
_TREND_ROWS = 31  # at most
_FIGURES = ["runs", "failed", "read", "written", "rejected", "reject rate", "complete"]


class TrendRow(Totals, frozen=True, rename={"first": "from", "last": "to"}):
    """The totals of one whole day, or of several if the period is long."""

    first: date
    last: date


class Report(Struct, frozen=True):
    """`retried` has the failed attempts of runs that were then started again. The totals count runs, not attempts."""

    since: datetime | None
    until: datetime | None
    batch_id: str | None
    owner: str | None
    time_zone: str
    totals: Totals
    failures: list[Run]
    retried: list[RunAttempt]
    retried_total: int
    jobs: list[JobTotals]
    top_causes: list[JobCause]
    trend: list[TrendRow]


def _midnight(day: date, zone: tzinfo | None) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)


def scope(
    zone: tzinfo | None, day: str | None, since: str | None, until: str | None, batch_id: str | None, owner: str | None
) -> RunFilter:
    """The runs to report on: by default, today's."""
    if sum(map(bool, [day, since or until, batch_id])) > 1:
        raise LedgerError("report on one of a day, a period (since, until) or a batch")
    if batch_id:
        return RunFilter(batch_id=batch_id, owner=owner)
    if until and not since:
        raise LedgerError("say when the period starts too, with since")
    if since:
        # In whole seconds, as the title gives them.
        start = parse_time(since, zone).replace(microsecond=0)
        end = (parse_time(until, zone) if until else datetime.now(UTC) + timedelta(seconds=1)).replace(microsecond=0)
        if start >= end:
            raise LedgerError("the period must start before it ends")
    else:
        first = parse_day(day or "today", zone)
        start, end = _midnight(first, zone), _midnight(first + timedelta(days=1), zone)
    return RunFilter(since=start, until=end, owner=owner)


def address(wanted: RunFilter, zone: tzinfo) -> dict[str, str]:
    """The query that gives this report to anyone, at any time: it has no "today", no age and no browser's zone."""
    if not (wanted.since and wanted.until):
        subject = {"batch_id": wanted.batch_id or ""}
    elif day := _one_day(wanted.since, wanted.until, zone):
        subject = {"day": day.isoformat()}
    else:
        # With its offset, since an hour comes twice when the clocks go back.
        subject = {
            name: str(_day_from(moment, zone) or moment.astimezone(zone).isoformat())
            for name, moment in (("since", wanted.since), ("until", wanted.until))
        }
    return subject | ({"owner": wanted.owner} if wanted.owner else {}) | {"tz": str(zone)}


def _day_from(moment: datetime, zone: tzinfo | None) -> date | None:
    """The day that begins at this moment, if one does."""
    day = moment.astimezone(zone).date()
    return day if _midnight(day, zone) == moment else None


def _one_day(since: datetime, until: datetime, zone: tzinfo | None) -> date | None:
    day = _day_from(since, zone)
    return day if day and _midnight(day + timedelta(days=1), zone) == until else None


def report(conn: Connection, wanted: RunFilter, zone: tzinfo | None) -> Report:
    latest = find_runs.page(conn, wanted, limit=1).items
    retried, retried_total = find_attempts.failed_and_retried(conn, wanted, MAX_FAILURES)
    if wanted.batch_id and not (latest or retried):
        raise NotFound(f"no run {'of that owner ' if wanted.owner else ''}has the batch {wanted.batch_id!r}")
    end = wanted.until - timedelta(microseconds=1) if wanted.until else (latest or retried)[0].last_event_at
    failures = find_runs.page(conn, replace(wanted, status=FAILURES), limit=MAX_FAILURES)
    return Report(
        since=wanted.since,
        until=wanted.until,
        batch_id=wanted.batch_id,
        owner=wanted.owner,
        time_zone=str(zone or end.astimezone().tzname()),
        totals=run_totals.of_all(conn, wanted),
        failures=failures.items,
        retried=retried,
        retried_total=retried_total,
        jobs=run_totals.of_each_job(conn, wanted),
        top_causes=run_totals.top_causes(conn, wanted, TOP_CAUSES),
        trend=_trend(conn, wanted, end.astimezone(zone).date(), zone),
    )


def _trend(conn: Connection, wanted: RunFilter, last: date, zone: tzinfo | None) -> list[TrendRow]:
    """Whole days up to the report's last, several to a row if the period is long."""
    days = max(_TREND_DAYS, (last - wanted.since.astimezone(zone).date()).days + 1 if wanted.since else 0)
    step = -(-days // _TREND_ROWS)
    trend = []
    for back in range(0, days, step):
        first, final = last - timedelta(days=min(back + step, days) - 1), last - timedelta(days=back)
        part = RunFilter(owner=wanted.owner, since=_midnight(first, zone), until=_midnight(final + timedelta(1), zone))
        trend.append(TrendRow(**asdict(run_totals.of_all(conn, part)), first=first, last=final))
    return trend[::-1]


def title(data: Report, zone: tzinfo | None) -> str:
    if not (data.since and data.until):
        subject = f"batch {data.batch_id}"
    elif day := _one_day(data.since, data.until, zone):
        subject = day.isoformat()
    else:
        subject = " to ".join(formatting.clock(moment, zone).removesuffix(":00") for moment in (data.since, data.until))
    return f"ETL report: {subject} ({data.time_zone})" + (f", for {data.owner}" if data.owner else "")


def _figures(sums: Totals) -> list[str]:
    counts = map(formatting.number, (sums.runs, sums.failures, sums.rows_read, sums.rows_written, sums.rejected))
    return [*counts, formatting.percent(sums.reject_ratio), formatting.percent(sums.completeness)]


def as_document(data: Report, zone: tzinfo | None) -> Document:
    totals = data.totals
    ratio, complete = formatting.percent(totals.reject_ratio), formatting.percent(totals.completeness)
    summary = [
        ("Runs", f"{totals.runs:,}, in {formatting.counted(len(data.jobs), 'job')}"),
        ("Failed, aborted or lost", formatting.number(totals.failures)),
        ("Failed attempts that were retried", formatting.number(data.retried_total or None)),
        ("Rows read", formatting.number(totals.rows_read)),
        ("Rows rejected", formatting.number(totals.rejected) + (ratio and f" ({ratio})")),
        ("Completeness", complete and f"{complete} of the rows read and not filtered were written"),
        ("Rows unaccounted for", formatting.number(totals.unaccounted_rows or None)),
        ("Rejects not stored", formatting.number(totals.missing_rejects or None)),
        ("Time zone", data.time_zone),
    ]
    blocks: list[Block] = [Facts(summary)]
    if failures := data.failures:
        lines = [
            [
                formatting.clock(run.last_event_at, zone),
                run.job,
                run.status + (" (acknowledged)" if run.acknowledged_at else ""),
                run.last_step,
                formatting.brief(run.message),
            ]
            for run in failures
        ]
        blocks += [Heading("Failures"), Table(["when", "job", "status", "step", "message"], lines)]
        if more := totals.failures - len(failures):
            blocks.append(f"And {more:,} earlier.")
    if data.retried:
        lines = [
            [
                formatting.clock(one.last_event_at, zone),
                one.job,
                one.status,
                one.step,
                "(purged)" if one.purged else formatting.brief(one.message),
            ]
            for one in data.retried
        ]
        blocks += [
            Heading("Failed attempts that were retried"),
            Table(["when", "job", "status", "step", "message"], lines),
        ]
        if more := data.retried_total - len(data.retried):
            blocks.append(f"And {more:,} earlier.")
    if data.jobs:
        blocks += [Heading("Jobs"), Table(["job", *_FIGURES], [[job.job, *_figures(job)] for job in data.jobs])]
    if causes := data.top_causes:
        names = ("job", "step", "code", "field")
        lines = [[formatting.number(c.rejects), c.job, c.step, c.code, c.field, c.disposition.lower()] for c in causes]
        blocks += [Heading("Top causes"), Table(["rows", *names, "disposition"], lines)]
    days = [[" to ".join(map(str, sorted({d.first, d.last}))), *_figures(d)] for d in data.trend]
    blocks += [Heading("Trend"), Table(["day", *_FIGURES], days)]
    return Document(title(data, zone), blocks)
