"""From a job's row and its errors to a reject event."""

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
    """The rows of a Polars or pandas frame, with each column's own type."""
    if hasattr(frame, "iter_rows"):
        yield from frame.iter_rows(named=True)
        return
    if any(name is not None for name in frame.index.names):  # a named index is most often the key
        frame = frame.reset_index(allow_duplicates=True)
    # pandas marks a missing text with NaN.
    is_float = [dtype.kind == "f" for dtype in frame.dtypes]
    for values in frame.itertuples(index=False, name=None):
        cells = zip(frame.columns, values, is_float, strict=True)
        yield {name: None if not real and isinstance(v, float) and v != v else v for name, v, real in cells}
