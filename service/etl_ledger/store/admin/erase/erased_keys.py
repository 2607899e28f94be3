"""The record of which keys are erased. It holds their digests, never the keys themselves."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import Connection, select

from etl_ledger.events.model import RunKey
from etl_ledger.store import keys
from etl_ledger.store.admin import outbox
from etl_ledger.store.admin.erase.mentions import Erasure, Search, Words
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.records import key_types
from etl_ledger.store.keys import Key
from etl_ledger.store.tables import erased_runs, erasures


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
    """A search for these rows of erasures, and for every erased key that one of `runs` had rejected."""
    of_erasure = defaultdict(set)
    by_id = {row.id: row for row in rows}
    for chunk in sql.chunks([keys.run_digest(*run) for run in runs]):
        joined = select(erasures, erased_runs.c.run).join(erased_runs, erased_runs.c.erasure_id == erasures.c.id)
        for row in conn.execute(joined.where(sql.one_of(conn, erased_runs.c.run, chunk))):
            by_id[row.id] = row
            of_erasure[row.id].add(row.run)
    return Search(
        Erasure(row.id, row.erased_at, msgspec.json.decode(row.words, type=Words), of_erasure[row.id])
        for row in by_id.values()
        if row.words
    )
