"""Whether a key's value was a number. On the wire it is always text, and only the reject's row can tell."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from etl_ledger.events.key_text import number_text, untyped_text
from etl_ledger.events.rows import fold
from etl_ledger.store.keys import Key

# By column: the number as the row spells it, or False for text. A column that the row says nothing of is left out.
Types = Mapping[str, str | bool]

_columns = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_IMPORTED = re.compile(r"[0-9a-f]{16}-[0-9]+")  # an event id of `import`
_MOST_SPELLINGS = 100

# A quick test of a key's JSON, which every key passes that `as_numbers` would change.
might_be_respelt = re.compile(r'"-?[0-9]+(?:\.[0-9]*0|(?:\.[0-9]+)?[eE][+-]?[0-9]+)"|"-0"').search


def as_numbers(key: Key) -> dict[str, str | None]:
    """The key if each value that looks like a number is one."""
    return {name: value and number_text(value) for name, value in key.items()}


def types_of(key: Key, reject: Any) -> Types:
    """What a reject's `record` says of this key."""
    try:
        columns = {name: bytes(raw) for name, raw in _columns(reject.record).items()} if reject.record else {}
    except (ValueError, RecursionError):
        return {}
    if _IMPORTED.fullmatch(reject.event_id) and all(raw.startswith(b'"') for raw in columns.values()):
        return {}  # a CSV file has no types
    types: dict[str, str | bool] = {}
    for name, value in key.items():
        raw = columns.get(name) or next((raw for other, raw in columns.items() if fold(other) == fold(name)), b"")
        if value and raw == f'"{value}"'.encode():
            types[name] = False
        elif value and number_text(raw.decode()) == number_text(value):
            types[name] = raw.decode()
    return types


def by_types(key: Key, types: Types) -> dict[str, str | None]:
    """The key with each value respelt that is known to be a number."""
    return {name: value and (number_text(value) if types.get(name) else value) for name, value in key.items()}


def is_respelling(old: Key, old_types: Types, new: Key, new_types: Types, *, guess: bool) -> bool:
    """Whether `new` is `old` with numbers respelt. With `guess`, 42.0 is taken for 42 where neither row can tell."""

    def same_number(name: str, was: str | None) -> bool:
        if not was or number_text(was) != new[name]:
            return False
        return bool(old_types.get(name, new_types.get(name, guess and untyped_text(was) == new[name])))

    return old != new and old.keys() == new.keys() and all(v == new[n] or same_number(n, v) for n, v in old.items())


def possible_spellings(key: Key, types: Types) -> Iterator[dict[str, str | None]]:
    """The key itself, and then as another job or an earlier release may have spelt its numbers."""

    def of(name: str, value: str | None) -> list[str | None]:
        if not value or types.get(name) is False:
            return [value]
        spelt = types.get(name)
        number = number_text(value) if spelt else untyped_text(value)
        padded = [text for text in (f"{number}.0", f"{number}.00") if untyped_text(text) == number]
        return list(dict.fromkeys([value, number, *([spelt] if isinstance(spelt, str) else []), *padded]))

    choices = [of(name, value) for name, value in key.items()]
    for values in itertools.islice(itertools.product(*choices), _MOST_SPELLINGS):
        yield dict(zip(key, values, strict=True))
