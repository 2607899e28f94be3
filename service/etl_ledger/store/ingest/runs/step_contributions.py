"""A step that several processes of a run each execute, on rows of their own. See events/contributions.py."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from hashlib import sha256

import msgspec
from sqlalchemy import Connection

from etl_ledger.events.contributions import contribution_of
from etl_ledger.events.model import COUNTS, JobStatus, RunKey
from etl_ledger.events.validity import MAX_COUNT
from etl_ledger.rules.declared import Declared
from etl_ledger.rules.run_state import AttemptEvents, within
from etl_ledger.store.ingest.runs import side_data
from etl_ledger.store.ingest.runs.side_data import STEP_CONTRIBUTIONS

_ANY = "step_contributions"  # among a run's declared fields, so that a run with none costs no query

_End = tuple[datetime, str, dict[str, int]]  # its time, its event's id and its counts
_decode = msgspec.json.Decoder(_End).decode


def _prefix(step: str) -> str:
    """A digest, since one step's name may begin with another's."""
    return f"{sha256(step.encode()).hexdigest()[:32]} "


def note(conn: Connection, run: RunKey, declared: Declared, new: Iterable[JobStatus]) -> None:
    """Keep each process's last end of each step. An earlier one is a try that the process has repeated."""
    newest: dict[str, _End] = {}
    for event in sorted(new, key=lambda event: (event.occurred_at, event.event_id)):
        if event.step and (contribution := contribution_of(event)):
            counts = {name: count for name in COUNTS if (count := getattr(event, name)) is not None}
            newest[_prefix(event.step) + contribution.id] = event.occurred_at, event.event_id, counts
    if not newest:
        return
    declared[_ANY] = ["", True]
    for name, text in side_data.read(conn, run, STEP_CONTRIBUTIONS, newest).items():
        if _decode(text)[:2] >= newest[name][:2]:
            del newest[name]
    side_data.write(conn, run, STEP_CONTRIBUTIONS, newest)


def sums(conn: Connection, run: RunKey, declared: Declared, step: str, attempt: AttemptEvents) -> dict[str, int]:
    found: Counter[str] = Counter()
    for _, text in side_data.read_all(conn, run, STEP_CONTRIBUTIONS + _prefix(step)) if _ANY in declared else ():
        moment, _, counts = _decode(text)
        if within(moment, attempt.since, attempt.until):
            found.update(counts)
    return {name: min(count, MAX_COUNT) for name, count in found.items()}
