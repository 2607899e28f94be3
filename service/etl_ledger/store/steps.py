"""job_steps, and the heartbeats that are kept beside the stored events."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, func, or_, select

from etl_ledger.events import run_state
from etl_ledger.events.model import COUNTS, JobStatus
from etl_ledger.events.run_state import Attempt
from etl_ledger.store import event_log, sql
from etl_ledger.store.batch import RunKey
from etl_ledger.store.event_log import between, of_run
from etl_ledger.store.tables import IDENTITY, heartbeats, job_events, job_steps

Heartbeats = dict[str, list[JobStatus]]  # by step; "" is the run itself

_BEAT_FIELDS = (*IDENTITY, "step", "status", *COUNTS)
_OUTCOME = [column.name for column in job_steps.columns if not column.primary_key]


def merge_heartbeats(conn: Connection, run: RunKey, new: Iterable[JobStatus]) -> Heartbeats:
    stored = conn.execute(select(heartbeats.c.step, heartbeats.c.events).where(of_run(heartbeats, run)))
    kept = {step: msgspec.json.decode(text, type=list[JobStatus]) for step, text in stored}
    changed = set()
    for event in new:
        if event.status == "RUNNING":
            step = event.step or ""
            kept[step] = run_state.newest_heartbeats([*kept.get(step, ()), event])
            changed.add(step)
    rows = [{"job": run[0], "run_id": run[1], "step": step, "events": _dump(kept[step])} for step in changed]
    sql.upsert(conn, heartbeats, rows, replace=["events"])
    return kept


def _dump(beats: list[JobStatus]) -> str:
    return msgspec.json.encode([{name: getattr(beat, name) for name in _BEAT_FIELDS} for beat in beats]).decode()


def outcome(history: Sequence[Attempt], starts: int) -> dict[str, Any]:
    """The columns that job_control and job_steps share."""
    attempt, settled = run_state.shown(history), run_state.last_settled(history)
    end = attempt.end
    return {
        "status": attempt.status,
        **{name: end and getattr(end, name) for name in ("status_code", "message", "sql_state", "stack_trace")},
        "started_at": attempt.started_at,
        "ended_at": end and end.occurred_at,
        **attempt.counts(),
        "starts": starts,
        "attempts": max(starts, 1),
        "settled_from": settled.since if settled else history[0].since,
    }


def update(
    conn: Connection, run: RunKey, attempt: Attempt, new: Sequence[JobStatus], beats: Heartbeats, anew: bool
) -> None:
    """Derive the steps of the run's shown attempt: those with new events, or all if it is shown `anew`."""
    since, until = attempt.since, attempt.until
    touched = [event for event in new if event.step and run_state.within(event.occurred_at, since, until)]
    names = sorted({event.step for event in touched if event.step})
    window = between(job_events, since, until)
    before: dict[str, Row[Any]] = {}
    if anew:
        conn.execute(job_steps.delete().where(of_run(job_steps, run)))
        events = event_log.statuses(conn, run, job_events.c.step.is_not(None), *window)
        names = [step for step in beats if step]
    else:
        events = []
        for part in sql.chunks(names, 100):
            query = select(job_steps).where(of_run(job_steps, run), job_steps.c.step.in_(part))
            before.update((row.step, row) for row in conn.execute(query))
            events += event_log.statuses(conn, run, or_(*(_unsettled(name, before) for name in part)), *window)

    by_step: defaultdict[str, list[JobStatus]] = defaultdict(list)
    for event in (*events, *(beat for name in names for beat in beats.get(name, ()))):
        row = before.get(event.step or "")
        if run_state.within(event.occurred_at, (row and row.settled_from) or since, until):
            by_step[event.step or ""].append(event)
    starts = Counter(event.step for event in (events if anew else touched) if event.status == "STARTED")
    rows = []
    for step, own in by_step.items():
        row = before.get(step)
        history = run_state.attempts(own, row.settled_from if row else None)
        state = outcome(history, starts[step] + (row.starts if row else 0))
        last_event_at = max(event.occurred_at for event in own)
        rows.append({"job": run[0], "run_id": run[1], "step": step, "last_event_at": last_event_at, **state})
    sql.upsert(conn, job_steps, rows, replace=_OUTCOME)


def _unsettled(step: str, before: dict[str, Row[Any]]) -> Any:
    settled_from: datetime | None = before[step].settled_from if step in before else None
    own = job_events.c.step == step
    return own & (job_events.c.occurred_at >= settled_from) if settled_from else own


def telling_step(conn: Connection, run: RunKey, message: str | None) -> Row[Any] | None:
    """The step to name for the run: the one that failed, or else the one that was heard from last.

    Of several failures it is the first with the run's own message, which is the innermost of nested steps.
    """
    steps = select(job_steps).where(of_run(job_steps, run)).limit(1)
    c = job_steps.c
    failures = steps.where(c.status.in_(run_state.FAILURES)).order_by(
        c.status.desc(), func.coalesce(c.message, "") != (message or ""), c.ended_at, c.step
    )
    return conn.execute(failures).first() or conn.execute(steps.order_by(c.last_event_at.desc(), c.step)).first()
