"""Values from NumPy, pandas and database drivers as plain Python values, and which of them are missing."""

import math
import struct
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import is_dataclass
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

JSON_OID, JSONB_OID = 114, 3802

_NEVER_MISSING = {str, int, bool, date, datetime}
_PANDAS_BLANKS = ("NAType", "NaTType")  # known by name, since pandas is no dependency
_CONTAINERS = (dict, list, tuple, set, bytearray)
_ARRAYS = ("ndarray", "array")
_as_32_bits = struct.Struct("f").pack


class Exact(NamedTuple):
    """A value that came from the database, where the driver's Python value would lose part of it."""

    text: str  # as the database wrote it
    oid: int | None  # of its type in PostgreSQL
    value: Any  # for a column of another type


class CoarseFloat(float):
    """A 32-bit float so large that it has lost whole digits."""


def from_32_bits(value: float) -> float:
    """The number that was written. Merely widened, 0.1 would be 0.10000000149."""
    if not math.isfinite(value):
        return value
    if abs(value) >= 2**24:
        return CoarseFloat(value)
    shorter = (float(f"{value:.{digits}g}") for digits in (6, 7, 8, 9))
    return next(number for number in shorter if _as_32_bits(number) == _as_32_bits(value))


def plain(value: Any) -> Any:
    """The value in one of Python's own types. NaN and pandas's blanks are None."""
    if type(value) in _NEVER_MISSING:
        return value
    if type(value).__module__.startswith(("numpy", "pandas")):
        value = _from_numpy(value)
    return None if is_missing(value) else value


def without_blanks(row: dict[Any, Any]) -> dict[Any, Any]:
    """The row with None for every missing value."""
    if _NEVER_MISSING.issuperset(map(type, row.values())):
        return row
    return {name: None if type(v) not in _NEVER_MISSING and is_missing(v) else v for name, v in row.items()}


def changeable_types(rows: Iterable[Any]) -> set[type]:
    """The types among these rows' values that can be changed in place."""
    kinds = set(map(type, chain.from_iterable(row.values() for row in rows if type(row) is dict)))
    return {kind for kind in kinds if issubclass(kind, _CONTAINERS) or is_dataclass(kind) or kind.__name__ in _ARRAYS}


def copy_of(value: Any) -> Any:
    with suppress(TypeError, RecursionError):  # what cannot be copied is for its column to refuse
        return deepcopy(value)
    return value


def is_missing(value: Any) -> bool:
    kind = type(value)
    if kind in _NEVER_MISSING:
        return False
    if isinstance(value, Decimal):
        return value.is_nan()
    if isinstance(value, float) or (kind.__module__ == "numpy" and getattr(value, "ndim", 1) == 0):
        return bool(value != value)
    return value is None or kind.__name__ in _PANDAS_BLANKS


def _from_numpy(value: Any) -> Any:
    if is_missing(value):
        return None
    if hasattr(value, "to_pydatetime"):
        return value.to_pydatetime(warn=False)
    if hasattr(value, "to_pytimedelta"):
        return value.to_pytimedelta()
    if not hasattr(value, "tolist"):
        return value
    if value.dtype.name.endswith("[ns]"):  # these times would come out as plain integers
        return value.astype(f"{value.dtype.kind}8[us]").tolist()
    if value.dtype.kind == "f" and not value.ndim:
        return from_32_bits(float(value)) if value.dtype.itemsize == 4 else float(str(value))
    if value.dtype.name == "float32":
        return list(map(_from_numpy, value))
    return value.tolist()
