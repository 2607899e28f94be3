"""Keep erased keys out of the events that arrive afterwards: late, by replay, or after a restore."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, func, select

from etl_ledger.events.codec import unpack
from etl_ledger.events.model import JobStatus, Reject
from etl_ledger.store import keys
from etl_ledger.store.admin import outbox
from etl_ledger.store.admin.erase import scrub
from etl_ledger.store.admin.erase.mentions import Erasure, Search, Words
from etl_ledger.store.db import sql
from etl_ledger.store.ingest import dead_letters
from etl_ledger.store.ingest.batch import Batch, DeadLetter, Keyed, RejectRow, RunKey
from etl_ledger.store.ingest.records import key_types
from etl_ledger.store.keys import Key
from etl_ledger.store.tables import erased_runs, erasures, rejects, resolutions

BLANK: dict[str, Any] = dict.fromkeys(("record", "raw", "original", "source_position", "key_hash"))
ATTRIBUTES = {"erased": "true"}
ORIGIN = ("source", "transformation")
_SEARCH_STEPS_A_BATCH = 5_000_000
_MOST_EXPANDED_BYTES = 2**20  # a buffer of this size is filled for each zstandard, lz4 or snappy dead letter


def without_messages(errors: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [error | {"message": None} for error in errors]


def own_search(key: Key, job: str, run_id: str) -> Search:
    """For the text of an event that has this key, where any of its values is the key."""
    return Search([Erasure(b"", datetime.now(UTC), Words.of(key, job), {keys.run_digest(job, run_id)})])


def origin_without(search: Search, reject: Any) -> dict[str, Any]:
    return {name: search.scrubbed(getattr(reject, name), reject.job, reject.run_id, None) for name in ORIGIN}


def event_id_without(search: Search, event: Any) -> str:
    """A job may make an event's id from the key. The digest keeps the event apart from others, and its repeats not."""
    quoted = search.scrubbed(event.event_id, event.job, event.run_id, None) != event.event_id
    return _digested(event.event_id) if quoted else str(event.event_id)


def _digested(event_id: str) -> str:
    return f"erased-{keys.digest(event_id).hex()}"


def ids_of(key: Key, reject: Any, job: str) -> set[bytes]:
    """Every id under which this event's key may have been erased. The first release kept a key's empty parts."""
    spellings = key_types.possible_spellings(key, key_types.types_of(key, reject))
    forms = [*(keys.filled(spelling) for spelling in spellings), *([] if all(key.values()) else [key])]
    return {keys.erasure_id(form, scope) for form in forms for scope in (None, job)}


def mark(conn: Connection, decision: outbox.Erased, *, pending: bool) -> None:
    """From now on the key is not stored. `pending` says that it is still to be removed from the tables."""
    row = {"id": decision.id, "erased_at": decision.at, "pending": int(pending)}
    words = {"words": msgspec.json.encode(decision.words).decode()} if decision.words else {}
    sql.upsert(conn, erasures, [row | words], greatest=["erased_at"], add=["pending"], replace=list(words))
    sql.upsert(conn, erased_runs, ({"run": run, "erasure_id": decision.id} for run in set(decision.runs)))


def search_for(conn: Connection, rows: Iterable[Any], runs: Iterable[RunKey] = ()) -> Search:
    """For these rows of erasures, and for whatever was erased of these runs."""
    of_erasure = defaultdict(set)
    by_id = {row.id: row for row in rows}
    for part in sql.chunks([keys.run_digest(*run) for run in runs]):
        joined = select(erasures, erased_runs.c.run).join(erased_runs, erased_runs.c.erasure_id == erasures.c.id)
        for row in conn.execute(joined.where(sql.one_of(conn, erased_runs.c.run, part))):
            by_id[row.id] = row
            of_erasure[row.id].add(row.run)
    return Search(
        Erasure(row.id, row.erased_at, msgspec.json.decode(row.words, type=Words), of_erasure[row.id])
        for row in by_id.values()
        if row.words
    )


def around_value(letter: Any, headers: Iterable[bytes]) -> bytes:
    return b"\n".join([letter.key or b"", *headers, letter.detail.encode(errors="replace")])


def _letter_test(conn: Connection, search: Search) -> Callable[[DeadLetter], bool]:
    """Storing must not wait for a long search, so that is left to erasure.finish_pending."""
    room = _SEARCH_STEPS_A_BATCH

    def holds(letter: DeadLetter) -> bool:
        nonlocal room
        sent_at = dead_letters.sent_at(letter)
        if room < 0 or not search.covers(sent_at):
            return False
        around = around_value(letter, (value or b"" for _, value in letter.headers))
        with suppress(unpack.TooLargeToSearch):
            for data in unpack.contents(letter.value or b"", _MOST_EXPANDED_BYTES):
                if (room := room - search.cost(around) - search.cost(data)) < 0:
                    break
                if search.is_in([around, data], sent_at):
                    return True
            else:
                return False
        room = -1
        for part in sql.chunks(sorted(erasure.id for erasure in search.erasures)):
            these = erasures.update().where(sql.one_of(conn, erasures.c.id, part))
            conn.execute(these.values(pending=erasures.c.pending + 1))
        return False

    return holds


def blanked(conn: Connection, batch: Batch) -> tuple[Batch, Callable[[DeadLetter], bool]]:
    """The batch without the keys that were erased after its events, and a test of whether a dead letter holds one."""
    if conn.execute(select(func.max(erasures.c.erased_at))).scalar() is None:
        return batch, lambda _: False
    events: list[Any] = [*(row for row, _ in batch.rejects), *batch.resolutions, *batch.statuses]
    times = [*(event.occurred_at for event in events), *map(dead_letters.sent_at, batch.letters)]
    oldest = min(times, default=batch.received_at)
    since = conn.execute(select(erasures).where(erasures.c.erased_at >= oldest)).all()
    if since:
        batch = _without_keys(conn, batch, {row.id: row for row in since})
    search = search_for(conn, since, {(event.job, event.run_id) for event in batch.statuses})
    if not search.erasures:
        return batch, lambda _: False

    statuses = [_status_without(search, event) for event in batch.statuses]
    return replace(_without_sources(batch, search), statuses=statuses), _letter_test(conn, search)


def _status_without(search: Search, event: JobStatus) -> JobStatus:
    texts = {name: getattr(event, name) for name in scrub.STATUS_TEXTS}
    clean = {name: search.scrubbed(text, event.job, event.run_id, event.occurred_at) for name, text in texts.items()}
    return event if clean == texts else msgspec.structs.replace(event, **clean, original=None)


def _without_sources(batch: Batch, search: Search) -> Batch:
    """A source such as a file may be named after the key, and other rows come from it too."""
    clean: dict[tuple[str, str | None, int], Any] = {}
    groups, rows = dict(batch.groups), []
    for row, record_id in batch.rejects:
        if (name := (row.job, row.source, search.covers(row.occurred_at))) not in clean:
            clean[name] = search.scrubbed(row.source, row.job, None, row.occurred_at)
        if clean[name] != row.source:
            row = row._replace(source=clean[name], original=None)
            groups[row.group_id] = groups[row.group_id]._replace(source=keys.short_source(row.source))
        rows.append((row, record_id))
    return replace(batch, rejects=rows, groups=groups)


def _without_keys(conn: Connection, batch: Batch, since: dict[bytes, Any]) -> Batch:
    latest = max(row.erased_at for row in since.values())
    noted: set[tuple[bytes, RunKey]] = set()

    def erased(event: RejectRow | Reject, key: Key) -> Search | None:
        if event.occurred_at > latest or not any(key.values()):
            return None
        ids = (id_ for id_ in ids_of(key, event, event.job) if id_ in since)
        found = [since[id_] for id_ in ids if event.occurred_at <= since[id_].erased_at]
        for row in found:
            if (name := (row.id, (event.job, event.run_id))) not in noted:
                noted.add(name)
                _note_run(conn, row, key, name[1])
        return own_search(key, event.job, event.run_id) if found else None

    def event_id(search: Search, event: RejectRow | Reject) -> str:
        """An event that is stored keeps the id that it has there, or it would be stored twice."""
        table = resolutions if isinstance(event, Reject) else rejects
        stored = select(table.c.event_id).filter_by(job=event.job, run_id=event.run_id, occurred_at=event.occurred_at)
        either = table.c.event_id.in_([event.event_id, _digested(event.event_id)])
        return conn.scalar(stored.where(either)) or event_id_without(search, event)

    def reject(keyed: Keyed) -> Keyed:
        row = keyed[0]
        if not (search := erased(row, msgspec.json.decode(row.record_key))):
            return keyed
        return row._replace(
            **BLANK,
            event_id=event_id(search, row),
            **origin_without(search, row),
            record_key="{}",
            attributes=json.dumps(ATTRIBUTES),
            errors=json.dumps(without_messages(json.loads(row.errors))),
        ), None

    def resolution(event: Reject) -> Reject:
        search = erased(event, event.key)
        return msgspec.structs.replace(event, key={}, event_id=event_id(search, event)) if search else event

    rows, groups = list(map(reject, batch.rejects)), dict(batch.groups)
    pairs = [(row, before.source) for (row, _), (before, _) in zip(rows, batch.rejects, strict=True)]
    shared = {row.group_id for row, source in pairs if row.source == source}
    for row, _ in pairs:
        if row.group_id not in shared:
            groups[row.group_id] = groups[row.group_id]._replace(source=keys.short_source(row.source))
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
    scrub.rewrite(conn, search, scrub.find(conn, search, job=run[0], run_id=run[1]))
