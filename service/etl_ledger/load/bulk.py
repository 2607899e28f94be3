"""A load in one transaction."""

from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import islice
from os import PathLike
from typing import Any, Unpack

from sqlalchemy import ColumnElement, Connection, Executable, func, select

from etl_ledger.errors import LedgerError
from etl_ledger.events.rows import columns_of
from etl_ledger.load.database import Database, TableName, execute, is_sqlite
from etl_ledger.load.loader import Chunk, Loader, loading
from etl_ledger.load.options import LoadOptions, Options
from etl_ledger.load.outcomes import Loaded
from etl_ledger.producer.rejects import frame_rows
from etl_ledger.producer.run import Run

Source = Iterable[Any] | Executable


def load_rows(
    run: Run,
    database: Database,
    target: TableName,
    rows: Source,
    *,
    replace: bool = False,
    allow_empty: bool = False,
    expected_rows: int | None = None,
    **options: Unpack[LoadOptions],
) -> Loaded:
    """Add rows to a table in one transaction, and report those that fail a check or that the database refuses.

    `rows` is any iterable of rows with named columns, a frame, or a query on the same database. With `replace`
    it is a full load, and takes the place of the table's rows. docs/load.md has the options.
    """
    with loading(run, database, target, Options.of(options)) as loader, loader.transaction(full=replace) as conn:
        if replace:
            _empty(conn, loader)
        pour(conn, loader, rows, expected_rows)
        if replace:
            verify_full(conn, loader, allow_empty)
    return loader.counts


def _empty(conn: Connection, loader: Loader) -> None:
    target = loader.target
    if child := target.changed_by_delete(conn):
        raise LedgerError(f"replacing {target.name} would change {child} through its ON DELETE rule: use a snapshot")
    if not is_sqlite(conn):  # readers go on, and see the old rows; TRUNCATE would hold them up
        execute(conn, f"LOCK TABLE {target.sql_name} IN SHARE ROW EXCLUSIVE MODE")
    conn.execute(target.stored.delete())


def verify_full(conn: Connection, loader: Loader, allow_empty: bool, *which: ColumnElement[bool]) -> None:
    if not (loader.uncommitted or allow_empty):
        raise loader.abort("a full load with no good rows would leave it empty; pass allow_empty=True to allow that")
    loader.verify(conn.execute(select(func.count()).select_from(loader.target.stored).where(*which)).scalar_one())


def pour(conn: Connection, loader: Loader, source: Source, expected_rows: int | None) -> None:
    """Load all of the source, and judge it as a whole."""
    read, late = 0, Chunk([], [])
    late_positions: list[Any] = []
    with closing(_rows(conn, source)) as stream:
        while rows := list(islice(stream, loader.options.chunk_size)):
            chunk = Chunk(rows, range(read + 1, read + 1 + len(rows)))
            read += len(rows)
            loader.load(chunk)
            for index in sorted(chunk.waiting):
                if index in chunk.problems:
                    late.problems[len(late.rows)] = chunk.problems[index]
                late.rows.append(rows[index])
                late.shaped.append(chunk.shaped[index])
                late_positions.append(chunk.positions[index])
    if late.rows:
        late.positions = late_positions
        loader.load(late, last_chance=True)
    if expected_rows is not None and read != expected_rows:
        raise loader.abort(f"the source counts {expected_rows} rows, but the load read {read}")
    loader.check_limits(total=read)


def _rows(conn: Connection, source: Any) -> Generator[Any, None, None]:
    """Each row as a dict of its own, since a source may fill the same one again."""
    if isinstance(source, Executable):
        with conn.execute(source, execution_options={"yield_per": 2000}) as result:
            yield from map(dict, result.mappings())
        return
    if isinstance(source, str | bytes | dict | PathLike) or not isinstance(source, Iterable):
        raise LedgerError("give the rows as an iterable, such as csv.DictReader(file), or as a SQLAlchemy query")
    if hasattr(source, "itertuples"):  # in pandas, NaN means missing
        source = ({n: None if isinstance(v, float) and v != v else v for n, v in r.items()} for r in frame_rows(source))
    for row in frame_rows(source) if hasattr(source, "iter_rows") else source:
        if type(row) is dict:
            yield row.copy()
        else:
            yield row if (columns := columns_of(row)) is None else dict(columns)
