"""Remove one key's personal data, keeping each event's identity and every count."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, Table, func, or_, select

from etl_ledger.errors import LedgerError
from etl_ledger.events.model import Reject
from etl_ledger.store import audit, dead_letters, keys, purge, sql, tables
from etl_ledger.store.bad_records import lock_datasets
from etl_ledger.store.batch import Batch, Keyed
from etl_ledger.store.database import Database
from etl_ledger.store.keys import Key
from etl_ledger.store.locked import save_rows

_BLANK: dict[str, Any] = dict.fromkeys(("record", "raw", "original", "source_position", "key_hash"))
ERASED = "[erased]"


def _without_messages(errors: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [error | {"message": None} for error in errors]


def blanked(conn: Connection, batch: Batch) -> Batch:
    """Blank the events from before their key's erasure. They arrive late, or again after a restore."""
    erasures = tables.erasures.c
    latest = conn.execute(select(func.max(erasures.erased_at))).scalar()
    if latest is None:
        return batch
    suspects = {
        (row.job, row.record_key): msgspec.json.decode(row.record_key)
        for row, record_id in batch.rejects
        if record_id and row.occurred_at <= latest
    }
    suspects |= {(e.job, json.dumps(e.key)): e.key for e in batch.resolutions if e.occurred_at <= latest}
    ids = {name: [keys.erasure_id(key, job) for job in (None, name[0])] for name, key in suspects.items()}
    erased: dict[bytes, datetime] = {}
    for part in sql.chunks([id_ for pair in ids.values() for id_ in pair]):
        erased.update(
            (r.id, r.erased_at)
            for r in conn.execute(select(tables.erasures).where(sql.one_of(conn, erasures.id, part)))
        )
    if not erased:
        return batch

    def is_erased(job: str, key: str, moment: datetime) -> bool:
        return any(id_ in erased and moment <= erased[id_] for id_ in ids.get((job, key), ()))

    def reject(keyed: Keyed) -> Keyed:
        row = keyed[0]
        if not is_erased(row.job, row.record_key, row.occurred_at):
            return keyed
        errors = json.dumps(_without_messages(json.loads(row.errors)))
        return row._replace(**_BLANK, record_key="{}", attributes='{"erased":"true"}', errors=errors), None

    def resolution(event: Reject) -> Reject:
        gone = is_erased(event.job, json.dumps(event.key), event.occurred_at)
        return msgspec.structs.replace(event, key={}) if gone else event

    return replace(
        batch, rejects=list(map(reject, batch.rejects)), resolutions=list(map(resolution, batch.resolutions))
    )


def erase(db: Database, key: Key, job: str | None, actor: str, *, dry_run: bool) -> dict[str, int]:
    """Blank `key` in one job or in all, and say how many rows of each table held it."""
    if not any(key.values()):
        raise LedgerError("give the key's value, as --key order_id=42")
    if not dry_run:
        with db.write() as conn:
            purge.wait_for_writers(conn)
            mark = {"id": keys.erasure_id(key, job), "erased_at": datetime.now(UTC)}
            sql.upsert(conn, tables.erasures, [mark], greatest=["erased_at"])
    with db.read(timeout=0) as conn:
        letters = _letters_with(conn, key, job)
    with db.write() as conn:
        found = Counter(_erase_events(conn, key, job))
        found["dead_letters"] = dead_letters.remove(conn, sql.one_of(conn, tables.dead_letters.c.id, letters))
        audit.record(conn, actor, "erase", job=job, note=", ".join(f"{n} {name}" for name, n in found.items()))
        if dry_run:
            conn.rollback()
    return dict(found)


def _with_key(conn: Connection, table: Table, key: Key, job: str | None) -> list[Any]:
    wanted = [table.c[name] for name in ("id", "job", "run_id", "dataset", "record_key", "errors") if name in table.c]
    query = select(*wanted).where(table.c.key_hash == keys.value_hash(key.values()))
    return [row for row in conn.execute(query.filter_by(job=job) if job else query) if row.record_key == key]


def _erase_events(conn: Connection, key: Key, job: str | None) -> dict[str, int]:
    rejects, resolutions = (_with_key(conn, table, key, job) for table in (tables.rejects, tables.resolutions))
    messages = _scrub_messages(conn, key, {(row.job, row.run_id) for row in rejects})
    blank = _BLANK | {"record_key": {}, "attributes": {"erased": "true"}}
    rows = [{"id": row.id, "errors": _without_messages(row.errors), **blank} for row in rejects]
    save_rows(conn, tables.rejects, rows, only=["errors", *blank])
    rows = [{"id": row.id, "record_key": {}, "key_hash": None} for row in resolutions]
    save_rows(conn, tables.resolutions, rows, only=["record_key", "key_hash"])

    # A bad record outlives its rejects, so every dataset is looked at, not only theirs.
    known = select(tables.datasets.c.job, tables.datasets.c.dataset)
    names = conn.execute(known.filter_by(job=job) if job else known)
    ids = {keys.record_id(of_job, dataset, key): (of_job, dataset) for of_job, dataset in names}
    records, log = tables.bad_records, tables.audit_log
    present = [
        id_
        for part in sql.chunks(list(ids))
        for id_ in conn.execute(select(records.c.id).where(sql.one_of(conn, records.c.id, part))).scalars()
    ]
    sets = lock_datasets(conn, [ids[id_] for id_ in present])
    taking = records.delete().where(sql.one_of(conn, records.c.id, present))
    for id_, state in conn.execute(taking.returning(records.c.id, records.c.state)).all():
        sets[ids[id_]][state] -= 1
    save_rows(conn, tables.datasets, sets.values())
    conn.execute(log.update().where(sql.one_of(conn, log.c.record_id, present)).values(note=None, record_id=None))
    return {
        "rejects": len(rejects),
        "resolutions": len(resolutions),
        "bad_records": len(present),
        "run_messages": messages,
    }


def _whole_word(value: str) -> str:
    return rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"


def _scrub_messages(conn: Connection, key: Key, runs: set[tuple[str, str]]) -> int:
    """A run that rejected the key may quote it in its message or trace."""
    values = [value for value in key.values() if value]
    quoted = re.compile("|".join(map(_whole_word, values)))
    changed = 0
    for table in (tables.job_control, tables.job_steps, tables.job_events):
        texts = [table.c.message, table.c.stack_trace]
        mentions = or_(*(text.contains(value, autoescape=True) for text in texts for value in values))
        for job, run_id in sorted(runs):
            query = select(*table.primary_key, *texts).filter_by(job=job, run_id=run_id).where(mentions)
            for row in conn.execute(query.with_for_update()).mappings().all():
                clean = {text.name: row[text] and quoted.sub(ERASED, row[text]) for text in texts}
                if any(clean[text.name] != row[text] for text in texts):
                    this = [column == row[column] for column in table.primary_key]
                    original = {"original": None} if "original" in table.c else {}
                    changed += conn.execute(table.update().where(*this).values(clean | original)).rowcount
    return changed


def _letters_with(conn: Connection, key: Key, job: str | None) -> list[int]:
    """A dead letter cannot be parsed, so it is taken to hold the key if each name and value is in its bytes."""
    names = [name.encode() for name in (*key, *([job] if job else []))]
    spellings = [_spellings(value) for value in key.values() if value]
    c = tables.dead_letters.c
    letters = conn.execute(select(c.id, c.value).where(c.value.is_not(None)), execution_options={"yield_per": 20})
    return [
        id_
        for id_, value in letters
        if all(name in value for name in names) and all(spelling.search(value) for spelling in spellings)
    ]


def _spellings(value: str) -> re.Pattern[bytes]:
    """The value as a word of text or JSON, or as Avro writes it, whose length may look like a letter."""
    words = {value.encode(), json.dumps(value)[1:-1].encode()}
    patterns = [rb"(?<![0-9A-Za-z])" + re.escape(word) + rb"(?![0-9A-Za-z])" for word in words]
    size = len(value.encode())
    return re.compile(b"|".join([*patterns, re.escape((bytes([size * 2]) if size < 64 else b"") + value.encode())]))
