"""A structure that a status event carries as JSON in one of its attributes."""

from typing import TypeVar

import msgspec

from etl_ledger.events.model import JobStatus

T = TypeVar("T")


def json_attribute(event: JobStatus, name: str, kind: type[T]) -> T | None:
    if name not in event.attributes:
        return None
    try:
        return msgspec.json.decode(event.attributes[name], type=kind)
    except (ValueError, RecursionError):  # it is then an attribute like any other
        return None
