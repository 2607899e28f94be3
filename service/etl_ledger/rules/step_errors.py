"""The errors of a row that several steps of one run report. Each step's latest report counts."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from etl_ledger.events.model import RowError

MOST_REPORTS = 20
# A stream is one run for months. What another step said that long ago was about an earlier version of the row.
LONGEST_APART = timedelta(hours=24)


class Report(NamedTuple):
    at: datetime
    event_hash: int
    reporter: tuple[str | None, str | None, str]  # step, transformation and disposition
    errors: list[RowError]


def current(reports: Iterable[Report]) -> list[Report]:
    """The newest first. The answer does not depend on the order in which they are added."""
    latest = {report.reporter: report for report in sorted(reports, key=lambda report: report[:2])}
    newest_first = sorted(latest.values(), key=lambda report: report[:2], reverse=True)
    return [report for report in newest_first[:MOST_REPORTS] if newest_first[0].at - report.at <= LONGEST_APART]


def errors_of(reports: list[Report]) -> list[RowError]:
    """Those of the first report as they are, and then what the others add."""
    errors = list(reports[0].errors)
    known = {(error["code"], error["field"], error["message"]) for error in errors}
    for error in (error for report in reports[1:] for error in report.errors):
        if (own := (error["code"], error["field"], error["message"])) not in known:
            known.add(own)
            errors.append(error)
    return errors
