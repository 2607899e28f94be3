"""A row's errors, from whatever a job or its validation library has in hand."""

from collections.abc import Iterator, Mapping
from typing import Any

from etl_ledger.events import rows
from etl_ledger.events.log_once import warn_once
from etl_ledger.events.model import RowError
from etl_ledger.producer import arguments, failure

ErrorSpec = Mapping[str, Any] | tuple[Any, ...] | list[Any] | str | BaseException

_PARTS = ("code", "field", "message")


def row_error(code: Any = None, field: Any = None, message: Any = None) -> RowError:
    if type(message) is not str and isinstance(message, BaseException):
        message = failure.said(message)
    return {"code": rows.as_text(code), "field": rows.as_text(field), "message": rows.as_text(message)}


def row_errors(errors: Any) -> list[RowError]:
    """`errors` is one error or several."""
    found: list[RowError] = []
    for error in [errors] if _is_one(errors) else arguments.listed(errors):
        try:
            found += _read(error)
        except Exception:  # any of the error's own methods may raise
            warn_once(f"an error of type {type(error).__name__} cannot be read, and is kept as text")
            found.append(row_error(message=error))
    return found


def _is_one(errors: Any) -> bool:
    """A named tuple or a model can be iterated, and is one error all the same."""
    return isinstance(errors, BaseException) or hasattr(type(errors), "_fields") or hasattr(type(errors), "model_dump")


def _read(error: Any) -> Iterator[RowError]:
    if isinstance(error, BaseException):
        yield from _read_exception(error)
    elif isinstance(error, Mapping):
        yield from _read_mapping(error)
    elif isinstance(error, tuple | list) and not set(_PARTS) <= set(getattr(error, "_fields", ())):
        yield row_error(*error) if len(error) <= len(_PARTS) else row_error(error[0], error[1], error[2:])
    elif any(hasattr(error, part) for part in _PARTS):
        yield row_error(*(getattr(error, part, None) for part in _PARTS))
    elif error is not None:
        yield row_error(message=error)


def _read_exception(error: BaseException) -> Iterator[RowError]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _read_exception(member)
    elif callable(pydantic_errors := getattr(error, "errors", None)):
        for one in pydantic_errors():
            yield from _read(one)
    else:
        # The code becomes a metric label. SQLAlchemy's own `code` is only the anchor of a page in its docs.
        own = None if hasattr(error, "orig") else getattr(error, "code", None)
        code = failure.sql_state(error) or (own if isinstance(own, str) else type(error).__name__)
        yield row_error(code, getattr(error, "field", None), error)


def _read_mapping(error: Mapping[Any, Any]) -> Iterator[RowError]:
    if "msg" in error and "loc" in error:  # pydantic's
        yield row_error(error.get("type"), ".".join(map(str, error["loc"])) or None, error["msg"])
    elif any(part in error for part in _PARTS):
        yield row_error(*(error.get(part) for part in _PARTS))
    else:  # messages by field, as marshmallow, Cerberus and Django give them
        for field, messages in error.items():
            yield from (row_error(None, field, message) for message in arguments.listed(messages))
