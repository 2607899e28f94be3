"""job_steps: the run-state rule, applied to each step of a run's shown attempt."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import Connection, bindparam, func, or_, select

from etl_ledger.events.model import JobStatus, RunKey
from etl_ledger.rules import run_state
from etl_ledger.rules.declared import Declared
from etl_ledger.rules.run_state import AttemptEvents
from etl_ledger.rules.statuses import REPORTED_FAILURES
from etl_ledger.store.db import sql
from etl_ledger.store.ingest import event_log
from etl_ledger.store.ingest.event_log import END_TEXTS, between, of_run, texts_of
from etl_ledger.store.ingest.runs import heartbeats, side_data, step_contributions
from etl_ledger.store.ingest.runs.heartbeats import Heartbeats
from etl_ledger.store.ingest.runs.side_data import STEPS
from etl_ledger.store.tables import job_control, job_events, job_steps

_STEPS_AT_A_TIME = 100
_OUTCOME = [column.name for column in job_steps.columns if not column.primary_key]

_c = job_steps.c
# Of equal ends the first is shown.
_end_event = (
    select(job_events)
    .filter_by(job=_c.job, run_id=_c.run_id, step=_c.step, occurred_at=_c.ended_at, status=_c.status)
    .order_by(job_events.c.event_id)
    .limit(1)
)
_COPY_TEXTS = (
    job_steps.update()
    .where(_c.job == bindparam("_job"), _c.run_id == bindparam("_run_id"))
    .where(_c.step.in_(bindparam("_steps", expanding=True)))
    .values(texts_of(job_events, _end_event))
)


def update(
    conn: Connection,
    run: RunKey,
    declared: Declared,
    attempt: AttemptEvents,
    new: Sequence[JobStatus],
    beats: Heartbeats,
    attempt_changed: bool,
) -> None:
    """Derive the steps of the run's shown attempt: those with new events, or all if that attempt has changed."""
    step_contributions.note(conn, run, declared, new)
    if attempt_changed:
        conn.execute(job_steps.delete().where(of_run(job_steps, run)))
        for names in _all_names(conn, run, attempt):
            _derive(conn, run, declared, attempt, heartbeats.of_steps(conn, run, names), dict.fromkeys(names), {})
        return
    starts: dict[str, int] = {}
    for event in new:
        if event.step and run_state.within(event.occurred_at, attempt.since, attempt.until):
            starts[event.step] = starts.get(event.step, 0) + (event.status == "STARTED")
    for some in sql.chunks(sorted(starts), _STEPS_AT_A_TIME):
        query = select(_c.step, _c.settled_from, _c.starts).where(of_run(job_steps, run), _c.step.in_(some))
        before = {row.step: row for row in conn.execute(query)}
        all_starts = {step: starts[step] + (before[step].starts if step in before else 0) for step in some}
        _derive(conn, run, declared, attempt, beats, all_starts, before)


def _all_names(conn: Connection, run: RunKey, attempt: AttemptEvents) -> Iterator[Sequence[str]]:
    """A few at a time, those with events in the attempt and then those with heartbeats. Some are both."""
    step = job_events.c.step
    query = select(step).where(of_run(job_events, run), *between(job_events, attempt.since, attempt.until))
    query, after = query.distinct().order_by(step).limit(_STEPS_AT_A_TIME), ""
    while names := conn.scalars(query.where(step > after)).all():
        yield names
        after = names[-1]
    beating = (name for name, _ in side_data.read_all(conn, run, STEPS))
    while names := list(islice(beating, _STEPS_AT_A_TIME)):
        yield names


def _derive(
    conn: Connection,
    run: RunKey,
    declared: Declared,
    attempt: AttemptEvents,
    beats: Heartbeats,
    starts: Mapping[str, int | None],
    before: dict[str, Any],
) -> None:
    """`starts` names the steps, with how often each has started; None if that is to be counted here."""
    since, until = attempt.since, attempt.until
    unsettled = or_(*(_unsettled(name, before) for name in starts))
    events = event_log.statuses(conn, run, unsettled, *between(job_events, since, until))
    by_step: defaultdict[str, list[JobStatus]] = defaultdict(list)
    for event in (*events, *(beat for name in starts for beat in beats.get(name, ()))):
        row = before.get(event.step or "")
        if run_state.within(event.occurred_at, (row and row.settled_from) or since, until):
            by_step[event.step or ""].append(event)
    counted = Counter(event.step for event in events if event.status == "STARTED")
    rows = []
    for step, own in by_step.items():
        history = run_state.attempts(own, before[step].settled_from if step in before else None)
        state = run_state.outcome(history, starts[step] or counted[step])._asdict() | dict.fromkeys(END_TEXTS)
        for name, total in step_contributions.sums(conn, run, declared, step, attempt).items():
            state[name] = max(state[name] or 0, total)  # the opener's step of that name may give the whole's count
        last_event_at = max(event.occurred_at for event in own)
        rows.append({"job": run[0], "run_id": run[1], "step": step, "last_event_at": last_event_at, **state})
    sql.upsert(conn, job_steps, rows, replace=_OUTCOME)
    if ended := [row["step"] for row in rows if row["ended_at"]]:
        conn.execute(_COPY_TEXTS, {"_job": run[0], "_run_id": run[1], "_steps": ended})


def _unsettled(step: str, before: dict[str, Any]) -> Any:
    settled_from: datetime | None = before[step].settled_from if step in before else None
    own = job_events.c.step == step
    return own & (job_events.c.occurred_at >= settled_from) if settled_from else own


def step_to_show(conn: Connection, run: RunKey) -> Any:
    """The step to name for the run: the one that failed, or else the last heard from that was not skipped.

    Of several failures it is the first with the run's own message, which is the innermost of nested steps.
    """
    steps = select(_c.step, _c.status, _c.status_code).where(of_run(job_steps, run)).limit(1)
    message = select(job_control.c.message).where(of_run(job_control, run)).scalar_subquery()
    failures = steps.where(_c.status.in_(REPORTED_FAILURES)).order_by(
        _c.status.desc(), func.coalesce(_c.message, "") != func.coalesce(message, ""), _c.ended_at, _c.step
    )
    last = steps.where(_c.status != "SKIPPED").order_by(_c.last_event_at.desc(), _c.step)
    return conn.execute(failures).first() or conn.execute(last).first()
