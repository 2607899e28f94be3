"""The table datasets, which counts each one's bad records by state, and the locks on those records.

Writers of rejects share a dataset's lock, so that replicas do not wait for each other. Whatever else changes its
records holds it alone. Take it before any run's or job's.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from sqlalchemy import Connection

from etl_ledger.rules.record_state import RecordState
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.db.row_locks import read_as, select_as
from etl_ledger.store.rows import DatasetRow
from etl_ledger.store.tables import datasets

Dataset = tuple[str, str | None]  # job, dataset

_LOCKS = 512  # which the datasets share out, since PostgreSQL has room for only some thousands


def lock_datasets(
    conn: Connection, alone: Iterable[Dataset], shared: Iterable[Dataset] = ()
) -> dict[Dataset, DatasetRow]:
    """Their rows, which are made if need be. The totals of one that is `shared` may change meanwhile."""
    exclusive = dict.fromkeys(shared, False) | dict.fromkeys(alone, True)
    names = {keys.dataset_id(*name): name for name in exclusive}
    shared_first = sorted(names, key=lambda id_: exclusive[names[id_]])
    sql.lock_each(conn, "dataset", {id_ % _LOCKS: exclusive[names[id_]] for id_ in shared_first})
    return rows_of(conn, names)


def rows_of(conn: Connection, names: Mapping[int, Dataset]) -> dict[Dataset, DatasetRow]:
    """Only the missing ones are inserted, since even a skipped insert waits for whoever has changed that row."""
    found = _read(conn, names)
    if missing := names.keys() - {row.id for row in found}:
        sql.upsert(conn, datasets, ({"id": id_, "job": names[id_][0], "dataset": names[id_][1]} for id_ in missing))
        found += _read(conn, missing)
    return {(row.job, row.dataset): row for row in found}


def _read(conn: Connection, ids: Collection[int]) -> list[DatasetRow]:
    queries = (
        select_as(DatasetRow, datasets).where(sql.one_of(conn, datasets.c.id, some)) for some in sql.chunks(list(ids))
    )
    return [row for query in queries for row in read_as(DatasetRow, conn, query)]


def add_to_totals(conn: Connection, locked: Iterable[DatasetRow], moves: Counter[tuple[int, str]]) -> None:
    """Writers wait for each other from here, so call it late."""
    states = [state.value for state in RecordState]
    rows = ({"id": row.id, "job": row.job} | {state: moves[row.id, state] for state in states} for row in locked)
    sql.upsert(conn, datasets, (row for row in rows if any(map(row.get, states))), add=states)
