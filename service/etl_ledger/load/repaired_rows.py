"""Staged rows that a repair has loaded, which `load_staged` must not try again."""

from collections.abc import Iterator

from sqlalchemy import Connection

from etl_ledger.load.control_columns import RowKey, Staging
from etl_ledger.load.dialects.database import transaction
from etl_ledger.load.engine.chunk import Chunk
from etl_ledger.load.engine.loader import Loader
from etl_ledger.load.engine.tickets import NewTickets, key_hash


def mark_repaired(loader: Loader, source: Staging) -> None:
    """Give each ticket that this staging table has not yet seen to the one row that it stands for, if any.

    It comes before the load tries any row, so a ticket never stands for a row that was staged or rejected after it.
    """
    run = loader.step.run
    with transaction(loader.engine) as conn:
        tickets = NewTickets(conn, loader.target.table, run.job, loader.dataset, source.full_name)
        if not tickets.by_key:
            return
        source.lock_for_transaction(conn)
        found: dict[bytes, RowKey] = {}
        # Of several rows, the ledger has the one that was rejected last. One in flight may never have been rejected.
        for in_flight in (True, False):
            for digest, key in _tried(conn, loader, source, in_flight=in_flight):
                if digest in tickets.by_key:
                    found[digest] = key
        source.mark_repaired(conn, run.run_id, list(found.values()))
        tickets.seen(used=found)


def _tried(conn: Connection, loader: Loader, source: Staging, *, in_flight: bool) -> Iterator[tuple[bytes, RowKey]]:
    after: RowKey | None = None
    while rows := source.tried(conn, after, loader.options.chunk_size, in_flight=in_flight):
        chunk = Chunk.of(rows)
        for index, row in enumerate(chunk.rows):
            if key := loader.record_key(chunk, index):
                for names in (loader.staging_key, ()):  # a repair may have got the row without its staging key
                    yield key_hash(key, row, names), source.key_of(rows[index])
        after = source.key_of(rows[-1])
