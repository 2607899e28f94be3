"""The arguments of `reject_frame`, which may differ from row to row."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from etl_ledger.events.log_once import warn_once
from etl_ledger.producer import arguments, rejects
from etl_ledger.producer.row_errors import row_errors

_Reader = Callable[[Any, int | None], Any]


def known_details(details: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `reject` takes, in a form that can be read once for each row."""
    for name in details.keys() - rejects.DETAILS:
        warn_once(f"reject_frame takes no {name!r}; the rows are sent without it")
    return {
        name: arguments.listed(value) if isinstance(value, Iterator) and name in ("key", "errors") else value
        for name, value in details.items()
        if name in rejects.DETAILS
    }


def without(name: str) -> Any:
    """What stands for a detail that cannot be had. A key was still asked for, so its lack must count."""
    return {} if name == "key" else None


class RowDetails:
    def __init__(self, details: Mapping[str, Any], frame: Any = None) -> None:
        """An array is read by position, if it is as long as `frame`."""
        self._readers = {name: _reader(name, value, frame) for name, value in known_details(details).items()}

    def of(self, row: Any, position: int | None = None) -> dict[str, Any]:
        return {name: read(row, position) for name, read in self._readers.items()}

    def with_errors(self, row: Any, position: int | None, errors: list[Any], label: Any = None) -> dict[str, Any]:
        """With the errors that a validator has found, and its name for the row, besides what the job has given."""
        given = {"source_position": label} | self.of(row, position)
        return given | {"errors": [*row_errors(given.get("errors")), *errors]}


def _reader(name: str, value: Any, frame: Any) -> _Reader:
    if callable(value):
        return partial(_called, name, value)
    with suppress(Exception):  # any of the value's own methods may raise
        is_array = hasattr(type(value), "dtype") and len(value.shape) == 1
        if is_array and name not in ("key", "attributes") and (isinstance(frame, dict) or len(value) == len(frame)):
            values = list(value)
            return lambda _, position: values[position] if position is not None and position < len(values) else None
    return lambda _, __: value


def _called(name: str, function: Callable[[Any], Any], row: Any, _: int | None) -> Any:
    try:
        return function(row)
    except Exception as error:
        warn_once(f"the function for reject_frame's {name} raised {type(error).__name__}; the row is sent without it")
        return without(name)
