"""The move, as steps that each commit. Any replica may take the next one, so it goes on wherever it was stopped."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa

from etl_ledger.store.db import partitions, privileges, revisions, sql
from etl_ledger.store.db.migrations import narrow_0002
from etl_ledger.store.db.migrations.move import VIEWS, copy_rows, fence, records, set_aside, swap
from etl_ledger.store.db.owner import as_owner

log = logging.getLogger(__name__)

# A row may be a megabyte, so chunks start small, and are sized by how long they take.
FIRST_CHUNK_ROWS = 500
MAX_CHUNK_ROWS = 100_000
CHUNK_SECONDS = 2.0
REPORT_SECONDS = 5.0
_DAYS_A_STEP = 50  # each partition that a transaction makes takes several of the server's locks

_version = sa.Table(revisions.VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.Text))
# The stages that are left.
_stages = sa.Table(
    "etl_ledger_upgrade",
    sa.MetaData(),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("done", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("total", sa.BigInteger),
    sa.Column("last_id", sa.BigInteger),
)


class Done(NamedTuple):
    rows: int
    finished: bool
    last_id: int | None = None


class Stage(NamedTuple):
    doing: str
    table: str | None  # whose rows it counts
    step: Callable[[sa.Connection, int | None, int], Done]  # given the last id so far, and a chunk's size


def _make_partitions(conn: sa.Connection, _: int | None, __: int) -> Done:
    query = sa.text(f"SELECT min(occurred_at) FROM {sql.qualified(conn, 'rejects')} WHERE occurred_at >= :since")
    with as_owner(conn):
        for _day in range(_DAYS_A_STEP):
            there = partitions.listed(conn)
            if not (moment := conn.scalar(query, {"since": there[-1].end if there else "-infinity"})):
                break
            partitions.ensure(conn, [moment])
    _keep_private(conn)
    return Done(0, not moment)


def _keep_private(conn: sa.Connection) -> None:
    for new, old in (("reject_rows", "rejects"), ("reject_origins", "rejects"), ("record_rows", "bad_records")):
        privileges.revoke_defaults(conn, sql.qualified(conn, new), but_for_readers_of=sql.qualified(conn, old))


def _copy_rejects(conn: sa.Connection, last_id: int | None, size: int) -> Done:
    chunk, last = copy_rows.next_chunk(conn, "rejects", ("id",), None if last_id is None else [last_id], size)
    return Done(copy_rows.rejects(conn, chunk), not last, last and last.id)


def _copy_bad_records(conn: sa.Connection, _: int | None, size: int) -> Done:
    """In the order of this index, which is near to the table's own. That of their ids would read it at random."""
    key = ("dataset_id", "state", "last_seen_at")
    newest = f"ORDER BY {', '.join(f'{name} DESC' for name in key)} LIMIT 1"
    after = conn.exec_driver_sql(f"SELECT {', '.join(key)} FROM {sql.qualified(conn, 'record_rows')} {newest}").first()
    chunk, last = copy_rows.next_chunk(conn, "bad_records", key, after, size)
    records.list_key_spellings(conn, "bad_records", chunk)
    copied = copy_rows.bad_records(conn, chunk)
    records.fill_causes(conn, chunk)
    return Done(copied, not last)


def _read_resolutions(conn: sa.Connection, last_id: int | None, size: int) -> Done:
    chunk, last = copy_rows.next_chunk(conn, "resolutions", ("id",), None if last_id is None else [last_id], size)
    records.list_key_spellings(conn, "resolutions", chunk)
    return Done(size, not last, last and last.id)


def _swap(conn: sa.Connection, _: int | None, __: int) -> Done:
    if sql.is_postgres(conn):
        conn.exec_driver_sql(f"ANALYZE {sql.qualified(conn, 'reject_origins')}, {sql.qualified(conn, 'record_rows')}")
    records.send_verdicts(conn)
    swap.swap(conn)
    return Done(0, True)


def _emptying(table: str) -> Stage:
    """SQLite overwrites what it frees, so one DROP would write a whole table to its log."""

    def step(conn: sa.Connection, _: int | None, size: int) -> Done:
        first = f"SELECT rowid FROM {table} ORDER BY rowid LIMIT {size}"
        rows = conn.exec_driver_sql(f"DELETE FROM {table} WHERE rowid IN ({first})").rowcount
        if rows < size:
            conn.exec_driver_sql(f"DROP TABLE {table}")
        return Done(rows, rows < size)

    return Stage(f"emptying {table}", table, step)


def _stages_of(conn: sa.Connection) -> list[Stage]:
    both = [
        Stage("copying rejects", "rejects", _copy_rejects),
        Stage("copying bad records", "bad_records", _copy_bad_records),
        Stage("reading resolutions", "resolutions", _read_resolutions),
        Stage("putting the views in place", None, _swap),
    ]
    if sql.is_postgres(conn):
        return [Stage("making partitions", None, _make_partitions), *both]
    return [*both, *(_emptying(set_aside(table)) for table in VIEWS)]


def begin(conn: sa.Connection, *, is_new: bool) -> None:
    """In the transaction that has made the new tables."""
    if is_new:  # the old tables are empty, and nobody has seen them
        for table in VIEWS:
            conn.exec_driver_sql(f"DROP TABLE {sql.qualified(conn, table)}")
        narrow_0002.add_views(conn)
        return
    swap.rehearse(conn)
    with as_owner(conn):
        fence.put_up(conn)
        _stages.create(conn)
    conn.execute(_stages.insert(), [{"position": position} for position in range(len(_stages_of(conn)))])
    conn.execute(_version.update().values(version_num=revisions.MOVING))


class Mover:
    """It keeps only what paces the steps and the log. How far the move has got is in the database."""

    def __init__(self) -> None:
        self._stage: Stage | None = None
        self._size = FIRST_CHUNK_ROWS
        self._since = self._reported_at = 0.0
        self._done_before = 0

    def step(self, conn: sa.Connection) -> None:
        """The caller holds the migration's lock. The last step sets the revision."""
        c, began = _stages.c, time.monotonic()
        left = conn.execute(sa.select(_stages).order_by(c.position)).all()
        now, stage = left[0], _stages_of(conn)[left[0].position]
        total = now.total
        if total is None and stage.table:
            total = conn.exec_driver_sql(f"SELECT count(*) FROM {sql.qualified(conn, stage.table)}").scalar_one()
        self._report(stage, now.done, total)
        done = stage.step(conn, now.last_id, self._size)
        took = time.monotonic() - began
        self._size = max(1, min(self._size * 2, MAX_CHUNK_ROWS, int(self._size * CHUNK_SECONDS / max(took, 0.001))))
        own = c.position == now.position
        if not done.finished:
            conn.execute(_stages.update().where(own).values(done=c.done + done.rows, total=total, last_id=done.last_id))
        elif left[1:]:
            conn.execute(_stages.delete().where(own))
        else:
            _stages.drop(conn)
            conn.execute(_version.update().values(version_num=revisions.CURRENT))

    def _report(self, stage: Stage, done: int, total: int | None) -> None:
        now = time.monotonic()
        if not self._stage or stage.doing != self._stage.doing:
            self._stage, self._size, self._since, self._done_before = stage, FIRST_CHUNK_ROWS, now, done
        elif now < self._reported_at + REPORT_SECONDS:
            return
        self._reported_at = now
        said = f": {done:,} of {total:,} ({done / total:.0%})" if total else ""
        if total and done > self._done_before:
            seconds = (now - self._since) * (total - done) / (done - self._done_before)
            said += f", about {timedelta(seconds=round(seconds))} to go"
        log.info("upgrade: %s%s", stage.doing, said)
