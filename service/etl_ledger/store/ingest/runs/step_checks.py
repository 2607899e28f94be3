"""What each step of a run that tests loaded rows last found. See events/step_checks.py."""

from collections.abc import Sequence
from datetime import datetime

import msgspec
from sqlalchemy import Connection, select

from etl_ledger.events.model import JobStatus, RunKey
from etl_ledger.events.step_checks import StepCheck, check_of, without_excused_groups
from etl_ledger.rules.declared import Declared
from etl_ledger.rules.incidents.attempt import Attempt, AttemptKey
from etl_ledger.rules.run_state import order, within
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.runs import coverages, side_data
from etl_ledger.store.ingest.runs.side_data import FAILED_CHECKS, STEP_CHECKS
from etl_ledger.store.rows import RunRow
from etl_ledger.store.tables import heartbeats

_ANY = "step_checks"  # among a run's declared fields, so that a run with none costs no query

_Note = tuple[datetime, str, StepCheck]  # with its event's time and id
_decode = msgspec.json.Decoder(_Note).decode
_decode_all = msgspec.json.Decoder(list[_Note]).decode


def note(conn: Connection, run: RunKey, declared: Declared, new: Sequence[JobStatus]) -> None:
    coverages.note(conn, run, new)
    latest = {
        event.step: (event.occurred_at, event.event_id, check)
        for event in sorted(new, key=order)
        if event.step and (check := check_of(event))
    }
    if not latest:
        return
    declared[_ANY] = ["", True]
    for step, text in side_data.read(conn, run, STEP_CHECKS, latest).items():
        latest[step] = max(latest[step], _decode(text), key=lambda one: one[:2])
    side_data.write(conn, run, STEP_CHECKS, latest)
    # Again in one row, which the watcher can read for many runs at once.
    failed = [one for _, text in side_data.read_all(conn, run, STEP_CHECKS) if (one := _decode(text))[2].failures]
    side_data.write(conn, run, FAILED_CHECKS, {"": failed})


def checked(conn: Connection, row: RunRow) -> dict[str, datetime]:
    """The datasets that the shown attempt's steps checked whole, and when. None until its flagged rows are stored."""
    if _ANY not in row.declared or not row.ended_at:
        return {}
    notes = (_decode(text) for _, text in side_data.read_all(conn, row.key, STEP_CHECKS))
    own = [(at, check) for at, _, check in notes if within(at, *row.window)]
    if row.flagged_stored < sum(check.flagged for _, check in own):
        return {}
    times = ((min(check.since or row.first_event_at, at), check.dataset) for at, check in own if check.dataset)
    return {dataset: since for since, dataset in sorted(times)}


def failed_in(conn: Connection, attempts: Sequence[Attempt]) -> dict[AttemptKey, list[StepCheck]]:
    of_run: dict[RunKey, list[_Note]] = {}
    c = heartbeats.c
    for runs in sql.chunks(sorted({(attempt.job, attempt.run_id) for attempt in attempts}), 200):
        query = select(c.job, c.run_id, c.events).where(sql.one_of_runs(heartbeats, runs), c.step == FAILED_CHECKS)
        of_run |= {(job, run_id): _decode_all(text) for job, run_id, text in conn.execute(query)}
    found = {}
    for attempt in attempts:
        notes = of_run.get((attempt.job, attempt.run_id), ())
        if checks := [check for at, _, check in notes if attempt.since <= at <= attempt.last_at]:
            excused = max(attempt.rejects_excused - attempt.balance.rejected, 0)
            found[attempt.key] = without_excused_groups(checks, excused)
    return found
