"""From a job's row and its errors to a reject event."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from etl_ledger.errors import LedgerError
from etl_ledger.events import rows
from etl_ledger.events.model import Reject, RowError
from etl_ledger.producer.redaction import Redactor

KeySpec = str | Sequence[str] | Mapping[str, Any] | None
ErrorSpec = Mapping[str, Any] | Sequence[Any] | str

_PARTS = ("code", "field", "message")


def row_error(code: Any, field: Any = None, message: Any = None) -> RowError:
    return {"code": rows.as_text(code), "field": rows.as_text(field), "message": rows.as_text(message)}


def row_errors(errors: Iterable[ErrorSpec]) -> Iterator[RowError]:
    """Each is a mapping, a (code, field, message) tuple, a message, or an object with those attributes."""
    for error in errors:
        if isinstance(error, Mapping):
            yield row_error(*(error.get(part) for part in _PARTS))
        elif isinstance(error, tuple | list):
            yield row_error(*error)
        elif hasattr(error, "code"):
            yield row_error(*(getattr(error, part, None) for part in _PARTS))
        else:
            yield row_error(None, None, error)


def fill(event: Reject, row: Any, key: KeySpec, redactor: Redactor | None) -> None:
    """Put the row and its key into the event. Whatever the row holds, this does not raise for it."""
    columns = None
    try:
        if isinstance(row, str):
            event.raw = row.encode(errors="surrogatepass")
        elif isinstance(row, bytes | bytearray | memoryview):
            event.raw = bytes(row)
        elif row is not None and (columns := row if type(row) is dict else rows.columns_of(row)) is None:
            event.raw = (rows.to_json(row) if isinstance(row, list | tuple) else repr(row)).encode()
        if isinstance(key, dict | Mapping):
            event.key = {str(name): rows.as_text(value) for name, value in key.items()}
        elif key:
            known = columns or {}
            event.key = {str(n): rows.as_text(known.get(n)) for n in ([key] if isinstance(key, str) else key)}
        if columns is not None and not redactor:
            event.record = rows.to_json(columns)
    except Exception as error:  # a row that holds itself, or a value whose __str__ raises
        event.attributes = event.attributes | {"unwritable_row": type(error).__name__}
        event.truncated = True
    if redactor:
        try:
            redactor.apply(event, columns)
        except LedgerError:
            raise
        except Exception:
            event.key, event.attributes = {}, {}
            redactor.apply(event, None)
            event.errors = [error | {"message": None} for error in event.errors]
            event.truncated = True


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


def _distinct(names: Iterable[Any]) -> list[Any]:
    """A repeated name, as a join leaves it, is numbered as pandas.read_csv does it: id, id.1."""
    taken: dict[Any, None] = {}
    for name in names:
        numbered = (f"{name}.{number}" for number in itertools.count(1))
        taken[next(free for free in itertools.chain([name], numbered) if free not in taken)] = None
    return list(taken)
