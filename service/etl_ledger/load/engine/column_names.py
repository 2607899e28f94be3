"""A column is the same column in another letter case, or with other separators: ORDER_ID, "Order ID", order_id."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from etl_ledger.events.rows import fold

ABSENT: Any = object()
DELIMITERS = ";\t|,"


def matching_name(names: Iterable[Any], wanted: Any) -> Any:
    """The name among them that means `wanted`, or ABSENT if none does or several do."""
    return _matching_name(tuple(names), wanted)


@lru_cache(maxsize=1024)
def _matching_name(names: tuple[Any, ...], wanted: Any) -> Any:
    if wanted in names:
        return wanted
    alike = [name for name in names if name is not None and fold(name) == fold(wanted)]
    return alike[0] if len(alike) == 1 and wanted is not None else ABSENT


def value_in(row: Mapping[Any, Any], name: str, default: Any = None) -> Any:
    return row[name] if name in row else row.get(matching_name(row, name), default)


def renamed(row: dict[Any, Any], columns: tuple[str, ...]) -> dict[Any, Any]:
    """The row under the names of these columns. Two of its own that would become one stay as they are."""
    return dict(zip(_new_names(tuple(row), columns), row.values(), strict=True))


@lru_cache(maxsize=256)
def _new_names(names: tuple[Any, ...], columns: tuple[str, ...]) -> tuple[Any, ...]:
    found = [_matching_name(columns, name) for name in names]
    claims = Counter(found)
    return tuple(new if new is not ABSENT and claims[new] == 1 else old for old, new in zip(names, found, strict=True))


def wrong_delimiter(names: Iterable[Any], known: Collection[str]) -> str | None:
    """The delimiter that one name is full of, if it separates known columns: the name is then a whole header line."""
    for name in names:
        if isinstance(name, str) and matching_name(known, name) is ABSENT:
            for delimiter in DELIMITERS:
                if any(matching_name(known, part) is not ABSENT for part in name.split(delimiter)):
                    return delimiter
    return None


def listed(names: Iterable[Any]) -> str:
    return ", ".join(sorted(map(repr, names)))
