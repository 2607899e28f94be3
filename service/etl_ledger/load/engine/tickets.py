"""Which of a repair's rows are in the target already, so that none is loaded twice.

A repair may be killed after its commit, and its rows then go to the next. So each loaded row's ticket is kept in the
user's database, by the transaction that loads the row.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import Column, Connection, DateTime, Engine, Index, LargeBinary, MetaData, Table, Text, func, select

from etl_ledger.errors import LedgerError
from etl_ledger.load.dialects.database import create_if_missing
from etl_ledger.load.dialects.locks import lock_for_transaction
from etl_ledger.load.dialects.refusals import BAD_VALUE
from etl_ledger.load.dialects.target import Target
from etl_ledger.load.engine.chunk import Chunk
from etl_ledger.load.engine.column_names import listed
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
        Index("etl_ledger_repaired_age", "table_name", "job", "dataset", "taken_at"),
        schema=schema,
    )


class Tickets:
    """For one load, in one transaction."""

    def __init__(self, engine: Engine, target: Target, run: Run, taken: TakenRows) -> None:
        self._target, self._run_id, self._taken = target, run.run_id, taken
        self._table = _table(target.table.schema)
        self._names = {"table_name": target.table.name, "job": run.job, "dataset": taken.dataset or ""}
        self._seen = bytearray()  # by position
        self._passed: dict[bytes, int] = {}  # for a mark that several rows have, the last of them that was seen
        try:
            create_if_missing(engine, self._table)
        except LoadFailed as error:
            why = f"a repair needs the table {self._table.fullname} to load each row once, and cannot create it"
            raise LoadFailed(f"{why}: {error}", error.sqlstate) from None

    def begin(self, conn: Connection) -> None:
        # A repair that was taken for LOST may still be loading these rows.
        lock_for_transaction(conn, "repair", self._target.table.name)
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

    def keep(self, written: Sequence[Taken]) -> None:
        own = self._names | {"run_id": self._run_id, "taken_at": self._now}
        if written:
            rows = [own | {"ticket": one.ticket, "row_hash": one.digest} for one in written]
            self._conn.execute(self._table.insert(), rows)


def reject_base64(chunk: Chunk, binary_columns: Sequence[str]) -> None:
    """A reject holds bytes as base64, which a binary column would take for text and store undecoded."""
    for name in binary_columns:
        for index, row in enumerate(chunk.shaped):
            if isinstance(value := row.get(name), str) and _BASE64.fullmatch(value):
                chunk.reject(index, [Problem(BAD_VALUE, name, "may be base64: make bytes of it in `transform`")])
