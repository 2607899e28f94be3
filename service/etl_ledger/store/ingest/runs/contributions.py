"""The sum of a run's contributions. See events/contributions.py."""

from collections.abc import Iterable
from datetime import datetime

import msgspec
from sqlalchemy import Connection

from etl_ledger.events.contributions import Contribution, contribution_of
from etl_ledger.events.model import COUNTS, JobStatus, RunKey
from etl_ledger.events.validity import MAX_COUNT
from etl_ledger.rules.declared import Declared
from etl_ledger.rules.run_state import AttemptEvents, within
from etl_ledger.store.ingest.runs import side_data
from etl_ledger.store.ingest.runs.side_data import CONTRIBUTIONS

_FIELD = "contributions"  # among a run's declared fields


class _Report(msgspec.Struct):
    occurred_at: datetime
    event_id: str
    contribution: Contribution

    @property
    def rank(self) -> tuple[bool, datetime, str]:
        return self.contribution.ended, self.occurred_at, self.event_id


_decode = msgspec.json.Decoder(_Report).decode


class Totals:
    """Sums over the shown attempt's contributions. The run's row keeps them, so a report needs no pass over all."""

    def __init__(self, declared: Declared) -> None:
        self.sums: dict[str, int] = dict(declared[_FIELD][1]) if _FIELD in declared else {}

    def add(self, report: _Report, attempt: AttemptEvents, sign: int = 1) -> None:
        contribution = report.contribution
        # The metric that this feeds must never fall, as it would if a late STARTED moved a report to another attempt.
        shares = {"read_in_any_attempt": 0 if contribution.opener else contribution.rows_read or 0}
        if within(report.occurred_at, attempt.since, attempt.until):
            shares |= {
                "heard": not contribution.opener,
                "joined": contribution.joined,
                "rows_flagged": contribution.rows_flagged,
            }
            shares["unfinished"] = contribution.incomplete or not contribution.ended
            for name in COUNTS:
                if (count := getattr(contribution, name)) is not None:
                    shares |= {name: count, f"gave_{name}": 1}
        for name, share in shares.items():
            self.sums[name] = self[name] + sign * share

    def __getitem__(self, name: str) -> int:
        return self.sums.get(name, 0)

    def counts(self, given: dict[str, int | None]) -> dict[str, int | None]:
        """Each count is the sum of the contributions', unless an event has given a greater total."""
        return {
            name: min(max(count or 0, self[name]), MAX_COUNT) if self[f"gave_{name}"] else count
            for name, count in given.items()
        }

    @property
    def rows_read_in_any_attempt(self) -> int:
        return min(self["read_in_any_attempt"], MAX_COUNT)

    def whole(self, flagged_stored: int) -> bool:
        """Whether every known process has ended, has checked all of its rows, and has its flagged rows stored."""
        return not self["unfinished"] and self["heard"] >= self["joined"] and flagged_stored >= self["rows_flagged"]


def update(
    conn: Connection,
    run: RunKey,
    declared: Declared,
    new: Iterable[JobStatus],
    attempt: AttemptEvents,
    attempt_changed: bool,
) -> Totals:
    """Keep each process's newest report, and bring the totals in `declared` up to date."""
    reports = [
        _Report(event.occurred_at, event.event_id, contribution)
        for event in new
        if (contribution := contribution_of(event))
    ]
    if not reports and _FIELD not in declared:
        return Totals({})
    totals = Totals({} if attempt_changed else declared)
    if attempt_changed:
        for _, text in side_data.read_all(conn, run, CONTRIBUTIONS):
            totals.add(_decode(text), attempt)
    newest = {report.contribution.id: report for report in sorted(reports, key=lambda report: report.rank)}
    for id_, text in side_data.read(conn, run, CONTRIBUTIONS, newest).items():
        if (stored := _decode(text)).rank >= newest[id_].rank:
            del newest[id_]
        else:
            totals.add(stored, attempt, -1)
    for report in newest.values():
        totals.add(report, attempt)
    side_data.write(conn, run, CONTRIBUTIONS, newest)
    declared[_FIELD] = ["", {name: total for name, total in totals.sums.items() if total}]
    return totals
