"""Find the rows, runs and dead letters that hold a key."""

import base64
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Table, Text, and_, cast, func, or_, select

from etl_ledger.events.codec import unpack
from etl_ledger.events.model import RunKey
from etl_ledger.rules.record_state import earliest_time
from etl_ledger.store import keys, tables, views
from etl_ledger.store.admin.erase import blanking
from etl_ledger.store.admin.erase.mentions import Search
from etl_ledger.store.db import sql
from etl_ledger.store.keys import Key
from etl_ledger.store.queries import cut_offs


class KeyRows(NamedTuple):
    """The rows that have a key as their own."""

    rejects: list[Any]
    resolutions: list[Any]
    records: list[Any]


def bad_record_ids(conn: Connection, forms: Sequence[Key], job: str | None) -> set[bytes]:
    """By a text search: the rejects may be purged, and a record's id includes null key parts that nobody types."""
    c = tables.record_rows.c
    has_values = (
        and_(*(c.record_key.contains(msgspec.json.encode(value).decode(), autoescape=True) for value in form.values()))
        for form in forms
    )
    of_job = [c.dataset_id.in_(select(tables.datasets.c.id).filter_by(job=job))] if job else []
    found = conn.execute(select(c.id, c.record_key).where(or_(*has_values), *of_job))
    return {id_ for id_, key in found if keys.filled(msgspec.json.decode(key)) in forms}


def rows_with_key(
    conn: Connection, forms: Sequence[Key], job: str | None, record_ids: set[bytes], until: datetime | None = None
) -> KeyRows:
    rejects, resolutions = (
        [row for row in _events_with(conn, table, forms, job) if not until or row.occurred_at <= until]
        for table in (views.rejects, tables.resolutions)
    )
    c = views.bad_records.c
    ids = record_ids | {keys.record_id(row.job, row.dataset, row.record_key) for row in rejects}
    query = select(views.bad_records).where(sql.one_of(conn, c.id, list(ids)))
    if until:  # by the latest reject's own time, as for the events
        query = query.where(func.coalesce(c.last_occurred_at, c.last_seen_at) <= until)
    return KeyRows(rejects, resolutions, list(conn.execute(query)))


def _events_with(conn: Connection, table: Table, forms: Sequence[Key], job: str | None) -> list[Any]:
    names = ("id", *tables.IDENTITY, "dataset", "record_key", "source", "origin_id")
    errors = [cast(table.c.errors, Text).label("errors")] if "errors" in table.c else []
    query = select(*(table.c[name] for name in names if name in table.c), *errors)
    query = query.where(table.c.key_hash.in_([keys.value_hash(form.values()) for form in forms]))
    rows = conn.execute(query.filter_by(job=job) if job else query)
    return [row for row in rows if keys.filled(row.record_key) in forms]


def run_digests(conn: Connection, held: KeyRows) -> set[bytes]:
    return {keys.run_digest(*run) for run in runs_that_rejected(conn, held)}


def runs_that_rejected(conn: Connection, held: KeyRows) -> set[RunKey]:
    """The runs that rejected the key. Where its rejects are purged, those that may have, by its record's times."""
    runs = {(row.job, row.run_id) for row in (*held.rejects, *held.resolutions)}
    cut_off, c = cut_offs.last_cut_off(conn), tables.reject_causes.c
    run = tables.job_control.c
    ahead = select(run.seconds_ahead).where(run.job == c.job, run.run_id == c.run_id).scalar_subquery()
    stored = Counter(keys.record_id(row.job, row.dataset, row.record_key) for row in held.rejects)
    for record in held.records:
        runs.add((record.job, record.last_run_id))
        if cut_off and (purged := record.times_seen - stored[record.id]) > 0:
            only_first_and_last = purged <= (1 if stored[record.id] else 2)
            until = record.first_seen_at if only_first_and_last else min(record.last_seen_at, cut_off)
            query = select(c.run_id, c.first_at, ahead).filter_by(job=record.job, dataset=record.dataset)
            query = query.where(c.last_at >= record.first_seen_at, (c.first_at <= until) | (ahead > 0))
            for run_id, first_at, seconds_ahead in conn.execute(query):
                if earliest_time(first_at, seconds_ahead) <= until:
                    runs.add((record.job, run_id))
    return runs


def dead_letters_with(conn: Connection, search: Search, *, timed: bool = False) -> list[int]:
    """`timed` spares those that were sent after the erasure."""

    def holds(dead_letter: Any) -> bool:
        sent_at = dead_letter.sent_at if timed else None
        if sent_at and not search.erasures_after(sent_at):
            return False
        around = blanking.around_value(dead_letter, (base64.b64decode(value or "") for _, value in dead_letter.headers))
        try:
            return any(search.is_in([around, data], sent_at) for data in unpack.contents(dead_letter.value or b""))
        except unpack.TooLargeToSearch:
            return True

    if not search.erasures:
        return []
    unreadable = conn.execute(select(tables.dead_letters), execution_options={"yield_per": 20})
    return [dead_letter.id for dead_letter in unreadable if holds(dead_letter)]
