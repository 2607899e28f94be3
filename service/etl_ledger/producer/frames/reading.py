"""Data frames as rows."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from etl_ledger.events import rows

_ROWS_AT_A_TIME = 1000
_MARKS = ("columns", "__arrow_c_stream__")  # a cheap test, since it runs for every rejected row


def frame_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    """The rows of a pandas, Polars, Arrow or DuckDB frame, with each column's own type. A lazy one is run."""
    yield from _rows(as_table(frame))


def reportable_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    """The same, but a value that Python cannot hold, such as the date `infinity`, does not lose the rest of its row."""
    table = as_table(frame)
    for start in range(0, len(table), _ROWS_AT_A_TIME):
        some = table[start : start + _ROWS_AT_A_TIME]
        try:
            read = list(_rows(some))
        except Exception:  # each library has its own
            columns = [_readable(some.get_column(name)) for name in some.columns]
            read = [dict(zip(some.columns, values, strict=True)) for values in zip(*columns, strict=True)]
        yield from read


def _readable(column: Any) -> list[Any]:
    with suppress(Exception):
        return list(column.to_list())
    if len(column) > 1:
        return _readable(column[: len(column) // 2]) + _readable(column[len(column) // 2 :])
    return [rows.unprintable(column.dtype)]


def as_table(frame: Any) -> Any:
    """As a Narwhals frame in memory, with no name repeated."""
    import narwhals as nw  # here, since a job with no frames need not wait for it

    if nw.dependencies.is_duckdb_relation(frame):  # converted here, since Narwhals refuses repeated names
        frame = frame.to_arrow_table()
    if nw.dependencies.is_pandas_like_dataframe(frame):
        # A named index is most often the key.
        if levels := [n for n, name in enumerate(frame.index.names) if name is not None and name not in list(frame)]:
            frame = frame.reset_index(levels, allow_duplicates=True)
        frame = frame.set_axis(distinct_names(frame.columns), axis="columns")
    elif nw.dependencies.is_pyarrow_table(frame):
        frame = frame.rename_columns(distinct_names(frame.column_names))
    table = nw.from_native(frame, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        return table.collect()
    # Otherwise one of Arrow's record batches or streams.
    return table if isinstance(table, nw.DataFrame) else nw.from_arrow(frame, backend="pyarrow")


def _rows(table: Any) -> Iterator[dict[Any, Any]]:
    if not table.implementation.is_pandas_like():
        yield from table.iter_rows(named=True)
        return
    # pandas marks a missing text with NaN.
    names, is_float = table.columns, [dtype.kind == "f" for dtype in table.to_native().dtypes]
    for values in table.iter_rows():
        cells = zip(names, values, is_float, strict=True)
        yield {name: None if not real and isinstance(v, float) and v != v else v for name, v, real in cells}


def rows_in(given: Any) -> Iterable[Any]:
    """Of a frame, one of its columns, or any iterable. A mapping, or what `frame.loc[label]` gives, is one row."""
    if is_column(given) and hasattr(given, "to_frame") and isinstance(given.name, str):
        given = given.to_frame()
    if is_frame(given):
        return reportable_rows(given)
    if isinstance(given, dict) and given and all(type(one) is list or is_column(one) for one in given.values()):
        with suppress(ValueError):  # lists of different lengths are no columns
            return [dict(zip(given, values, strict=True)) for values in zip(*given.values(), strict=True)]
    is_one = isinstance(given, str | bytes) or hasattr(given, "keys") or not isinstance(given, Iterable)
    return [] if given is None else [given] if is_one else given


def is_column(value: Any) -> bool:
    """An array, index or Series, unless it has text for labels, as a row of a pandas frame has."""
    if not (hasattr(type(value), "dtype") and len(getattr(value, "shape", ())) == 1):
        return False
    return not (hasattr(value, "keys") and isinstance(next(iter(value.keys()), None), str))


def is_frame(value: Any) -> bool:
    """Whether `frame_rows` reads it."""
    if type(value).__module__ == "builtins" or not any(hasattr(type(value), mark) for mark in _MARKS):
        return False
    if is_spark_frame(value):
        return True
    import narwhals as nw

    # Narwhals refuses these two kinds while a name is repeated, and does not know record batches.
    if nw.dependencies.is_pandas_like_dataframe(value) or nw.dependencies.is_pyarrow_table(value):
        return True
    is_batch = type(value).__name__.startswith("RecordBatch")
    return is_batch or isinstance(nw.from_native(value, pass_through=True), nw.DataFrame | nw.LazyFrame)


def is_spark_frame(value: Any) -> bool:
    """Of Spark itself, Spark Connect, or pandas on Spark."""
    return any(base.__name__ == "DataFrame" and base.__module__.startswith("pyspark.") for base in type(value).__mro__)


def held_values(frame: Any, wanted: Callable[[Any], bool]) -> Iterator[Any]:
    """The values of the wanted columns. A lazy frame or a stream holds none, and is not run."""
    import narwhals as nw

    table = nw.from_native(frame, pass_through=True)
    if isinstance(table, nw.DataFrame):
        for name in filter(wanted, table.columns):
            for start in range(0, len(table), 10_000):
                yield from table.get_column(name)[start : start + 10_000].to_list()


def distinct_names(names: Iterable[Any]) -> list[Any]:
    """A repeated name, as a join leaves it, is numbered as pandas.read_csv does it: id, id.1."""
    taken: dict[Any, None] = {}
    for name in names:
        numbered = (f"{name}.{number}" for number in itertools.count(1))
        taken[next(free for free in itertools.chain([name], numbered) if free not in taken)] = None
    return list(taken)
