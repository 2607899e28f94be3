"""An incident in a line or two: what is wrong, and whether it pages, warns or waits."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection

from etl_ledger.reports.incidents.wording import sentence, work_text
from etl_ledger.rules.incidents.kinds import Kind, Severity, State, Wait
from etl_ledger.rules.incidents.model import Incident
from etl_ledger.store.queries import find_attempts, find_incidents
from etl_ledger.store.queries.find_incidents import IncidentFilter
from etl_ledger.store.queries.paging import PAGE_SIZE, Page

_WAITS = {
    Wait.RETRY: "A retry is running. It {verb}s unless its work gets done.",
    Wait.PARENT: "It is waiting for its parent, which may still retry it. It {verb}s unless that mends it.",
    Wait.PAUSE: "It is waiting for a pause to end. It {verb}s then, unless it has been mended.",
    Wait.GRACE: "It is in its grace period. It {verb}s unless a retry begins by then.",
    Wait.REJECTS: "It is waiting for the rejects to arrive. It {verb}s if they do not.",
    Wait.KAFKA: "It is due, and {verb}s as soon as the service has read Kafka far enough to be sure.",
}


class IncidentSummary(Struct, frozen=True):
    """`text`, `work`, `run_id`, `step` and `message` are of its leading finding. `due_at` is when its wait ends.

    `seen` is the id of its newest finding. Give it back when you acknowledge, and nothing later is covered.
    """

    id: int
    job: str
    owner: str | None
    kind: Kind
    severity: Severity
    state: State
    opened_at: datetime
    alerted_at: datetime | None
    closed_at: datetime | None
    waiting_for: Wait | None
    due_at: datetime | None
    text: str
    lead_job: str
    run_id: str | None
    work: str
    step: str | None
    message: str | None
    findings: int
    jobs: int
    seen: int

    @property
    def standing(self) -> str:
        """One word: paging, warning, waiting, or how it closed."""
        if self.state is not State.OPEN:
            return self.state
        return "waiting" if not self.alerted_at else "paging" if self.severity is Severity.CRITICAL else "warning"

    @property
    def alert_text(self) -> str:
        pages = self.severity is Severity.CRITICAL
        verb, whom = ("page", f" {self.owner}" if self.owner else "") if pages else ("warn", "")
        if self.state is not State.OPEN:
            return (
                f"It {'paged' if pages else 'warned'}{whom}."
                if self.alerted_at
                else f"It closed before it could {verb}."
            )
        if self.waiting_for:
            return _WAITS[self.waiting_for].format(verb=verb)
        return f"It is paging{whom}." if pages else "It is a warning, and pages no one."


def summaries(conn: Connection, incidents: Sequence[Incident]) -> list[IncidentSummary]:
    if not (ids := [incident.id for incident in incidents]):
        return []
    # First, so that `seen` is never newer than what is then shown.
    extents = find_incidents.extents(conn, ids)
    leads = find_incidents.leads(conn, ids)
    due = find_incidents.next_due(conn, [one.id for one in incidents if not (one.alerted_at or one.closed_at)])
    attempts = find_attempts.get(conn, [lead.attempt for lead in leads.values() if lead.run_id])
    found = []
    for incident in incidents:
        if not (incident.id in extents and (lead := leads.get(incident.id))):
            continue  # it has just joined another
        extent, waiting, attempt = extents[incident.id], due.get(incident.id), attempts.get(lead.attempt)
        failed = attempt if attempt and attempt.status != "SUCCEEDED" else None
        found.append(
            IncidentSummary(
                **asdict(incident),
                waiting_for=waiting.waiting_for if waiting else None,
                due_at=waiting.due_at if waiting else None,
                text=sentence(lead),
                lead_job=lead.job,
                run_id=lead.run_id,
                work=work_text(lead),
                step=failed.step if failed and not failed.step_succeeded else None,
                message=failed.message if failed else None,
                findings=extent.findings,
                jobs=extent.jobs,
                seen=extent.newest,
            )
        )
    return found


def listing(
    conn: Connection, wanted: IncidentFilter, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[IncidentSummary]:
    found = find_incidents.page(conn, wanted, cursor, limit)
    return Page(summaries(conn, found.items), found.next)


def still_alerting(conn: Connection, job: str | None, owner: str | None) -> list[IncidentSummary]:
    """The incidents that a pause of this job or owner does not silence."""
    return listing(conn, IncidentFilter(job=job, owner=owner, state=State.OPEN, alerted=True)).items
