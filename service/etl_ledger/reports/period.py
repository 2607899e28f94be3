"""The report of a day, a period or a batch."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Connection

from etl_ledger.errors import LedgerError, NotFound
from etl_ledger.reports import formatting, totals_text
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
from etl_ledger.store.queries.run_totals import CountedTwice, JobTotals, Totals

MAX_FAILURES = 100
TOP_CAUSES = 15
_TREND_DAYS = 7  # at least
_TREND_ROWS = 31  # at most
_FAILURE = ["when", "job", "status", "last step", "message"]
_FIGURES = ["runs", "failed", "read", "written", "rejected", "reject rate", "complete"]


class TrendRow(Totals, frozen=True, rename={"first": "from", "last": "to"}):
    """The totals of one whole day, or of several if the period is long."""

    first: date
    last: date


class Report(Struct, frozen=True):
    """`retried` has the failed attempts of runs that were then started again. The totals count runs, not attempts.

    `done_again` has the ids of the `failures` whose work another run did again. `causes_estimated` says that some
    retried run's rejects were shared out among its causes, and not counted. `address` is the query for this report.
    """

    since: datetime | None
    until: datetime | None
    batch_id: str | None
    owner: str | None
    time_zone: str
    address: dict[str, str]
    totals: Totals
    counted_twice: CountedTwice
    failures: list[Run]
    done_again: list[int]
    retried: list[RunAttempt]
    retried_total: int
    jobs: list[JobTotals]
    top_causes: list[JobCause]
    causes_estimated: bool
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


def address(wanted: RunFilter, zone: tzinfo | None) -> dict[str, str]:
    """The query that gives this report to anyone, at any time: it has no "today", no age and no browser's zone.

    The machine's own zone has no name to give, so there the times have their offsets.
    """
    if not (wanted.since and wanted.until):
        subject = {"batch_id": wanted.batch_id or ""}
    elif zone and (day := _one_day(wanted.since, wanted.until, zone)):
        subject = {"day": day.isoformat()}
    else:
        # With its offset, since an hour comes twice when the clocks go back.
        subject = {
            name: str((zone and _day_from(moment, zone)) or moment.astimezone(zone).isoformat())
            for name, moment in (("since", wanted.since), ("until", wanted.until))
        }
    return subject | ({"owner": wanted.owner} if wanted.owner else {}) | ({"tz": str(zone)} if zone else {})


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
    days = _trend_days(wanted, end.astimezone(zone).date(), zone)
    ends = [_midnight(last + timedelta(days=1), zone) for _, last in days]
    all_days = RunFilter(owner=wanted.owner, since=_midnight(days[0][0], zone), until=ends[-1])
    again = run_totals.done_again(conn, all_days)  # which hold any period, but perhaps not all of a batch
    again |= run_totals.done_again(conn, wanted) if wanted.batch_id else set()
    trend = zip(days, run_totals.over_time(conn, all_days, again, ends), strict=True)
    sums = run_totals.figures(conn, wanted, again)
    causes, estimated = run_totals.top_causes(conn, wanted, again, TOP_CAUSES)
    return Report(
        since=wanted.since,
        until=wanted.until,
        batch_id=wanted.batch_id,
        owner=wanted.owner,
        time_zone=str(zone or end.astimezone().tzname()),
        address=address(wanted, zone),
        totals=sums.totals,
        counted_twice=sums.counted_twice,
        failures=failures.items,
        done_again=[run.id for run in failures.items if run.id in again],
        retried=retried,
        retried_total=retried_total,
        jobs=sums.jobs,
        top_causes=causes,
        causes_estimated=estimated,
        trend=[TrendRow(**asdict(totals), first=first, last=last) for (first, last), totals in trend],
    )


def _trend_days(wanted: RunFilter, last: date, zone: tzinfo | None) -> list[tuple[date, date]]:
    """Each row's first and last day, up to the report's last. A row has several if the period is long."""
    days = max(_TREND_DAYS, (last - wanted.since.astimezone(zone).date()).days + 1 if wanted.since else 0)
    step = -(-days // _TREND_ROWS)
    backs = reversed(range(0, days, step))
    return [(last - timedelta(days=min(back + step, days) - 1), last - timedelta(days=back)) for back in backs]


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
    return [*counts, totals_text.reject_rate(sums), totals_text.completeness(sums)]


def _standing(run: Run, done_again: bool) -> str:
    notes = {"repair": run.run_kind == "REPAIR", "run again": done_again, "acknowledged": run.acknowledged_at}
    said = ", ".join(note for note, holds in notes.items() if holds)
    return run.status + (said and f" ({said})")


def as_document(data: Report, zone: tzinfo | None) -> Document:
    totals = data.totals
    summary = [
        ("Runs", f"{totals.runs:,}, in {formatting.counted(len(data.jobs), 'job')}"),
        ("Failed, aborted or lost", formatting.number(totals.failures)),
        ("Failed attempts that were retried", formatting.number(data.retried_total or None)),
        ("Rows read", formatting.number(totals.rows_read)),
        ("Rows rejected", totals_text.rejected(totals)),
        ("Completeness", totals_text.completeness_sentence(totals)),
        ("Rows unaccounted for", formatting.number(totals.unaccounted_rows or None)),
        ("Rejects not stored", formatting.number(totals.missing_rejects or None)),
        ("Time zone", data.time_zone),
    ]
    blocks: list[Block] = [Facts(summary), *totals_text.left_out(totals, data.counted_twice)]
    if failures := data.failures:
        lines = [
            [
                formatting.clock(run.last_event_at, zone),
                run.job,
                _standing(run, run.id in data.done_again),
                run.last_step,
                formatting.brief(run.message),
            ]
            for run in failures
        ]
        blocks += [Heading("Failures"), Table(_FAILURE, lines)]
        if more := totals.failures - len(failures):
            blocks.append(f"And {more:,} earlier.")
    if data.retried:
        lines = [
            [
                formatting.clock(one.last_event_at, zone),
                one.job,
                one.status + " (repair)" * (one.run_kind == "REPAIR"),
                one.step,
                "(purged)" if one.purged else formatting.brief(one.message),
            ]
            for one in data.retried
        ]
        blocks += [
            Heading("Failed attempts that were retried"),
            Table(_FAILURE, lines),
        ]
        if more := data.retried_total - len(data.retried):
            blocks.append(f"And {more:,} earlier.")
    if data.jobs:
        blocks += [Heading("Jobs"), Table(["job", *_FIGURES], [[job.job, *_figures(job)] for job in data.jobs])]
    if causes := data.top_causes:
        names = ("job", "step", "code", "field")
        lines = [[formatting.number(c.rejects), c.job, c.step, c.code, c.field, c.disposition.lower()] for c in causes]
        blocks += [Heading("Top causes"), Table(["rows", *names, "disposition"], lines)]
        blocks += [totals_text.ESTIMATED] if data.causes_estimated else []
    days = [[" to ".join(map(str, sorted({d.first, d.last}))), *_figures(d)] for d in data.trend]
    blocks += [
        Heading("Trend of all batches" if data.batch_id else "Trend, in whole days"),
        Table(["day", *_FIGURES], days),
    ]
    return Document(title(data, zone), blocks)
