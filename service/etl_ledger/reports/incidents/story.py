"""An incident's whole story: its work, each attempt, the rows of the step that failed, and what people said."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from etl_ledger.errors import Unavailable
from etl_ledger.reports.incidents.summary import IncidentSummary, summaries
from etl_ledger.reports.incidents.wording import DescribedFinding, described
from etl_ledger.rules.statuses import FAILURES
from etl_ledger.store.queries import find_attempts, find_incidents, find_rejects
from etl_ledger.store.queries.find_attempts import RunAttempt, StepCounts
from etl_ledger.store.queries.find_incidents import Note
from etl_ledger.store.queries.find_rejects import RejectFilter
from etl_ledger.store.queries.results import StoredReject

MAX_WORK = 50
MAX_ATTEMPTS = 20  # each of those that went wrong, that retry and that mended
MAX_WITH_ROWS = 3
SAMPLES = 5


class AttemptRows(Struct, frozen=True):
    """The rows of one attempt, which ran from `since` to `until`.

    If `of_step`, then `counts`, `rejects` and `samples` are those of the `step` that failed, which is null if it failed
    between steps; and `other_rejects` are the rest. Otherwise they are the whole attempt's.
    """

    job: str
    run_id: str
    number: int
    since: datetime | None
    until: datetime | None
    step: str | None
    counts: StepCounts | None
    of_step: bool
    rejects: int
    samples: list[StoredReject]
    other_rejects: int


class MoreOfStory(Struct, frozen=True):
    """Which lists of an incident were cut short."""

    work: bool
    attempts: bool
    notes: bool


class Story(Struct, frozen=True):
    """`work` has one finding for each batch and part, and `attempts` has the latest first."""

    incident: IncidentSummary
    seen: int
    acknowledged_by: str | None
    work: list[DescribedFinding]
    work_total: int
    attempts: list[RunAttempt]
    attempt_rows: list[AttemptRows]
    notes: list[Note]
    more: MoreOfStory


def story(conn: Connection, incident_id: int) -> Story:
    found = summaries(conn, [find_incidents.get(conn, incident_id)])
    if not found:
        raise Unavailable("this incident is being joined to another just now; try again")
    (incident,) = found
    work, work_total = find_incidents.work_of_incident(conn, incident_id, MAX_WORK)
    findings = find_incidents.of_incident(conn, incident_id, MAX_ATTEMPTS + 1)
    # The first of its work too, or a family of hundreds would push out the failure of its root.
    shown = [*(finding for finding in work[:1] if finding.run_id), *findings[:MAX_ATTEMPTS]]
    retries = find_attempts.retries_in_progress(conn, [*work, *shown])
    keys = [*(finding.attempt for finding in shown), *retries[:MAX_ATTEMPTS], *find_attempts.menders(conn, shown)]
    attempts = find_attempts.get(conn, keys)
    notes, more_notes = find_incidents.notes_of_incident(conn, incident_id)
    return Story(
        incident=incident,
        seen=incident.seen,
        acknowledged_by=find_incidents.acknowledged_by(conn, incident_id),
        work=list(map(described, work)),
        work_total=work_total,
        attempts=sorted(attempts.values(), key=lambda one: (one.last_event_at, one.key), reverse=True),
        attempt_rows=_rows(conn, [attempts[key] for key in dict.fromkeys(f.attempt for f in shown) if key in attempts]),
        notes=notes,
        more=MoreOfStory(work_total > len(work), max(len(findings), len(retries)) > MAX_ATTEMPTS, more_notes),
    )


def _rows(conn: Connection, attempts: Sequence[RunAttempt]) -> list[AttemptRows]:
    """Of the first few attempts that have any to show."""
    found: list[AttemptRows] = []
    for attempt in attempts:
        step, of_step = attempt.failed_step, bool(attempt.step and attempt.status in FAILURES)
        wanted = RejectFilter(job=attempt.job, run_id=attempt.run_id, since=attempt.since, until=attempt.until)
        by_step = find_rejects.count_by_step(conn, wanted)
        counts = find_attempts.step_counts(conn, attempt) if step else None
        counts = None if counts == StepCounts(None, None, None, None) else counts
        if counts or by_step.total():
            rejects = by_step[step] if step else 0 if of_step else by_step.total()
            samples = find_rejects.newest_in_brief(conn, replace(wanted, step=step), SAMPLES) if rejects else []
            where = (attempt.job, attempt.run_id, attempt.number, attempt.since, attempt.until)
            found.append(AttemptRows(*where, step, counts, of_step, rejects, samples, by_step.total() - rejects))
        if len(found) == MAX_WITH_ROWS:
            break
    return found
