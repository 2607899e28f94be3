"""Incidents, attempts and notes as documents, for the terminal."""

from collections.abc import Sequence

from etl_ledger.reports import row_values
from etl_ledger.reports.document import Block, Document, Facts, Heading, Table
from etl_ledger.reports.formatting import brief, clock, counted, counts_text, duration, errors_text
from etl_ledger.reports.incidents.story import AttemptRows, Story
from etl_ledger.reports.incidents.summary import IncidentSummary
from etl_ledger.reports.incidents.wording import DescribedFinding, work_text
from etl_ledger.store.queries.find_attempts import RunAttempt
from etl_ledger.store.queries.find_incidents import MAX_NOTES, Note


def incident_table(incidents: Sequence[IncidentSummary]) -> Table:
    lines = [
        [
            one.id,
            clock(one.opened_at),
            one.standing,
            one.kind,
            one.job,
            one.owner,
            one.work,
            brief(one.message or one.text),
        ]
        for one in incidents
    ]
    return Table(["id", "opened", "state", "kind", "job", "owner", "work", "what"], lines)


def attempt_blocks(attempts: Sequence[RunAttempt], *, trace: bool) -> list[Block]:
    blocks: list[Block] = []
    for one in attempts:
        facts = [
            ("Work", work_text(one)),
            ("Started", clock(one.started_at)),
            ("Took", duration(one.duration_seconds)),
            ("Last heard", None if one.ended_at else clock(one.last_event_at)),
            ("After step" if one.step_succeeded else "Step", None if one.status == "SUCCEEDED" else one.step),
            ("Message", "(purged)" if one.purged else one.message),
            ("SQLSTATE", one.sql_state),
            ("Exit code", one.status_code),
            ("Log", one.log_url),
            ("Rows", counts_text(one)),
            ("Trace", one.stack_trace and (one.stack_trace if trace else "add --trace to see it")),
        ]
        blocks += [Heading(f"Attempt {one.number} of {one.job} {one.run_id}: {one.status}"), Facts(facts)]
    return blocks


def note_blocks(notes: Sequence[Note], more: bool) -> list[Block]:
    said = [
        (clock(one.at), f"{one.actor}{' acknowledged' * (one.action == 'acknowledge')}: {one.note}") for one in notes
    ]
    return [Heading(f"The last {MAX_NOTES} notes" if more else "Notes"), Facts(said)] if notes else []


def _work_line(one: DescribedFinding) -> list[str | None]:
    state = f"mended by {one.mended_by}" if one.mended_by else one.state
    return [one.job, work_text(one), one.run_id, clock(one.at), state, one.text]


def _row_blocks(rows: AttemptRows) -> list[Block]:
    whose = f"the step {rows.step}" if rows.step else "the attempt"
    facts = [
        (f"Step {rows.step}", rows.counts and counts_text(rows.counts)),
        ("Stored", f"{counted(rows.rejects, 'reject')} of {whose}" if rows.step or not rows.of_step else None),
        *((row_values.label(sample), brief(errors_text(sample.errors))) for sample in rows.samples),
        ("Elsewhere", f"{counted(rows.other_rejects, 'reject')}, not of a failed step" if rows.other_rejects else None),
    ]
    return [Heading(f"Rows of attempt {rows.number} of {rows.job} {rows.run_id}"), Facts(facts)]


def of_story(story: Story, *, trace: bool = False) -> Document:
    incident = story.incident
    closed = incident.closed_at and f"{clock(incident.closed_at)}, {incident.state}"
    facts = [
        ("What", f"{incident.lead_job}: {incident.text}"),
        ("Alert", incident.alert_text),
        ("Waits until", clock(incident.due_at)),
        ("Owner", incident.owner),
        ("Opened", clock(incident.opened_at)),
        ("Alerted", clock(incident.alerted_at)),
        ("Closed", f"{closed} by {story.acknowledged_by}" if closed and story.acknowledged_by else closed),
    ]
    work = Table(["job", "work", "run", "when", "state", "what"], list(map(_work_line, story.work)))
    blocks: list[Block] = [Facts(facts), Heading("Work"), work]
    blocks += [f"And {story.work_total - len(story.work):,} more."] if story.more.work else []
    blocks += attempt_blocks(story.attempts, trace=trace)
    blocks += ["There are more attempts; `etl-ledger explain JOB RUN_ID` shows a run's."] if story.more.attempts else []
    blocks += [block for rows in story.attempt_rows for block in _row_blocks(rows)]
    blocks += note_blocks(story.notes, story.more.notes)
    return Document(f"Incident {incident.id}: {incident.job} {incident.kind} ({incident.standing})", blocks)
