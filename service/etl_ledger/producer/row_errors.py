"""A row's errors, from whatever a job or its validation library has in hand."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from etl_ledger.events import rows
from etl_ledger.events.log_once import warn_once
from etl_ledger.events.model import RowError
from etl_ledger.producer import arguments, failure, frames

ErrorSpec = Mapping[str, Any] | tuple[Any, ...] | list[Any] | str | BaseException

_PARTS = ("code", "field", "message")
_CODE = re.compile(r"[A-Z0-9_.-]+")


def row_error(code: Any = None, field: Any = None, message: Any = None) -> RowError:
    if type(message) is not str and isinstance(message, BaseException):
        message = failure.said(message)
    return {"code": rows.as_text(code), "field": rows.as_text(field), "message": rows.as_text(message)}


def row_errors(errors: Any) -> list[RowError]:
    """`errors` is one error or several."""
    found: list[RowError] = []
    for error in _each(errors):
        try:
            found += _read(error)
        except Exception:  # any of the error's own methods may raise
            warn_once(f"an error of type {type(error).__name__} cannot be read, and is kept as text")
            found.append(row_error(message=error))
    return found


def _each(errors: Any) -> list[Any]:
    if type(errors) is list:
        return errors
    # A named tuple or a model can be iterated, and is one error all the same.
    if isinstance(errors, BaseException) or hasattr(type(errors), "_fields") or hasattr(type(errors), "model_dump"):
        return [errors]
    if type(errors) is tuple and len(errors) == len(_PARTS) and type(errors[0]) is str and _CODE.fullmatch(errors[0]):
        return [errors]
    with suppress(Exception):  # any of its own methods may raise
        if frames.is_frame(errors):
            return list(frames.reportable_rows(errors))
        if hasattr(type(errors), "dtype") and hasattr(errors, "keys") and not frames.is_column(errors):
            return [dict(errors)]
    return arguments.listed(errors)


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
    elif any(part in error for part in _PARTS) and not all(isinstance(one, list) for one in error.values()):
        rest = {name: value for name, value in error.items() if name not in _PARTS}
        yield row_error(error.get("code"), error.get("field"), error.get("message", rest or None))
    else:  # messages by field, as marshmallow, Cerberus and Django give them
        for field, messages in error.items():
            yield from (row_error(None, field, message) for message in arguments.listed(messages))
