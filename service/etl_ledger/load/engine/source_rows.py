"""Reads a whole source (an iterable, a frame or a query) and feeds it to a Loader, chunk by chunk."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from os import PathLike
from typing import Any

import narwhals
from sqlalchemy import ColumnElement, Connection, Executable, func, select

from etl_ledger.errors import LedgerError
from etl_ledger.events.rows import columns_of
from etl_ledger.load.dialects.database import is_sqlite
from etl_ledger.load.dialects.query_rows import query_rows
from etl_ledger.load.engine.chunk import Chunk
from etl_ledger.load.engine.loader import Loader
from etl_ledger.load.engine.read_ahead import read_ahead
from etl_ledger.load.values.python_values import from_32_bits, is_missing
from etl_ledger.producer.frames import frame_rows, is_frame

Source = Iterable[Any] | Executable


def verify_full(conn: Connection, loader: Loader, allow_empty: bool, *which: ColumnElement[bool]) -> None:
    if not (loader.uncommitted or allow_empty):
        counts = loader.counts
        raise loader.abort(
            f"it had no good rows ({counts.read} read, {counts.rejected} rejected, {counts.filtered} filtered), so the"
            " old ones were kept. Check the source: allow_empty=True would delete them and leave the table empty"
        )
    loader.verify(conn.execute(select(func.count()).select_from(loader.target.stored).where(*which)).scalar_one())


def load_all(loader: Loader, stream: Iterator[Any], expected_rows: int | None) -> None:
    """Load every row, retry those that waited for a parent row, and then check the count and the limits."""
    read, late = 0, Chunk([], [])
    late_positions: list[Any] = []
    while rows := list(islice(stream, loader.options.chunk_size)):
        chunk = loader.not_yet_loaded(Chunk.of(rows, range(read + 1, read + 1 + len(rows))))
        read += len(rows)
        loader.load(chunk)
        for index in sorted(chunk.waiting):
            if index in chunk.problems:
                late.problems[len(late.rows)] = chunk.problems[index]
            late.rows.append(chunk.rows[index])
            late.shaped.append(chunk.shaped[index])
            late_positions.append(chunk.positions[index])
    if late.rows:
        late.positions = late_positions
        loader.load(late, final_attempt=True)
    if expected_rows is not None and read != expected_rows:
        raise loader.abort(f"the source counts {expected_rows} rows, but the load read {read}")
    loader.check_limits(total=read)


@contextmanager
def open_rows(conn: Connection, loader: Loader, source: Source, *, ahead: bool = False) -> Iterator[Iterator[Any]]:
    """A query sees the target as it was: with `ahead`, even if the target is emptied before the first row is taken."""
    is_query, zone = isinstance(source, Executable), loader.source_format.local_zone
    rows = query_rows(conn, source, zone=zone, stream=True) if isinstance(source, Executable) else _rows(source)
    with closing(rows):
        if is_query and (ahead or is_sqlite(conn)):  # SQLite's queries see what their own connection goes on to write
            with read_ahead(rows) as kept:
                yield kept
        else:
            yield rows


def _rows(source: Any) -> Generator[Any, None, None]:
    """Each row as a dict of its own, since a source may fill the same one again."""
    if is_frame(source):
        narrow = _columns_of_32_bit_floats(source)
        for row in frame_rows(source):
            for name in narrow:
                row[name] = row[name] if is_missing(row[name]) else from_32_bits(float(row[name]))
            yield row
        return
    if isinstance(source, str | bytes | dict | PathLike) or not isinstance(source, Iterable):
        raise LedgerError("give the rows as an iterable, such as csv.DictReader(file), or as a SQLAlchemy query")
    for row in source:
        if type(row) is dict:
            yield row.copy()
        else:
            yield row if (columns := columns_of(row)) is None else dict(columns)


def _columns_of_32_bit_floats(source: Any) -> list[Any]:
    with suppress(narwhals.exceptions.DuplicateError):  # Narwhals gives no schema while a name is repeated
        frame = narwhals.from_native(source, pass_through=True)
        if isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
            return [name for name, kind in frame.collect_schema().items() if kind == narwhals.Float32]
    return []
