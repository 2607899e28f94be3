"""Which keys were bad before, so that a row that now loads is RESOLVED and a clean row costs no event."""

import json
import logging
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from itertools import islice

from sqlalchemy import Column, Connection, Engine, LargeBinary, MetaData, Table, Text, select
from sqlalchemy.dialects import postgresql, sqlite

from etl_ledger.load.dialects.database import connect, create_if_missing, exists, is_sqlite, transaction
from etl_ledger.load.engine.keys import Key
from etl_ledger.load.outcomes import LoadFailed

log = logging.getLogger(__name__)

_HELD_IN_MEMORY = 50_000
_KEYS_PER_STATEMENT = 5000


def _digest(key: Key) -> bytes:
    return blake2b(ascii(key).encode(), digest_size=16).digest()


class BadKeys:
    """Digests of bad keys, in the user's database. Changes wait in a temporary file until the load's commit."""

    def __init__(self, engine: Engine, schema: str | None, job: str, dataset: str) -> None:
        self._engine, self._names = engine, {"job": job, "dataset": dataset}
        self._table = Table(
            "etl_ledger_bad_keys",
            MetaData(),
            Column("job", Text, primary_key=True),
            Column("dataset", Text, primary_key=True),
            Column("key_hash", LargeBinary, primary_key=True),
            schema=schema,
        )
        self._of_this_load = [self._table.c[name] == value for name, value in self._names.items()]
        self._known: set[bytes] | None = set()  # None when they are too many to hold
        self._warned = False
        try:
            with connect(engine) as conn:
                if exists(conn, self._table):
                    known = set(
                        conn.scalars(select(self._table.c.key_hash).where(*self._of_this_load).limit(_HELD_IN_MEMORY))
                    )
                    self._known = known if len(known) < _HELD_IN_MEMORY else None
        except LoadFailed as error:
            self._warn(error)
        self._pending = sqlite3.connect("")
        self._pending.executescript(
            """CREATE TABLE bad (digest BLOB PRIMARY KEY, saved INTEGER DEFAULT 0) WITHOUT ROWID;
            CREATE INDEX unsaved ON bad (saved) WHERE saved = 0;
            CREATE TABLE good (digest BLOB PRIMARY KEY, own_digest BLOB, keys TEXT) WITHOUT ROWID"""
        )

    def close(self) -> None:
        self._pending.close()

    @property
    def any_known(self) -> bool:
        return self._known is None or bool(self._known)

    def note_bad(self, key: Key) -> None:
        if any(key):
            self._pending.execute("INSERT OR IGNORE INTO bad (digest) VALUES (?)", (_digest(key),))

    def note_good(self, conn: Connection, rows: Iterable[tuple[Key, ...]]) -> None:
        """Each row comes as its key, and then any other spelling under which that key may have been noted."""
        by_digest = {_digest(key): spellings for spellings in rows for key in spellings}
        known = self._known
        if known is None:
            column = self._table.c.key_hash
            queries = (select(column).where(*self._of_this_load, column.in_(part)) for part in _slices(by_digest))
            known = {digest for query in queries for digest in conn.scalars(query)}
        for digest in by_digest.keys() & known:
            own = by_digest[digest][0]
            keys = [key for key in by_digest[digest] if key == own or _digest(key) in known]
            self._pending.execute(
                "INSERT OR IGNORE INTO good VALUES (?, ?, ?)", (digest, _digest(own), json.dumps(keys))
            )

    def rolled_back(self) -> None:
        """The rejects have been reported all the same, so their keys are kept."""
        self._pending.execute("DELETE FROM good")
        self._save(forget_others=False)

    def committed(self, resolve: Callable[[list[Key]], None], *, full: bool) -> None:
        # A key that came twice, once good and once bad, stays open.
        self._pending.execute("DELETE FROM good WHERE own_digest IN (SELECT digest FROM bad)")
        for (keys,) in self._pending.execute("SELECT keys FROM good GROUP BY own_digest"):
            resolve(list(map(tuple, json.loads(keys))))
        self._save(forget_others=full and self.any_known)

    def _save(self, *, forget_others: bool) -> None:
        bad, good = "SELECT digest FROM bad WHERE saved = 0 ORDER BY 1", "SELECT digest FROM good ORDER BY 1"
        if not (forget_others or any(self._pending.execute(query).fetchone() for query in (bad, good))):
            return
        table = self._table
        try:
            create_if_missing(self._engine, table)
            with transaction(self._engine) as conn:
                if forget_others:
                    conn.execute(table.delete().where(*self._of_this_load))
                for part in _slices(digest for (digest,) in self._pending.execute(good)):
                    conn.execute(table.delete().where(*self._of_this_load, table.c.key_hash.in_(part)))
                insert = (sqlite if is_sqlite(conn) else postgresql).insert(table).on_conflict_do_nothing()
                for part in _slices(digest for (digest,) in self._pending.execute(bad)):
                    conn.execute(insert, [self._names | {"key_hash": digest} for digest in part])
        except LoadFailed as error:  # to fail a load that has committed would invite loading it twice
            self._warn(error)
        self._pending.executescript("DELETE FROM good; UPDATE bad SET saved = 1 WHERE saved = 0")

    def _warn(self, error: LoadFailed) -> None:
        if not self._warned:
            log.warning("etl-ledger: mended rows may not be resolved, for want of %s (%s)", self._table.fullname, error)
        self._warned = True


def _slices(digests: Iterable[bytes]) -> Iterator[list[bytes]]:
    left = iter(digests)
    while part := list(islice(left, _KEYS_PER_STATEMENT)):
        yield part
