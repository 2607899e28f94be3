"""Which findings share an incident, and so one page."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from itertools import count

from etl_ledger.rules.incidents.kinds import RUN_FAILURES, Kind, State
from etl_ledger.rules.incidents.model import Finding, Incident

SAME_TROUBLE_WITHIN = timedelta(hours=1)

_URGENCY = {kind: rank for rank, kind in enumerate(Kind)}


class _Group:
    def __init__(self, incident: Incident | None, first: Finding) -> None:
        self.incident = incident
        self.members: list[Finding] = []
        labelled = incident or first
        self._labels = labelled.owner, labelled.severity, first.acknowledged_at
        self._shared: set[object] = set()
        self._failed: dict[str, tuple[datetime, datetime]] = {}  # each job's first and last failure
        self._standing = False
        self._closed_at = first.at

    def add(self, finding: Finding) -> None:
        self.members.append(finding)
        self._shared.update(_traits(finding))
        if finding.kind in RUN_FAILURES:
            first, last = self._failed.get(finding.job, (finding.at, finding.at))
            self._failed[finding.job] = min(first, finding.at), max(last, finding.at)
        self._standing |= finding.stands
        self._closed_at = max(self._closed_at, finding.acknowledged_at or finding.mended_at or finding.at)

    def is_open_at(self, moment: datetime) -> bool:
        """By the time of events, so that a backlog is grouped as it would have been at the time."""
        return self._standing or self._closed_at >= moment

    def takes(self, finding: Finding) -> bool:
        if (finding.owner, finding.severity, finding.acknowledged_at) != self._labels:
            return False
        if finding.kind in RUN_FAILURES and finding.job in self._failed:
            first, last = self._failed[finding.job]
            if first - SAME_TROUBLE_WITHIN <= finding.at <= last + SAME_TROUBLE_WITHIN:
                return True
        return not self._shared.isdisjoint(_traits(finding))


def _traits(finding: Finding) -> tuple[object, ...]:
    """Findings that have any of these in common belong together."""
    return (finding.work, finding.root) if finding.kind in RUN_FAILURES else ((finding.kind.aspect, finding.job, None),)


def group(
    incidents: Collection[Incident], findings: list[Finding], ready: Collection[int], now: datetime
) -> list[Incident]:
    """Put each finding in an incident, close those that are over, and let those alert whose time has come.

    `incidents` are the open ones. `ready` has the id() of each finding that is due. An incident that has not alerted
    yet is formed anew each time, since a late event may show that it is part of another.
    """
    members = defaultdict(list)
    for finding in findings:
        members[finding.incident_id].append(finding)
    free = [finding for finding in members[None] if not finding.dismissed]
    decided, groups = [], []
    spare: dict[int, Incident] = {}
    for incident in incidents:
        own = members[incident.id]
        if any(finding.acknowledged_at for finding in own):  # what the person had not seen goes into a new one
            free += [finding for finding in own if finding.stands]
            _close(incident, [finding for finding in own if not finding.stands], now)
            decided.append(incident)
        elif incident.alerted_at:
            groups.append(fixed := _Group(incident, own[0]))
            for finding in own:
                fixed.add(finding)
        else:
            free += own
            spare[incident.id] = incident

    joinable = list(groups)
    for finding in sorted(free, key=lambda finding: (finding.at, finding.depth, finding.id)):
        joinable = [one for one in joinable if one.is_open_at(finding.at)]
        if not (home := next((one for one in joinable if one.takes(finding)), None)):
            groups.append(home := _Group(None, finding))
            joinable.append(home)
        home.add(finding)

    new_ids = count(-1, -1)
    for one in groups:
        incident = one.incident or _labelled(one.members, spare, new_ids)
        for finding in one.members:
            finding.incident_id = incident.id
        if not any(finding.stands for finding in one.members):
            _close(incident, one.members, now)
        elif not incident.alerted_at and any(id(finding) in ready for finding in one.members):
            incident.alerted_at = now
        decided.append(incident)
    return decided


def _labelled(members: list[Finding], spare: dict[int, Incident], new_ids: Iterator[int]) -> Incident:
    """It keeps the id that its findings had, and is named for the standing one that is nearest to its family's root."""
    lead = min(members, key=lambda finding: (not finding.stands, finding.depth, _URGENCY[finding.kind], finding.at))
    before = next((spare.pop(id_) for f in members if (id_ := f.incident_id or 0) in spare), None)
    return Incident(
        id=before.id if before else next(new_ids),
        job=lead.job,
        owner=lead.owner,
        kind=lead.kind,
        severity=lead.severity,
        opened_at=min(finding.at for finding in members),
    )


def _close(incident: Incident, members: list[Finding], now: datetime) -> None:
    if acknowledged := [finding.acknowledged_at for finding in members if finding.acknowledged_at]:
        incident.state, incident.closed_at = State.ACKNOWLEDGED, max(acknowledged)
    elif all(mended := [finding.mended_at for finding in members]):
        incident.state, incident.closed_at = State.MENDED, max(filter(None, mended), default=now)
    else:
        incident.state, incident.closed_at = State.RETIRED, now
