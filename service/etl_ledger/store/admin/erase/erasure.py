"""Remove one key's personal data from the tables, keeping every event and every count."""

import base64
import itertools
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Table, Text, and_, cast, exists, or_, select

from etl_ledger.errors import LedgerError
from etl_ledger.events.codec import unpack
from etl_ledger.events.validity import cleaned
from etl_ledger.store import keys, tables
from etl_ledger.store.admin import audit, outbox, purge
from etl_ledger.store.admin.erase import erased, scrub
from etl_ledger.store.admin.erase.mentions import ERASED, Erasure, Search, Words, written_forms
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.row_locks import save_rows
from etl_ledger.store.ingest import dead_letters
from etl_ledger.store.ingest.batch import RunKey
from etl_ledger.store.ingest.records import spellings
from etl_ledger.store.ingest.records.bad_records import lock_datasets
from etl_ledger.store.keys import Key

_COUNTED = ("rejects", "resolutions", "bad_records", "run_messages", "sources", "notes", "dead_letters")


class _Holdings(NamedTuple):
    """The rows that have a key as their own."""

    rejects: list[Any]
    resolutions: list[Any]
    records: list[Any]


def erase(db: Database, key: Key, job: str | None, actor: str, *, dry_run: bool) -> dict[str, int]:
    """Blank `key` in one job or in all, and say how many rows of each kind held it."""
    if not (typed := keys.filled(cleaned(dict(key)))):
        raise LedgerError("give the key's value, as --key order_id=42")
    with db.read(timeout=0) as conn:
        others = spellings.others_of(conn, typed, job)
        forms = list({keys.digest(form): form for form in (typed, *others)}.values())
        record_ids = _record_ids(conn, forms, job)
        held = _holdings(conn, forms, job, record_ids)
        runs = _runs(conn, held)
    # A job's clock may be ahead of ours, and a replay must find all of its stored events erased.
    moment = max([datetime.now(UTC), *(row.occurred_at for row in (*held.rejects, *held.resolutions))])
    erasures = [Erasure(keys.erasure_id(form, job), moment, Words.of(form, job), runs) for form in forms]

    # 1. Stop it from being stored. What got in meanwhile is found below.
    if not dry_run:
        with db.write() as conn:
            purge.wait_for_writers(conn)
            for erasure in erasures:
                _announce(conn, erasure, [record.id for record in held.records])

    # 2. Search the free text, which may take long, while holding no lock.
    with db.read(timeout=0) as conn:
        runs |= _runs(conn, _holdings(conn, forms, job, record_ids))
        search = Search(erasures)
        hints = {text for form in forms for value in form.values() for text in written_forms(value or "")}
        texts = scrub.find(conn, search, hints, job=job)
        letters = _letters_with(conn, search)

    # 3. Remove it.
    with db.write() as conn:
        found = scrub.rewrite(conn, search, texts) + _remove(conn, _holdings(conn, forms, job, record_ids))
        spellings.forget(conn, forms, job)
        found["dead_letters"] = _remove_letters(conn, letters)
        counts = {name: found[name] for name in _COUNTED}
        audit.record(conn, actor, "erase", job=job, note=", ".join(f"{n} {name}" for name, n in counts.items()))
        if dry_run:
            conn.rollback()
    return counts


def _announce(conn: Connection, erasure: Erasure, record_ids: list[bytes]) -> None:
    lists = (sql.chunks(ids, outbox.MAX_ITEMS) for ids in (sorted(erasure.runs), record_ids))
    for runs, records in list(itertools.zip_longest(*lists, fillvalue=())) or [((), ())]:
        decision = outbox.Erased(erasure.erased_at, erasure.id, erasure.words, list(runs), list(records))
        erased.mark(conn, decision, pending=False)
        outbox.add(conn, decision)


def finish_pending(db: Database) -> None:
    """Repeat the erasures that this database has only heard of. The events that came after each are left alone."""
    with db.read(timeout=0) as conn:
        pending = {row.id: row for row in conn.execute(select(tables.erasures).where(tables.erasures.c.pending > 0))}
        if not pending:
            return
        erasures = erased.search_for(conn, pending.values()).erasures
        by_id = {erasure.id: erasure for erasure in erasures}
        for run, id_ in conn.execute(select(tables.erased_runs)):
            if id_ in by_id:
                by_id[id_].runs.add(run)
        found = _keys_behind(conn, pending)
        for key, job, record_ids, moment in found:
            runs = _runs(conn, _holdings(conn, [key], job, record_ids, moment))
            erasures.append(Erasure(keys.erasure_id(key, job), moment, Words.of(key, job), runs))
        search = Search(erasures)
        texts, letters = scrub.find(conn, search, timed=True), _letters_with(conn, search, timed=True)
    # The text first: if this is interrupted, the keys are still there to find it by.
    for part in sql.chunks(texts, 500):
        with db.write() as conn:
            scrub.rewrite(conn, search, list(part))
    for key, job, record_ids, moment in found:
        with db.write() as conn:
            _remove(conn, _holdings(conn, [key], job, record_ids, moment))
            spellings.forget(conn, [key], job)
    with db.write() as conn:
        _remove_letters(conn, letters)
        for row in pending.values():
            conn.execute(tables.erasures.update().filter_by(id=row.id, pending=row.pending).values(pending=0))


def _keys_behind(conn: Connection, erasures: dict[bytes, Any]) -> list[tuple[Key, str, set[bytes], datetime]]:
    """Each stored key that these erasures are for, with its job, records and time. A digest can only be tried."""
    found: dict[bytes, tuple[Key, str, set[bytes], datetime]] = {}
    for table in (tables.bad_records, tables.resolutions):  # every reject with a key has a bad record
        query = select(table.c.job, table.c.dataset, table.c.record_key)
        for job, dataset, key in conn.execute(query, execution_options={"yield_per": 2000}):
            filled = keys.filled(key)
            ids = {keys.erasure_id(form, scope) for form in (key, filled) for scope in (None, job)}
            if moments := [erasures[id_].erased_at for id_ in ids if id_ in erasures]:
                _, _, record_ids, _ = found.setdefault(keys.digest(job, filled), (filled, job, set(), max(moments)))
                record_ids.add(keys.record_id(job, dataset, key))
    return list(found.values())


def _record_ids(conn: Connection, forms: Sequence[Key], job: str | None) -> set[bytes]:
    """A bad record outlives its rejects, and its id depends on null parts that nobody types, so this is a search."""
    c = tables.bad_records.c
    text = cast(c.record_key, Text)
    has_values = (
        and_(*(text.contains(msgspec.json.encode(value).decode(), autoescape=True) for value in form.values()))
        for form in forms
    )
    query = select(c.id, c.record_key).where(or_(*has_values))
    return {id_ for id_, key in conn.execute(query.filter_by(job=job) if job else query) if keys.filled(key) in forms}


def _holdings(
    conn: Connection, forms: Sequence[Key], job: str | None, record_ids: set[bytes], until: datetime | None = None
) -> _Holdings:
    rejects, resolutions = (
        [row for row in _events_with(conn, table, forms, job) if not until or row.occurred_at <= until]
        for table in (tables.rejects, tables.resolutions)
    )
    c = tables.bad_records.c
    ids = record_ids | {keys.record_id(row.job, row.dataset, row.record_key) for row in rejects}
    query = select(tables.bad_records).where(sql.one_of(conn, c.id, list(ids)))
    return _Holdings(
        rejects, resolutions, [row for row in conn.execute(query) if not until or row.last_seen_at <= until]
    )


def _events_with(conn: Connection, table: Table, forms: Sequence[Key], job: str | None) -> list[Any]:
    names = ("id", *tables.IDENTITY, "dataset", "record_key", "errors", *erased.ORIGIN)
    query = select(*(table.c[name] for name in names if name in table.c))
    query = query.where(table.c.key_hash.in_([keys.value_hash(form.values()) for form in forms]))
    rows = conn.execute(query.filter_by(job=job) if job else query)
    return [row for row in rows if keys.filled(row.record_key) in forms]


def _runs(conn: Connection, held: _Holdings) -> set[bytes]:
    return {keys.run_digest(*run) for run in _run_keys(conn, held)}


def _run_keys(conn: Connection, held: _Holdings) -> set[RunKey]:
    """The runs that rejected the key. Where its rejects are purged, those that may have, by its record's times."""
    runs = {(row.job, row.run_id) for row in (*held.rejects, *held.resolutions)}
    cut_off, c = purge.last_cut_off(conn), tables.reject_causes.c
    stored = Counter(keys.record_id(row.job, row.dataset, row.record_key) for row in held.rejects)
    for record in held.records:
        runs.add((record.job, record.last_run_id))
        if cut_off and (purged := record.times_seen - stored[record.id]) > 0:
            only_first_and_last = purged <= (1 if stored[record.id] else 2)
            until = record.first_seen_at if only_first_and_last else min(record.last_seen_at, cut_off)
            query = select(c.job, c.run_id).filter_by(job=record.job, dataset=record.dataset).distinct()
            during = conn.execute(query.where(c.last_at >= record.first_seen_at, c.first_at <= until))
            runs.update((job, run_id) for job, run_id in during)
    return runs


def _remove(conn: Connection, held: _Holdings) -> Counter[str]:
    blank = erased.BLANK | {"record_key": {}, "attributes": erased.ATTRIBUTES}
    rows = []
    for row in held.rejects:
        search = erased.own_search(row.record_key, row.job, row.run_id)
        own = {"event_id": erased.event_id_without(search, row), "errors": erased.without_messages(row.errors)}
        rows.append({"id": row.id, **erased.origin_without(search, row), **own, **blank})
    save_rows(conn, tables.rejects, rows, only=["event_id", *erased.ORIGIN, "errors", *blank])
    _scrub_own_sources(conn, held)
    rows = [
        {"id": row.id, "record_key": {}, "key_hash": None}
        | {"event_id": erased.event_id_without(erased.own_search(row.record_key, row.job, row.run_id), row)}
        for row in held.resolutions
    ]
    save_rows(conn, tables.resolutions, rows, only=["event_id", "record_key", "key_hash"])

    records, log, ids = tables.bad_records.c, tables.audit_log.c, [record.id for record in held.records]
    sets = lock_datasets(conn, [(record.job, record.dataset) for record in held.records])
    taking = tables.bad_records.delete().where(sql.one_of(conn, records.id, ids))
    for job, dataset, state in conn.execute(taking.returning(records.job, records.dataset, records.state)).all():
        sets[job, dataset].count(state, -1)
    save_rows(conn, tables.datasets, sets.values())
    conn.execute(
        tables.audit_log.update().where(sql.one_of(conn, log.record_id, ids)).values(note=None, record_id=None)
    )
    return Counter(rejects=len(held.rejects), resolutions=len(held.resolutions), bad_records=len(ids))


def _scrub_own_sources(conn: Connection, held: _Holdings) -> None:
    """A group's source, unless other rejects still have it: then a plain value in it is not about this key."""
    c, r = tables.reject_causes.c, tables.rejects.c
    rows = [*held.rejects, *held.records]
    whole = {keys.short_source(row.source): row.source for row in rows}
    forms = {keys.digest(row.record_key): row.record_key for row in rows}
    shared = exists().where(r.group_id == c.group_id, ~r.source.contains(ERASED, autoescape=True))
    for (job, run_id), key in itertools.product(sorted(_run_keys(conn, held)), forms.values()):
        search = erased.own_search(key, job, run_id)
        for source in conn.scalars(select(c.source).filter_by(job=job, run_id=run_id).distinct()).all():
            if (clean := keys.short_source(search.scrubbed(whole.get(source, source), job, run_id, None))) != source:
                groups = tables.reject_causes.update().filter_by(job=job, run_id=run_id, source=source)
                conn.execute(groups.where(~shared).values(source=clean))


def _letters_with(conn: Connection, search: Search, *, timed: bool = False) -> list[int]:
    """`timed` spares those that were sent after the erasure."""

    def holds(letter: Any) -> bool:
        sent_at = letter.sent_at if timed else None
        if sent_at and not search.covers(sent_at):
            return False
        around = erased.around_value(letter, (base64.b64decode(value or "") for _, value in letter.headers))
        try:
            return any(search.is_in([around, data], sent_at) for data in unpack.contents(letter.value or b""))
        except unpack.TooLargeToSearch:
            return True

    if not search.erasures:
        return []
    letters = conn.execute(select(tables.dead_letters), execution_options={"yield_per": 20})
    return [letter.id for letter in letters if holds(letter)]


def _remove_letters(conn: Connection, ids: Sequence[int]) -> int:
    return sum(dead_letters.remove(conn, sql.one_of(conn, tables.dead_letters.c.id, part)) for part in sql.chunks(ids))
