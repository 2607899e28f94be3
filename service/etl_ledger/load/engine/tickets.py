"""Which of a repair's rows are in the target already, so that none is loaded twice.

A repair may be killed after its commit, and its rows then go to the next. So each loaded row's ticket is kept in the
user's database, by the transaction that loads the row.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from hashlib import blake2b
from typing import Any

from sqlalchemy import (
    Column,
    Connection,
    DateTime,
    Engine,
    Index,
    LargeBinary,
    MetaData,
    Table,
    Text,
    bindparam,
    cast,
    func,
    select,
)
from sqlalchemy.dialects.postgresql import OID

from etl_ledger.errors import LedgerError
from etl_ledger.events.key_text import key_text
from etl_ledger.load.dialects.database import create_if_missing, is_sqlite, may, quoted
from etl_ledger.load.dialects.locks import lock_for_transaction
from etl_ledger.load.dialects.refusals import BAD_VALUE
from etl_ledger.load.dialects.target import Target
from etl_ledger.load.engine.chunk import Chunk
from etl_ledger.load.engine.column_names import listed, value_in
from etl_ledger.load.outcomes import LoadFailed, Problem
from etl_ledger.producer.repair.taken import Taken, TakenRows
from etl_ledger.producer.run import Run

KEPT_FOR = timedelta(days=90)
LOADED_OTHERWISE = Problem(
    "ALREADY_LOADED", None, "an earlier correction of this row, with other values, is loaded already: change it there"
)
_TICKETS_PER_STATEMENT = 5000
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2}")


def _table(schema: str | None) -> Table:
    return Table(
        "etl_ledger_repaired",
        MetaData(),
        Column("table_name", Text, primary_key=True),
        Column("ticket", LargeBinary, primary_key=True),
        Column("row_hash", LargeBinary, nullable=False),
        Column("job", Text, nullable=False),
        Column("dataset", Text, nullable=False),
        Column("run_id", Text, nullable=False),  # the last repair that had the row
        Column("taken_at", DateTime(timezone=True), nullable=False),
        Column("key_hash", LargeBinary),  # until load_staged has found the staged row that it stands for
        Column("seen_by", Text),  # the staging tables that have no such row, each in JSON
        Index("etl_ledger_repaired_age", "table_name", "job", "dataset", "taken_at"),
        schema=schema,
    )


def key_hash(record_key: Mapping[str, str | None], row: Mapping[str, Any], staging_key: Iterable[str]) -> bytes:
    """Staged rows may share a record. Only whole numbers tell them apart, since those come back as they went."""
    texts = (key_text(value_in(row, name)) or "" for name in sorted(staging_key))
    marks = [sorted(record_key.items()), [text for text in texts if text.isdecimal()]]
    return blake2b(json.dumps(marks).encode(), digest_size=16).digest()


def _lock(conn: Connection, schema: str | None, target: str) -> None:
    """By the table itself, however it is named, so that full loads of other schemas' tables do not wait."""
    if not is_sqlite(conn):
        table = conn.scalar(select(cast(func.to_regclass(quoted(schema, target)), OID)))
        lock_for_transaction(conn, "repair", str(table))


def drop_tickets(conn: Connection, schema: str | None, target: str) -> None:
    """For the transaction that takes the target's rows away. Call it before locking the target, as a repair does."""
    _lock(conn, schema, target)
    if may(conn, table := _table(schema), "SELECT", "DELETE"):
        conn.execute(table.delete().where(table.c.table_name == target))


class NewTickets:
    """Those that a staging table has not seen yet, for one transaction."""

    def __init__(self, conn: Connection, target: Table, job: str, dataset: str, staging: str) -> None:
        self._conn, self._table, self._staging = conn, _table(target.schema), json.dumps(staging)
        c = self._table.c
        self._seen_by = func.coalesce(c.seen_by, "")
        self._of_target = c.table_name == target.name
        unseen = func.replace(self._seen_by, self._staging, "") == self._seen_by  # SQLite's LIKE ignores letter case
        self._new = [self._of_target, c.job == job, c.dataset == dataset, c.key_hash.is_not(None), unseen]
        self.by_key: dict[bytes, bytes] = {}
        if may(conn, self._table, "SELECT", "UPDATE"):
            _lock(conn, target.schema, target.name)
            query = select(c.key_hash, c.ticket).where(*self._new)
            self.by_key = {row.key_hash: row.ticket for row in conn.execute(query)}

    def seen(self, used: Collection[bytes]) -> None:
        update = self._table.update()
        self._conn.execute(update.where(*self._new).values(seen_by=self._seen_by + self._staging))
        if used:
            spend = update.where(self._of_target, self._table.c.ticket == bindparam("used")).values(key_hash=None)
            self._conn.execute(spend, [{"used": self.by_key[digest]} for digest in used])


class Tickets:
    """For one load, in one transaction."""

    def __init__(self, engine: Engine, target: Target, run: Run, taken: TakenRows) -> None:
        self._target, self._run_id, self._taken = target, run.run_id, taken
        self._table = _table(target.table.schema)
        self._names = {"table_name": target.table.name, "job": taken.job or run.job, "dataset": taken.dataset or ""}
        self._seen = bytearray()  # by position
        self._passed: dict[bytes, int] = {}  # for a mark that several rows have, the last of them that was seen
        try:
            create_if_missing(engine, self._table)
        except LoadFailed as error:
            why = f"a repair needs the table {self._table.fullname} to load each row once, and cannot create it"
            raise LoadFailed(f"{why}: {error}", error.sqlstate) from None

    def begin(self, conn: Connection) -> None:
        # A repair that was taken for LOST may still be loading these rows.
        _lock(conn, self._table.schema, self._target.table.name)
        self._conn, c = conn, self._table.c
        self._now = conn.execute(select(func.current_timestamp())).scalar_one()
        # Counted from the last repair and not from today, since that one's rows wait for however long it takes.
        own = [c[name] == value for name, value in self._names.items()]
        earlier = select(c.taken_at).where(*own, c.run_id != self._run_id).order_by(c.taken_at.desc()).limit(1)
        if last := conn.scalar(earlier):
            conn.execute(self._table.delete().where(*own, c.taken_at < last - KEPT_FOR))

    def sort_out(self, chunk: Chunk) -> tuple[Chunk, Chunk]:
        """The rows to load, and those that are loaded with other values. The rest are loaded as they are."""
        taken = [self._trace(row) for row in chunk.rows]
        loaded = dict(self._loaded(taken))
        chunk.positions = taken
        new = chunk.part([index for index, one in enumerate(taken) if one.ticket not in loaded])
        other = chunk.part(
            [index for index, one in enumerate(taken) if loaded.get(one.ticket, one.digest) != one.digest]
        )
        other.shaped = [{} for _ in other.rows]
        for index in range(len(other.rows)):
            other.reject(index, [LOADED_OTHERWISE])
        return new, other

    def _trace(self, row: Any) -> Taken:
        for mark in self._taken.marks(row) if type(row) is dict else ():
            after = self._passed.get(mark, 0)
            while found := self._taken.marked(mark, after=after):
                after = found[0].position
                self._seen.extend(bytes(max(0, after + 1 - len(self._seen))))
                if not self._seen[after]:
                    self._seen[after], self._taken.last_handled = True, after
                    return found[0]
                self._passed[mark] = after
        columns = listed({name for names in self._taken.key_names for name in names})
        raise LedgerError(
            f"a row for {self._target.name} is not one of the repair's, or comes twice, so it might be loaded twice."
            f" Give load_rows each row once, with its key ({columns}) as it was, and change values in `transform`"
        )

    def _loaded(self, taken: Sequence[Taken]) -> Iterator[tuple[bytes, bytes]]:
        c = self._table.c
        for start in range(0, len(taken), _TICKETS_PER_STATEMENT):
            tickets = [one.ticket for one in taken[start : start + _TICKETS_PER_STATEMENT]]
            these = c.table_name == self._target.table.name, c.ticket.in_(tickets)
            found = self._conn.execute(select(c.ticket, c.row_hash, c.run_id).where(*these)).all()
            if any(row.run_id == self._run_id for row in found):
                raise LedgerError(f"this repair has given these rows to {self._target.name} already: load each once")
            if found:
                self._conn.execute(self._table.update().where(*these).values(run_id=self._run_id, taken_at=self._now))
            yield from ((row.ticket, row.row_hash) for row in found)

    def keep(self, chunk: Chunk, written: Sequence[int], staging_key: Collection[str]) -> None:
        own = self._names | {"run_id": self._run_id, "taken_at": self._now}
        rows = [
            own | {"ticket": one.ticket, "row_hash": one.digest, "key_hash": key_hash(one.key, row, staging_key)}
            for one, row in ((chunk.positions[index], chunk.rows[index]) for index in written)
        ]
        if rows:
            self._conn.execute(self._table.insert(), rows)


def reject_base64(chunk: Chunk, binary_columns: Sequence[str]) -> None:
    """A reject holds bytes as base64, which a binary column would take for text and store undecoded."""
    for name in binary_columns:
        for index, row in enumerate(chunk.shaped):
            if isinstance(value := row.get(name), str) and _BASE64.fullmatch(value):
                chunk.reject(index, [Problem(BAD_VALUE, name, "may be base64: make bytes of it in `transform`")])
