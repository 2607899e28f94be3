"""JSON, with every digit of its numbers."""

import json
from decimal import Decimal
from typing import Any, NoReturn

from etl_ledger.load.values.python_values import plain
from etl_ledger.load.values.source_format import InvalidValue


def parse(text: str) -> Any:
    """A number that a float cannot hold comes as a Decimal."""
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        raise InvalidValue("is not JSON") from None


def write(value: Any) -> str:
    try:
        try:
            return _encode(value)
        except TypeError:
            return _with_decimals(value)
    except (ValueError, RecursionError):
        raise InvalidValue("holds NaN, infinity or itself, which JSON cannot") from None


def _with_decimals(value: Any) -> str:
    if isinstance(value, dict):
        names = json.loads(_encode(dict.fromkeys(value)))  # as text, by the rules of `json`
        items = zip(names, value.values(), strict=True)
        return "{" + ", ".join(f"{_encode(name)}: {_with_decimals(item)}" for name, item in items) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_with_decimals, value)) + "]"
    if isinstance(value, Decimal) and value.is_finite():
        return str(value)
    return _encode(plain(value) if hasattr(value, "tolist") else value)


def _number(text: str) -> float | Decimal:
    nearest = float(text)
    return nearest if (short := repr(nearest)) == text or Decimal(short) == Decimal(text) else Decimal(text)


def _refuse(_: str) -> NoReturn:
    raise ValueError


_decode = json.JSONDecoder(parse_float=_number, parse_constant=_refuse).decode
_encode = json.JSONEncoder(allow_nan=False).encode
