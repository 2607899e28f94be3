"""What people's acknowledgements cover."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime

from etl_ledger.rules.incidents.attempt import Attempt
from etl_ledger.rules.incidents.kinds import PAGING, Kind
from etl_ledger.rules.incidents.model import Acknowledgement, Finding
from etl_ledger.rules.statuses import FAILURES, OUTCOMES


def acknowledgements_of(seen: Collection[Finding], at: datetime, actor: str) -> list[Acknowledgement]:
    """For the findings that a person saw, and for the starts that their jobs have missed so far."""
    latest = {(f.job, f.run_id, f.kind): f.since for f in sorted(seen, key=lambda finding: finding.since)}
    latest |= {(finding.job, "", Kind.OVERDUE): at for finding in seen if finding.kind in PAGING}
    return [
        Acknowledgement(job=job, run_id=run_id, kind=kind, through=through, at=at, actor=actor)
        for (job, run_id, kind), through in latest.items()
    ]


def covers(acknowledgement: Acknowledgement, finding: Finding) -> bool:
    """Of the same job, and about the finding's run or about none."""
    if acknowledgement.kind is None:
        return (finding.since if acknowledgement.run_id else finding.at) <= acknowledgement.through
    if acknowledgement.kind is Kind.TOO_LONG and finding.kind is Kind.LOST:  # it was dead when the person looked
        same = (acknowledgement.run_id, acknowledgement.through) == (finding.run_id, finding.since)
        return same and (finding.ended_at or finding.at) <= acknowledgement.at
    if (acknowledgement.run_id, acknowledgement.kind.aspect) != (finding.run_id, finding.kind.aspect):
        return False
    new_surge = acknowledgement.kind is Kind.SURGING and finding.at > acknowledgement.at
    if new_surge or _has_worked_since(acknowledgement, finding.active_at):
        return False
    return finding.since <= acknowledgement.through


def _has_worked_since(acknowledgement: Acknowledgement, active_at: datetime | None) -> bool:
    """A lost run that turns out to have failed is what the person saw, unless it came back to life in between."""
    return acknowledgement.kind is Kind.LOST and active_at is not None and active_at > acknowledgement.at


class Acknowledgements:
    def __init__(self, given: Iterable[Acknowledgement]) -> None:
        self._by_run: defaultdict[tuple[str, str], list[Acknowledgement]] = defaultdict(list)
        for one in given:
            self._by_run[one.job, one.run_id].append(one)

    def of(self, finding: Finding) -> list[Acknowledgement]:
        runs = {(finding.job, finding.run_id), (finding.job, "")}
        return [one for run in runs for one in self._by_run.get(run, ()) if covers(one, finding)]

    def apply(self, finding: Finding) -> None:
        covering = self.of(finding)
        finding.dismissed |= any(one.actor is None for one in covering)
        finding.acknowledged_at = finding.acknowledged_at or min((a.at for a in covering if a.actor), default=None)

    def missed_starts_through(self, jobs: Iterable[str]) -> datetime | None:
        own = (one for job in jobs for one in self._by_run.get((job, ""), ()))
        return max((one.through for one in own if one.kind is Kind.OVERDUE), default=None)


def of_run(given: Iterable[Acknowledgement], shown: Attempt) -> Acknowledgement | None:
    """Of those about a run, the latest by a person that covers how its shown attempt ended."""
    failed = shown.status in FAILURES

    def holds(one: Acknowledgement) -> bool:
        if not (one.actor and one.kind and shown.status in OUTCOMES) or shown.since > one.through:
            return False
        return (one.kind.aspect is Kind.FAILED) == failed and not _has_worked_since(one, shown.active_at)

    return max(filter(holds, given), key=lambda one: one.at, default=None)
