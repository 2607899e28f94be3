"""The few heartbeats of a run or step that still count. They are kept as side data, and not as events."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection

from etl_ledger.events.model import COUNTS, JobStatus, RunKey
from etl_ledger.rules import run_state
from etl_ledger.store.ingest.runs import side_data
from etl_ledger.store.ingest.runs.side_data import RESERVED, STEPS
from etl_ledger.store.tables import IDENTITY

Heartbeats = dict[str, list[JobStatus]]  # by step; "" is the run itself

_BEAT_FIELDS = (*IDENTITY, "step", "status", *COUNTS)
_decode = msgspec.json.Decoder(list[JobStatus]).decode


def merge(conn: Connection, run: RunKey, new: Sequence[JobStatus]) -> Heartbeats:
    """Store the new heartbeats. Gives those of the run itself, and of each step that has a new event."""
    kept = of_steps(conn, run, {"", *(event.step or "" for event in new)})
    changed = set()
    for event in new:
        if event.status == "RUNNING" and not (step := event.step or "").startswith(RESERVED):
            kept[step] = run_state.newest_heartbeats([*kept.get(step, ()), event])
            changed.add(step)
    side_data.write(conn, run, STEPS, {step: _dump(kept[step]) for step in changed})
    return kept


def of_steps(conn: Connection, run: RunKey, steps: Iterable[str]) -> Heartbeats:
    stored = side_data.read(conn, run, STEPS, (step for step in steps if not step.startswith(RESERVED)))
    return {step: _decode(text) for step, text in stored.items()}


def _dump(beats: list[JobStatus]) -> list[dict[str, Any]]:
    return [{name: getattr(beat, name) for name in _BEAT_FIELDS} for beat in beats]
