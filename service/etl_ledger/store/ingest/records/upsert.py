"""Merge a write batch's records into the stored ones, in one statement. This is `Record.merged` in SQL."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import Connection

from etl_ledger.store.db import sql
from etl_ledger.store.ingest.records.record import COLUMNS, Record
from etl_ledger.store.tables import record_rows

_OF_THE_LATEST_REJECT = (
    "origin_id",
    "last_event_hash",
    "record_key",
    "errors_rest",
    "last_seen_at",
    "last_occurred_at",
    "part",
)
_OWN_TIME = "(coalesce({0}.last_occurred_at, {0}.last_seen_at), {0}.last_event_hash)"
_RUN = "(SELECT run_id FROM {origins} WHERE id = {0}.origin_id)"
# Only a clock that is ahead makes the two orders differ, so the runs are seldom looked up.
_IS_LATER = f"""CASE WHEN coalesce(stored.last_occurred_at, excluded.last_occurred_at) IS NOT NULL
        AND {_RUN.replace("{0}", "stored")} = {_RUN.replace("{0}", "excluded")}
    THEN {_OWN_TIME.format("excluded")} >= {_OWN_TIME.format("stored")}
    ELSE (excluded.last_seen_at, excluded.last_event_hash) >= (stored.last_seen_at, stored.last_event_hash) END"""
_LATEST = ", ".join(
    f"{name} = CASE WHEN {_IS_LATER} THEN excluded.{name} ELSE stored.{name} END" for name in _OF_THE_LATEST_REJECT
)
_MERGE = f"""ON CONFLICT (id) DO UPDATE SET {_LATEST},
    first_seen_at = CASE WHEN excluded.first_seen_at < stored.first_seen_at
        THEN excluded.first_seen_at ELSE stored.first_seen_at END,
    times_seen = stored.times_seen + excluded.times_seen,
    state_before = stored.state,
    state = CASE WHEN stored.state = 'ignored' OR NOT {_IS_LATER} THEN stored.state
        WHEN stored.resolved_at > excluded.last_seen_at THEN 'resolved' ELSE excluded.state END
    RETURNING dataset_id, state_before, state, CASE WHEN state = 'ignored' THEN id END AS ignored, 1"""
_SUMMARY = "SELECT dataset_id, state_before, state, ignored, count(*) FROM merged GROUP BY 1, 2, 3, 4"

_values = attrgetter(*COLUMNS)


class Merged(NamedTuple):
    moves: Counter[tuple[int, str]]  # by dataset id and state: how many more records it has
    ignored: set[bytes]


def merge(conn: Connection, records: Iterable[Record]) -> Merged:
    """Each must have the state that it would have if it were new."""
    merged = Merged(Counter(), set())
    # In the order of their ids, or two writers that share keys would deadlock.
    if rows := list(map(_values, sorted(records, key=attrgetter("id")))):
        rest = _MERGE.format(origins=sql.qualified(conn, "reject_origins"))
        for dataset_id, before, state, ignored, count in sql.merge(conn, record_rows, COLUMNS, rows, rest, _SUMMARY):
            merged.moves[dataset_id, state] += count
            if before:
                merged.moves[dataset_id, before] -= count
            if ignored:
                merged.ignored.add(ignored)
    return merged
