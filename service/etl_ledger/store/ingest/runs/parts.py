"""The sum of a run's parts. See events/parts.py."""

from collections.abc import Iterable
from datetime import datetime

import msgspec
from sqlalchemy import Connection

from etl_ledger.events.model import COUNTS, JobStatus
from etl_ledger.events.parts import Part, part_of
from etl_ledger.events.validity import MAX_COUNT
from etl_ledger.rules.declared import Declared
from etl_ledger.rules.run_state import Attempt, within
from etl_ledger.store.ingest.batch import RunKey
from etl_ledger.store.ingest.runs import run_notes
from etl_ledger.store.ingest.runs.run_notes import PARTS

_FIELD = "parts"  # among a run's declared fields


class _Report(msgspec.Struct):
    occurred_at: datetime
    event_id: str
    part: Part

    @property
    def rank(self) -> tuple[bool, datetime, str]:
        return self.part.ended, self.occurred_at, self.event_id


_decode = msgspec.json.Decoder(_Report).decode


class Totals:
    """Sums over the parts of the shown attempt. They are kept in the run's row, so a report costs no pass over all."""

    def __init__(self, declared: Declared) -> None:
        self.sums: dict[str, int] = dict(declared[_FIELD][1]) if _FIELD in declared else {}

    def add(self, report: _Report, attempt: Attempt, sign: int = 1) -> None:
        part = report.part
        # The metric that this feeds must never fall, as it would when a late STARTED moved a part to another attempt.
        shares = {"read_in_any_attempt": 0 if part.opener else part.rows_read or 0}
        if within(report.occurred_at, attempt.since, attempt.until):
            shares |= {"heard": not part.opener, "joined": part.joined, "rows_flagged": part.rows_flagged}
            shares["unfinished"] = part.incomplete or not part.ended
            for name in COUNTS:
                if (count := getattr(part, name)) is not None:
                    shares |= {name: count, f"gave_{name}": 1}
        for name, share in shares.items():
            self.sums[name] = self[name] + sign * share

    def __getitem__(self, name: str) -> int:
        return self.sums.get(name, 0)

    def counts(self, given: dict[str, int | None]) -> dict[str, int | None]:
        """Each count is the sum of the parts', unless an event has given a greater total."""
        return {
            name: min(max(count or 0, self[name]), MAX_COUNT) if self[f"gave_{name}"] else count
            for name, count in given.items()
        }

    @property
    def rows_read_in_any_attempt(self) -> int:
        return min(self["read_in_any_attempt"], MAX_COUNT)

    def whole(self, flagged_stored: int) -> bool:
        """Whether every part that is known has ended, has checked all of its rows, and has its flagged rows stored."""
        return not self["unfinished"] and self["heard"] >= self["joined"] and flagged_stored >= self["rows_flagged"]


def update(
    conn: Connection, run: RunKey, declared: Declared, new: Iterable[JobStatus], attempt: Attempt, attempt_changed: bool
) -> Totals:
    """Keep each part's newest report, and bring the totals in `declared` up to date."""
    reports = [_Report(event.occurred_at, event.event_id, part) for event in new if (part := part_of(event))]
    if not reports and _FIELD not in declared:
        return Totals({})
    totals = Totals({} if attempt_changed else declared)
    if attempt_changed:
        for _, text in run_notes.read_all(conn, run, PARTS):
            totals.add(_decode(text), attempt)
    newest = {report.part.id: report for report in sorted(reports, key=lambda report: report.rank)}
    for id_, text in run_notes.read(conn, run, PARTS, newest).items():
        if (stored := _decode(text)).rank >= newest[id_].rank:
            del newest[id_]
        else:
            totals.add(stored, attempt, -1)
    for report in newest.values():
        totals.add(report, attempt)
    run_notes.write(conn, run, PARTS, newest)
    declared[_FIELD] = ["", {name: total for name, total in totals.sums.items() if total}]
    return totals
