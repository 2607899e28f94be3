"""Merge a write batch's records into the stored ones, in one statement. This is `Record.merged` in SQL."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import Connection

from etl_ledger.store.db import sql
from etl_ledger.store.ingest.records.record import COLUMNS, Record, values_of
from etl_ledger.store.tables import record_rows

_OF_THE_LATEST_REJECT = (
    "origin_id",
    "last_event_hash",
    "record_key",
    "errors_rest",
    "last_seen_at",
    "last_occurred_at",
    "part",
    "step_errors",
    "causes",
)
# Most batches have nothing in these columns, and then do not send them.
_SELDOM = ("by_cause", "step_errors", "causes", "reopened_at", "assignee")
_USUAL = [name for name in COLUMNS if name not in _SELDOM]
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
_KEEPS_ITS_STATE = f"(stored.state = 'ignored' AND stored.by_cause IS NULL) OR NOT {_IS_LATER}"
_RESOLVED_SINCE = "stored.resolved_at > excluded.last_seen_at"
_REPORTER = "(coalesce({0}.step, ''), coalesce({0}.transformation, ''), {0}.disposition)"
_ONE_REPORT = "stored.step_errors IS NULL AND excluded.step_errors IS NULL"
# An origin that another replica has only just committed is not seen here, and so its record is left out too.
_IS_PLAIN = f"""(stored.reopened_at IS NULL OR stored.reopened_at < excluded.last_seen_at)
    AND ((stored.origin_id = excluded.origin_id AND {_ONE_REPORT}) OR (
        SELECT one.run_id <> other.run_id OR ({_REPORTER.format("one")} = {_REPORTER.format("other")} AND {_ONE_REPORT})
        FROM {{origins}} one, {{origins}} other WHERE one.id = stored.origin_id AND other.id = excluded.origin_id))"""
_MERGE = f"""ON CONFLICT (id) DO UPDATE SET {_LATEST},
    first_seen_at = CASE WHEN excluded.first_seen_at < stored.first_seen_at
        THEN excluded.first_seen_at ELSE stored.first_seen_at END,
    times_seen = stored.times_seen + excluded.times_seen,
    state_before = stored.state,
    state = CASE WHEN {_KEEPS_ITS_STATE} THEN stored.state
        WHEN {_RESOLVED_SINCE} THEN 'resolved' ELSE excluded.state END,
    by_cause = CASE WHEN {_KEEPS_ITS_STATE} THEN stored.by_cause
        WHEN {_RESOLVED_SINCE} THEN NULL ELSE excluded.by_cause END
    WHERE {_IS_PLAIN}
    RETURNING dataset_id, state_before, state, by_cause, id, 1"""
# It names the records that a person has ignored, and all of them if some were left out.
_SUMMARY = """SELECT dataset_id, state_before, state, by_cause,
    CASE WHEN (state = 'ignored' AND by_cause IS NULL) OR (SELECT count(*) FROM merged) < {sent} THEN id END, count(*)
    FROM merged GROUP BY 1, 2, 3, 4, 5"""

_usual_values = attrgetter(*_USUAL)


class Merged(NamedTuple):
    moves: Counter[tuple[int, str]]  # by dataset id and state: how many more records it has
    ignored: set[bytes]  # by a person
    left_out: list[Record]  # their stored rows are locked, and unchanged


def merge(conn: Connection, records: Iterable[Record]) -> Merged:
    """Each must have the state that it would have if it were new.

    It leaves out one that another step of the same run has reported, or that a person has reopened since.
    """
    merged = Merged(Counter(), set(), [])
    # In the order of their ids, or two writers that share keys would deadlock.
    if not (ordered := sorted(records, key=attrgetter("id"))):
        return merged
    unusual = any(record.by_cause or record.step_errors for record in ordered)
    columns, rows = COLUMNS if unusual else _USUAL, list(map(values_of if unusual else _usual_values, ordered))
    rest, summary = _MERGE.format(origins=sql.qualified(conn, "reject_origins")), _SUMMARY.format(sent=len(rows))
    done, named = 0, set()
    for row in filter(None, sql.merge(conn, record_rows, columns, rows, rest, summary)):
        dataset_id, before, state, by_cause, id_, count = row
        merged.moves[dataset_id, state] += count
        if before:
            merged.moves[dataset_id, before] -= count
        if state == "ignored" and not by_cause:  # not in RETURNING, where SQLite 3.40 gets IS NULL wrong
            merged.ignored.add(id_)
        done += count
        named.add(id_)
    if done < len(rows):
        merged.left_out.extend(record for record in ordered if record.id not in named)
    return merged
