"""Data frames as rows."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def frame_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    """The rows of a pandas, Polars, Arrow or DuckDB frame, with each column's own type. A lazy one is run."""
    import narwhals as nw  # here, since a job with no frames need not wait for it

    if nw.dependencies.is_duckdb_relation(frame):  # as Narwhals would, but for its refusal of repeated names
        frame = frame.to_arrow_table()
    from_pandas = nw.dependencies.is_pandas_like_dataframe(frame)
    if from_pandas:
        # A named index is most often the key.
        if levels := [n for n, name in enumerate(frame.index.names) if name is not None and name not in list(frame)]:
            frame = frame.reset_index(levels, allow_duplicates=True)
        frame = frame.set_axis(_distinct(frame.columns), axis="columns")
    elif nw.dependencies.is_pyarrow_table(frame):
        frame = frame.rename_columns(_distinct(frame.column_names))
    table = nw.from_native(frame, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    elif not isinstance(table, nw.DataFrame):  # Arrow's record batches and streams
        table = nw.from_arrow(frame, backend="pyarrow")
    if not from_pandas:
        yield from table.iter_rows(named=True)
        return
    # pandas marks a missing text with NaN.
    names, is_float = table.columns, [dtype.kind == "f" for dtype in frame.dtypes]
    for values in table.iter_rows():
        cells = zip(names, values, is_float, strict=True)
        yield {name: None if not real and isinstance(v, float) and v != v else v for name, v, real in cells}


def is_frame(value: Any) -> bool:
    """Whether `frame_rows` reads it."""
    if type(value).__module__ == "builtins":
        return False
    import narwhals as nw

    # Narwhals refuses these two kinds while a name is repeated, and does not know record batches.
    if nw.dependencies.is_pandas_like_dataframe(value) or nw.dependencies.is_pyarrow_table(value):
        return True
    is_batch = type(value).__name__.startswith("RecordBatch")
    return is_batch or isinstance(nw.from_native(value, pass_through=True), nw.DataFrame | nw.LazyFrame)


def held_values(frame: Any, wanted: Callable[[Any], bool]) -> Iterator[Any]:
    """The values of the wanted columns. A lazy frame or a stream holds none, and is not run."""
    import narwhals as nw

    table = nw.from_native(frame, pass_through=True)
    if isinstance(table, nw.DataFrame):
        for name in filter(wanted, table.columns):
            for start in range(0, len(table), 10_000):
                yield from table.get_column(name)[start : start + 10_000].to_list()


def _distinct(names: Iterable[Any]) -> list[Any]:
    """A repeated name, as a join leaves it, is numbered as pandas.read_csv does it: id, id.1."""
    taken: dict[Any, None] = {}
    for name in names:
        numbered = (f"{name}.{number}" for number in itertools.count(1))
        taken[next(free for free in itertools.chain([name], numbered) if free not in taken)] = None
    return list(taken)
