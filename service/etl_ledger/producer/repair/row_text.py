"""A taken row's JSON as Python's values, and as the texts of a CSV file."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

values: Callable[[Any], dict[str, Any]] = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode
_spelt = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def cells(row: Any) -> dict[str, str | None]:
    """Numbers keep their spelling, and a nested value is JSON."""
    return {name: _cell(bytes(value)) for name, value in _spelt(row).items()}


def csv_cells(row: Any) -> dict[str, str | None]:
    """A row with no number or boolean is taken to be a text file's, whose empty cells were read as empty text."""
    texts = cells(row)
    if any(isinstance(value, int | Decimal) for value in values(row).values()):
        return texts
    return {name: text or None for name, text in texts.items()}


def _cell(value: bytes) -> str | None:
    if value.startswith(b'"'):
        return msgspec.json.decode(value, type=str)
    return None if value == b"null" else value.decode()
