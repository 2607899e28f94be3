"""What each command of a run has covered. See events/coverage.py."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from hashlib import sha256

import msgspec
from sqlalchemy import Connection, select

from etl_ledger.events.coverage import Coverage, coverage_of
from etl_ledger.events.model import JobStatus, RunKey
from etl_ledger.rules.incidents.attempt import AttemptKey
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.runs import side_data
from etl_ledger.store.tables import heartbeats, job_attempts

_PREFIX = f"{side_data.RESERVED}coverage "

_Note = tuple[datetime, str, Coverage]  # with its event's time and id
_decode = msgspec.json.Decoder(_Note).decode


def note(conn: Connection, run: RunKey, new: Iterable[JobStatus]) -> None:
    notes = [(event.occurred_at, event.event_id, found) for event in new if (found := coverage_of(event))]
    if notes:
        notes += map(_decode, side_data.read(conn, run, _PREFIX, set(map(_name, notes))).values())
        side_data.write(conn, run, _PREFIX, {_name(one): one for one in sorted(notes, key=lambda one: one[:2])})


def _name(one: _Note) -> str:
    return sha256(one[2].id.encode()).hexdigest()[:32]


def of_attempts(conn: Connection, keys: Collection[AttemptKey]) -> dict[AttemptKey, list[Coverage]]:
    c, a = heartbeats.c, job_attempts.c
    found: defaultdict[AttemptKey, list[Coverage]] = defaultdict(list)
    for runs in sql.chunks(sorted({key[:2] for key in keys}), 200):
        query = select(c.job, c.run_id, c.events).where(sql.one_of_runs(heartbeats, runs), c.step.startswith(_PREFIX))
        of_run = defaultdict(list)
        for job, run_id, text in conn.execute(query):
            of_run[job, run_id].append(_decode(text))
        if not of_run:
            continue
        times = select(a.job, a.run_id, a.since, a.last_at).where(sql.one_of_runs(job_attempts, list(of_run)))
        for job, run_id, since, last_at in conn.execute(times):
            if (job, run_id, since) in keys:
                found[job, run_id, since] += [one for at, _, one in of_run[job, run_id] if since <= at <= last_at]
    return {key: own for key, own in found.items() if own}
