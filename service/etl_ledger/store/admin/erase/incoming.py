"""Keep erased keys out of the events that arrive afterwards: late, by replay, or after a restore."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, func, select

from etl_ledger.events.codec import unpack
from etl_ledger.events.connect import CONNECT_RUN, UNDATED
from etl_ledger.events.model import JobStatus, Reject, RunKey
from etl_ledger.events.validity import EARLIEST
from etl_ledger.store import keys
from etl_ledger.store.admin.erase import free_text
from etl_ledger.store.admin.erase.blanking import (
    BLANK,
    around_value,
    digested_event_id,
    errors_rest_without_messages,
    event_id_without,
    origin_without,
    own_search,
)
from etl_ledger.store.admin.erase.erased_keys import ids_of, search_for
from etl_ledger.store.admin.erase.mentions import Search, Words
from etl_ledger.store.db import sql
from etl_ledger.store.ingest import dead_letters
from etl_ledger.store.ingest.batch import DeadLetter, Keyed, RejectRow, WriteBatch
from etl_ledger.store.keys import Key
from etl_ledger.store.tables import erased_runs, erasures, resolutions

_SEARCH_STEPS_A_WRITE_BATCH = 5_000_000
_MOST_EXPANDED_BYTES = 2**20  # a buffer of this size is filled for each zstandard, lz4 or snappy dead letter


def _dead_letter_test(conn: Connection, search: Search) -> Callable[[DeadLetter], bool]:
    """A test of whether a dead letter holds an erased key, with one budget of work for the write batch.

    Past the budget it says no and marks the erasures pending, so that repeat.finish_pending searches later.
    """
    room = _SEARCH_STEPS_A_WRITE_BATCH

    def holds(dead_letter: DeadLetter) -> bool:
        nonlocal room
        sent_at = dead_letters.sent_at(dead_letter)
        if room < 0 or not search.erasures_after(sent_at):
            return False
        around = around_value(dead_letter, (value or b"" for _, value in dead_letter.headers))
        with suppress(unpack.TooLargeToSearch):
            for data in unpack.contents(dead_letter.value or b"", _MOST_EXPANDED_BYTES):
                if (room := room - search.cost(around) - search.cost(data)) < 0:
                    break
                if search.is_in([around, data], sent_at):
                    return True
            else:
                return False
        room = -1
        for chunk in sql.chunks(sorted(erasure.id for erasure in search.erasures)):
            these = erasures.update().where(sql.one_of(conn, erasures.c.id, chunk))
            conn.execute(these.values(pending=erasures.c.pending + 1))
        return False

    return holds


def _made_at(event: Any) -> datetime:
    """One that has the time of its reading in place of its own may be from before any erasure."""
    return EARLIEST if event.run_id == CONNECT_RUN and UNDATED in (event.attributes or ()) else event.occurred_at


def without_erased_keys(conn: Connection, batch: WriteBatch) -> tuple[WriteBatch, Callable[[DeadLetter], bool]]:
    """The write batch without keys erased after its events, and a test of whether a dead letter holds one."""
    if conn.execute(select(func.max(erasures.c.erased_at))).scalar() is None:
        return batch, lambda _: False
    events: list[Any] = [*(row for row, _ in batch.rejects), *batch.resolutions, *batch.statuses]
    times = [*map(_made_at, events), *map(dead_letters.sent_at, batch.letters)]
    oldest = min(times, default=batch.received_at)
    since = conn.execute(select(erasures).where(erasures.c.erased_at >= oldest)).all()
    if since:
        batch = _without_keys(conn, batch, {row.id: row for row in since})
    search = search_for(conn, since, {(event.job, event.run_id) for event in batch.statuses})
    if not search.erasures:
        return batch, lambda _: False

    statuses = [_status_without(search, event) for event in batch.statuses]
    return replace(_without_sources(batch, search), statuses=statuses), _dead_letter_test(conn, search)


def _status_without(search: Search, event: JobStatus) -> JobStatus:
    texts = {name: getattr(event, name) for name in free_text.STATUS_TEXTS}
    clean = {name: search.scrubbed(text, event.job, event.run_id, event.occurred_at) for name, text in texts.items()}
    return event if clean == texts else msgspec.structs.replace(event, **clean, original=None)


def _without_sources(batch: WriteBatch, search: Search) -> WriteBatch:
    """A source such as a file may be named after the key, and other rows come from it too."""
    clean: dict[tuple[str, str | None, int], Any] = {}
    groups, rows = dict(batch.groups), []
    for row, record_id in batch.rejects:
        source, group_id = row.origin.source, row.origin.group_id
        if (name := (row.job, source, search.erasures_after(row.occurred_at))) not in clean:
            clean[name] = search.scrubbed(source, row.job, None, row.occurred_at)
        if clean[name] != source:
            row = row.with_origin(source=clean[name])._replace(original=None)
            groups[group_id] = groups[group_id]._replace(source=keys.short_source(clean[name]))
        rows.append((row, record_id))
    return replace(batch, rejects=rows, groups=groups)


def _without_keys(conn: Connection, batch: WriteBatch, since: dict[bytes, Any]) -> WriteBatch:
    latest = max(row.erased_at for row in since.values())
    noted: set[tuple[bytes, RunKey]] = set()

    def erased(event: RejectRow | Reject, key: Key) -> Search | None:
        made_at = _made_at(event)
        if made_at > latest or not any(key.values()):
            return None
        ids = (id_ for id_ in ids_of(key, event, event.job) if id_ in since)
        found = [since[id_] for id_ in ids if made_at <= since[id_].erased_at]
        for row in found:
            if (name := (row.id, (event.job, event.run_id))) not in noted:
                noted.add(name)
                _note_run(conn, row, key, name[1])
        return own_search(key, event.job, event.run_id) if found else None

    def reject(keyed: Keyed) -> Keyed:
        row = keyed[0]
        if not (search := erased(row, msgspec.json.decode(row.record_key))):
            return keyed
        errors_rest = errors_rest_without_messages(row.origin.errors_start, row.errors_rest)
        row = row._replace(**BLANK, event_id=event_id_without(search, row), errors_rest=errors_rest)
        return row.with_origin(**origin_without(search, row.origin)), None

    def resolution(event: Reject) -> Reject:
        if not (search := erased(event, event.key)):
            return event
        # One that is stored keeps the id that it has there, or it would be stored twice.
        c = resolutions.c
        stored = select(c.event_id).filter_by(job=event.job, run_id=event.run_id, occurred_at=event.occurred_at)
        event_id = conn.scalar(stored.where(c.event_id.in_([event.event_id, digested_event_id(event.event_id)])))
        return msgspec.structs.replace(event, key={}, event_id=event_id or event_id_without(search, event))

    rows, groups = list(map(reject, batch.rejects)), dict(batch.groups)
    pairs = [(row.origin, before.origin) for (row, _), (before, _) in zip(rows, batch.rejects, strict=True)]
    shared = {origin.group_id for origin, before in pairs if origin.source == before.source}
    for origin, _ in pairs:
        if origin.group_id not in shared:
            groups[origin.group_id] = groups[origin.group_id]._replace(source=keys.short_source(origin.source))
    return replace(batch, rejects=rows, groups=groups, resolutions=list(map(resolution, batch.resolutions)))


def _note_run(conn: Connection, erasure: Any, key: Key, run: RunKey) -> None:
    """A run turns out to have rejected the key, and its statuses may be stored already."""
    columns = ["run", "erasure_id"]
    if not sql.append_new(conn, erased_runs, columns, [[keys.run_digest(*run), erasure.id]], columns):
        return
    if not erasure.words:
        words = msgspec.json.encode(Words.of(key, run[0])).decode()
        conn.execute(erasures.update().where(erasures.c.id == erasure.id).values(words=words))
    search = own_search(key, *run)
    free_text.rewrite(conn, search, free_text.find(conn, search, job=run[0], run_id=run[1]))
