"""From a job's row and its key to a reject event."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from etl_ledger.events import rows
from etl_ledger.events.hiding import hide_secrets
from etl_ledger.events.key_text import key_text
from etl_ledger.events.log_once import warn_once
from etl_ledger.events.model import Disposition, Reject
from etl_ledger.producer import arguments
from etl_ledger.producer.delivery.relay import Keyed
from etl_ledger.producer.frames import frame_rows as frame_rows
from etl_ledger.producer.redaction.redactor import Redactor
from etl_ledger.producer.repair.taken import RecordKey, TakenRows
from etl_ledger.producer.row_errors import row_error, row_errors

KeySpec = str | int | Iterable[str | int] | Mapping[str, Any] | None

NO_KEY = "no_key"  # the attribute that says why a reject has no key, though one was asked for


class _NoKey(Exception):
    """Part of a key would lump different rows together, so the reject gets none."""


class Origin(NamedTuple):
    """What all the rejects of a run or a step have in common."""

    job: str
    run_id: str
    batch_id: str | None
    step: str | None
    redactor: Redactor | None
    taken: TakenRows | None = None  # in a repair


def build(
    origin: Origin,
    event_id: str,
    occurred_at: datetime,
    row: Any,
    /,
    key: KeySpec = None,
    code: Any = None,
    field: Any = None,
    message: Any = None,
    errors: Any = None,
    dataset: Any = None,
    source: Any = None,
    source_position: Any = None,
    transformation: Any = None,
    raw: Any = None,
    attributes: Any = None,
    disposition: Disposition = "REJECTED",
) -> tuple[Reject, Keyed | None]:
    """The redacted event, from the arguments of `Scope.reject`. This never raises."""
    listed = [] if code is None and field is None and message is None else [row_error(code, field, message)]
    if errors is not None:
        listed += row_errors(errors)
    event = Reject(
        event_id=event_id,
        occurred_at=occurred_at,
        job=origin.job,
        run_id=origin.run_id,
        batch_id=origin.batch_id,
        step=origin.step,
        attributes={} if attributes is None else arguments.attributes(attributes),
        transformation=None if transformation is None else arguments.name(transformation, "transformation"),
        dataset=None if dataset is None else arguments.name(dataset, "dataset"),
        source=None if source is None else rows.as_text(source),
        source_position=None if source_position is None else rows.as_text(source_position),
        raw=None if raw is None else arguments.raw(raw),
        errors=listed,
        disposition=arguments.disposition(disposition),
    )
    given = (key, code, field, message, errors, dataset, source, source_position, transformation, raw, attributes)
    fill(event, row, key, origin.redactor, given, origin.taken)
    asked = key is not None and not (type(key) in (str, list, tuple) and not key)
    return event, (event.dataset, bool(event.key)) if asked else None


DETAILS = frozenset(list(inspect.signature(build).parameters)[4:])


def fill(
    event: Reject, row: Any, key: KeySpec, redactor: Redactor | None, given: Any = None, taken: TakenRows | None = None
) -> None:
    """Finish the event with its row and key. This never raises.

    `given` holds the objects that the event's other texts were made from, where redaction may find named values.
    """
    columns = row if type(row) is dict else _read(event, row)
    if taken:
        event.dataset = event.dataset or taken.dataset
        key = taken.key_for(columns) if key is None and columns else key
    if key is not None and type(key) is not RecordKey:
        try:
            # With no names, nothing says whether the value at a position is one to redact.
            by_position = columns is None and isinstance(row, list | tuple) and not redactor
            event.key = _key(key, dict(enumerate(row)) if by_position else columns, row)
        except Exception as error:
            why = str(error) if isinstance(error, _NoKey) else f"a key of type {type(key).__name__} cannot be read"
            warn_once(f"a reject of {event.job!r} has no key, and so makes no bad record: {why}")
            event.attributes = event.attributes | {NO_KEY: why}
    if event.source:
        hide_secrets(event)
    if redactor:
        redactor.redact_reject(event, row, columns, given)
    elif columns is not None:
        event.record = rows.to_json(columns)
    if type(key) is RecordKey:
        event.key = dict(key)


def _read(event: Reject, row: Any) -> dict[Any, Any] | None:
    """The row's columns. A row that has none goes into `raw`."""
    if row is None:
        return None
    if not isinstance(row, str | bytes | bytearray | memoryview):
        with suppress(Exception):  # any of the row's own methods may raise
            if (columns := rows.columns_of(row)) is not None:
                return dict(columns)
        if isinstance(row, list | tuple):
            row = rows.to_json(row)
    event.raw = arguments.raw(row)
    return None


def _key(key: Any, columns: Mapping[Any, Any] | None, row: Any) -> dict[str, str | None]:
    """Its names are spelt as the job asked for them, so that a source's letter case cannot split a record."""
    if type(key) is str:
        names: Iterable[Any] = (key,) if key else ()
    elif type(key) is list:
        names = key
    elif _is_sql_column(key):
        names = [key]
    elif (values := _named_values(key)) is not None:
        return {str(name): _text(name, value) for name, value in values.items()}
    else:
        names = arguments.listed(key)
    named = (name if type(name) is str else _column_name(name) for name in names)
    return {str(name): _text(name, _value(name, columns or {}, row)) for name in named}


def _column_name(name: Any) -> Any:
    return name.key if _is_sql_column(name) else name


def _is_sql_column(value: Any) -> bool:
    """Whether it is a SQLAlchemy column, of a table or of a model."""
    return hasattr(type(value), "label") and hasattr(value, "key")


def _value(name: Any, columns: Mapping[Any, Any], row: Any) -> Any:
    if name in columns:
        return columns[name]
    try:
        return columns[_alike(name, columns)]
    except _NoKey:
        is_model = columns and not isinstance(row, Collection)
        if is_model and isinstance(name, str) and isinstance(getattr(type(row), name, None), property):
            return getattr(row, name)
        raise


def _named_values(key: Any) -> Mapping[Any, Any] | None:
    values = rows.columns_of(key) if any(hasattr(key, mark) for mark in ("keys", "_asdict", "__fields__")) else None
    if values and all(map(_is_sql_column, values.values())):
        return None
    # A pandas Series of names has only positions for its own.
    return values if isinstance(key, Mapping) or any(isinstance(name, str) for name in values or ()) else None


def _alike(name: Any, columns: Mapping[Any, Any]) -> Any:
    found = [other for other in columns if rows.fold(other) == rows.fold(name)]
    if len(found) > 1:
        found = [other for other in found if str(other).casefold() == str(name).casefold()] or found
    if len(found) == 1:
        return found[0]
    if found:
        raise _NoKey(f"the key column {name!r} could be {found[0]!r} or {found[1]!r}")
    if columns and isinstance(name, str):
        raise _NoKey(f"the row has no column {name!r}")
    # What is no text may be the key's value, given by mistake, and must not be logged.
    raise _NoKey("the row has no such column" if columns else "the row has no named columns")


def _text(name: Any, value: Any) -> str | None:
    if type(value) is str:
        return value
    if hasattr(type(value), "as_py"):  # Arrow's scalars
        with suppress(Exception):
            value = value.as_py()
    text = rows.as_text(value) if type(value) is int else key_text(value)
    if text and rows.UNPRINTABLE in text:
        raise _NoKey(f"the value of the key column {name!r} cannot be written as text")
    return text
